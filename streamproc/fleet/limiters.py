"""Rate limiters: one for all the nodes of a process, and one that shares its limit through Redis."""

from __future__ import annotations

import math
import threading
from typing import TYPE_CHECKING, Final

from streamproc.fleet.store import SYNC_INTERVAL
from streamproc.resilience.classifier import LONGEST_RETRY_AFTER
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
    """Thread-safe, and never blocks. A process's limiters share `lock`, so that a call can take from several.

    A call that has to wait may `claim` its tokens under its place in line, a rising number. Calls with a
    later place then get only what is there beyond that, so cheap ones cannot starve a costly one.
    """

    def __init__(self, settings: RateLimitSettings, clock: Clock, lock: threading.RLock) -> None:
        self.settings = settings
        self.lock = lock
        self.stopped_until = -math.inf  # By a Retry-After.
        self._clock = clock
        self._rate = settings.calls / settings.per
        self._bucket = TokenBucket(self._rate, settings.burst, clock.now())
        self._claims: dict[int, int] = {}

    def covers(self, tokens: int, place: int) -> bool:
        """Whether the call at that place could have them now."""
        with self.lock:
            now = self._clock.now()
            return now >= self.stopped_until and self._level(now) >= self._with_earlier(tokens, place)

    def next_at(self, tokens: int, place: int) -> float:
        """When that call should ask again. Infinite if an earlier one has to start first."""
        with self.lock:
            return max(self.stopped_until, self._next_at(self._with_earlier(tokens, place)))

    def claim(self, tokens: int, place: int) -> None:
        with self.lock:
            self._claims[place] = tokens

    def withdraw(self, place: int) -> None:
        with self.lock:
            self._claims.pop(place, None)

    def charge(self, tokens: int) -> None:
        """What is not there becomes a debt, which later calls wait out. One charge can cost a day at most."""
        with self.lock:
            most = self.settings.burst + math.ceil(self._rate * LONGEST_RETRY_AFTER)
            self._charge(min(tokens, most), self._clock.now())

    def give_back(self, tokens: int) -> None:
        """These were charged, and not used."""
        with self.lock:
            self._give_back(tokens, self._clock.now())

    def stop(self, seconds: float) -> None:
        """No call starts for that long."""
        with self.lock:
            self.stopped_until = max(self.stopped_until, self._clock.now() + seconds)

    def _with_earlier(self, tokens: int, place: int) -> int:
        return tokens and tokens + sum(claimed for other, claimed in self._claims.items() if other < place)

    def _level(self, now: float) -> int:
        return self._bucket.level(now)

    def _charge(self, tokens: int, now: float) -> None:
        self._bucket.add(-tokens, now)

    def _give_back(self, tokens: int, now: float) -> None:
        self._bucket.add(tokens, now)

    def _next_at(self, tokens: int) -> float:
        return self._bucket.next_at(tokens) if tokens <= self.settings.burst else math.inf


class SharedLimiter(Limiter):
    """What is claimed is leased in one run, behind which all other workers' leases queue up.

    Tokens that fall due for a claim are set aside, and do not lapse. Otherwise a call that costs a whole
    burst, or that waits for a second limit, might never have all of them at once.
    """

    def __init__(
        self, settings: RateLimitSettings, clock: Clock, lock: threading.RLock, store: RedisStore
    ) -> None:
        super().__init__(settings, clock, lock)
        self._store = store
        self._leased = LeasedTokens(self._rate)
        self._life = settings.burst / self._rate
        self._batch = math.ceil(self._rate * SYNC_INTERVAL * _SYNCS_AHEAD)
        self._alone = False
        self._workers = 1
        self._used = 0  # Since the last sync.
        self._set_aside = 0
        self._debt = 0  # The next lease pays it.
        # This worker's own stop. Passing on what it has only heard would lengthen that by each round trip.
        self._own_stop = -math.inf

    def withdraw(self, place: int) -> None:
        with self.lock:
            super().withdraw(place)
            if (spare := self._set_aside - sum(self._claims.values())) > 0:
                self._set_aside -= spare
                self._put_back(spare, self._clock.now())

    def stop(self, seconds: float) -> None:
        with self.lock:
            self._own_stop = max(self._own_stop, self._clock.now() + seconds)
            self._stop_until(self._own_stop)

    def sync(self) -> None:
        with self.lock:
            asked_at = self._clock.now()
            wanted, batch = self._demand(asked_at) if asked_at >= self.stopped_until else (0, 0)
            debt, stop_for, self._used = self._debt, max(self._own_stop - asked_at, 0), 0
        grant = self._store.lease_tokens(
            self.settings,
            wanted=wanted + debt,
            batch=batch + debt,
            oldest=self._life - _TIME_TO_USE,
            stop_for=stop_for,
        )
        with self.lock:
            now = self._clock.now()
            self._alone, self._workers = False, grant.workers
            if grant.stopped_for > 0:
                self._stop_until(asked_at + grant.stopped_for)
            paid = min(self._debt, grant.tokens)
            self._debt -= paid
            if grant.tokens > paid:
                # Redis read its clock somewhere in the round trip: assume the worst at both ends.
                first_in = grant.first_in + paid / self._rate
                lapses = max(asked_at + first_in + self._life, now + first_in + _SHORTEST_LIFE)
                self._leased.add(Lease(grant.tokens - paid, now + first_in, lapses))

    def go_alone(self) -> None:
        """Keep to an equal share of the limit, among the workers last seen."""
        with self.lock:
            if not self._alone:
                rate, burst = self._rate / self._workers, max(self.settings.burst / self._workers, 1)
                self._bucket = TokenBucket(rate, burst, now := self._clock.now(), full=False)
                self._bucket.add(-self._debt, now)
                self._alone, self._debt = True, 0

    def _demand(self, now: float) -> tuple[int, int]:
        """How many tokens to ask for, and how many of those even if they are not due yet."""
        in_hand = self._leased.in_hand(now)
        lacking = max(sum(self._claims.values()) - self._set_aside - in_hand, 0)
        # Leasing no more than is likely to be used leaves the rest to busier workers.
        likely = self._used * _SYNCS_AHEAD + (lacking and self._batch)
        return max(likely - in_hand if in_hand < self._batch else 0, lacking), max(self._batch, lacking)

    def _stop_until(self, until: float) -> None:
        """What fell due before is void, or all workers would start together as the stop ends."""
        self.stopped_until, self._set_aside = max(self.stopped_until, until), 0
        self._leased.take(self._leased.in_hand(self._clock.now()), until - _SHORTEST_LIFE)

    def _level(self, now: float) -> int:
        source = self._bucket if self._alone else self._leased
        if (unclaimed := sum(self._claims.values()) - self._set_aside) > 0:
            self._set_aside += source.take(unclaimed, now)
        return self._set_aside + source.level(now) - self._debt

    def _charge(self, tokens: int, now: float) -> None:
        self._used += tokens
        ready = min(tokens, self._set_aside)
        self._set_aside -= ready
        if self._alone:
            return super()._charge(tokens - ready, now)
        owed = tokens - ready - self._leased.take(tokens - ready, now)
        self._debt += owed and owed - self._leased.discard(owed, now)
        return None

    def _give_back(self, tokens: int, now: float) -> None:
        self._used = max(self._used - tokens, 0)
        self._put_back(tokens, now)

    def _put_back(self, tokens: int, now: float) -> None:
        if self._alone:
            return super()._give_back(tokens, now)
        forgiven = min(tokens, self._debt)
        self._debt -= forgiven
        if tokens > forgiven and now >= self.stopped_until:
            first_due = now - (tokens - forgiven) / self._rate
            lapses = max(first_due + 1 / self._rate + self._life, now + _SHORTEST_LIFE)
            self._leased.add(Lease(tokens - forgiven, first_due, lapses))
        return None

    def _next_at(self, tokens: int) -> float:
        lacking = tokens - self._set_aside + self._debt
        if self._alone:
            return self._bucket.next_at(lacking)
        return self._leased.next_at(lacking) or self._clock.now() + SYNC_INTERVAL / 5
