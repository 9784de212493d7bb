"""Rows as they wait in state: Arrow's IPC message of a record batch, after its length, compressed."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import Final, NamedTuple

import pyarrow as pa

_LENGTH_BYTES: Final = 8
_LARGEST: Final = 4 << 20
_ROW_GROUP_BYTES: Final = 16 << 20
_MOST_BATCHES: Final = 500  # A slow stream has one for each row, and each costs kilobytes of memory.


class Chunk(NamedTuple):
    data: bytes
    rows: int
    size: int  # Of its rows in memory.


def packed(batch: pa.RecordBatch, most_bytes: int) -> Iterator[Chunk]:
    """Only a chunk of one row is larger than that."""
    size, rows = batch.nbytes, batch.num_rows
    if size > min(most_bytes, _LARGEST) and rows > 1:
        yield from packed(batch.slice(0, rows // 2), most_bytes)
        yield from packed(batch.slice(rows // 2), most_bytes)
        return
    message = batch.serialize()
    yield Chunk(message.size.to_bytes(_LENGTH_BYTES) + pa.compress(message, "zstd").to_pybytes(), rows, size)


def taken(batch: pa.RecordBatch, indexes: Sequence[int]) -> pa.RecordBatch:
    """With a list, `take` would import pandas where that is installed, which takes half a second."""
    return batch.take(
        pa.Array.from_buffers(pa.int64(), len(indexes), [None, pa.py_buffer(array("q", indexes))])
    )


def schema_from(stored: bytes) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(stored))


def row_groups(schema: pa.Schema, chunks: Iterable[bytes]) -> Iterator[pa.Table]:
    """Holds one at a time in memory."""
    joined: list[pa.RecordBatch] = []
    batches: list[pa.RecordBatch] = []
    size = 0
    for data in chunks:
        length = int.from_bytes(data[:_LENGTH_BYTES])
        batches.append(pa.ipc.read_record_batch(pa.decompress(data[_LENGTH_BYTES:], length, "zstd"), schema))
        size += batches[-1].get_total_buffer_size()
        if size >= _ROW_GROUP_BYTES:
            yield pa.Table.from_batches(joined + batches, schema)
            joined, batches, size = [], [], 0
        elif len(batches) == _MOST_BATCHES:
            joined += pa.Table.from_batches(batches, schema).combine_chunks().to_batches()
            batches = []
    if joined or batches:
        yield pa.Table.from_batches(joined + batches, schema)
