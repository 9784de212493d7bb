"""Windowed joins. A pair comes out when its second item arrives, an unmatched item when its window closes.

Items are kept as the bytes that arrived, one entry each, so a key with many items costs no rewriting.
"""

import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Final, Generic, Literal, NamedTuple, TypeVar

from streamproc.windows.assigners import Sliding, Tumbling
from streamproc.windows.layout import (
    AFTER_TIME,
    TIME_BYTES,
    Changes,
    Entries,
    Readable,
    pack_time,
    time_of,
    window_prefix,
)

L_co = TypeVar("L_co", covariant=True)
R_co = TypeVar("R_co", covariant=True)

How = Literal["inner", "left", "right", "outer"]
LEFT: Final = 0
KEEPS_UNMATCHED: Final[dict[str, tuple[bool, bool]]] = {
    "inner": (False, False),
    "left": (True, False),
    "right": (False, True),
    "outer": (True, True),
}

_KEY_LENGTH: Final = struct.Struct(">I")
_SLOT: Final = struct.Struct(">BI")  # An item's side, and its number on that side.
_COUNTS: Final = struct.Struct(">II")
# The counts sort after the items, so they outlive them when a crash interrupts a window's closing.
_COUNTS_SLOT: Final = _SLOT.pack(255, 0)


@dataclass(frozen=True, slots=True)
class Joined(Generic[L_co, R_co]):
    """Two items of one key and window. In an outer join, the side that found no match is `None`."""

    key: Any
    left: L_co
    right: R_co


class Match(NamedTuple):
    """A pair still encoded, with the event time that it carries on."""

    key: bytes | None
    time: int
    left: bytes | None
    right: bytes | None


class Kept(NamedTuple):
    """An item that waits in a window, still encoded."""

    key: bytes
    side: int
    item: bytes


@dataclass(frozen=True)
class Join:
    window: Tumbling | Sliding
    how: How

    def draft(self, entries: Readable) -> "JoinDraft":
        return JoinDraft(self, entries)

    def item_in(self, entry: bytes, stored: bytes) -> Kept | None:
        """`None` for an entry that holds a key's counts."""
        if (slot := entry[-_SLOT.size :]) == _COUNTS_SLOT:
            return None
        return Kept(entry[AFTER_TIME + _KEY_LENGTH.size : -_SLOT.size], slot[0], stored[TIME_BYTES:])

    def close(self, entry: bytes, stored: bytes, entries: Entries) -> Match | None:
        """The unmatched item, if any, in a window's entry, which the caller deletes."""
        group, slot = entry[: -_SLOT.size], entry[-_SLOT.size :]
        side = slot[0]
        if slot == _COUNTS_SLOT or not KEEPS_UNMATCHED[self.how][side]:
            return None
        if _COUNTS.unpack(entries.get(group + _COUNTS_SLOT))[1 - side]:
            return None
        key = group[AFTER_TIME + _KEY_LENGTH.size :]
        return _match(key, time_of(entry) - 1, side, stored[TIME_BYTES:], None)


class JoinDraft:
    def __init__(self, join: Join, entries: Readable) -> None:
        self._join = join
        self._entries = entries
        self._changes: Changes = {}

    def add(
        self, side: int, key: bytes | None, time: int, watermark: int, item: bytes
    ) -> Iterable[Match] | None:
        """What the item brings out at once, or `None` if it is late. Partners are read one by one."""
        ends = self._join.window.open_ends(time, watermark)
        if not ends:
            return None
        if key is None:
            kept = KEEPS_UNMATCHED[self._join.how][side]
            return [_match(None, end - 1, side, item, None) for end in ends if kept]
        partners = []
        for end in ends:
            group = window_prefix(end) + _KEY_LENGTH.pack(len(key)) + key
            stored = self._get(group + _COUNTS_SLOT)
            counts = list(_COUNTS.unpack(stored)) if stored else [0, 0]
            if counts[1 - side]:
                partners.append((group, counts[1 - side]))
            self._changes[group + _SLOT.pack(side, counts[side])] = pack_time(time) + item
            counts[side] += 1
            self._changes[group + _COUNTS_SLOT] = _COUNTS.pack(*counts)
        return self._matches(side, key, time, item, partners) if partners else ()

    def _matches(
        self, side: int, key: bytes, time: int, item: bytes, partners: list[tuple[bytes, int]]
    ) -> Iterator[Match]:
        for group, count in partners:
            for number in range(count):
                other = self._get(group + _SLOT.pack(1 - side, number))
                later = max(time, int.from_bytes(other[:TIME_BYTES], "big"))
                yield _match(key, later, side, item, other[TIME_BYTES:])

    def changes(self) -> Changes:
        return self._changes

    def _get(self, entry: bytes) -> bytes:
        return self._changes.get(entry) or self._entries.get(entry)


def window_entries(end: int, key: bytes, items: Iterable[tuple[int, bytes]]) -> Iterator[tuple[bytes, bytes]]:
    """A key's window as `JoinDraft` would have left it, from each item's side and stored value."""
    group, counts = window_prefix(end) + _KEY_LENGTH.pack(len(key)) + key, [0, 0]
    for side, stored in items:
        yield group + _SLOT.pack(side, counts[side]), stored
        counts[side] += 1
    yield group + _COUNTS_SLOT, _COUNTS.pack(*counts)


def _match(key: bytes | None, time: int, side: int, item: bytes, other: bytes | None) -> Match:
    return Match(key, time, item, other) if side == LEFT else Match(key, time, other, item)
