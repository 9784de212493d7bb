"""What a run is given, and what a step sees of it."""

import logging
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, MutableMapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Generic, Literal, Protocol, TypeVar

from streamproc.model.clock import Clock, SystemClock
from streamproc.model.envelope import Envelope
from streamproc.model.errors import StreamprocError
from streamproc.model.identity import NO_OFFSET, first_appearance, ordinal_of, place_of
from streamproc.model.records import Message, Partition

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import Tracer

T = TypeVar("T")

Profile = Literal["default", "high_throughput"]


@dataclass(frozen=True, eq=False)
class Resource(Generic[T]):
    """Made by `app.resource`. Index a context with it to get what it opened."""

    open: Callable[[], AbstractContextManager[T] | AbstractAsyncContextManager[T]]


@dataclass(frozen=True, kw_only=True)
class RunContext:
    """What the caller of `app.run` brings. Whatever the topology sets itself comes first."""

    params: Mapping[str, Any] = field(default_factory=dict)
    properties: Mapping[str, Any] = field(default_factory=dict)
    items: dict[str, Any] = field(default_factory=dict)
    profile: Profile = "default"
    policy: Any = None  # A `Policy`, or a subclass of it.
    dead_letters: Callable[[Any], object] | None = None  # Called with each `DeadLetter`.
    lineage_sink: Callable[[Any], object] | None = None
    logger_factory: Callable[[str], logging.Logger] = logging.getLogger
    tracer: "Tracer | None" = None
    meter_provider: "MeterProvider | None" = None
    cancellation: threading.Event = field(default_factory=threading.Event)  # Set it to stop the run.


@dataclass
class NodeScope:
    """The part of a context that all of a node's items share."""

    topology: str
    node: str
    key_name: str  # What the node is called in idempotency keys.
    run: RunContext
    logger: logging.Logger
    stopping: threading.Event
    clock: Clock = field(default_factory=SystemClock)
    resources: dict[Resource[Any], Any] = field(default_factory=dict)


class Charged(Protocol):
    """What an attempt has taken from its node's rate limits. It knows an item by the `id` of its message."""

    def spent(self, name: str, tokens: float, items: Iterable[Hashable]) -> None:
        """On the step's thread. It never blocks, and raises `StreamprocError` for a bad name or number."""


class Context:
    """A step's optional second argument. It describes the item only for the length of the call."""

    __slots__ = (
        "_charge",
        "_decode_key",
        "_envelope",
        "_message",
        "_partition",
        "_scope",
        "_spared",
        "_state",
        "_timestamp",
        "attempt",
    )

    def __init__(
        self,
        scope: NodeScope,
        partition: Partition | None = None,
        message: Message | None = None,
        decode_key: Callable[[bytes], Any] = bytes.decode,
        envelope: Envelope | None = None,
        attempt: int = 1,
        state: Any = None,
        timestamp: int | None = None,
        charge: Charged | None = None,
    ) -> None:
        self._charge = charge
        self._scope = scope
        self._partition = partition
        self._message = message
        self._decode_key = decode_key
        self._envelope = envelope or {}
        self._state = state
        self._timestamp = timestamp
        self._spared = False  # The engine reads it once the call has returned.
        self.attempt = attempt

    def __getitem__(self, resource: Resource[T]) -> T:
        try:
            opened: T = self._scope.resources[resource]
        except KeyError:
            raise StreamprocError(
                f'node "{self.node}" has not opened this resource: list it in resources=, '
                "and use an async resource only in a node with an async step"
            ) from None
        return opened

    @property
    def node(self) -> str:
        return self._scope.node

    @property
    def params(self) -> Mapping[str, Any]:
        return MappingProxyType(self._scope.run.params)

    @property
    def properties(self) -> Mapping[str, Any]:
        return self._scope.run.properties

    @property
    def items(self) -> dict[str, Any]:
        """Shared by every node of this process, and by no other process. Lost when it ends."""
        return self._scope.run.items

    @property
    def logger(self) -> "logging.LoggerAdapter[logging.Logger]":
        where: dict[str, object] = {"topology": self._scope.topology, "node": self.node}
        if self._partition is not None and self._message is not None:
            place = place_of(self._partition, self._message)
            where |= {"partition": str(place.partition), "offset": place.offset}
        return logging.LoggerAdapter(self._scope.logger, where)

    @property
    def tracer(self) -> "Tracer":
        from opentelemetry import trace

        return self._scope.run.tracer or trace.get_tracer("streamproc")

    @property
    def cancellation(self) -> threading.Event:
        """Set once the worker is stopping. A step that raises after that has not failed."""
        return self._scope.stopping

    @property
    def key(self) -> Any:
        key = self._item()[1].key()
        return None if key is None else self._decode_key(key)

    @property
    def is_manual_retry(self) -> bool:
        return "retry" in self._envelope

    @property
    def idempotency_key(self) -> str:
        """The same on every retry, restart and manual retry of this item in this node, renamed or not."""
        partition, message = self._item()
        first, ordinal = (
            first_appearance(partition, message, self._envelope),
            ordinal_of(message, self._envelope),
        )
        place = "timer" if first.offset == NO_OFFSET else first
        return f"{self._scope.topology}.{self._scope.key_name}:{place}{ordinal}"

    @property
    def event_time(self) -> float:
        """The item's, in epoch seconds. In `on_timer`, the timer's."""
        return (self._item()[1].timestamp()[1] if self._timestamp is None else self._timestamp) / 1000

    def now(self) -> float:
        """The node's clock, in epoch seconds. The test driver moves it."""
        return self._scope.clock.now()

    def spared_call(self) -> None:
        """Say that the step answers without its dependency, as from a cache.

        The answer then shows a breaker nothing, and the rate limits get their tokens back.
        """
        for member in self.members:
            member._spared = True

    def spent(self, name: str, tokens: float) -> None:
        """Say what the call has really cost under that rate limit, in place of what `cost=` expected.

        What it is told in one attempt adds up. In a node without rate limits it does nothing.
        """
        if charge := self.members[0]._charge:
            charge.spent(name, tokens, [id(member._message) for member in self.members])

    @property
    def state(self) -> Any:
        """The state of the item's key, in a node with `state=`."""
        if self._state is None:
            raise StreamprocError(f'node "{self.node}" keeps no state for this item; it needs state=')
        return self._state

    @property
    def timers(self) -> MutableMapping[str, Any]:
        """The key's timers by name, each set to a `datetime` or epoch seconds of event time."""
        return self._timers(by_clock=False)

    @property
    def clock_timers(self) -> MutableMapping[str, Any]:
        """As `timers`, but these go by `now()`."""
        return self._timers(by_clock=True)

    def _timers(self, *, by_clock: bool) -> MutableMapping[str, Any]:
        timers: MutableMapping[str, Any] | None = (
            None if self._state is None else self._state.timers(by_clock)
        )
        if timers is None:
            raise StreamprocError(f'node "{self.node}" has no timers; it needs state=State(on_timer=...)')
        return timers

    def _item(self) -> tuple[Partition, Message]:
        if self._partition is None or self._message is None:
            raise StreamprocError("this context belongs to no single item; in a batch, use ctx.members")
        return self._partition, self._message

    @property
    def members(self) -> "list[Context]":
        """In a batch step, the context of each value, in the same order."""
        return [self]


class BatchContext(Context):
    __slots__ = ("_members",)

    def __init__(self, members: list[Context]) -> None:
        super().__init__(members[0]._scope, attempt=max(member.attempt for member in members))
        self._members = members

    @property
    def members(self) -> list[Context]:
        return self._members
