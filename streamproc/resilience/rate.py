"""A rate limit in one process: a token bucket, and tokens leased from a shared schedule."""

import math
from collections import deque
from dataclasses import dataclass
from typing import Final

# Epoch seconds are exact to about a quarter of a microsecond, so a token due "now" may look a hair short.
_ROUNDING: Final = 1e-6


class TokenBucket:
    def __init__(self, rate: float, burst: float, now: float, *, full: bool = True) -> None:
        self._rate = rate
        self._burst = burst
        self._tokens = burst if full else 0.0
        self._at = now

    def take(self, wanted: int, now: float) -> int:
        """Up to `wanted` tokens."""
        self._tokens = min(self._burst, self._tokens + max(now - self._at, 0) * self._rate)
        self._at = now
        taken = max(0, min(wanted, math.floor(self._tokens + min(_ROUNDING * self._rate, 0.5))))
        self._tokens -= taken
        return taken

    def give_back(self, tokens: int) -> None:
        self._tokens += tokens  # The next `take` cuts that to the burst.

    def next_at(self) -> float:
        return self._at + max(1 - self._tokens, 0) / self._rate


@dataclass(slots=True)
class Lease:
    """Tokens that fall due one interval apart, and lapse one interval apart."""

    count: int
    first_due: float
    first_lapses: float


class LeasedTokens:
    """Every token has its own moment in the fleet's schedule, and lapses one burst's time after it.

    So workers cannot save tokens up and together pass the limit by more than the burst.
    """

    def __init__(self, rate: float) -> None:
        self._rate = rate
        self._leases: deque[Lease] = deque()

    def add(self, lease: Lease) -> None:
        self._leases.append(lease)

    def give_back(self, lease: Lease) -> None:
        self._leases.appendleft(lease)

    def held(self, now: float) -> int:
        while self._leases and now >= self._leases[0].first_lapses:
            self._use(self._passed(self._leases[0].first_lapses, now))
        return sum(lease.count for lease in self._leases)

    def take(self, wanted: int, now: float) -> int:
        taken = 0
        while taken < wanted and self.held(now) and now >= self._leases[0].first_due:
            taken += self._use(min(wanted - taken, self._passed(self._leases[0].first_due, now)))
        return taken

    def next_at(self) -> float | None:
        return self._leases[0].first_due if self._leases else None

    def _passed(self, first: float, now: float) -> int:
        return math.floor((now - first) * self._rate) + 1

    def _use(self, count: int) -> int:
        lease = self._leases[0]
        if count >= lease.count:
            return self._leases.popleft().count
        lease.count -= count
        lease.first_due += count / self._rate
        lease.first_lapses += count / self._rate
        return count
