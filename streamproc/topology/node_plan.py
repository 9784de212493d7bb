"""One node as the runtime runs it: checked, with every default filled in."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from streamproc.connectors.codecs import Codec
from streamproc.connectors.typed import Check
from streamproc.model.context import Resource
from streamproc.resilience.policy import Policy
from streamproc.resilience.settings import Resilience
from streamproc.topology.graph import Node, UserTopic
from streamproc.topology.layout import NodeLayout
from streamproc.topology.options import Order


@dataclass(frozen=True)
class Inlet:
    """A topic that a node reads."""

    topic: str
    codec: Codec
    key_codec: Codec
    user_topic: UserTopic | None  # None for the node's own `.in`.
    ours: bool = False  # Another node may have written its records from typed values.


@dataclass(frozen=True)
class Edge:
    """A topic that one of a node's ports writes to."""

    topic: str
    codec: Codec
    key_codec: Codec
    reader: str | None = None  # The node whose `.in` it is. None for a user's topic.
    key: Callable[[Any], Any] | None = None
    side: str | None = None
    checks: Sequence[Check] = ()  # That a value will reach its typed readers as it is.
    is_tap: bool = False  # Only the test driver reads it, and nothing else may take notice of it.


@dataclass(frozen=True)
class NodePlan:
    node: Node
    layout: NodeLayout
    inlets: Mapping[str, Inlet]  # By topic.
    edges: Mapping[str, Sequence[Edge]]  # By port.
    resilience: Resilience
    policy: Policy
    concurrency: int
    order: Order
    max_buffer_bytes: int
    resources: Sequence[Resource[Any]]
    dead_letter_sink: Callable[..., object] | None
    stages: Sequence[str] = ()  # The nodes that it feeds with no hop.

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def taps(self) -> set[str]:
        return {edge.topic for edges in self.edges.values() for edge in edges if edge.is_tap}
