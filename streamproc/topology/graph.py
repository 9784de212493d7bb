"""The graph as the user wrote it, before any check or default."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Final, Literal

from streamproc.connectors.codecs import CodecLike
from streamproc.connectors.error_rows import ErrorFields
from streamproc.model.context import Profile, Resource
from streamproc.model.errors import DefinitionError
from streamproc.telemetry.lineage import Lineage
from streamproc.topology import options
from streamproc.topology.layout import END_TIMES, START_GROUPS
from streamproc.topology.options import NodeKeywords
from streamproc.topology.steps import Step
from streamproc.windows.assigners import Awaited
from streamproc.windows.event_time import EventTime

Kind = Literal[
    "source",
    "transform",
    "deliver",
    "route",
    "merge",
    "rekey",
    "aggregate",
    "join",
    "lookup",
    "sink",
    "parquet",
]
DeadLetters = bool | str | Callable[..., object] | None

# A node's ports. A route's are its branches, each under BRANCH + its name.
MAIN: Final = "main"
ERRORS: Final = "errors"
LATE: Final = "late"
BRANCH: Final = "branch:"


@dataclass(frozen=True)
class Group:
    """As a topic's `start=`: where another consumer group has stopped."""

    name: str

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name or not self.name.isprintable():
            raise DefinitionError(f"Group takes the id of a consumer group, not {self.name!r:.80}")


Start = Literal["earliest", "latest"] | datetime | Group


@dataclass(frozen=True)
class UserTopic:
    name: str
    start: Start = "earliest"
    codec: CodecLike | None = None
    key_codec: CodecLike | None = None
    event_time: EventTime | None = None
    end: int | None = None  # In epoch milliseconds.


@dataclass(frozen=True)
class Port:
    node: str
    name: str = MAIN


@dataclass(frozen=True)
class Input:
    origin: UserTopic | Port
    value_type: Any = Any  # What the writer declares. Functions without an annotation get this.
    key: Callable[[Any], Any] | None = None  # The writer re-keys its outputs with it.
    side: str | None = None  # The writer puts it in the envelope.


@dataclass(frozen=True)
class Timing:
    """What a node does with event time."""

    waits_for: Awaited | None  # `None` if it only passes watermarks on.
    item_type: Any = Any
    has_late_items: bool = True
    leads_by: int = 0  # How far an output's time may lie past its input's, in milliseconds.
    own_time: EventTime | None = None  # Set if the user has started a new watermark here.


@dataclass
class Node:
    name: str
    kind: Kind
    inputs: Sequence[Input]
    keywords: NodeKeywords
    steps: Sequence[Step] = ()
    on_timer: Step | None = None
    spec: Any = None  # What is particular to the kind: a source, a sink, branches, a window.
    stateful: bool = False
    timing: Timing | None = None  # Set if it has a watermark of its own.
    event_time: EventTime | None = None  # A source's.
    error_fields: ErrorFields | None = None  # Set when the node has an error hop.
    details: Mapping[str, Any] = field(default_factory=dict)  # JSON facts for the layout.

    @property
    def all_steps(self) -> list[Step]:
        return [*self.steps, *filter(None, [self.on_timer])]

    @property
    def bounds(self) -> dict[str, Any]:
        """For the layout's details: the groups that its topics start at, and the times at which they end."""
        topics = [each.origin for each in self.inputs if isinstance(each.origin, UserTopic)]
        found = {
            START_GROUPS: {each.name: each.start.name for each in topics if isinstance(each.start, Group)},
            END_TIMES: {each.name: each.end for each in topics if each.end is not None},
        }
        return {key: by_topic for key, by_topic in found.items() if by_topic}

    @property
    def is_transform(self) -> bool:
        """Whether retries, breakers and concurrency apply to it."""
        return self.kind in ("transform", "deliver", "lookup")


@dataclass(frozen=True)
class TopicOutput:
    origin: UserTopic | Port
    topic: str
    codec: CodecLike | None
    key_codec: CodecLike | None


@dataclass
class Graph:
    name: str
    keywords: NodeKeywords
    profile: Profile | None
    guarantee: Literal["exactly_once", "at_least_once"]
    commit_interval: float
    dead_letters: DeadLetters
    replication_factor: int | None
    create_topics: bool
    lineage: Lineage | None = None
    nodes: list[Node] = field(default_factory=list)  # Each stands after the nodes that it reads.
    outputs: list[TopicOutput] = field(default_factory=list)
    resources: list[Resource[Any]] = field(default_factory=list)

    def add(self, node: Node) -> Port:
        options.check(node.keywords, f'node "{node.name}"')
        self.nodes.append(node)
        return Port(node.name)

    def node(self, name: str) -> Node:
        return next(node for node in reversed(self.nodes) if node.name == name)
