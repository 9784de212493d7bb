"""Folding items into windows.

A draft works on private copies, decoded from the store, and the store only ever holds bytes. So a fold
may change its accumulator in place: if it then raises, the draft is thrown away and nothing is touched.
"""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from streamproc.model.copies import copied, only_reads
from streamproc.model.errors import ItemError
from streamproc.windows.assigners import Aligned, Session, Sliding, Window
from streamproc.windows.layout import (
    ABSENT,
    AFTER_TIME,
    SESSIONS,
    SPELLING,
    TIME_BYTES,
    Changes,
    Entries,
    pack_key,
    pack_time,
    time_of,
    unpack_key,
    window_prefix,
)
from streamproc.windows.values import StateCodec

_BOUNDS = struct.Struct(">QQ")
_UNREAD: Any = object()


class Closed(NamedTuple):
    """A window's result, with its key still encoded and its bounds in milliseconds."""

    key: bytes | None
    start: int
    end: int
    value: Any


@dataclass(frozen=True)
class Aggregation:
    window: Window
    initial: Callable[[], Any]
    fold: Callable[[Any, Any], Any]
    merge: Callable[[Any, Any], Any] | None
    codec: StateCodec

    def start(self) -> Any:
        """A new accumulator. What `initial` returns may share parts with what it returned before."""
        return copied(self.initial())

    @cached_property
    def fold_one_window(self) -> Callable[[Any, Any], Any]:
        """Where an item is in several windows, each gets its own, as the fold may keep it or change it."""
        fold = self.fold
        if not isinstance(self.window, Sliding) or only_reads(fold):
            return fold
        return lambda accumulator, item: fold(accumulator, copied(item))

    def draft(self, entries: Entries) -> "AlignedDraft | SessionDraft":
        if isinstance(self.window, Session):
            return SessionDraft(self, self.window.gap_ms, entries)
        return AlignedDraft(self, self.window, entries)

    def close(self, entry: bytes, stored: bytes, entries: Entries) -> Closed:
        """The result of a window's entry, which the caller deletes."""
        end, packed = time_of(entry), entry[AFTER_TIME:]
        if not isinstance(self.window, Session):
            return Closed(unpack_key(packed), end - self.window.size_ms, end, self.codec.decode(stored))
        still_open = [
            bounds for bounds in _BOUNDS.iter_unpack(entries.get(SESSIONS + packed)) if bounds[1] > end
        ]
        entries.put(SESSIONS + packed, _pack_sessions(still_open))
        start = int.from_bytes(stored[:TIME_BYTES], "big")
        return Closed(unpack_key(packed), start, end, self.codec.decode(stored[TIME_BYTES:]))

    def written_key(self, entry: bytes, entries: Entries) -> bytes:
        """The key as the window's first item wrote it. Empty if that is the spelling in the entry."""
        return entries.get(SPELLING + (entry[AFTER_TIME:] if isinstance(self.window, Session) else entry))

    def forget_written_key(self, entry: bytes, entries: Entries) -> None:
        """After `close`. A key's open sessions share one."""
        if not isinstance(self.window, Session):
            entries.put(SPELLING + entry, ABSENT)
        elif not entries.get(SESSIONS + entry[AFTER_TIME:]):
            entries.put(SPELLING + entry[AFTER_TIME:], ABSENT)

    def check_none(self, function: str) -> None:
        """`None` is a fair result for "the last value", but after `list.append` it is a slip."""
        start = self.initial()
        if start is not None and type(start).__hash__ is None:
            raise ItemError(
                f"{function} returned None; it must return the accumulator", code="no_accumulator"
            )


class AlignedDraft:
    def __init__(self, aggregation: Aggregation, window: Aligned, entries: Entries) -> None:
        self._aggregation = aggregation
        self._window = window
        self._get = entries.get
        self._fold = aggregation.fold_one_window
        self._decode = aggregation.codec.decode
        self._accumulators: dict[bytes, Any] = {}
        self._spellings: Changes = {}
        # Items that follow each other mostly share their windows: these, for times in [since, until).
        self._prefixes: list[bytes] = []
        self._since = self._until = self._first_end = 0

    def add(
        self, key: bytes | None, time: int, watermark: int, item: Any, written: bytes | None = None
    ) -> bool:
        """False if the item is late. After an exception the draft is spoilt."""
        if not self._since <= time < self._until or watermark >= self._first_end:
            self._find_windows(time, watermark)
        accumulators = self._accumulators
        for prefix in self._prefixes:
            entry = prefix if key is None else prefix + b":" + key  # As pack_key, without the call.
            accumulator = accumulators.get(entry, _UNREAD)
            if accumulator is _UNREAD:
                stored = self._get(entry)
                accumulator = self._decode(stored) if stored else self._aggregation.start()
                if written and not stored:
                    self._spellings[SPELLING + entry] = written
            accumulators[entry] = accumulator = self._fold(accumulator, item)
            if accumulator is None:
                self._aggregation.check_none("fold")
        return bool(self._prefixes)

    def changes(self) -> Changes:
        encoded = map(self._aggregation.codec.encode, self._accumulators.values())
        return dict(zip(self._accumulators, encoded, strict=True)) | self._spellings

    def _find_windows(self, time: int, watermark: int) -> None:
        slide = self._window.slide_ms
        ends = self._window.open_ends(time, watermark)
        self._prefixes = [window_prefix(end) for end in ends]
        self._first_end = ends.start
        next_end, last_start = self._window.next_end(time), time - time % slide
        self._since, self._until = max(next_end - slide, last_start), min(next_end, last_start + slide)


class SessionDraft:
    def __init__(self, aggregation: Aggregation, gap: int, entries: Entries) -> None:
        self._aggregation = aggregation
        self._gap = gap
        self._get = entries.get
        self._bounds: dict[bytes, list[tuple[int, int]]] = {}
        self._touched: dict[bytes, tuple[int, Any]] = {}  # By entry: the session's start and accumulator.
        self._replaced: list[bytes] = []
        self._spellings: Changes = {}

    def add(
        self, key: bytes | None, time: int, watermark: int, item: Any, written: bytes | None = None
    ) -> bool:
        """False if the item is late. After an exception the draft is spoilt."""
        packed = pack_key(key)
        known = self._bounds.get(packed) or _BOUNDS.iter_unpack(self._get(SESSIONS + packed))
        start, end = time, time + self._gap
        joined: list[tuple[int, int]] = []
        apart: list[tuple[int, int]] = []
        for since, until in known:
            if until > watermark:
                (joined if since < end and start < until else apart).append((since, until))
        if joined:
            start, end = min(start, joined[0][0]), max(end, joined[-1][1])
        if end <= watermark:
            return False
        if written and not joined and not apart:
            self._spellings[SPELLING + packed] = written
        accumulator = self._aggregation.fold(self._merged(packed, joined), item)
        if accumulator is None:
            self._aggregation.check_none("fold")
        self._touched[window_prefix(end) + packed] = start, accumulator
        self._bounds[packed] = sorted([*apart, (start, end)])
        return True

    def changes(self) -> Changes:
        changes = dict.fromkeys(self._replaced, ABSENT) | self._spellings
        for entry, (start, accumulator) in self._touched.items():
            changes[entry] = pack_time(start) + self._aggregation.codec.encode(accumulator)
        for packed, bounds in self._bounds.items():
            changes[SESSIONS + packed] = _pack_sessions(bounds)
        return changes

    def _merged(self, packed: bytes, sessions: list[tuple[int, int]]) -> Any:
        if not sessions:
            return self._aggregation.start()
        accumulator, *later = (self._take(window_prefix(end) + packed) for _, end in sessions)
        for other in later:
            assert self._aggregation.merge is not None
            if (accumulator := self._aggregation.merge(accumulator, other)) is None:
                self._aggregation.check_none("merge")
        return accumulator

    def _take(self, entry: bytes) -> Any:
        if entry in self._touched:
            return self._touched.pop(entry)[1]
        self._replaced.append(entry)
        return self._aggregation.codec.decode(self._get(entry)[TIME_BYTES:])


def _pack_sessions(sessions: list[tuple[int, int]]) -> bytes:
    return b"".join(_BOUNDS.pack(*bounds) for bounds in sessions)
