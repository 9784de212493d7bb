"""The letters' summaries and the operators' actions, in a temporary file, so that memory stays constant."""

import sqlite3
import threading
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files
from typing import Any, Final

import orjson

from streamproc.metadata.control import Entry
from streamproc.model.errors import StreamprocError
from streamproc.ops.letters import STATUS_FILTERS, Group, Selection, Summary, kept_key, place_of

AT_PLACE: Final = "(node, partition, offset) = (?, ?, ?)"
_COLUMNS: Final = ", ".join(Summary._fields)
_CHUNK: Final = 1_000
_SEARCH: Final = (
    "(instr({0}(key), {0}(?)) OR instr({0}(error_message), {0}(?)) "
    "OR node || '-' || partition || '-' || offset = ?)"
)


class LetterIndex:
    """Any thread may use it."""

    def __init__(self) -> None:
        self.id = uuid.uuid4().hex[:8]  # Another index numbers the same letters differently.
        self._lock = threading.Lock()
        # With no name, SQLite keeps it in a file that goes with the process, however that ends.
        self._sql = sqlite3.connect("", check_same_thread=False)
        self._sql.create_function("casefold", 1, lambda text: text and text.casefold(), deterministic=True)
        self._sql.executescript(files(__package__).joinpath("letter_index.sql").read_text())

    def close(self) -> None:
        with self._lock:
            self._sql.close()

    def read(self, query: str, *values: object) -> list[Any]:
        with self._lock:
            return self._sql.execute(query, values).fetchall()

    def write(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        try:
            with self._lock, self._sql:
                self._sql.executemany(statement, rows)
        except sqlite3.OperationalError as error:
            raise StreamprocError(
                f"cannot index the dead letters: {error}; set TMPDIR to a roomy folder"
            ) from None

    def add(self, summaries: Iterable[Summary]) -> None:
        self.write(
            f"INSERT OR IGNORE INTO letters ({_COLUMNS}) VALUES ({_marks(Summary._fields)})", summaries
        )

    def get(self, letter_id: str) -> Summary | None:
        return next(iter(self._summaries(AT_PLACE, *place_of(letter_id))), None)

    def of_same_item(self, letter: Summary) -> list[Summary]:
        return self._summaries(
            "origin = ? AND +node = ? ORDER BY manual_retries, time", letter.origin, letter.node
        )

    def newest(self, selection: Selection, limit: int, skip: int = 0) -> list[Summary]:
        where, values = _conditions(selection)
        return self._summaries(f"{where} ORDER BY time DESC, seq DESC LIMIT ? OFFSET ?", *values, limit, skip)

    def in_log_order(
        self, selection: Selection, node: str, partition: int, last_seq: int
    ) -> Iterator[Summary]:
        where, values = _conditions(selection)
        query = (
            f"SELECT {_COLUMNS} FROM letters INDEXED BY by_place "
            f"WHERE node = ? AND partition = ? AND offset > ? AND seq <= ? AND {where} "
            "ORDER BY offset LIMIT ?"
        )
        after = -1
        while rows := self.read(query, node, partition, after, last_seq, *values, _CHUNK):
            yield from map(Summary._make, rows)
            after = Summary._make(rows[-1]).offset

    def last_seq(self) -> int:
        """Letters are numbered as they are added, so this tells those known now from later ones."""
        return int(self.read("SELECT coalesce(max(seq), 0) FROM letters")[0][0])

    def tallies(self, selection: Selection) -> Counter[tuple[str, str, str]]:
        """By status, node and error type."""
        where, values = _conditions(selection)
        if _needs_each_letter(selection):
            query = f"SELECT status, node, error_type, count(*) FROM letters WHERE {where} GROUP BY 1, 2, 3"
        else:
            query = f"SELECT * FROM tallies WHERE letters AND {where}"
        return Counter({row[:3]: row[3] for row in self.read(query, *values)})

    def count(self, selection: Selection) -> int:
        return self.tallies(selection).total()

    def groups(self, selection: Selection) -> list[Group]:
        """The largest first."""
        where, values = _conditions(selection)
        query = (
            "SELECT time, error_message FROM letters INDEXED BY by_error "
            f"WHERE (status, node, error_type) = (?, ?, ?) AND {where} ORDER BY time"
        )
        counts: Counter[tuple[str, str]] = Counter()
        ends: dict[tuple[str, str], list[tuple[float, str]]] = {}
        for kind, count in self.tallies(selection).items():
            for way in ("ASC", "DESC"):
                if found := self.read(f"{query} {way} LIMIT 1", *kind, *values):
                    ends.setdefault(kind[1:], []).extend(found)
            counts[kind[1:]] += count
        return [
            Group(*kind, count, min(ends[kind])[0], *max(ends[kind]))
            for kind, count in counts.most_common()
            if kind in ends
        ]

    def action(self, action_id: str | None) -> Entry | None:
        rows = self.read("SELECT entry FROM actions WHERE id = ?", action_id)
        return orjson.loads(rows[0][0]) | {"id": action_id} if rows else None

    def actions(self, limit: int, skip: int = 0) -> list[Entry]:
        rows = self.read("SELECT id, entry FROM actions ORDER BY time DESC LIMIT ? OFFSET ?", limit, skip)
        return [orjson.loads(entry) | {"id": action_id} for action_id, entry in rows]

    def _summaries(self, where: str, *values: object) -> list[Summary]:
        return list(map(Summary._make, self.read(f"SELECT {_COLUMNS} FROM letters WHERE {where}", *values)))


def _needs_each_letter(selection: Selection) -> bool:
    """The running counts know only the status, the node and the error's type."""
    return bool(selection.ids or selection.search or selection.key or selection.action) or any(
        bound is not None for bound in (selection.since, selection.until, selection.last_seq)
    )


def _conditions(selection: Selection) -> tuple[str, list[object]]:
    statuses = STATUS_FILTERS[selection.status]
    # The plus keeps SQLite from sorting all that several statuses match, when it can walk back in time.
    parts = ["status = ?" if len(statuses) == 1 else f"+status IN ({_marks(statuses)})"]
    values: list[object] = [*statuses]
    key, digest = (None, None) if selection.key is None else kept_key(selection.key)
    # SQLite's own is far quicker, and knows only ASCII.
    fold = "lower" if (selection.search or "").isascii() else "casefold"
    for condition, value in [
        ("node = ?" if selection.error or selection.error_type else "+node = ?", selection.node),
        ("(error_type = ? OR substr(error_type, -length(?) - 1) = '.' || ?)", selection.error),
        ("error_type = ?", selection.error_type),
        ("key = ?", key),
        ("key_digest = ?", digest),
        ("action = ?", selection.action),
        ("+seq <= ?", selection.last_seq),
        ("time >= ?", selection.since),
        ("time <= ?", selection.until),
        (_SEARCH.format(fold), selection.search),
    ]:
        if value is not None:
            parts.append(condition)
            values += [value] * condition.count("?")
    if selection.ids:
        parts.append(f"(node, partition, offset) IN (VALUES {', '.join(['(?, ?, ?)'] * len(selection.ids))})")
        values += [each for letter_id in selection.ids for each in place_of(letter_id)]
    return " AND ".join(parts), values


def _marks(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))
