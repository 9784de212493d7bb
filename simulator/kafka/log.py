"""A partition: records, the markers that end transactions, and how far a committed reader may go."""

import threading
from dataclasses import dataclass, field

from streamproc.broker.interface import Commit
from streamproc.model.records import Headers, Partition, Row


@dataclass(eq=False)
class Transaction:
    committed: bool | None = None  # The coordinator's decision. The markers follow it.
    logs: "dict[Log, None]" = field(default_factory=dict)  # Those that still lack its marker.
    offsets: dict[Partition, Commit] = field(default_factory=dict)


class Entry:
    __slots__ = ("_offset", "row", "transaction")

    def __init__(self, offset: int, row: Row, transaction: Transaction | None) -> None:
        self._offset = offset
        self.row = row
        self.transaction = transaction

    def value(self) -> bytes | None:
        return self.row[0]

    def key(self) -> bytes | None:
        return self.row[1]

    def timestamp(self) -> tuple[int, int]:
        return 1, self.row[2]

    def headers(self) -> Headers | None:
        return list(self.row[3]) if self.row[3] else None

    def offset(self) -> int:
        return self._offset

    def __len__(self) -> int:
        return len(self.row[0] or b"")


class Log:
    def __init__(self) -> None:
        self.start = 0
        self.stable = 0  # Where the first open transaction begins.
        self.leaderless = False  # Nothing can be fetched.
        self.readers: dict[threading.Event, None] = {}
        self._entries: list[Entry | None] = []  # `None` is a marker.
        self._open: dict[Transaction, int] = {}

    @property
    def end(self) -> int:
        return len(self._entries)

    def append(self, row: Row, transaction: Transaction | None) -> None:
        if transaction:
            self._open.setdefault(transaction, self.end)
            transaction.logs[self] = None
        self._entries.append(Entry(self.end, row, transaction))
        self._advance()

    def mark(self, transaction: Transaction) -> None:
        if self in transaction.logs:
            del transaction.logs[self], self._open[transaction]
            self._entries.append(None)
            self._advance()

    def read(self, offset: int, limit: int | None = None) -> tuple[list[Entry], int]:
        """Committed records, and the next offset to read."""
        found: list[Entry] = []
        while offset < self.stable and len(found) != limit:
            entry = self._entries[offset]
            if entry is not None and (entry.transaction is None or entry.transaction.committed):
                found.append(entry)
            offset += 1
        return found, offset

    def elect_leader(self) -> None:
        self.leaderless = False
        self.rouse_readers()

    def rouse_readers(self) -> None:
        for reader in self.readers:
            reader.set()

    def _advance(self) -> None:
        if (stable := min(self._open.values(), default=self.end)) != self.stable:
            self.stable = stable
            self.rouse_readers()
