"""A node's rate limits taken together: a call gets its tokens from all of them, or from none."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import count
from typing import Final

from streamproc.fleet.limiters import Limiter
from streamproc.model.errors import StreamprocError
from streamproc.resilience.rate import whole_tokens

Costs = Mapping[str, int]  # Tokens, by the name of their limit.

_next_place: Final = count().__next__  # Any thread may take one: the call is atomic.
_WHOLE_CALL: Final = object()  # Owns the one token of a limit that counts calls.


class Quota:
    """One node's, for its loop. At most one call waits in it, and keeps its place until it starts.

    That call claims one limit at a time, the slowest first, and keeps what it has claimed. So it is sure to
    start, and yet other nodes go on using a limit that is not what it waits for.
    """

    def __init__(self, limiters: Sequence[Limiter]) -> None:
        self.limiters = {limiter.settings.name: limiter for limiter in limiters}
        self.waits_for: str | None = None
        self.next_at: float | None = None  # When to ask again.
        self._lock = limiters[0].lock
        self._place = 0
        self._claimed: list[str] = []

    def take(self, shares: Mapping[Hashable, Costs]) -> "Charge | None":
        """`shares` has the costs of each of the call's items. A limit that they do not name counts calls."""
        estimates: dict[str, dict[Hashable, int]] = {
            name: {item: costs[name] for item, costs in shares.items() if name in costs} or {_WHOLE_CALL: 1}
            for name in self.limiters
        }
        totals = {name: sum(each.values()) for name, each in estimates.items()}
        with self._lock:
            if not self._claimed:
                self._place = _next_place()
            for name in self._claimed:
                self.limiters[name].claim(totals[name], self._place)
            short = {
                name: limiter.next_at(totals[name], self._place)
                for name, limiter in self.limiters.items()
                if not limiter.covers(totals[name], self._place)
            }
            if short:
                self._wait(short, totals)
                return None
            for name, limiter in self.limiters.items():
                limiter.charge(totals[name])
            self.withdraw()
        return Charge(self.limiters, estimates)

    def withdraw(self) -> None:
        """No call waits any more."""
        while self._claimed:
            self.limiters[self._claimed.pop()].withdraw(self._place)
        self.waits_for = self.next_at = None

    def _wait(self, short: Mapping[str, float], totals: Costs) -> None:
        awaited = [name for name in self._claimed if name in short]
        if not awaited:
            awaited = [slowest := max(short, key=short.__getitem__)]
            self._claimed.append(slowest)
            self.limiters[slowest].claim(totals[slowest], self._place)
        self.waits_for = max(short, key=short.__getitem__)
        at = max(short[name] for name in awaited)
        self.next_at = at if at < math.inf else None


class Charge:
    """What one attempt has been charged, as far as that is still an estimate. Any thread may correct it."""

    def __init__(self, limiters: Mapping[str, Limiter], estimates: dict[str, dict[Hashable, int]]) -> None:
        self._limiters = limiters
        self._estimates = estimates

    def spent(self, name: str, tokens: float, items: Iterable[Hashable]) -> None:
        """These items have cost that much. It takes the place of their estimates, where those still stand."""
        if name not in self._limiters:
            known = ", ".join(f'"{each}"' for each in self._limiters)
            raise StreamprocError(f"ctx.spent: the node has no rate limit {name!r:.80}; it has {known}")
        if (real := whole_tokens(tokens)) is None:
            raise StreamprocError(f"ctx.spent takes a number of tokens, 0 or more, not {tokens!r:.80}")
        self._correct(name, real, [*items, _WHOLE_CALL])

    def spared(self, items: Sequence[Hashable], *, whole_call: bool) -> None:
        for name in self._limiters:
            self._correct(name, 0, [*items, _WHOLE_CALL] if whole_call else items)

    def _correct(self, name: str, real: int, items: Iterable[Hashable]) -> None:
        limiter, estimates = self._limiters[name], self._estimates[name]
        with limiter.lock:
            more = real - sum(estimates.pop(item, 0) for item in items)
            if more > 0:
                limiter.charge(more)
            elif more < 0:
                limiter.give_back(-more)
