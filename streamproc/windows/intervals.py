"""Joins by the distance between two items' times, and joins without a window.

An item is kept as the bytes that arrived, in one entry that falls due when nothing can pair with it any more.
Each key has an index of those entries for each side. Whether two items pair follows from their times and the
watermark, never from whether a deletion has run yet.
"""

import struct
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Final, NamedTuple

from streamproc.windows import time_index
from streamproc.windows.assigners import Within, shown_seconds
from streamproc.windows.joins import KEEPS_UNMATCHED, LEFT, How, Match
from streamproc.windows.layout import BY_TIME, DEADLINE, LASTING, WINDOW, Changes, Entries, Overlay, Readable
from streamproc.windows.watermarks import NEVER

# An item's value begins with one of these.
OWED: Final = b"?"  # It has no partner yet, and comes out alone if it finds none.
PLAIN: Final = b"."

_SIDE_BYTES: Final = (b"\0", b"\1")
_SIDE_AT: Final = 1 + time_index.PLACE.size  # In an item's entry, where the key follows.
_INDEX: Final = struct.Struct(">cBI")  # The letter, the side, and the length of the key that follows.
_FOR_EVER: Final = 2**62


class Stored(NamedTuple):
    """What the key of an item's entry says."""

    key: bytes
    side: int
    place: bytes
    time: int


class IntervalJoin:
    """With a `window`, or else with or without a `ttl` in milliseconds."""

    def __init__(self, window: Within | None, how: How, ttl: int | None = None) -> None:
        self.window, self.how, self.ttl = window, how, ttl
        self.keeps = KEEPS_UNMATCHED[how]
        self.letter = WINDOW if window else DEADLINE if ttl else LASTING
        # By side: how much later than an item its partner may be, and how much later its entry's time is.
        reach = ttl - 1 if ttl else _FOR_EVER
        self.reach = (window.after_ms, window.before_ms) if window else (reach, reach)
        self.lifetime = (self.reach[0] + 1, self.reach[1] + 1) if window or ttl else (0, 0)
        # An unmatched item keeps its own time, which by then lies this far behind the watermark.
        self.delay = max([0, *(reach for reach, kept in zip(self.reach, self.keeps, strict=True) if kept)])

    def __str__(self) -> str:
        """All that decides where an item is stored."""
        return str(
            self.window or (f"all time with ttl={shown_seconds(self.ttl)}" if self.ttl else "all time")
        )

    def partner_span(self, time: int, watermark: int) -> tuple[int, int]:
        """The first and the last time in the places of an item's partners."""
        if self.letter == LASTING:
            return 0, _FOR_EVER
        # A place's time lies just beyond its item's reach, so those after `time` still reach it.
        return (time if time > watermark else watermark) + 1, time + self.reach[0] + self.reach[1] + 1

    def stored_in(self, entry: bytes) -> Stored:
        side, place = entry[_SIDE_AT], entry[1:_SIDE_AT]
        return Stored(entry[_SIDE_AT + 1 :], side, place, time_index.time_in(place) - self.lifetime[side])

    def items(self, entries: Readable, side: int, key: bytes) -> Iterator[bytes]:
        """All that a side of the key holds, in order of time."""
        for place in time_index.between(entries, index_of(BY_TIME, side, key), 0, _FOR_EVER):
            yield entries.get(self.entry_at(place, side, key))[1:]

    def entry_at(self, place: bytes, side: int, key: bytes) -> bytes:
        return self.letter + place + _SIDE_BYTES[side] + key

    def close(self, entry: bytes, stored: bytes, entries: Entries) -> list[Match]:
        """Takes an item out of its index, and returns it if it is unmatched. The caller deletes its entry."""
        side, key = entry[_SIDE_AT], entry[_SIDE_AT + 1 :]
        time_index.remove(entries, index_of(BY_TIME, side, key), entry[1:_SIDE_AT])
        if self.keeps[side] and stored.startswith(OWED):
            return [_alone(key, self.stored_in(entry).time, side, stored[1:])]
        return []

    def onward(self, watermark: int) -> int:
        return max(watermark - self.delay, NEVER)


class _Side(time_index.Cursor):
    """One side of one key, for the length of a draft."""

    __slots__ = ("items", "suffix")

    def __init__(self, entries: Entries, side: int, key: bytes) -> None:
        super().__init__(entries, index_of(BY_TIME, side, key))
        self.suffix = _SIDE_BYTES[side] + key  # Of its items' entries.
        self.items: dict[bytes, tuple[int, bytes]] = {}  # By place, those that have paired, with their times.


class IntervalDraft:
    """Some items' changes, at one watermark. After an exception it is spoilt."""

    def __init__(self, join: IntervalJoin, entries: Readable, watermark: int) -> None:
        self.entry = b""  # That of the latest item, if it was stored.
        self._join = join
        self._watermark = watermark
        self._entries = Overlay(entries)
        self._keys: dict[bytes, tuple[_Side, _Side]] = {}

    def add(self, side: int, key: bytes | None, time: int, item: bytes) -> Iterable[Match] | None:
        """What the item brings out, or `None` if it is late. Use an iterator up before the next call."""
        join, watermark, self.entry = self._join, self._watermark, b""
        if time < watermark and join.window:
            return None
        if key is None:
            return [_alone(None, time, side, item)] if join.keeps[side] else []
        if (sides := self._keys.get(key)) is None:
            sides = self._keys[key] = _Side(self._entries, 0, key), _Side(self._entries, 1, key)
        own, other = sides[side], sides[1 - side]
        first, last = join.partner_span(time, watermark)
        places = other.between(first, last)
        matches: Iterable[Match] = []
        if type(places) is not list:
            if head := next(rest := iter(places), None):
                matches = self._many(side, key, time, item, other, chain([head], rest))
        elif places:
            matches, known = (few := []), other.items
            for place in places:
                if (partner := known.get(place)) is None:
                    partner = known[place] = self._claim(1 - side, other, place)
                few.append(_pair(side, key, time, item, partner))
        owed, due = join.keeps[side] and not matches, time + join.lifetime[side]
        if due > watermark or join.letter == LASTING:
            self.entry = entry = join.letter + own.add(due) + own.suffix
            self._entries.changes[entry] = (OWED if owed else PLAIN) + item
        elif owed:
            return [_alone(key, time, side, item)]
        return matches

    def changes(self) -> Changes:
        for left, right in self._keys.values():
            left.save()
            right.save()
        return self._entries.changes

    def _many(
        self, side: int, key: bytes, time: int, item: bytes, other: _Side, places: Iterable[bytes]
    ) -> Iterator[Match]:
        """There may be more partners than memory holds, so they are read one by one."""
        return (_pair(side, key, time, item, self._claim(1 - side, other, place)) for place in places)

    def _claim(self, side: int, of: _Side, place: bytes) -> tuple[int, bytes]:
        """A stored item's time and bytes. From now on it counts as matched."""
        stored = self._entries.get(entry := self._join.letter + place + of.suffix)
        item = stored[1:]
        if stored.startswith(OWED):
            self._entries.put(entry, PLAIN + item)
        return time_index.time_in(place) - self._join.lifetime[side], item


def index_of(letter: bytes, side: int, key: bytes) -> bytes:
    return _INDEX.pack(letter, side, len(key)) + key


def _alone(key: bytes | None, time: int, side: int, item: bytes) -> Match:
    return Match(key, time, item, None) if side == LEFT else Match(key, time, None, item)


def _pair(side: int, key: bytes, time: int, item: bytes, partner: tuple[int, bytes]) -> Match:
    its_time, other = partner
    later = its_time if its_time > time else time
    return Match(key, later, item, other) if side == LEFT else Match(key, later, other, item)
