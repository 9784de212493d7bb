"""Folding items into windows.

A draft works on private copies, decoded from the store, and the store only ever holds bytes. So a fold
may change its accumulator in place: if it then raises, the draft is thrown away and nothing is touched.
"""

import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from streamproc.model.copies import copied, only_reads
from streamproc.model.errors import ItemError
from streamproc.windows import running
from streamproc.windows.assigners import Aligned, Session, Sliding, Window
from streamproc.windows.layout import (
    ABSENT,
    AFTER_TIME,
    DEADLINE,
    KEYED,
    SESSIONS,
    SPELLING,
    TIME_BYTES,
    WINDOW,
    Changes,
    Entries,
    Readable,
    pack_key,
    pack_time,
    time_of,
    unpack_key,
    window_prefix,
)
from streamproc.windows.values import StateCodec

_BOUNDS = struct.Struct(">QQ")
_UNREAD: Any = object()


class Folded(NamedTuple):
    """A result or an update, with its key and its accumulator still encoded. Times are in milliseconds."""

    key: bytes | None
    time: int
    start: int | None
    end: int | None
    accumulator: bytes
    final: bool


@dataclass(frozen=True)
class Aggregation:
    window: Window | None
    initial: Callable[[], Any]
    fold: Callable[[Any, Any], Any]
    merge: Callable[[Any, Any], Any] | None
    codec: StateCodec
    ttl: int | None = None  # Without a window: for how long after a key's latest item its state stays.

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

    def draft(self, entries: Readable) -> "Draft":
        if self.window is None:
            return running.AllTimeDraft(self, entries)
        if isinstance(self.window, Session):
            return SessionDraft(self, self.window.gap_ms, entries)
        return AlignedDraft(self, self.window, entries)

    def take_out(
        self, entry: bytes, stored: bytes, entries: Entries, *, respelled: bool = True
    ) -> list[Folded]:
        """What an entry comes to that was due, and is deleted. `respelled` is whether any key can be."""
        packed = entry[AFTER_TIME:]
        if entry[:1] == WINDOW:
            return [self._close(entry, stored, entries, respelled)]
        if entry[:1] == DEADLINE and running.outlives(entry, entries, self.ttl):
            return []
        owed = [(name, entries.get(name), time) for name, time in running.owed(packed, entries)]
        updates = [self._folded(name, each, entries, time) for name, each, time in owed if each]
        if entry[:1] == DEADLINE:
            running.expire(packed, entries)
        return updates

    def changed(self, changes: Changes, entries: Readable) -> Iterator[bytes]:
        """Those of a draft's entries whose accumulators are not what they were."""
        skipped = 0 if self.window else TIME_BYTES
        for entry, value in changes.items():
            if value and entry[:1] in (WINDOW, KEYED) and value[skipped:] != entries.get(entry)[skipped:]:
                yield entry

    def spelling_of(self, entry: bytes) -> bytes:
        """Where the key is kept as its first item wrote it, if that differs. A key's sessions share one."""
        return SPELLING + (entry[AFTER_TIME:] if isinstance(self.window, Session) else entry)

    def _folded(
        self, entry: bytes, stored: bytes, entries: Readable | None, time: int | None = None
    ) -> Folded:
        """Without a `time` it is final."""
        written = entries and entries.get(self.spelling_of(entry))
        if self.window is None:
            return Folded(written or unpack_key(entry[1:]), time or 0, None, None, stored[TIME_BYTES:], False)
        key, end = written or unpack_key(entry[AFTER_TIME:]), time_of(entry)
        if isinstance(self.window, Session):
            start, stored = int.from_bytes(stored[:TIME_BYTES]), stored[TIME_BYTES:]
        else:
            start = end - self.window.size_ms
        return Folded(key, end - 1 if time is None else time, start, end, stored, time is None)

    def _close(self, entry: bytes, stored: bytes, entries: Entries, respelled: bool) -> Folded:
        folded, packed = self._folded(entry, stored, entries if respelled else None), entry[AFTER_TIME:]
        still_open = []
        if isinstance(self.window, Session):
            known = _BOUNDS.iter_unpack(entries.get(SESSIONS + packed))
            still_open = [bounds for bounds in known if bounds[1] > time_of(entry)]
            entries.put(SESSIONS + packed, _pack_sessions(still_open))
        if not still_open and folded.key != unpack_key(packed):
            entries.put(self.spelling_of(entry), ABSENT)
        return folded

    def check_none(self, function: str) -> None:
        """`None` is a fair result for "the last value", but after `list.append` it is a slip."""
        start = self.initial()
        if start is not None and type(start).__hash__ is None:
            raise ItemError(
                f"{function} returned None; it must return the accumulator", code="no_accumulator"
            )


class AlignedDraft:
    def __init__(self, aggregation: Aggregation, window: Aligned, entries: Readable) -> None:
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

    def touched(self, key: bytes | None) -> list[tuple[bytes, int | None, int | None, Any]]:
        """What the last item went into: each entry, with its bounds and its accumulator."""
        window, end, packed = self._window, self._first_end, pack_key(key)
        touched: list[tuple[bytes, int | None, int | None, Any]] = []
        for prefix in self._prefixes:
            touched.append((entry := prefix + packed, end - window.size_ms, end, self._accumulators[entry]))
            end += window.slide_ms
        return touched

    def spelling(self, name: bytes) -> bytes:
        return self._spellings.get(name) or self._get(name)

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
    def __init__(self, aggregation: Aggregation, gap: int, entries: Readable) -> None:
        self._aggregation = aggregation
        self._gap = gap
        self._get = entries.get
        self._bounds: dict[bytes, list[tuple[int, int]]] = {}
        self._touched: dict[bytes, tuple[int, Any]] = {}  # By entry: the session's start and accumulator.
        self._entry = b""  # The last item's.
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
        self._entry = window_prefix(end) + packed
        self._touched[self._entry] = start, accumulator
        self._bounds[packed] = sorted([*apart, (start, end)])
        return True

    def touched(self, key: bytes | None) -> list[tuple[bytes, int | None, int | None, Any]]:
        start, accumulator = self._touched[self._entry]
        return [(self._entry, start, time_of(self._entry), accumulator)]

    def spelling(self, name: bytes) -> bytes:
        return self._spellings.get(name) or self._get(name)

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


Draft = AlignedDraft | SessionDraft | running.AllTimeDraft


def _pack_sessions(sessions: list[tuple[int, int]]) -> bytes:
    return b"".join(_BOUNDS.pack(*bounds) for bounds in sessions)
