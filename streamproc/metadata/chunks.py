"""A changelog record: many entries, numbered, so that a missing record cannot go unnoticed."""

import struct
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate, pairwise
from operator import add
from typing import Final, NamedTuple

from streamproc.model.errors import NewerFormat
from streamproc.windows.layout import Changes

VERSION: Final = 1
_MAGIC: Final = b"spst"
# Magic, version, history, number, entries. Then every key's length, every value's, the keys, the values.
_HEAD: Final = struct.Struct("<4sBQQI")
_LENGTHS_BYTES: Final = 8
OVERHEAD: Final = _HEAD.size + _LENGTHS_BYTES
_PREFERRED_BYTES: Final = 256 << 10


class Head(NamedTuple):
    history: int
    number: int


def pack(changes: Changes, first: Head, max_bytes: int) -> Iterator[bytes]:
    """Records numbered from `first`. One entry must fit `max_bytes` with `OVERHEAD` to spare."""
    keys, values = list(changes), list(changes.values())
    key_sizes, value_sizes = list(map(len, keys)), list(map(len, values))
    before = [0, *accumulate(map(add, key_sizes, value_sizes))]
    room = min(max_bytes, _PREFERRED_BYTES) - _HEAD.size
    start, number = 0, first.number
    while start < len(keys):
        full = before[start] + start * _LENGTHS_BYTES + room
        fitting = bisect_right(range(len(before)), full, key=lambda n: before[n] + n * _LENGTHS_BYTES) - 1
        part = slice(start, max(fitting, start + 1))
        count = part.stop - start
        head = _HEAD.pack(_MAGIC, VERSION, first.history, number, count)
        lengths = struct.pack(f"<{2 * count}I", *key_sizes[part], *value_sizes[part])
        yield b"".join([head, lengths, *keys[part], *values[part]])
        start, number = part.stop, number + 1


def head_of(record: bytes | None) -> Head | None:
    """`None` for a record that is not one of ours."""
    if not record or not record.startswith(_MAGIC) or len(record) < _HEAD.size:
        return None
    _, version, history, number, _ = _HEAD.unpack_from(record)
    if version > VERSION:
        raise NewerFormat("the changelog", version, VERSION)
    return Head(history, number)


def unpack(record: bytes) -> Changes:
    count = _HEAD.unpack_from(record)[-1]
    lengths = struct.unpack_from(f"<{2 * count}I", record, _HEAD.size)
    bounds = accumulate(lengths, initial=_HEAD.size + count * _LENGTHS_BYTES)
    parts = [record[start:stop] for start, stop in pairwise(bounds)]
    return dict(zip(parts[:count], parts[count:], strict=True))
