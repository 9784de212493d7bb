"""What a worker and the shared store tell each other. Clocks differ, so times travel as ages."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Final, NamedTuple, Protocol

from streamproc.model.errors import StreamprocError
from streamproc.resilience.settings import BreakerSettings

FORMAT: Final = 1
SYNC_INTERVAL: Final = 0.05
# A worker that has not synced for this long has lost its probes and its share of a rate limit.
WORKER_LEASE: Final = 3.0
# The version of a breaker that has never changed state, as in a store that has lost its data.
UNTOUCHED: Final = 0


class StoreUnavailable(StreamprocError):
    pass


@dataclass(frozen=True, kw_only=True)
class BreakerReport:
    """One worker's news since its last report."""

    version: int  # The stored state that all this is based on.
    changed: bool  # The worker has made a transition since. It is stored only if nobody else has.
    state: str
    forced: bool
    open_for: float
    successes: int
    failures: int
    streak: int  # The failures after the last of those successes.
    proven: int  # A call that began after this `BreakerView.stamp` has succeeded.
    probes: int  # In flight.
    bid: int | None  # The tries of the item with which the worker would like to probe.
    steps: dict[str, int] = field(default_factory=dict)  # As `proven`, for each step.


@dataclass(frozen=True, kw_only=True)
class BreakerView:
    """The stored breaker, after a report."""

    version: int
    state: str
    forced: bool
    open_for: float
    accepted: bool = False  # This version is the worker's own transition.
    probes: int | None = None  # How many the worker may have in flight. `None`: the store does not lease.
    stamp: int = 0  # The store's clock.
    proven: int = 0
    steps: dict[str, int] = field(default_factory=dict)
    closed_at: int = 0  # When an operator last closed it, in milliseconds on the store's clock.


class Grant(NamedTuple):
    tokens: int
    first_in: float  # Seconds until the first is due: negative if it already is.
    workers: int
    stopped_for: float  # What is left of a Retry-After that any worker has met.


class FleetStore(Protocol):
    """Every method may block for a moment, and raises `StoreUnavailable` or `NewerFormat`."""

    def sync_breaker(self, settings: BreakerSettings, report: BreakerReport) -> BreakerView: ...
    def breakers(self) -> dict[str, BreakerView]: ...

    def force_breaker(self, name: str, *, opened: bool) -> None:
        """Open it until further notice, or close it."""

    def exchange_counts(self, key: str, news: Mapping[str, bytes]) -> dict[str, bytes]:
        """Replace these partitions' counts under the key, and return those of all partitions."""

    def close(self) -> None: ...
