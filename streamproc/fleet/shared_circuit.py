"""A breaker that decides in memory, and is reconciled with the store in the background."""

from collections import deque
from typing import Final, NamedTuple

from streamproc.fleet.store import UNTOUCHED, BreakerReport, BreakerView, FleetStore
from streamproc.model.clock import Clock
from streamproc.resilience.circuit import CLOSED, HALF_OPEN, Circuit
from streamproc.resilience.evidence import Success, next_mark
from streamproc.resilience.settings import BreakerSettings

# A node repeats its bid while it waits. One that has stopped must not keep the fleet's only probe.
_BID_LIFE: Final = 1.0
_SYNCS_KEPT: Final = 2400


class _Sync(NamedTuple):
    """The store's clock read `stamp` at some point between two of this process's marks.

    That orders one worker's failure and another's success without comparing their clocks.
    """

    before: int
    stamp: int
    after: int
    at: float  # Of `before`, on this process's clock.


class SharedCircuit(Circuit):
    def __init__(self, settings: BreakerSettings, clock: Clock, store: FleetStore) -> None:
        super().__init__(settings)
        self._clock = clock
        self._store = store
        self._version = UNTOUCHED
        self._stored_generation = 0  # The last one that the store knows of.
        self._leased_probes: int | None = None  # `None` while this process decides on probes alone.
        self._successes = self._failures = self._streak = 0  # Not yet reported.
        self._last_failure = 0
        self._closed_at: int | None = None
        self._step_stamps: dict[str, int] = {}  # The store's, as last seen.
        self._own_successes: dict[str, int] = {}  # The mark at which each step's last one began.
        self._syncs: deque[_Sync] = deque(maxlen=_SYNCS_KEPT)

    def sync(self) -> None:
        with self._lock:
            generation, before, now = self.generation, next_mark(), self._clock.now()
            report = self._report(now)
        view = self._store.sync_breaker(self.settings, report)
        with self._lock:
            self._syncs.append(_Sync(before, view.stamp, next_mark(), now))
            if view.accepted:
                self._stored_generation = generation
            elif view.version not in (self._version, UNTOUCHED):
                self._adopt(view)
            self._version = view.version
            self._learn_of_order(view)
            # A lease is for the stored state, which a transition made meanwhile has left behind.
            in_step = self.generation == self._stored_generation
            self._leased_probes = view.probes if in_step or view.probes is None else 0
            self._learn_of_success(view.proven)
            self._learn_of_steps(view.steps)
            if (self._leased_probes or 0) > self._probes:
                self._wake_watchers()

    def witness(self, step: str, success: Success) -> None:
        with self._lock:
            super().witness(step, success)
            self._own_successes[step] = max(self._own_successes.get(step, 0), success.began)

    def go_alone(self) -> None:
        with self._lock:
            self._leased_probes = None

    def _report(self, now: float) -> BreakerReport:
        bid = min((bid.tries for bid in self._bids.values() if now - bid.at < _BID_LIFE), default=None)
        if self._leased_probes:  # What is not asked for again may go to another worker at once.
            self._leased_probes = min(self._leased_probes, self._probes + (bid is not None))
        report = BreakerReport(
            version=self._version,
            changed=self.generation != self._stored_generation,
            state=self.state,
            forced=self.forced,
            open_for=now - self.opened_at,
            successes=self._successes,
            failures=self._failures,
            streak=self._streak,
            proven=self._stamp_before(self.proven),
            probes=self._probes,
            bid=bid,
            steps={step: self._stamp_before(mark) for step, mark in self._own_successes.items()},
        )
        self._own_successes.clear()
        self._successes = self._failures = self._streak = 0
        return report

    def _adopt(self, view: BreakerView) -> None:
        now = self._clock.now()
        self._move(view.state, now)
        self.opened_at = now - view.open_for
        self.forced = view.forced
        self._stored_generation = self.generation

    def _stamp_before(self, mark: int) -> int:
        return next((sync.stamp for sync in reversed(self._syncs) if sync.after < mark), 0)

    def _sync_before(self, stamp: int) -> _Sync:
        return next((sync for sync in reversed(self._syncs) if sync.stamp < stamp), _Sync(0, 0, 0, 0.0))

    def _learn_of_order(self, view: BreakerView) -> None:
        if view.closed_at and self._closed_at not in (None, view.closed_at) and self.state == CLOSED:
            self.closed_by_operator = next_mark()
            self._wake_watchers()
        self._closed_at = view.closed_at

    def _learn_of_steps(self, stamps: dict[str, int]) -> None:
        for step, stamp in stamps.items():
            if stamp != self._step_stamps.get(step):
                sync = self._sync_before(stamp)
                super().witness(step, Success(sync.before, sync.before, sync.at))
        self._step_stamps = stamps

    def _learn_of_success(self, stamp: int) -> None:
        if not stamp:
            return
        mark = self._sync_before(stamp).before
        self.proven = max(self.proven, mark)
        self.last_success = max(self.last_success, mark)
        if mark > self._last_failure:
            self._storage.reset_counter()

    def _probe_is_free(self, now: float) -> bool:
        if self._leased_probes is None:
            return super()._probe_is_free(now)
        return self.state == HALF_OPEN and self._probes < self._leased_probes

    def _count(self, now: float, calls: int, *, failed: bool) -> None:
        super()._count(now, calls, failed=failed)
        if failed:
            self._failures += 1
            self._streak += 1
            self._last_failure = next_mark()
        else:
            self._successes += calls
            self._streak = 0

    def _move(self, state: str, now: float) -> None:
        super()._move(state, now)
        self._successes = self._failures = self._streak = 0
        if self._leased_probes:
            self._leased_probes = 0
