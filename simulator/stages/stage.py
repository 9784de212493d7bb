"""What every stage has, and the checks for those that take items one by one."""

import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import orjson

from chaos.checker import once
from simulator.evidence import Evidence
from simulator.stand_ins import World
from simulator.traffic import Item, Traffic
from streamproc import Stream, Topology
from streamproc.topology.options import NodeKeywords


class Stage:
    """One or a few nodes. It is judged by what came in and what came out, so a problem names its stage."""

    def __init__(self, name: str, world: World) -> None:
        self.name = name
        self.world = world
        self.chance = chance = world.scheduler.chance
        self.output = f"{name}-output"  # The topic.
        self.traffic: list[Traffic] = []  # Input of its own.
        self.options: NodeKeywords = {"partitions": chance.randint(1, 3)}
        self.draw()

    def __str__(self) -> str:
        drawn = {
            name: value
            for name, value in vars(self).items()
            if isinstance(value, int | float) and name[0] != "_"
        }
        options = re.sub(r"\w+=<inherited>(, )?", "", str(self.options))
        return f"{self.name}: {type(self).__name__} {drawn} {options}"

    def draw(self) -> None:
        """Choose the options, with `self.chance`."""

    def follow(self, head: "Stage") -> None:
        """Give up the options that would keep it out of a chain behind `head`."""
        self.options.pop("partitions", None)

    def build(self, app: Topology, stream: Stream[Any]) -> Stream[Any] | None:
        """Called for each process. What it returns is written to `self.output`."""
        raise NotImplementedError

    def output_count(self) -> int:
        return len(self.world.cluster.records(self.output))

    def check(self, run: Evidence, inputs: list[Item]) -> Iterator[str]:
        """All that is wrong or still missing. It must not use the engine's logic."""
        raise NotImplementedError


class ItemStage(Stage):
    """Its outputs are items again, so other stages can follow it."""

    has_error_hop = False

    def model(self, item: Item) -> list[Item] | None:
        """The item's outputs, or `None` if it has to fail."""
        raise NotImplementedError

    def fate(self, item: Item, fates: Sequence[str]) -> str:
        """The same on every call."""
        return item["fate"] or fates[zlib.crc32(f"{self.name} {item['id']}".encode()) % len(fates)]

    def may_give_up(self, run: Evidence, item: Item, error: str) -> bool:
        """Whether the manual allows that for an item which the model lets pass."""
        return run.is_framed(error)

    def outputs(self, run: Evidence) -> list[Item]:
        """As they are compared with the model's."""
        return run.values(self.output)

    def failures(self, run: Evidence) -> list[tuple[Item, str]]:
        """Its dead letters and error rows, each with the message of its error."""
        return run.dead_letters(self.name) + list(map(self.failure_in, run.values(f"{self.name}-errors")))

    def failure_in(self, row: Item) -> tuple[Item, str]:
        return {name: row[name] for name in row if not name.startswith("error_")}, row["error_description"]

    def expected(self, run: Evidence, inputs: list[Item]) -> list[Item]:
        return [each for result in self._results(run, inputs) for each in result or ()]

    def check(self, run: Evidence, inputs: list[Item]) -> Iterator[str]:
        yield from self.check_endings(run, inputs)
        expected, found = self.expected(run, inputs), self.outputs(run)
        yield from same(f"{self.name}'s output", expected, found)
        if self.options.get("order") != "none":
            yield from in_order(self.name, expected, found)

    def _results(self, run: Evidence, inputs: list[Item]) -> list[list[Item] | None]:
        excused = {item["id"] for item, error in self.failures(run) if self.may_give_up(run, item, error)}
        return [None if item["id"] in excused else self.model(item) for item in inputs]

    def check_endings(self, run: Evidence, inputs: list[Item]) -> Iterator[str]:
        """All that can be judged without its output."""
        results = self._results(run, inputs)
        failing = [item for item, result in zip(inputs, results, strict=True) if result is None]
        yield from same(f"{self.name}'s failed items", failing, (item for item, _ in self.failures(run)))
        filtered = results.count([])
        yield from run.check_counts(
            self.name,
            {
                "processed": len(inputs) - len(failing) - filtered,
                "filtered": filtered,
                "error_rows" if self.has_error_hop else "dead_lettered": len(failing),
            },
        )


def same(where: str, expected: Iterable[Any], found: Iterable[Any]) -> Iterator[str]:
    return once(where, map(_text, expected), map(_text, found))


def in_order(where: str, expected: list[Item], found: list[Item]) -> Iterator[str]:
    places = {item["id"]: place for place, item in enumerate(expected)}
    latest: defaultdict[str, int] = defaultdict(int)
    for item in found:
        if (place := places.get(item["id"], len(places))) < latest[item["key"]]:
            yield f"{where}: item {item['id']} was overtaken within its key"
        latest[item["key"]] = place


def _text(value: Any) -> str:
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS).decode()
