"""A join of two tables, and a window behind it, for which none of its outputs may be late."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, Final, Literal

import orjson

from simulator.evidence import DEAD_LETTERS, Evidence
from simulator.stages.stage import Stage, same
from simulator.traffic import DISORDER, KEYS, LAST_TIME, Item, Traffic
from streamproc import Record, Stream, Topology, Tumbling

_HOWS: Final[list[Literal["inner", "left"]]] = ["inner", "left"]
_FOREIGN_KEYS: Final = [KEYS[0], KEYS[1], KEYS[0], None, KEYS[0], KEYS[2], KEYS[0]]
_WINDOW_SECONDS: Final = 10


class TableJoin(Stage):
    """Each item replaces the row of its key, or deletes it. The right table has a topic of its own."""

    def draw(self) -> None:
        self.how = self.chance.choice(_HOWS)
        self.by_foreign_key = self.chance.random() < 0.8
        self.traffic = [Traffic(self.world.cluster, f"{self.name}-right", self.chance.randint(1, 2))]

    def build(self, app: Topology, stream: Stream[Any]) -> Stream[Any]:
        name, foreign_key = self.name, _foreign_key if self.by_foreign_key else None
        lefts = stream.transform(f"{name}-lefts", _as_change)
        rights = self.traffic[0].read(app).transform(f"{name}-rights", _as_change)
        lefts.to_topic(f"{name}-left-changes")
        rights.to_topic(f"{name}-right-changes")
        joined = lefts.join_table(name, rights, foreign_key=foreign_key, how=self.how, **self.options)
        window = Tumbling(_WINDOW_SECONDS)
        counts = joined.aggregate(f"{name}-count", window=window, initial=int, fold=lambda n, _: n + 1)
        counts.to_topic(f"{name}-counts")
        return joined

    def check(self, run: Evidence, inputs: list[Item]) -> Iterator[str]:
        letters = [
            (entry.key() or b"").decode()
            for entry in self.world.cluster.records(DEAD_LETTERS)
            if (dict(entry.headers() or ())["__streamproc.errors.node"] or b"").startswith(self.name.encode())
        ]
        if letters and run.deaths <= 2:
            yield f"{self.name} has given up changes of {letters}"
        lefts, rights = (self._changes(f"{self.name}-{side}-changes") for side in ("left", "right"))
        if not letters and (len(lefts), len(rights)) != (len(inputs), len(self.traffic[0].sent)):
            yield f"{self.name} has not got all changes of its tables"
        outputs = self._changes(self.output)
        yield from self._check_result(dict(lefts), dict(rights), dict(outputs), letters)
        yield from self._check_order(lefts, rights, outputs)
        if not letters:
            yield from self._check_windows(run)

    def _check_result(
        self, lefts: dict[str, Any], rights: dict[str, Any], last: dict[str, Any], framed: list[str]
    ) -> Iterator[str]:
        """The rows of a key whose change was taken for a poison pill may be out of date."""
        expected: list[Any] = []
        found: list[Any] = []
        for key, left in lefts.items():
            foreign: Any = left and (_foreign_key(left) if self.by_foreign_key else key)
            if key not in framed and foreign not in framed:
                if left and (rights.get(foreign) or self.how == "left"):
                    expected.append({"key": key, "left": left, "right": rights.get(foreign)})
                found += filter(None, [last.get(key)])
        return same(f"{self.name}'s result", expected, found)

    def _check_order(self, *changes: list[tuple[str, Any]]) -> Iterator[str]:
        *tables, outputs = changes
        for side, rows in zip(("left", "right"), tables, strict=True):
            places = {row["id"]: place for place, (_, row) in enumerate(rows) if row}
            latest: dict[tuple[str, str], int] = {}
            for key, pair in outputs:
                row = pair and pair[side]
                if row and row["id"] not in places:  # An open transaction can hide it there for a while.
                    yield f"{self.name}: {key} has the {side} row {row['id']}, which its table lacks"
                elif row:
                    if places[row["id"]] < latest.get((key, row["key"]), 0):
                        yield f"{self.name}: {key} has gone back to the {side} row {row['id']}"
                    latest[key, row["key"]] = places[row["id"]]

    def _check_windows(self, run: Evidence) -> Iterator[str]:
        counts = Counter(
            ((entry.key() or b"").decode(), entry.timestamp()[1] // 1000 // _WINDOW_SECONDS + 1)
            for entry in self.world.cluster.records(self.output)
            if entry.value() is not None
        )
        expected = [
            (key, number * _WINDOW_SECONDS, count)
            for (key, number), count in counts.items()
            if run.flushed or number * _WINDOW_SECONDS <= LAST_TIME - DISORDER
        ]
        found = [(row["key"], int(row["end"]), row["value"]) for row in run.values(f"{self.name}-counts")]
        return same(f"{self.name}'s windows", expected, found)

    def _changes(self, topic: str) -> list[tuple[str, Any]]:
        records = self.world.cluster.records(topic)
        return [((each.key() or b"").decode(), orjson.loads(each.value() or b"null")) for each in records]


def _as_change(item: Item) -> Record[Any]:
    return Record(None if item["id"] % 5 == 3 else item, key=item["key"])


def _foreign_key(item: Item) -> str | None:
    """Most rows share one, so that its fan-outs take several steps."""
    return _FOREIGN_KEYS[int(item["id"]) % len(_FOREIGN_KEYS)]
