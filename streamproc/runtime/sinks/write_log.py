"""Which items a partition's writer has stored, of those that may come again.

Writes are numbered. The store's position lists the items of each recent write, and the checkpoint has the
number up to which writes have settled. So a new owner knows exactly what was stored and never settled. That
holds in whatever order items come, and a refused or parked item leaves no trace.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Final

import orjson

from streamproc.model.errors import NewerFormat

VERSION: Final = 1

# Items by where they were first read: for each "topic:partition", their offsets.
Offsets = Mapping[str, Sequence[int]]
_Ranges = dict[str, list[list[int]]]


class WriteLog:
    """The sink's thread uses it. The loop only raises `committed`; a late look costs a longer position."""

    def __init__(self, committed: int) -> None:
        self.committed = committed  # Writes up to this one have settled for good.
        self.last = committed  # The last write that is known to be stored.
        self.unclaimed: dict[str, set[int]] = {}  # Stored, and yet to come again.
        self._writes: list[tuple[int, _Ranges]] = []

    def load(self, position: str | None) -> bool:
        """Take up what the store has. Returns whether it has all the writes that it once confirmed."""
        if not position:
            return True
        stored = orjson.loads(position)
        if stored["v"] > VERSION:
            raise NewerFormat("the position in the sink's store", stored["v"], VERSION)
        unknown = [ranges for number, ranges in stored["writes"] if number > self.last]
        for ranges in [stored["unclaimed"], *unknown]:
            for origin, pairs in ranges.items():
                offsets = self.unclaimed.setdefault(origin, set())
                for first, last in pairs:
                    offsets.update(range(first, last + 1))
        return bool(stored["writes"][-1][0] >= self.last)

    def forget_before(self, origin: str, offset: int) -> None:
        """These will not come again, as when they have been compacted away."""
        self.unclaimed = self._unclaimed_but(
            {origin: [n for n in self.unclaimed.get(origin, ()) if n < offset]}
        )

    def position_after(self, items: Offsets) -> str:
        self._writes = [write for write in self._writes if write[0] > self.committed]
        position: dict[str, Any] = {
            "v": VERSION,
            "writes": [*self._writes, (self.last + 1, _ranges(items))],
            "unclaimed": _ranges(self._unclaimed_but(items)),
        }
        return orjson.dumps(position).decode()

    def stored(self, items: Offsets) -> int:
        """The write with `position_after` these has been made. Returns its number."""
        self.last += 1
        self._writes.append((self.last, _ranges(items)))
        self.unclaimed = self._unclaimed_but(items)
        return self.last

    def _unclaimed_but(self, items: Offsets) -> dict[str, set[int]]:
        left = {origin: each.difference(items.get(origin, ())) for origin, each in self.unclaimed.items()}
        return {origin: each for origin, each in left.items() if each}


def _ranges(items: Mapping[str, Iterable[int]]) -> _Ranges:
    return {origin: _runs(offsets) for origin, offsets in items.items()}


def _runs(offsets: Iterable[int]) -> list[list[int]]:
    if isinstance(offsets, range):
        return [[offsets[0], offsets[-1]]]
    runs: list[list[int]] = []
    for offset in sorted(offsets):
        if runs and offset <= runs[-1][1] + 1:
            runs[-1][1] = offset
        else:
            runs.append([offset, offset])
    return runs
