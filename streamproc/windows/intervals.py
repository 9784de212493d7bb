"""Joins by the distance between two items' times, and joins without a window.

An item is kept as the bytes that arrived, in one entry that falls due when nothing can pair with it any more.
Each key has an index of those entries for each side. Whether two items pair follows from their times and the
watermark, never from whether a deletion has run yet.
"""

import struct
from collections.abc import Iterable, Iterator
from typing import Final, NamedTuple

from streamproc.windows import time_index
from streamproc.windows.assigners import Within, shown_seconds
from streamproc.windows.joins import KEEPS_UNMATCHED, LEFT, How, Match
from streamproc.windows.layout import BY_TIME, DEADLINE, LASTING, WINDOW, Changes, Entries, Readable
from streamproc.windows.watermarks import NEVER

# An item's value begins with one of these.
_OWED: Final = b"?"  # It has no partner yet, and comes out alone if it finds none.
_PLAIN: Final = b"."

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

    def partner_span(self, side: int, time: int, watermark: int) -> tuple[int, int]:
        """The first and the last time in the places of an item's partners."""
        lifetime = self.lifetime[1 - side]
        first, last = time - self.reach[1 - side] + lifetime, time + self.reach[side] + lifetime
        if self.letter == LASTING:
            return 0, last
        return first if first > watermark else watermark + 1, last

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
        if self.keeps[side] and stored.startswith(_OWED):
            return [_alone(key, self.stored_in(entry).time, side, stored[1:])]
        return []

    def onward(self, watermark: int) -> int:
        return max(watermark - self.delay, NEVER)


class IntervalDraft:
    """Some items' changes, at one watermark. It asks the store for no entry twice, long searches apart."""

    def __init__(self, join: IntervalJoin, entries: Readable, watermark: int) -> None:
        self.changes: Changes = {}
        self.entry = b""  # That of the latest item, if it was stored.
        self._join = join
        self._watermark = watermark
        self._read = entries.get
        self._known: Changes = {}  # What has been read or changed.

    def get(self, key: bytes) -> bytes:
        value = self._known.get(key)
        if value is None:
            value = self._known[key] = self._read(key)
        return value

    def put(self, key: bytes, value: bytes) -> None:
        self._known[key] = self.changes[key] = value

    def add(self, side: int, key: bytes | None, time: int, item: bytes) -> Iterable[Match] | None:
        """What the item brings out, or `None` if it is late. Use an iterator up before the next call."""
        join, watermark, self.entry = self._join, self._watermark, b""
        if time < watermark and join.window:
            return None
        if key is None:
            return [_alone(None, time, side, item)] if join.keeps[side] else []
        first, last = join.partner_span(side, time, watermark)
        places = time_index.between(self, index_of(BY_TIME, 1 - side, key), first, last)
        matches: Iterable[Match]
        if type(places) is list:
            matches = [self._pair(side, key, time, item, place, True) for place in places] if places else []
        elif head := next(places := iter(places), None):
            matches = self._pairs(side, key, time, item, head, places)
        else:
            matches = []
        owed, due = join.keeps[side] and not matches, time + join.lifetime[side]
        if due > watermark or join.letter == LASTING:
            place = time_index.add(self, index_of(BY_TIME, side, key), due)
            self.entry = join.entry_at(place, side, key)
            self.put(self.entry, (_OWED if owed else _PLAIN) + item)
        elif owed:
            return [_alone(key, time, side, item)]
        return matches

    def _pairs(
        self, side: int, key: bytes, time: int, item: bytes, head: bytes, rest: Iterable[bytes]
    ) -> Iterator[Match]:
        yield self._pair(side, key, time, item, head, True)
        for place in rest:
            yield self._pair(side, key, time, item, place, False)

    def _pair(self, side: int, key: bytes, time: int, item: bytes, place: bytes, remember: bool) -> Match:
        join = self._join
        entry = join.entry_at(place, 1 - side, key)
        stored = self.get(entry) if remember else self._known.get(entry) or self._read(entry)
        other = stored[1:]
        if stored.startswith(_OWED):
            self.put(entry, _PLAIN + other)
        if (other_time := time_index.time_in(place) - join.lifetime[1 - side]) > time:
            time = other_time
        return Match(key, time, item, other) if side == LEFT else Match(key, time, other, item)


def index_of(letter: bytes, side: int, key: bytes) -> bytes:
    return _INDEX.pack(letter, side, len(key)) + key


def _alone(key: bytes | None, time: int, side: int, item: bytes) -> Match:
    return Match(key, time, item, None) if side == LEFT else Match(key, time, None, item)
