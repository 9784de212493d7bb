"""A key's timers, and the items that wait for the watermark, as entries that sort by when they are due.

An event timer is due once the watermark has passed its time, so its entry has that time plus one. A stored
item's has too, and sorts before the timers of its millisecond.
"""

import struct
from collections.abc import Iterator, MutableMapping
from dataclasses import dataclass
from datetime import datetime
from typing import Final, NamedTuple

import orjson

from streamproc.model.errors import ItemError
from streamproc.model.identity import Appearance
from streamproc.model.latin1 import headers_from_texts, headers_to_texts
from streamproc.model.records import Headers
from streamproc.windows.event_time import to_milliseconds
from streamproc.windows.keyed import BEFORE_TIMERS
from streamproc.windows.layout import ABSENT, AFTER_TIME, ALARM, PRESENT, WINDOW, Changes, time_of

LONGEST_NAME: Final = 1000
_LAST_MS: Final = 253_402_300_799_999  # The end of the year 9999.
_ITEM: Final = ord("i")
_TIMER: Final = ord("t")
_ITEM_ENTRY: Final = struct.Struct(">cQBQ")  # The offset ends it, and the key follows.
_TIMER_ENTRY: Final = struct.Struct(">cQBI")  # The key's length ends it. The key and the name follow.

Times = dict[str, int]  # In milliseconds, by name.


@dataclass(frozen=True, slots=True)
class Timer:
    """What `on_timer` is called with. `at` is the time that it was set to, in epoch seconds."""

    name: str
    at: float


class Timers(MutableMapping[str, float]):
    """`ctx.timers` or `ctx.clock_timers`."""

    __slots__ = ("_times",)

    def __init__(self, times: Times) -> None:
        self._times = times

    def __setitem__(self, name: str, at: float | datetime) -> None:
        if type(name) is not str or len(name) > LONGEST_NAME or not (name.isascii() or _is_unicode(name)):
            problem = f"a timer's name is text of up to {LONGEST_NAME:,} characters, not {name!r:.80}"
            raise ItemError(problem, code="timer")
        try:
            time = to_milliseconds(at)
        except ItemError:
            time = -1
        if not 0 <= time <= _LAST_MS:
            problem = f"is set to a datetime or epoch seconds from 1970 to 9999, not {at!r:.80}"
            raise ItemError(f'timer "{name:.80}" {problem}', code="timer")
        self._times[name] = time

    def __getitem__(self, name: str) -> float:
        return self._times[name] / 1000

    def __delitem__(self, name: str) -> None:
        del self._times[name]

    def __contains__(self, name: object) -> bool:
        return name in self._times

    def __iter__(self) -> Iterator[str]:
        return iter(self._times)

    def __len__(self) -> int:
        return len(self._times)

    def __repr__(self) -> str:
        return repr(dict(self))


class KeyTimers(NamedTuple):
    event: Times
    clock: Times

    @classmethod
    def unpack(cls, packed: bytes) -> "KeyTimers":
        return cls(*orjson.loads(packed)) if packed else cls({}, {})

    def after(self, state: bytes) -> bytes:
        """What is stored for a key with that state."""
        return state + BEFORE_TIMERS + orjson.dumps((self.event, self.clock)) if any(self) else state

    def of(self, index: bytes) -> Times:
        return self.clock if index == ALARM else self.event

    def first(self, index: bytes) -> tuple[int, str] | None:
        times = self.of(index)
        return min(zip(times.values(), times, strict=True)) if times else None

    def changes_since(self, before: "KeyTimers", key: bytes) -> Changes:
        changes = {}
        for index, old, new in (WINDOW, before.event, self.event), (ALARM, before.clock, self.clock):
            if old != new:
                for name, at in old.items() ^ new.items():
                    changes[timer_entry(index, key, name, at)] = PRESENT if new.get(name) == at else ABSENT
        return changes


def timer_entry(index: bytes, key: bytes, name: str, at: int) -> bytes:
    return _TIMER_ENTRY.pack(index, at + (index == WINDOW), _TIMER, len(key)) + key + name.encode()


def timer_of(entry: bytes) -> tuple[bytes, str, int]:
    """Its key, name and time."""
    index, due, _, length = _TIMER_ENTRY.unpack_from(entry)
    name_start = _TIMER_ENTRY.size + length
    return entry[_TIMER_ENTRY.size : name_start], entry[name_start:].decode(), due - (index == WINDOW)


class StoredItem(NamedTuple):
    key: bytes
    value: bytes | None
    time: int
    headers: Headers | None
    origin: Appearance

    def entry(self, offset_base: int = 0) -> Changes:
        head = orjson.dumps((*self.origin, headers_to_texts(self.headers)))
        entry = _ITEM_ENTRY.pack(WINDOW, self.time + 1, _ITEM, offset_base + self.origin.offset) + self.key
        return {entry: head if self.value is None else b"%b\n%b" % (head, self.value)}

    @classmethod
    def of(cls, entry: bytes, stored: bytes) -> "StoredItem":
        head, has_value, value = stored.partition(b"\n")
        *origin, texts = orjson.loads(head)
        headers = headers_from_texts(texts)
        key = entry[_ITEM_ENTRY.size :]
        return cls(key, value if has_value else None, time_of(entry) - 1, headers, Appearance(*origin))


def is_stored_item(entry: bytes) -> bool:
    return entry[AFTER_TIME] == _ITEM


def key_of_item(entry: bytes) -> bytes:
    return entry[_ITEM_ENTRY.size :]


def _is_unicode(text: str) -> bool:
    return text.encode(errors="replace").decode() == text
