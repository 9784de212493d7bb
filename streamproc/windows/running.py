"""Running results: an aggregate without a window, and updates that wait for their time on the clock."""

import struct
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, Final

from streamproc.windows.layout import (
    ABSENT,
    AFTER_TIME,
    ALARM,
    DEADLINE,
    KEYED,
    PENDING,
    PRESENT,
    SPELLING,
    TIME_BYTES,
    WINDOW,
    Changes,
    Entries,
    Readable,
    pack_key,
    pack_time,
    time_of,
)

if TYPE_CHECKING:
    from streamproc.windows.aggregation import Aggregation

_TIME: Final = struct.Struct(">Q")


class AllTimeDraft:
    """A key's entry has the time of its latest item, and then its accumulator."""

    def __init__(self, aggregation: "Aggregation", entries: Readable) -> None:
        self._aggregation = aggregation
        self._get = entries.get
        self._fold, self._ttl = aggregation.fold, aggregation.ttl
        self._latest: dict[bytes, int] = {}
        self._accumulators: dict[bytes, Any] = {}
        self._beside: Changes = {}
        self._entry = b""
        self.outlived: bytes | None = None  # What the last item has found expired, as it would be stored.

    def add(
        self, key: bytes | None, time: int, watermark: int, item: Any, written: bytes | None = None
    ) -> bool:
        """Nothing is late. After an exception the draft is spoilt."""
        self._entry = entry = KEYED + pack_key(key)
        if (latest := self._latest.get(entry)) is not None:
            accumulator = self._accumulators[entry]
        elif stored := self._get(entry):
            latest = int.from_bytes(stored[:TIME_BYTES])
            expired = self._ttl is not None and latest + self._ttl <= max(time, watermark)
            accumulator = None if expired else self._decode(stored)  # Which may run `migrate`.
        else:
            latest, accumulator = time, self._aggregation.start()
            if written:
                self._beside[SPELLING + entry] = written
            if self._ttl is not None:  # One deadline for each key. It is moved on when it falls due.
                self._beside[DEADLINE + pack_time(time + self._ttl) + entry[1:]] = PRESENT
        self.outlived = None
        if self._ttl is not None and latest + self._ttl <= max(time, watermark):
            changed = entry in self._latest
            self.outlived = (
                pack_time(latest) + self._aggregation.codec.encode(accumulator) if changed else stored
            )
            latest, accumulator = time, self._aggregation.start()
        self._latest[entry] = time if time > latest else latest
        self._accumulators[entry] = accumulator = self._fold(accumulator, item)
        if accumulator is None:
            self._aggregation.check_none("fold")
        return True

    def touched(self, key: bytes | None) -> list[tuple[bytes, int | None, int | None, Any]]:
        """What the last item went into: each entry, with its bounds and its accumulator."""
        return [(self._entry, None, None, self._accumulators[self._entry])]

    def spelling(self, name: bytes) -> bytes:
        return self._beside.get(name) or self._get(name)

    def changes(self) -> Changes:
        encode, latest = self._aggregation.codec.encode, self._latest
        changes = {
            entry: pack_time(latest[entry]) + encode(each) for entry, each in self._accumulators.items()
        }
        return changes | self._beside

    def _decode(self, stored: bytes) -> Any:
        return self._aggregation.codec.decode(stored[TIME_BYTES:])


def outlives(deadline: bytes, entries: Entries, ttl: int | None) -> bool:
    """Whether the key of a deadline that is due has had a later item. If so, it gets a new deadline."""
    packed = deadline[AFTER_TIME:]
    if ttl is None:
        return True
    if (until := int.from_bytes(entries.get(KEYED + packed)[:TIME_BYTES]) + ttl) <= time_of(deadline):
        return False
    entries.put(DEADLINE + pack_time(until) + packed, PRESENT)
    return True


def expire(packed: bytes, entries: Entries) -> None:
    entries.put(KEYED + packed, ABSENT)
    if entries.get(SPELLING + KEYED + packed):
        entries.put(SPELLING + KEYED + packed, ABSENT)


def postponed(changed: Iterable[bytes], entries: Readable, times: dict[bytes, int], until: int) -> Changes:
    """Note that these accumulators owe an update. A key's first such note sets its alarm.

    The note has the latest of the key's `times`, and then the ends of its windows, with 0 for no window.
    """
    ends: dict[bytes, set[int]] = {}
    for entry in changed:
        packed, end = (entry[AFTER_TIME:], time_of(entry)) if entry[:1] == WINDOW else (entry[1:], 0)
        ends.setdefault(packed, set()).add(end)
    changes = {}
    for packed, new in ends.items():
        before, *old = _times(entries.get(PENDING + packed)) or [-1]
        if before < 0:
            changes[ALARM + pack_time(until) + packed] = PRESENT
        changes[PENDING + packed] = b"".join(
            map(pack_time, [max(before, times[packed]), *sorted({*old, *new})])
        )
    return changes


def owed(packed: bytes, entries: Entries) -> Iterator[tuple[bytes, int]]:
    """Takes the key's note: the entries that owe an update, if they are still there, and its time."""
    if stored := entries.get(PENDING + packed):
        entries.put(PENDING + packed, ABSENT)
        time, *ends = _times(stored)
        for end in ends:
            yield WINDOW + pack_time(end) + packed if end else KEYED + packed, time


def _times(stored: bytes) -> list[int]:
    return [time for (time,) in _TIME.iter_unpack(stored)]
