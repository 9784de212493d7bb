"""A topology's shape and names, without its code. The control topic keeps one for the operator's tools."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Final, Self

from streamproc.model.errors import DefinitionError

# Keys of a node's `details`, in a topology that uses chains. As fields they would change every fingerprint.
CHAINED_TO: Final = "chained_to"
KEEPS_HOP: Final = "keeps_hop"
# Of steps with state that go by event time: "ttl", "timers" or "order". Each allows the ones before it.
TIMED: Final = "timed"
TABLE: Final = "table"  # The topic that a look-up reads.
TABLE_JOIN: Final = "table_join"  # Which of a table join's nodes it is.
GENERATION: Final = "generation"  # Of the topics of a node whose state has been moved.
PLACES_FOR: Final = "places_for"  # That node, in the one which the move has put before it.
PARTITIONED: Final = "partitioned"  # A sink with a writer for each partition.
START_GROUPS: Final = "start_groups"  # By topic, for those with `start=Group(...)`.
END_TIMES: Final = "end_times"  # By topic, for those with `end=`, in epoch milliseconds.
HOLD: Final = "hold"  # Of a node that holds keys: "alone", or "beside state" if it has state of its own.

WINDOWED: Final = ("aggregate", "join")
WINDOWED_OR_PARQUET: Final = (*WINDOWED, "parquet")

# Each can use the state of those before it.
_SHAPES_OF_STEPS: Final = (
    "held keys alone",
    "steps with state=",
    "steps with timers",
    'steps with order="event_time"',
)


def can_use_state(shape: str, stored: str) -> bool:
    if shape in _SHAPES_OF_STEPS and stored in _SHAPES_OF_STEPS:
        return _SHAPES_OF_STEPS.index(shape) >= _SHAPES_OF_STEPS.index(stored)
    return shape == stored


def control_topic(topology: str) -> str:
    return f"{topology}.control"


def own_topic(group: str, generation: int, suffix: str) -> str:
    return f"{group}.{suffix}" if generation == 1 else f"{group}.g{generation}.{suffix}"


@dataclass(frozen=True)
class NodeLayout:
    name: str
    kind: str
    group: str
    user_topics: Sequence[str]  # Those that it reads.
    upstream: Sequence[Sequence[str]]  # The nodes that write to it, each as (node, port).
    outputs: Sequence[Sequence[str]]  # The user's topics that it writes, each as (port, topic).
    dead_letter_topic: str | None
    stateful: bool = False
    finite: bool = False  # A source that comes to an end.
    partitions: int | None = None  # Of its `.in` topic, if the user chose.
    steps: Sequence[str] = ()
    breaker: str | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    codec: str = "json"  # Of its `.in` topic: a name, or a class's.

    @property
    def stored_name(self) -> str:
        """What all stored data calls it. `renamed_from=` keeps this, so that a rename moves nothing."""
        return self.group.rpartition(".")[2]

    @property
    def chained_to(self) -> str | None:
        """The head of the chain in which it is a stage."""
        return self.details.get(CHAINED_TO)

    @property
    def table_topic(self) -> str | None:
        """Of a look-up."""
        return self.details.get(TABLE)

    @property
    def keeps_time(self) -> bool:
        """Whether it has a watermark of its own, and so something that a flush may bring out."""
        return self.kind in WINDOWED_OR_PARQUET or TIMED in self.details

    @property
    def holds(self) -> bool:
        """Whether it says `on_item_failure="hold"`, which makes it `stateful`."""
        return HOLD in self.details

    @property
    def has_own_state(self) -> bool:
        return self.stateful and self.details.get(HOLD) != "alone"

    @property
    def shape_of_steps(self) -> str:
        """The kind of state that its steps keep, if they do."""
        if self.holds and not self.has_own_state:
            return _SHAPES_OF_STEPS[0]
        return _SHAPES_OF_STEPS[{"timers": 2, "order": 3}.get(self.details.get(TIMED, ""), 1)]

    @property
    def shape(self) -> str:
        """The kind of state that it keeps, as its checkpoints name that."""
        if part := self.details.get(TABLE_JOIN):  # Rows that `how` left out were never emitted.
            by = "the same key" if part == "rows" else f"a foreign key ({part})"
            return f'a table join by {by} with how="{self.details["how"]}"'
        if self.kind == "parquet":  # Each file has its own window and schema.
            return "a writer of Parquet files"
        return f"{self.kind} over {self.details['window']}" if self.kind in WINDOWED else self.shape_of_steps

    @property
    def generation(self) -> int:
        return int(self.details.get(GENERATION, 1))

    @property
    def offset_base(self) -> int:
        """For offsets that go into its state, so that none repeats one of an earlier generation."""
        return (self.generation - 1) << 44

    @property
    def in_topic(self) -> str:
        return own_topic(self.group, self.generation, "in")

    @property
    def changelog_topic(self) -> str:
        return own_topic(self.group, self.generation, "changelog")

    @property
    def has_changelog(self) -> bool:
        return self.stateful or self.kind == "source"

    @property
    def topics(self) -> list[str]:
        """All that its consumer group reads."""
        return [*self.user_topics, self.in_topic]

    @property
    def written_topics(self) -> list[str]:
        """Those that it writes and that the user may have set up: its outputs and its dead letters."""
        return [*(topic for _, topic in self.outputs), *filter(None, [self.dead_letter_topic])]

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls(**_known(cls, stored))


@dataclass(frozen=True)
class Layout:
    name: str
    nodes: Sequence[NodeLayout]  # Each stands after those that feed it, through a user's topic too.
    guarantee: str = "exactly_once"
    replication_factor: int | None = None
    lineage_topic: str | None = None

    @property
    def control_topic(self) -> str:
        return control_topic(self.name)

    @property
    def input_topics(self) -> list[str]:
        """The users' topics that it reads, look-ups' tables too."""
        tables = {node.table_topic for node in self.nodes if node.table_topic}
        return sorted(tables.union(*(node.user_topics for node in self.nodes)))

    def node(self, name: str) -> NodeLayout:
        for node in self.nodes:
            if node.name == name:
                return node
        known = ", ".join(node.name for node in self.nodes)
        raise DefinitionError(f'topology "{self.name}" has no node "{name}"; it has {known}')

    def chains(self) -> dict[str, list[str]]:
        """Each head's stages."""
        stages: dict[str, list[str]] = {}
        for node in self.nodes:
            if node.chained_to:
                stages.setdefault(node.chained_to, []).append(node.name)
        return stages

    def hop_reasons(self) -> dict[str, str]:
        """Why each node is in no chain, if the topology asks for any."""
        heads = self.chains()
        kept = (node for node in self.nodes if KEEPS_HOP in node.details and node.name not in heads)
        return {node.name: node.details[KEEPS_HOP] for node in kept}

    def writers_of(self, topic: str) -> list[NodeLayout]:
        """The nodes that write to one of the user's topics."""
        return [node for node in self.nodes if any(written == topic for _, written in node.outputs)]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        nodes = [NodeLayout.from_json(node) for node in stored["nodes"]]
        return cls(**_known(cls, {**stored, "nodes": nodes}))


def _known(kind: Any, stored: Mapping[str, Any]) -> dict[str, Any]:
    """During a rollout, old workers read what new ones wrote."""
    return {each.name: stored[each.name] for each in fields(kind) if each.name in stored}
