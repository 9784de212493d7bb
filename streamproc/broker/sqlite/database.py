"""The SQLite file: its schema, its transactions, and waiting for it to change."""

import fcntl
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from streamproc.broker.interface import BrokerError, BrokerUnavailable
from streamproc.model.errors import NewerFormat

FORMAT = 1
_BUSY_SECONDS = 10
# Other processes cannot wake us, so a waiting reader looks this often.
_LOOK_SECONDS = 0.025

_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE topics (name TEXT PRIMARY KEY, partitions INT, config TEXT);
CREATE TABLE partitions (
    topic TEXT, number INT, start INT DEFAULT 0, end INT DEFAULT 0, clean_at INT DEFAULT 0,
    PRIMARY KEY (topic, number)
) WITHOUT ROWID;
CREATE TABLE batches (topic TEXT, number INT, last INT, max_timestamp INT, written INT, records BLOB);
CREATE UNIQUE INDEX batches_in_order ON batches (topic, number, last);
CREATE TABLE commits (
    group_id TEXT, topic TEXT, number INT, offset INT, metadata TEXT, PRIMARY KEY (group_id, topic, number)
);
CREATE TABLE members (
    id INTEGER PRIMARY KEY AUTOINCREMENT, group_id TEXT, instance_id TEXT, topics TEXT, seen REAL
);
CREATE TABLE owners (
    group_id TEXT, topic TEXT, number INT, member INT REFERENCES members ON DELETE CASCADE,
    PRIMARY KEY (group_id, topic, number)
) WITHOUT ROWID;
CREATE TABLE producers (id TEXT PRIMARY KEY, epoch INT) WITHOUT ROWID;
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class Database:
    """One connection, on which a process's threads take turns."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.location = str(path or "memory")
        self._turn = threading.Condition()
        self._writes = 0
        with self.explaining_errors():
            if path is None:
                self._open(":memory:")
                return
            self.locks.mkdir(parents=True, exist_ok=True)
            # Changing the journal mode does not wait for other processes, as everything else does.
            with (self.locks / "open").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                self._open(str(path))

    @property
    def locks(self) -> Path:
        return Path(f"{self.location}-locks")

    def _open(self, name: str) -> None:
        self._sql = sqlite3.connect(
            name, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        (found,) = self._sql.execute("PRAGMA user_version").fetchone()
        if found > FORMAT:
            self._sql.close()
            raise NewerFormat(f"the embedded log {name}", found, FORMAT)
        if not found:
            self._sql.executescript(f"PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; {_SCHEMA}")
        self._sql.executescript(
            "PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; PRAGMA journal_size_limit = 4194304"
        )

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        with self._turn, self.explaining_errors(), self._sql:
            self._sql.execute("BEGIN")
            yield self._sql

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        with self._turn, self.explaining_errors(), self._sql:
            self._sql.execute("BEGIN IMMEDIATE")
            yield self._sql
            self._writes += 1
            self._turn.notify_all()

    def version(self) -> tuple[int, int]:
        """Differs after a write by any process."""
        if self.path is None:
            return self._writes, 0  # No lock: reading an int is atomic, and `wait` checks it again.
        with self._turn, self.explaining_errors():
            return self._writes, self._sql.execute("PRAGMA data_version").fetchone()[0]

    def wait(self, seen: tuple[int, int], timeout: float) -> None:
        """Return when the version may have moved on from `seen`, and at the latest after `timeout`."""
        with self._turn:
            if self._writes == seen[0]:
                self._turn.wait(min(timeout, _LOOK_SECONDS))

    def close(self) -> None:
        with self._turn:
            self._sql.close()

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise BrokerError(f"cannot use the embedded log {self.location}: {error.strerror}") from error
        except sqlite3.DatabaseError as error:
            kind = getattr(error, "sqlite_errorname", "")
            if kind.startswith("SQLITE_BUSY"):
                raise BrokerUnavailable(
                    f"another process has kept the embedded log {self.location} locked for {_BUSY_SECONDS} s"
                ) from error
            advice = "free some space" if kind.startswith(("SQLITE_FULL", "SQLITE_IOERR")) else "mend it"
            raise BrokerError(
                f"cannot use the embedded log {self.location}: {error}; {advice} or choose another --data-dir"
            ) from error
