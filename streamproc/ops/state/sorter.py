"""Sorts more entries than memory holds, in a temporary file that has no name and ends with the process."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from streamproc.model.errors import StreamprocError

# A packed key, a partition, an entry, the number of the record or line that it came from, and its value.
Sorted = tuple[bytes, int, bytes, int, bytes]


class Sorter:
    """It fills a table with no index: one merge sort is far quicker than inserts at random places."""

    def __init__(self) -> None:
        self._is_indexed = False
        self._sql = sqlite3.connect("")
        self._sql.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA cache_size = -32000; PRAGMA temp_store = FILE;"
            "CREATE TABLE entries (key BLOB, part INTEGER, entry BLOB, number INTEGER, value BLOB)"
        )

    def add(self, rows: Iterable[Sorted]) -> None:
        with _guarded():
            self._sql.executemany("INSERT INTO entries VALUES (?, ?, ?, ?, ?)", rows)

    def forget(self, partition: int) -> None:
        with _guarded():
            self._sql.execute("DELETE FROM entries WHERE part = ?", [partition])

    def has(self, key: bytes) -> bool:
        """For when all have been added."""
        with _guarded():
            if not self._is_indexed:
                self._sql.execute("CREATE INDEX keys ON entries (key)")
                self._is_indexed = True
            return bool(self._sql.execute("SELECT 1 FROM entries WHERE key = ? LIMIT 1", [key]).fetchone())

    def in_order(self) -> Iterator[Sorted]:
        return self._select("ORDER BY key, part, entry, number")

    def as_added(self) -> Iterator[Sorted]:
        return self._select("ORDER BY rowid")

    def close(self) -> None:
        self._sql.close()

    def _select(self, order: str) -> Iterator[Sorted]:
        with _guarded():
            cursor = self._sql.execute(f"SELECT * FROM entries {order}")
            while row := cursor.fetchone():
                yield row


@contextmanager
def _guarded() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise StreamprocError(
            f"the state could not be sorted in a temporary file: {error}; free the disk, or set TMPDIR"
        ) from error
