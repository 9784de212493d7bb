"""The rows of a Parquet file, each as JSON. Importing this imports pyarrow."""

import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import IO, Any, Final, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from streamproc.connectors.reading.lines import Unfinished, UnreadableFile
from streamproc.connectors.reading.parquet_values import ColumnReader
from streamproc.connectors.reading.rows import FileRow, Unreadable
from streamproc.connectors.values.writing import encode_json

T = TypeVar("T")

_MAGIC: Final = b"PAR1"
_BUFFER_BYTES: Final = 64 << 10  # For each column.
_BLOCK_BYTES: Final = 8 << 20
_BATCH_BYTES: Final = 1 << 20
_MOST_ROWS: Final = 2000
_NO_FOOTER: Final = "has no Parquet footer, so it is still being written or was cut short"


def checksum_of(stored: IO[bytes], pause: T, *, patient: bool) -> Generator[T, None, int]:
    """Of the whole file, which cannot grow as a text can. It yields `pause` now and then."""
    head = stored.read(len(_MAGIC))
    if head == b"PARE":
        raise UnreadableFile("it is an encrypted Parquet file; decrypt it first")
    if not _MAGIC.startswith(head):
        raise UnreadableFile('it is no Parquet file, as it does not begin with "PAR1"')
    stored.seek(max(stored.seek(0, 2) - len(_MAGIC), len(_MAGIC)))
    if stored.read() != _MAGIC:
        raise Unfinished(_NO_FOOTER) if patient else UnreadableFile(f"it {_NO_FOOTER}")
    stored.seek(0)
    checksum = 0
    while block := stored.read(_BLOCK_BYTES):
        checksum = zlib.crc32(block, checksum)
        if len(block) == _BLOCK_BYTES:
            yield pause
    return checksum


class ParquetRows:
    """Raises `UnreadableFile`."""

    def __init__(self, stored: IO[bytes]) -> None:
        with _refusing("its footer is damaged"):
            self._file = pq.ParquetFile(
                stored,
                buffer_size=_BUFFER_BYTES,
                pre_buffer=False,
                coerce_int96_timestamp_unit="us",  # In nanoseconds, the year 9999 would wrap around.
                page_checksum_verification=True,
            )
            schema = self._file.schema_arrow
        if len(set(schema.names)) < len(schema.names):
            raise UnreadableFile("two of its columns have one name")
        self._columns = {field.name: ColumnReader(field) for field in schema}
        self.total: int = self._file.metadata.num_rows

    def after(self, done: int) -> Iterator[FileRow]:
        """Their lines are their numbers, from 1. The row groups before them are not read."""
        before = 0
        for group in range(self._file.num_row_groups):
            facts = self._file.metadata.row_group(group)
            if before + facts.num_rows <= done or not facts.num_rows:
                before += facts.num_rows
                continue
            with _refusing(f"it is damaged in the row group that begins with row {before + 1:,}"):
                for batch in self._batches(group, facts.total_byte_size // facts.num_rows):
                    if (skipped := max(done - before, 0)) < batch.num_rows:
                        yield from self._rows(batch.slice(skipped), before + skipped + 1)
                    before += batch.num_rows

    def _batches(self, group: int, row_bytes: int) -> Iterator[pa.RecordBatch]:
        """A dictionary can make long rows look short, so the first few are weighed too."""
        first = next(self._file.iter_batches(8, [group], use_threads=False))
        rows = _BATCH_BYTES // max(row_bytes, first.nbytes // first.num_rows, 1)
        yield from self._file.iter_batches(min(max(rows, 1), _MOST_ROWS), [group], use_threads=False)

    def _rows(self, batch: pa.RecordBatch, first: int) -> Iterator[FileRow]:
        problems: dict[int, dict[str, str]] = {}
        readers = zip(self._columns.values(), batch.columns, strict=True)
        columns = [reader.values(column, problems) for reader, column in readers]
        for index, cells in enumerate(zip(*columns, strict=True)):
            row: dict[str, Any] = dict(zip(self._columns, cells))  # noqa: B905 (one cell for each)
            yield first + index, encode_json(row), Unreadable(problems[index]) if index in problems else row


@contextmanager
def _refusing(problem: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise UnreadableFile(f"{problem}: {' '.join(str(error).split())}") from None
