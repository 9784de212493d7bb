"""One breaker in one process.

pybreaker keeps the state, the streak and the probe successes. It never runs a user's call, because it
would hold its lock meanwhile: a call is admitted here, runs elsewhere, and its result is replayed.
"""

import logging
import sys
import threading
from collections import deque
from contextlib import suppress
from typing import Final, NamedTuple
from weakref import WeakKeyDictionary

import pybreaker

from streamproc.resilience.evidence import Success, next_mark
from streamproc.resilience.settings import BreakerSettings
from streamproc.resilience.tally import Tally

log = logging.getLogger(__name__)

CLOSED: Final = pybreaker.STATE_CLOSED
OPEN: Final = pybreaker.STATE_OPEN
HALF_OPEN: Final = pybreaker.STATE_HALF_OPEN

# How long a probe is kept for whoever has the least-tried item, who may have gone away.
PROBE_PRIORITY: Final = 0.5
_OUTAGES_KEPT: Final = 32
_NO_SUCCESS: Final = Success()


class Ticket(NamedTuple):
    """Admits one probe, or any number of calls while the breaker stays closed."""

    generation: int
    mark: int
    probe: bool


class Bid(NamedTuple):
    """A node's wish to send a probe, with an item that has been tried this often."""

    tries: int
    at: float


def _fail() -> None:
    raise ConnectionError


class Circuit:
    """Thread-safe, and never blocks."""

    def __init__(self, settings: BreakerSettings) -> None:
        self.settings = settings
        self.state: str = CLOSED
        self.forced = False  # An operator opened it: no probes.
        self.generation = 0  # Transitions so far. Results of an earlier generation's calls are ignored.
        self.opened_at = 0.0
        self.last_success = 0  # The mark at which a call last succeeded.
        self.proven = 0  # A call that began at this mark or later has succeeded.
        self.last_opened = 0  # The mark at which it last opened.
        self.closed_by_operator = 0  # The mark of a `breaker close`, if it has not opened since.
        self._successes_by_step: dict[str, Success] = {}
        self._lock = threading.RLock()
        self._storage = pybreaker.CircuitMemoryStorage(CLOSED)
        self._machine = pybreaker.CircuitBreaker(
            name=settings.name,
            fail_max=settings.consecutive_failures or sys.maxsize,
            success_threshold=settings.probe_successes,
            state_storage=self._storage,
            throw_new_error_on_trip=False,
        )
        self._recent = Tally(settings.window)
        self._probes = 0
        self._bids: dict[str, Bid] = {}
        self._outages: deque[range] = deque(maxlen=_OUTAGES_KEPT)
        self._watchers: WeakKeyDictionary[threading.Event, None] = WeakKeyDictionary()

    def __str__(self) -> str:
        return (
            f'breaker "{self.settings.name}" is {"held open by an operator" if self.forced else self.state}'
        )

    @property
    def is_closed(self) -> bool:
        return self.state == CLOSED

    def watch(self, event: threading.Event) -> None:
        """Set the event at every transition, for as long as it lives."""
        with self._lock:
            self._watchers[event] = None

    def admit(self, now: float, node: str = "", tries: int = 0) -> Ticket | None:
        """A ticket, or `None` for a refusal. Every ticket must come back by one of the next three methods."""
        with self._lock:
            if self.state == CLOSED:
                return Ticket(self.generation, next_mark(), probe=False)
            self._bids[node] = Bid(tries, now)
            if self.forced or self._outbid(tries, now) or not self._probe_is_free(now):
                return None
            if self.state == OPEN:
                self._move(HALF_OPEN, now)
            self._bids.pop(node, None)
            self._probes += 1
            return Ticket(self.generation, next_mark(), probe=True)

    def succeeded(self, ticket: Ticket, now: float, calls: int = 1) -> None:
        with self._lock:
            if not self.release(ticket):
                return
            self.last_success = next_mark()
            self.proven = max(self.proven, ticket.mark)
            self._count(now, calls, failed=False)
            self._machine.call(lambda: None)
            self._follow_machine(now)

    def failed(self, ticket: Ticket, now: float, *, counts: bool = True) -> int:
        """Report a transient failure, and get its mark. Unless it `counts`, only a probe's has an effect."""
        with self._lock:
            current, mark = self.release(ticket), next_mark()
            if not current and self._outages and ticket.mark < self._outages[-1].stop:
                return self._outages[-1].start  # The call overlapped an outage, whenever it ended.
            if current and (counts or ticket.probe):
                self._count(now, 1, failed=True)
                with suppress(ConnectionError):
                    self._machine.call(_fail)
                if self._rate_is_reached(now):
                    self._machine.open()
                self._follow_machine(now)
            return mark

    def release(self, ticket: Ticket) -> bool:
        """Hand back a ticket whose call says nothing about the service. True if it was still current."""
        with self._lock:
            if ticket.generation != self.generation:
                return False
            self._probes -= ticket.probe
            return True

    def witness(self, step: str, success: Success) -> None:
        """The step's dependency has worked. That is evidence whatever the breaker's state."""
        with self._lock:
            began, ended, at = self.last_success_in(step)
            self._successes_by_step[step] = Success(
                max(began, success.began), max(ended, success.ended), max(at, success.at)
            )

    def last_success_in(self, step: str) -> Success:
        return self._successes_by_step.get(step, _NO_SUCCESS)

    def close_by_order(self, now: float) -> None:
        """An operator says that the service works."""
        with self._lock:
            self.forced = False
            self._move(CLOSED, now)
            self.closed_by_operator = next_mark()

    def during_outage(self, mark: int) -> bool:
        """Whether a failure came while the breaker was not closed, or in the run-up to its opening."""
        with self._lock:
            return any(mark in outage for outage in self._outages)

    def is_probing(self, now: float) -> bool:
        """Whether a probe is due or under way, here or in another worker."""
        return not self.forced and (self.state != OPEN or now >= self._probe_due())

    def next_probe_at(self, now: float) -> float | None:
        """When time alone may end a refusal."""
        due = self._probe_due()
        return None if self.forced else next((at for at in (due, due + PROBE_PRIORITY) if at > now), None)

    def _probe_due(self) -> float:
        return self.opened_at + self.settings.open_duration

    def _probe_is_free(self, now: float) -> bool:
        return self.is_probing(now) and self._probes < self.settings.half_open_probes

    def _outbid(self, tries: int, now: float) -> bool:
        return now < self._probe_due() + PROBE_PRIORITY and any(
            bid.tries < tries for bid in self._bids.values()
        )

    def _count(self, now: float, calls: int, *, failed: bool) -> None:
        if self.settings.failure_rate is not None:
            self._recent.add(now, calls, failed)

    def _rate_is_reached(self, now: float) -> bool:
        calls, failures = self._recent.totals(now)
        rate = self.settings.failure_rate
        return rate is not None and calls >= self.settings.minimum_calls and failures / calls >= rate

    def _follow_machine(self, now: float) -> None:
        if self._machine.current_state != self.state:
            self._move(self._machine.current_state, now)

    def _move(self, state: str, now: float) -> None:
        """Every transition passes here, and clears the counts."""
        {CLOSED: self._machine.close, OPEN: self._machine.open, HALF_OPEN: self._machine.half_open}[state]()
        if self.state != CLOSED or state != CLOSED:
            began = self.proven + 1 if self.state == CLOSED else self._outages.pop().start
            self._outages.append(range(began, next_mark() + 1 if state == CLOSED else sys.maxsize))
        if state == OPEN or (self.state, state) == (CLOSED, HALF_OPEN):
            self.last_opened, self.closed_by_operator = next_mark(), 0
        if (state == CLOSED) != (self.state == CLOSED):
            level = logging.INFO if state == CLOSED else logging.WARNING
            log.log(level, 'breaker "%s" is %s', self.settings.name, state)
        if state == OPEN:
            self.opened_at = now
        if state == CLOSED:
            self._bids.clear()
        self.state = state
        self.generation += 1
        self._recent = Tally(self.settings.window)
        self._probes = 0
        self._wake_watchers()

    def _wake_watchers(self) -> None:
        for event in self._watchers:
            event.set()
