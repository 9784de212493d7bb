"""The store beside the embedded log. It keeps states and counts, and leaves probes to each process."""

import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Final

from streamproc.fleet.store import FORMAT, UNTOUCHED, BreakerReport, BreakerView, StoreUnavailable
from streamproc.model.errors import NewerFormat, describe
from streamproc.resilience.settings import BreakerSettings

_SCHEMA: Final = f"""
CREATE TABLE IF NOT EXISTS breakers (
    name TEXT PRIMARY KEY, version INTEGER NOT NULL, state TEXT NOT NULL, forced INTEGER NOT NULL,
    opened_at REAL NOT NULL
);
CREATE TABLE IF NOT EXISTS error_counts (
    key TEXT NOT NULL, part TEXT NOT NULL, count BLOB NOT NULL, PRIMARY KEY (key, part)
);
PRAGMA user_version = {FORMAT};
"""
# Added within version 1: a file may lack it, and an older worker ignores it.
_CLOSINGS: Final = "CREATE TABLE IF NOT EXISTS closings (name TEXT PRIMARY KEY, closed_at INTEGER NOT NULL)"


class SqliteStore:
    def __init__(self, data_dir: Path) -> None:
        self._path = data_dir / "fleet.sqlite"
        self._connection: sqlite3.Connection | None = None

    def sync_breaker(self, settings: BreakerSettings, report: BreakerReport) -> BreakerView:
        name = settings.name
        with self._database() as database:
            if name not in self.breakers():
                database.execute(
                    "INSERT OR IGNORE INTO breakers VALUES (?, ?, 'closed', 0, 0)", (name, UNTOUCHED)
                )
            if report.changed:
                stored = database.execute(
                    "UPDATE breakers SET version = version + 1, state = ?, forced = ?, opened_at = ?"
                    " WHERE name = ? AND version = ?",
                    (report.state, report.forced, time.time() - report.open_for, name, report.version),
                )
            view = self.breakers()[name]
            own = report.changed and stored.rowcount == 1 and view.version == report.version + 1
            return replace(view, accepted=own)

    def breakers(self) -> dict[str, BreakerView]:
        with self._database() as database:
            rows = database.execute(
                "SELECT * FROM breakers LEFT JOIN closings USING (name) ORDER BY name"
            ).fetchall()
        return {
            name: BreakerView(
                version=version,
                state=state,
                forced=bool(forced),
                open_for=time.time() - opened_at,
                closed_at=closed_at or 0,
            )
            for name, version, state, forced, opened_at, closed_at in rows
        }

    def force_breaker(self, name: str, *, opened: bool) -> None:
        with self._database() as database:
            database.execute(
                "INSERT INTO breakers VALUES (?, 1, ?, ?, ?) ON CONFLICT DO UPDATE SET version = version + 1,"
                " state = excluded.state, forced = excluded.forced, opened_at = excluded.opened_at",
                (name, "open" if opened else "closed", opened, time.time()),
            )
            if not opened:
                database.execute("REPLACE INTO closings VALUES (?, ?)", (name, int(time.time() * 1000)))

    def exchange_counts(self, key: str, news: Mapping[str, bytes]) -> dict[str, bytes]:
        with self._database() as database:
            for partition, count in news.items():
                database.execute("REPLACE INTO error_counts VALUES (?, ?, ?)", (key, partition, count))
            return dict(database.execute("SELECT part, count FROM error_counts WHERE key = ?", (key,)))

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        try:
            self._connection = self._connection or self._connect()
            yield self._connection
        except (sqlite3.Error, OSError) as error:
            raise StoreUnavailable(f"{self._path} is unavailable ({describe(error)})") from error

    def _connect(self) -> sqlite3.Connection:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        connection = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
        (found,) = connection.execute("PRAGMA user_version").fetchone()
        if found > FORMAT:
            connection.close()
            raise NewerFormat(str(self._path), found, FORMAT)
        connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
        if found < FORMAT:
            connection.executescript(_SCHEMA)
        connection.execute(_CLOSINGS)
        return connection
