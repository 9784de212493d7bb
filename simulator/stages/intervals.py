"""A join by the distance between its items' times, or without a window."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Final

from simulator.evidence import Evidence
from simulator.stages.stage import Stage, same
from simulator.traffic import DISORDER, LAST_TIME, Item, Traffic
from streamproc import Stream, Topology, Tumbling, Within
from streamproc.windows.joins import How

_HOWS: Final[list[How]] = ["inner", "left", "right", "outer"]
_SPANS: Final = [(3, 5), (0, 12), (-2, 6), (6, -1), (0, 0)]
_COUNT_SECONDS: Final = 2


class IntervalJoin(Stage):
    """With a topic of its own. Short windows count its outputs, none of which may be late there."""

    def draw(self) -> None:
        self.before, self.after = self.chance.choice(_SPANS)
        self.bounded = self.chance.random() < 0.7
        self.ttl = 0 if self.bounded else self.chance.choice([0, 8])
        # Without a window or a time to live, few keys would give more pairs than a scenario has time for.
        self.keys = 4 if self.bounded or self.ttl else 97
        self.how: How = self.chance.choice(_HOWS) if self.bounded else "inner"
        self.traffic = [Traffic(self.world.cluster, f"{self.name}-right", self.chance.randint(1, 2))]

    def build(self, app: Topology, stream: Stream[Any]) -> Stream[Any]:
        pairs = stream.join(
            self.name,
            self.traffic[0].read(app),
            key=self._key,
            window=Within(self.before, self.after) if self.bounded else None,
            ttl=self.ttl or None,
            how=self.how,
            **self.options,
        )
        pairs.aggregate(
            f"count-{self.name}",
            window=Tumbling(_COUNT_SECONDS),
            initial=int,
            fold=lambda total, _: total + 1,
        ).to_topic(f"{self.name}-counts")
        return pairs

    def check(self, run: Evidence, inputs: list[Item]) -> Iterator[str]:
        lefts, rights = (run.spared(items, self.name) for items in (inputs, self.traffic[0].sent))
        expected = list(self._results(lefts, rights, math.inf if run.flushed else LAST_TIME - DISORDER))
        found = [(pair["left"], pair["right"]) for pair in run.values(self.output)]
        yield from same(f"{self.name}'s pairs", expected, found)
        if not run.dead_letters(counter := f"count-{self.name}"):
            yield from run.check_counts(counter, {"processed": len(found)})

    def _results(
        self, lefts: list[Item], rights: list[Item], watermark: float
    ) -> Iterator[tuple[Item | None, Item | None]]:
        by_key: defaultdict[str | None, list[Item]] = defaultdict(list)
        for right in rights:
            by_key[self._key(right)].append(right)
        by_key.pop(None, None)
        pairs = [(a, b) for a in lefts for b in by_key[self._key(a)] if self._near(b["time"] - a["time"])]
        yield from pairs
        matched = {id(item) for pair in pairs for item in pair}
        for side, items, reach in (("left", lefts, self.after), ("right", rights, self.before)):
            for item in items if self.how in (side, "outer") else ():
                if id(item) not in matched and (self._key(item) is None or item["time"] + reach < watermark):
                    yield (item, None) if side == "left" else (None, item)

    def _near(self, distance: int) -> bool:
        if self.bounded:
            return -self.before <= distance <= self.after
        return not self.ttl or abs(distance) < self.ttl

    def _key(self, item: Item) -> str | None:
        return None if item["id"] % 11 == 0 else f"g{item['id'] % self.keys}"
