"""What each query comes to once all events are in, as DuckDB works it out."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import Any

import duckdb

from benchmarks.nexmark.generator import side_table
from benchmarks.nexmark.site import Row

# The queries that revise their rows, each with the columns that name a row. The last version counts.
REVISED = {
    "q4": ("category",),
    "q9": ("auction",),
    "q15": ("day_ms",),
    "q16": ("channel", "day_ms"),
    "q17": ("auction", "day_ms"),
    "q18": ("auction", "bidder"),
    "q19": ("auction", "place"),
}

_VIEWS = Path(__file__).with_name("answers.sql")


@dataclass(frozen=True)
class Answer:
    query: str
    columns: list[str]
    rows: Counter[tuple[Any, ...]]

    def difference(self, outputs: Iterable[Row]) -> str | None:
        """How a job's outputs depart from this, if they do. Each key's have to be in their order."""
        if names := REVISED.get(self.query):
            name_of = itemgetter(*names)
            outputs = {name_of(row): row for row in outputs}.values()
        found = Counter(map(itemgetter(*self.columns), outputs))
        if found == self.rows:
            return None
        missing, wrong = self.rows - found, found - self.rows
        return (
            f"{self.query} lacks {missing.total():,} of {self.rows.total():,} rows {list(missing)[:3]}, "
            f"and has {wrong.total():,} others {list(wrong)[:3]}; the columns are {self.columns}"
        )


class Answers:
    def __init__(self, events: Path, *, lines_a_second: int = 1) -> None:
        """`events` holds JSON Lines. q12 goes by a clock that starts at 0, and moves as they are read."""
        self._database = database = duckdb.connect()
        database.execute("CREATE TABLE event AS FROM read_json(?)", [str(events)])
        database.execute("SET VARIABLE lines_a_second = ?", [lines_a_second])
        keys, notes = zip(*side_table().items(), strict=True)
        database.execute("CREATE TABLE side AS SELECT unnest(?) AS key, unnest(?) AS note", [keys, notes])
        database.execute(_VIEWS.read_text())

    def to(self, query: str) -> Answer:
        view = self._database.view(query)
        return Answer(query, view.columns, Counter(view.fetchall()))
