"""Joins of streams: a line for each item that waits for partners."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import groupby

from streamproc.ops.state.kind import Entry, Kind, Piece, seconds, window_end
from streamproc.ops.state.lines import Line, brief
from streamproc.ops.state.records import Row
from streamproc.topology.state_specs import SIDES
from streamproc.windows import time_index
from streamproc.windows.assigners import Sliding, Within
from streamproc.windows.intervals import OWED, PLAIN, IntervalJoin, index_of
from streamproc.windows.joins import Join, window_entries
from streamproc.windows.layout import (
    ABSENT,
    AFTER_TIME,
    BY_TIME,
    TIME_BYTES,
    WINDOW,
    Changes,
    pack_key,
    pack_time,
    time_of,
    window_prefix,
)


class JoinWindows(Kind):
    fields = ("value", "value_base64", "side", "time", "start", "end")
    repeated = WINDOW

    @cached_property
    def _join(self) -> Join:
        return Join(Sliding(self.lengths[0] / 1000, self.lengths[-1] / 1000), self.node.details["how"])

    def key_of(self, entry: bytes) -> bytes | None:
        kept = entry[:1] == WINDOW and self._join.item_in(entry, ABSENT)
        return pack_key(kept.key) if kept else None

    def rows(self, key: bytes | None, entries: Iterable[Entry]) -> Iterator[Row]:
        for entry, stored in entries:
            if kept := self._join.item_in(entry, stored):
                end, time = time_of(entry), int.from_bytes(stored[:TIME_BYTES])
                yield self.items.fields("value", kept.item) | {
                    "side": SIDES[kept.side],
                    "time": seconds(time),
                    "start": seconds(end - self.lengths[0]),
                    "end": seconds(end),
                }

    def pieces(self, key: bytes | None, line: Line, written: bytes | None) -> Changes:
        window, time = self._join.window, line.time("time")
        ends: Iterable[int] = window.open_ends(time, time)
        if "start" in line or "end" in line:
            end = window_end(line, window.size_ms, window.slide_ms, self.node.details["window"])
            if end not in ends:
                raise ValueError('its "time" lies outside its window')
            ends = [end]
        side, stored = bytes([line.side()]), pack_time(time) + (self.items.bytes_of(line, "value") or b"")
        return {window_prefix(end) + side: stored for end in ends}

    def entries(self, key: bytes | None, pieces: Iterable[Piece]) -> Iterator[Entry]:
        assert key is not None
        for end, group in groupby(pieces, lambda piece: time_of(piece.entry)):
            yield from window_entries(end, key, ((each.entry[AFTER_TIME], each.value) for each in group))


class JoinItems(Kind):
    """With `Within`, or without a window."""

    fields = ("value", "value_base64", "side", "time", "matched")
    repeated = BY_TIME

    @cached_property
    def _join(self) -> IntervalJoin:
        how, lengths = self.node.details["how"], self.lengths
        if len(lengths) == 2:
            return IntervalJoin(Within(lengths[0] / 1000, lengths[1] / 1000), how)
        return IntervalJoin(None, how, *lengths)

    def key_of(self, entry: bytes) -> bytes | None:
        return pack_key(self._join.stored_in(entry).key) if entry[:1] == self._join.letter else None

    def rows(self, key: bytes | None, entries: Iterable[Entry]) -> Iterator[Row]:
        for entry, stored in entries:
            _, side, _, time = self._join.stored_in(entry)
            row = self.items.fields("value", stored[1:]) | {"side": SIDES[side], "time": seconds(time)}
            yield row | {"matched": not stored.startswith(OWED)} if self._join.keeps[side] else row

    def pieces(self, key: bytes | None, line: Line, written: bytes | None) -> Changes:
        side, time, matched = line.side(), line.time("time"), line.fields.get("matched")
        if self._join.keeps[side] and type(matched) is not bool:
            raise ValueError(
                f"the join emits a {SIDES[side]} item that has found no partner, "
                f'so "matched" has to be true or false, not {brief(matched)}'
            )
        flag = OWED if self._join.keeps[side] and not matched else PLAIN
        due = pack_time(max(time + self._join.lifetime[side], 0))
        return {BY_TIME + due + bytes([side]): flag + (self.items.bytes_of(line, "value") or b"")}

    def entries(self, key: bytes | None, pieces: Iterable[Piece]) -> Iterator[Entry]:
        assert key is not None
        index = Scratch()
        for entry, _, stored in pieces:
            side = entry[AFTER_TIME]
            place = time_index.add(index, index_of(BY_TIME, side, key), time_of(entry))
            yield self._join.entry_at(place, side, key), stored
        yield from index.changes.items()


class Scratch:
    """`Entries` that begin empty."""

    def __init__(self) -> None:
        self.changes: Changes = {}

    def get(self, key: bytes) -> bytes:
        return self.changes.get(key, ABSENT)

    def put(self, key: bytes, value: bytes) -> None:
        self.changes[key] = value
