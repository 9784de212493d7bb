"""A rate limit in one process: a token bucket, and tokens leased from a shared schedule."""

import math
from bisect import insort
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from operator import attrgetter
from typing import Final

# Epoch seconds are exact to about a quarter of a microsecond, so a token due "now" may look a hair short.
_ROUNDING: Final = 1e-6


def whole_tokens(tokens: object) -> int | None:
    """What a user's number comes to, rounded up. `None` if it is no number of tokens."""
    if (
        isinstance(tokens, bool)
        or not isinstance(tokens, Real | Decimal)
        or not 0 <= float(tokens) < math.inf
    ):
        return None
    return math.ceil(float(tokens))


class TokenBucket:
    def __init__(self, rate: float, burst: float, now: float, *, full: bool = True) -> None:
        self._rate = rate
        self._burst = burst
        self._tokens = burst if full else 0.0
        self._at = now

    def level(self, now: float) -> int:
        """Below zero while it is in debt."""
        self._tokens = min(self._burst, self._tokens + max(now - self._at, 0) * self._rate)
        self._at = now
        return math.floor(self._tokens + min(_ROUNDING * self._rate, 0.5))

    def take(self, wanted: int, now: float) -> int:
        """Up to `wanted` tokens."""
        taken = max(0, min(wanted, self.level(now)))
        self._tokens -= taken
        return taken

    def add(self, tokens: int, now: float) -> None:
        """Or with a negative number take that many, whether they are there or not."""
        self.level(now)
        self._tokens += tokens  # The next look cuts that to the burst.

    def next_at(self, wanted: int = 1) -> float:
        """When it has that many, or is full."""
        return self._at + max(min(wanted, self._burst) - self._tokens, 0) / self._rate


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
        self._leases: list[Lease] = []  # Those that lapse first are used first.

    def add(self, lease: Lease) -> None:
        insort(self._leases, lease, key=attrgetter("first_lapses"))

    def in_hand(self, now: float) -> int:
        """Those that are not due yet too."""
        for lease in self._leases:
            self._use(lease, self._passed(lease.first_lapses, now))
        self._leases = [lease for lease in self._leases if lease.count]
        return sum(lease.count for lease in self._leases)

    def level(self, now: float) -> int:
        self.in_hand(now)
        return sum(min(lease.count, self._passed(lease.first_due, now)) for lease in self._leases)

    def take(self, wanted: int, now: float) -> int:
        """Up to `wanted` tokens."""
        self.in_hand(now)
        taken = 0
        for lease in self._leases:
            taken += self._use(lease, min(wanted - taken, self._passed(lease.first_due, now)))
        return taken

    def discard(self, count: int, now: float) -> int:
        """Up to that many, due or not."""
        self.in_hand(now)
        gone = 0
        for lease in self._leases:
            gone += self._use(lease, count - gone)
        return gone

    def next_at(self, wanted: int = 1) -> float | None:
        """When that many are due, if it holds as many."""
        at = -math.inf
        for lease in self._leases:
            at = max(at, lease.first_due + (min(wanted, lease.count) - 1) / self._rate)
            if (wanted := wanted - lease.count) <= 0:
                return at
        return None

    def _passed(self, first: float, now: float) -> int:
        return max(math.floor((now - first) * self._rate) + 1, 0)

    def _use(self, lease: Lease, count: int) -> int:
        count = min(count, lease.count)
        lease.count -= count
        lease.first_due += count / self._rate
        lease.first_lapses += count / self._rate
        return count
