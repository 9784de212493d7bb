"""How a node's state keeps its held keys and their parked items. All these entries begin with "h"."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Final, NamedTuple, Self

import orjson

from streamproc.model.errors import NewerFormat
from streamproc.model.identity import Appearance
from streamproc.model.latin1 import headers_from_texts, headers_to_texts
from streamproc.model.records import Row
from streamproc.windows.layout import ABSENT, Changes, Readable

VERSION: Final = 1

HOLDS: Final = b"hk"  # + key: its `Hold`.
HOLDS_END: Final = b"hl"
_PARKED: Final = b"hp"  # + the key's length + key + number + part: an item.
_LENGTH: Final = struct.Struct(">I")
_PLACE: Final = struct.Struct(">QI")
_MORE, _LAST = b"+", b"."  # Before each part of an item.


@dataclass(slots=True)
class Hold:
    """Why a key's items are parked, and where. With nothing left to wait for, they are being released."""

    letters: list[str] = field(default_factory=list)  # The items whose dead letters they wait for.
    retrying: str | None = None  # The unsettled item that they wait for.
    first: int = 0  # They have numbers from here...
    end: int = 0  # ...to before here, in their order. Some between may have settled.
    parked: int = 0

    @property
    def waits(self) -> bool:
        return bool(self.letters or self.retrying)

    def pack(self) -> bytes:
        if not (self.parked or self.waits):
            return ABSENT
        return orjson.dumps((VERSION, self.letters, self.retrying, self.first, self.end, self.parked))

    @classmethod
    def unpack(cls, stored: bytes) -> Self:
        version, *fields = orjson.loads(stored)
        if version > VERSION:
            raise NewerFormat("a held key", version, VERSION)
        return cls(*fields)


class ParkedItem(NamedTuple):
    row: Row  # Its headers are as in a node's `.in` topic.
    origin: Appearance

    def entries(self, number: int, entry_limit: int) -> Changes:
        """In several parts if need be, as a record that came compressed may be larger than any entry."""
        value, key, timestamp, headers = self.row
        assert key is not None
        packed = orjson.dumps((*self.origin, timestamp, headers_to_texts(headers)))
        if value is not None:
            packed = b"%b\n%b" % (packed, value)
        first = parked_entry(key, number)
        if len(packed) <= (room := entry_limit - len(first) - len(_LAST)):
            return {first: _LAST + packed}
        return {
            parked_entry(key, number, part): (_MORE if at + room < len(packed) else _LAST)
            + packed[at : at + room]
            for part, at in enumerate(range(0, len(packed), room))
        }

    @classmethod
    def of(cls, key: bytes, parts: Changes) -> Self:
        head, has_value, value = b"".join([part[1:] for part in parts.values()]).partition(b"\n")
        *origin, timestamp, texts = orjson.loads(head)
        headers = headers_from_texts(texts)
        return cls((value if has_value else None, key, timestamp, headers), Appearance(*origin))


def parked_entry(key: bytes, number: int, part: int = 0) -> bytes:
    return b"%b%b%b%b" % (_PARKED, _LENGTH.pack(len(key)), key, _PLACE.pack(number, part))


def parts_of(entries: Readable, key: bytes, number: int) -> Iterator[tuple[bytes, bytes]]:
    """None, if that item has settled."""
    part = 0
    while stored := entries.get(entry := parked_entry(key, number, part)):
        yield entry, stored
        if is_last_part(stored):
            return
        part += 1


def is_of_hold(entry: bytes) -> bool:
    return entry.startswith((HOLDS, _PARKED))


def is_parked(entry: bytes) -> bool:
    return entry.startswith(_PARKED)


def is_last_part(stored: bytes) -> bool:
    return stored.startswith(_LAST)


def key_in(entry: bytes) -> bytes:
    if entry.startswith(HOLDS):
        return entry[len(HOLDS) :]
    return entry[len(_PARKED) + _LENGTH.size : -_PLACE.size]
