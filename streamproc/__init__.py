"""A stream processor on Apache Kafka for work that fails."""

from streamproc.app import Topology
from streamproc.connectors.codecs import Codec
from streamproc.connectors.debezium import debezium
from streamproc.connectors.files import Files
from streamproc.connectors.http import Http
from streamproc.connectors.partitioned import (
    Fenced,
    PartitionedSink,
    PartitionWriter,
    RowRefused,
    SinkBatch,
    SinkPartition,
)
from streamproc.connectors.postgres.sink import Postgres
from streamproc.connectors.protocols import Chunk, Sink, Source, SourceContext
from streamproc.connectors.registry import SchemaRegistry
from streamproc.metadata.dead_letters import DeadLetter
from streamproc.model.clock import Clock
from streamproc.model.context import Context, Resource, RunContext
from streamproc.model.errors import (
    BreakerOpen,
    CodecUnavailable,
    DefinitionError,
    Incomplete,
    ItemError,
    NodeFailed,
    RetryExhausted,
    StreamprocError,
    Transient,
)
from streamproc.model.records import Record
from streamproc.resilience.backoff import Backoff
from streamproc.resilience.options import Breaker, ErrorLimits, ItemRetry, NodeRestart, NodeRetry, RateLimit
from streamproc.resilience.policy import Failure, Policy
from streamproc.telemetry.lineage import Lineage, LineageMismatch, LineageRecord
from streamproc.topology.graph import Group
from streamproc.topology.state_specs import State
from streamproc.topology.steps import Fallback, batch, step, whole_stream
from streamproc.topology.streams import Stream
from streamproc.windows.assigners import Session, Sliding, Tumbling, Update, WindowResult, Within
from streamproc.windows.joins import Joined
from streamproc.windows.timers import Timer

__all__ = [
    "Backoff",
    "Breaker",
    "BreakerOpen",
    "Chunk",
    "Clock",
    "Codec",
    "CodecUnavailable",
    "Context",
    "DeadLetter",
    "DefinitionError",
    "ErrorLimits",
    "Failure",
    "Fallback",
    "Fenced",
    "Files",
    "Group",
    "Http",
    "Incomplete",
    "ItemError",
    "ItemRetry",
    "Joined",
    "Lineage",
    "LineageMismatch",
    "LineageRecord",
    "NodeFailed",
    "NodeRestart",
    "NodeRetry",
    "PartitionWriter",
    "PartitionedSink",
    "Policy",
    "Postgres",
    "RateLimit",
    "Record",
    "Resource",
    "RetryExhausted",
    "RowRefused",
    "RunContext",
    "SchemaRegistry",
    "Session",
    "Sink",
    "SinkBatch",
    "SinkPartition",
    "Sliding",
    "Source",
    "SourceContext",
    "State",
    "Stream",
    "StreamprocError",
    "Timer",
    "Topology",
    "Transient",
    "Tumbling",
    "Update",
    "WindowResult",
    "Within",
    "batch",
    "debezium",
    "step",
    "whole_stream",
]
