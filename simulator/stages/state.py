"""Stages with state: for each key, for each window, and in a table."""

import operator
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, Final, Literal

from simulator.evidence import Evidence
from simulator.stages.stage import ItemStage, Stage, in_order, same
from simulator.traffic import DISORDER, LAST_TIME, Item, Traffic
from streamproc import Context, ItemError, Session, Sliding, Stream, Topology, Transient, Tumbling

_GAP: Final = 3
_JOIN_SECONDS: Final = 10
_HOWS: Final[list[Literal["inner", "left", "right", "outer"]]] = ["inner", "left", "right", "outer"]


class Count(ItemStage):
    """Numbers each key's items. An attempt that fails has counted first, which has to be undone."""

    def draw(self) -> None:
        self.options = {"concurrency": self.chance.choice([1, 4])}

    def build(self, app: Topology, stream: Stream[Any]) -> Stream[Any]:
        def count(item: Item, ctx: Context) -> Item:
            ctx.state["count"] = ctx.state.get("count", 0) + 1
            if self.model(item) is None:
                raise ItemError("it has counted for nothing")
            if self._fate(item) == "flaky" and ctx.attempt == 1:
                raise Transient("it will count again")
            return item | {self.name: ctx.state["count"]}

        return stream.transform(self.name, count, state=True, **self.options)

    def model(self, item: Item) -> list[Item] | None:
        return None if self._fate(item) == "invalid" else [item]

    def outputs(self, run: Evidence) -> list[Item]:
        return [{name: item[name] for name in item if name != self.name} for item in run.values(self.output)]

    def check(self, run: Evidence, inputs: list[Item]) -> Iterator[str]:
        yield from super().check(run, inputs)
        counts: Counter[str] = Counter()
        for item in run.values(self.output):
            counts[item["key"]] += 1
            if item[self.name] != counts[item["key"]]:
                yield f"{self.name}: {item} should have had the number {counts[item['key']]}"
                return

    def _fate(self, item: Item) -> str:
        return self.fate(item, ["plain"] * 8 + ["flaky", "invalid"])


class Aggregate(Stage):
    """Collects the ids in each window, under a key that cuts across those of the input."""

    def draw(self) -> None:
        self.size, self.slide = self.chance.choice([(10, 10), (12, 4), (0, 0)])  # Without a size: sessions.
        if self.chance.random() < 0.3:
            self.traffic = [Traffic(self.world.cluster, f"{self.name}-merged", self.chance.randint(1, 2))]

    def build(self, app: Topology, stream: Stream[Any]) -> Stream[Any]:
        for traffic in self.traffic:
            stream = stream.merge(f"{self.name}-merge", traffic.read(app))
        fixed = Tumbling(10) if self.size == self.slide else Sliding(self.size, self.slide)
        return stream.aggregate(
            self.name,
            key=_group,
            window=fixed if self.size else Session(_GAP),
            initial=list,
            fold=lambda ids, item: sorted([*ids, item["id"]]),
            merge=lambda *parts: sorted(operator.add(*parts)),
            **self.options,
        )

    def check(self, run: Evidence, inputs: list[Item]) -> Iterator[str]:
        items = run.spared([*inputs, *(item for each in self.traffic for item in each.sent)], self.name)
        expected = [
            {"key": key, "start": start, "end": end, "value": sorted(ids)}
            for (key, start, end), ids in self._windows(items).items()
            if _has_closed(run, end)
        ]
        found = [
            row | {"start": int(row["start"]), "end": int(row["end"])} for row in run.values(self.output)
        ]
        yield from same(f"{self.name}'s windows", expected, found)
        yield from run.check_counts(
            self.name, {"processed": len(items), "dead_lettered": len(run.dead_letters(self.name))}
        )

    def _windows(self, items: list[Item]) -> dict[tuple[str, int, int], list[int]]:
        windows: defaultdict[tuple[str, int, int], list[int]] = defaultdict(list)
        session = ("", 0, 0)
        for item in sorted(items, key=lambda item: (_group(item), item["time"])):
            key, time = _group(item), item["time"]
            if self.size:
                for start in range(time - time % self.slide, time - self.size, -self.slide):
                    windows[key, start, start + self.size].append(item["id"])
            else:
                goes_on = session[0] == key and time < session[2]
                start, ids = (session[1], windows.pop(session)) if goes_on else (time, [])
                windows[session := (key, start, time + _GAP)] = [*ids, item["id"]]
        return windows


class Join(Stage):
    """With a topic of its own."""

    def draw(self) -> None:
        self.how = self.chance.choice(_HOWS)
        self.traffic = [Traffic(self.world.cluster, f"{self.name}-right", self.chance.randint(1, 2))]

    def build(self, app: Topology, stream: Stream[Any]) -> Stream[Any]:
        right, window = self.traffic[0].read(app), Tumbling(_JOIN_SECONDS)
        return stream.join(self.name, right, key=_group, window=window, how=self.how, **self.options)

    def check(self, run: Evidence, inputs: list[Item]) -> Iterator[str]:
        windows: defaultdict[tuple[str, int], tuple[list[Item], list[Item]]] = defaultdict(lambda: ([], []))
        for side, items in enumerate([inputs, self.traffic[0].sent]):
            for item in run.spared(items, self.name):
                windows[_group(item), (item["time"] // _JOIN_SECONDS + 1) * _JOIN_SECONDS][side].append(item)
        expected: list[tuple[Item | None, Item | None]] = []
        for (_, end), (lefts, rights) in windows.items():
            expected += [(left, right) for left in lefts for right in rights]
            if _has_closed(run, end) and not rights and self.how in ("left", "outer"):
                expected += [(left, None) for left in lefts]
            if _has_closed(run, end) and not lefts and self.how in ("right", "outer"):
                expected += [(None, right) for right in rights]
        found = [(pair["left"], pair["right"]) for pair in run.values(self.output)]
        yield from same(f"{self.name}'s pairs", expected, found)


class Lookup(Stage):
    """In a table that stands still, so that each answer is known."""

    def draw(self) -> None:
        self._table = Traffic(self.world.cluster, f"{self.name}-table", 2)
        self._table.send(self.chance.choices(["g0", "g1", "g2"], k=6))

    def build(self, app: Topology, stream: Stream[Any]) -> Stream[Any]:
        return stream.lookup(self.name, app.table(self._table.topic), key=_group, **self.options)

    def check(self, run: Evidence, inputs: list[Item]) -> Iterator[str]:
        latest, items = {row["key"]: row for row in self._table.sent}, run.spared(inputs, self.name)
        found = [(pair["left"], pair["right"]) for pair in run.values(self.output)]
        yield from same(f"{self.name}'s pairs", [(item, latest.get(_group(item))) for item in items], found)
        yield from in_order(self.name, items, [item for item, _ in found])


def _group(item: Item) -> str:
    return f"g{item['id'] % 4}"


def _has_closed(run: Evidence, end: int) -> bool:
    return run.flushed or end <= LAST_TIME - DISORDER
