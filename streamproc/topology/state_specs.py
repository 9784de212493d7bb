"""What the runtime is told about the nodes that remember."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Final, Literal

from streamproc.connectors.codecs import CodecLike
from streamproc.model.clock import Duration
from streamproc.topology.steps import Function, StepLike
from streamproc.windows.aggregation import Aggregation
from streamproc.windows.assigners import Tumbling
from streamproc.windows.keyed import KeyedState
from streamproc.windows.migration import Migrate
from streamproc.windows.values import StateCodec

SIDES: Final = ("left", "right")


@dataclass(frozen=True, kw_only=True)
class State:
    """Gives a node's steps `ctx.state`: a dict for each key, kept until unchanged for `ttl`."""

    ttl: Duration | None = None
    types: Sequence[type] = ()  # The classes of your own that it holds.
    on_timer: StepLike | None = None  # Called with each `Timer` that fires, as a step is with a value.
    ttl_time: Literal["clock", "event"] = "clock"
    version: int = 1
    migrate: Migrate | None = None  # `(old, version)` to the new `ctx.state`, for an earlier version's.


@dataclass(frozen=True)
class Table:
    """Made by `app.table`: the latest value for each key of a topic, kept whole by every worker."""

    topic: str
    codec: CodecLike | None = None
    key_codec: CodecLike | None = None


@dataclass(frozen=True)
class AggregateSpec:
    logic: Aggregation
    item_type: Any
    result: Function | None = None
    # `None` for final results alone. Else the least time between a key's updates, in milliseconds.
    update_interval: int | None = None
    stored: frozenset[str] = frozenset()  # The names of the user's classes that an accumulator can hold.

    @property
    def codec(self) -> StateCodec:
        return self.logic.codec


@dataclass(frozen=True)
class StateSpec:
    logic: KeyedState
    codec: StateCodec
    in_time_order: bool = False
    stored: frozenset[str] = frozenset()  # The names of the user's classes that it can hold.


# The one node of a join by the rows' own keys, and the three of one by a foreign key.
TableJoinPart = Literal["rows", "subscribe", "match", "resolve"]


@dataclass(frozen=True)
class TableJoinSpec:
    part: TableJoinPart
    join: str  # The name that the user gave, which the last node has.
    keeps_unmatched: bool
    foreign_key: Function | None

    @property
    def is_last(self) -> bool:
        return self.part in ("rows", "resolve")


@dataclass(frozen=True)
class LookupSpec:
    table: Table
    key: Function | None
    item_type: Any
    keeps_unmatched: bool


@dataclass(frozen=True)
class ParquetSpec:
    _needs_extra: ClassVar[tuple[str, str]] = ("pyarrow", "parquet")

    location: str = field(repr=False)  # An absolute path, a URI that may hold keys, or one in `filesystem`.
    filesystem: Any
    schema: Any  # A `pyarrow.Schema`. `None` only if pyarrow is not installed.
    item_type: Any  # What an `event_time=` gets.
    window: Tumbling
    max_bytes: int
    max_wait_ms: int | None
    compression: str

    @property
    def shown_location(self) -> str:
        """Without a URI's keys and options."""
        scheme, is_uri, rest = self.location.partition("://")
        # An "@" after a "?" may end a password, or lie within an option's secret.
        place = "..." if "@" in rest.partition("?")[2] else rest.rpartition("@")[2].partition("?")[0]
        return f"{scheme}://{place}" if is_uri else self.location
