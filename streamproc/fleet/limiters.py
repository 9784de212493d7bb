"""Rate limiters: one for all the nodes of a process, and one that shares its limit through Redis."""

from __future__ import annotations

import math
import threading
from typing import TYPE_CHECKING, Final

from streamproc.fleet.store import SYNC_INTERVAL
from streamproc.resilience.rate import Lease, LeasedTokens, TokenBucket

if TYPE_CHECKING:
    from streamproc.fleet.redis_store import RedisStore
    from streamproc.model.clock import Clock
    from streamproc.resilience.settings import RateLimitSettings

# A worker leases for this many syncs ahead, so that a late one leaves no gap.
_SYNCS_AHEAD: Final = 4
# A token is leased only with this much of its life left.
_TIME_TO_USE: Final = 2 * SYNC_INTERVAL
# A token that lapsed sooner after falling due, as a tiny burst or a slow Redis would have it, is never used.
_SHORTEST_LIFE: Final = 0.02


class Limiter:
    """Thread-safe, and never blocks."""

    def __init__(self, settings: RateLimitSettings, clock: Clock) -> None:
        self.settings = settings
        self._clock = clock
        self._rate = settings.calls / settings.per
        self._lock = threading.Lock()
        self._bucket = TokenBucket(self._rate, settings.burst, clock.now())

    def take(self, wanted: int) -> int:
        """How many of `wanted` calls may start now."""
        with self._lock:
            return self._take(wanted, self._clock.now())

    def give_back(self, tokens: int) -> None:
        """These were taken, and no call was made."""
        with self._lock:
            self._give_back(tokens, self._clock.now())

    def next_at(self) -> float:
        """When to ask again."""
        with self._lock:
            return self._next_at()

    def _take(self, wanted: int, now: float) -> int:
        return self._bucket.take(wanted, now)

    def _give_back(self, tokens: int, now: float) -> None:
        self._bucket.give_back(tokens)

    def _next_at(self) -> float:
        return self._bucket.next_at()


class SharedLimiter(Limiter):
    def __init__(self, settings: RateLimitSettings, clock: Clock, store: RedisStore) -> None:
        super().__init__(settings, clock)
        self._store = store
        self._leased = LeasedTokens(self._rate)
        self._life = settings.burst / self._rate
        self._batch = math.ceil(self._rate * SYNC_INTERVAL * _SYNCS_AHEAD)
        self._alone = False
        self._workers = 1
        self._used = self._unmet = 0  # Since the last sync.

    def sync(self) -> None:
        with self._lock:
            asked_at = self._clock.now()
            held = self._leased.held(asked_at)
            # Leasing no more than is likely to be used leaves the rest to busier workers.
            demand = self._used * _SYNCS_AHEAD + (self._unmet and max(self._unmet, self._batch))
            wanted = max(demand - held, 0) if held < self._batch else 0
            self._used = self._unmet = 0
        grant = self._store.lease_tokens(
            self.settings, wanted=wanted, batch=self._batch, oldest=self._life - _TIME_TO_USE
        )
        with self._lock:
            self._alone, self._workers = False, grant.workers
            if grant.tokens:
                # Redis read its clock somewhere in the round trip: assume the worst at both ends.
                due = self._clock.now() + grant.first_in
                lapses = max(asked_at + grant.first_in + self._life, due + _SHORTEST_LIFE)
                self._leased.add(Lease(grant.tokens, due, lapses))

    def go_alone(self) -> None:
        """Keep to an equal share of the limit, among the workers last seen."""
        with self._lock:
            if not self._alone:
                rate, burst = self._rate / self._workers, max(self.settings.burst / self._workers, 1)
                self._bucket = TokenBucket(rate, burst, self._clock.now(), full=False)
                self._alone = True

    def _take(self, wanted: int, now: float) -> int:
        if self._alone:
            return super()._take(wanted, now)
        taken = self._leased.take(wanted, now)
        self._used += taken
        self._unmet = max(self._unmet, wanted - taken)
        return taken

    def _give_back(self, tokens: int, now: float) -> None:
        if self._alone:
            return super()._give_back(tokens, now)
        self._used = max(self._used - tokens, 0)
        return self._leased.give_back(Lease(tokens, now, now + max(self._life, _SHORTEST_LIFE)))

    def _next_at(self) -> float:
        if self._alone:
            return super()._next_at()
        return self._leased.next_at() or self._clock.now() + SYNC_INTERVAL / 5
