"""Counts of good and bad results over recent time."""

import math
from collections.abc import Mapping, Sequence
from typing import Final, NamedTuple

BUCKETS: Final = 10


class Totals(NamedTuple):
    seen: int = 0
    bad: int = 0


class Tally:
    """Counts in ten buckets that together span `window`, or for ever if that is `None`.

    Buckets are numbered from the epoch, so the tallies of several workers can be added up.
    """

    def __init__(self, window: float | None) -> None:
        self._window = window
        self.buckets: dict[int, Totals] = {}

    def add(self, now: float, seen: int, bad: int) -> None:
        self.merge({self._bucket_at(now): (seen, bad)})

    def merge(self, buckets: Mapping[int, Sequence[int]]) -> None:
        for number, (seen, bad) in buckets.items():
            totals = self.buckets.get(number, Totals())
            self.buckets[number] = Totals(totals.seen + seen, totals.bad + bad)
        if len(self.buckets) > BUCKETS:
            expired = max(self.buckets) - BUCKETS
            self.buckets = {number: totals for number, totals in self.buckets.items() if number > expired}

    def totals(self, now: float) -> Totals:
        expired = self._bucket_at(now) - BUCKETS
        recent = [totals for number, totals in self.buckets.items() if number > expired]
        return Totals(sum(totals.seen for totals in recent), sum(totals.bad for totals in recent))

    def _bucket_at(self, now: float) -> int:
        return 0 if self._window is None else math.floor(now * BUCKETS / self._window)
