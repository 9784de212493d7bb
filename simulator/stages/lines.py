"""Nodes in a row that can be chained. No topic is written between them, so the fast path takes them whole."""

from collections.abc import Iterator
from typing import Any, Final

from simulator.evidence import Evidence
from simulator.stages.calls import Call, Spread
from simulator.stages.stage import ItemStage, Stage, in_order, same
from simulator.traffic import Item
from streamproc import Context, ItemError, Stream, Topology, Transient

_FATES: Final = ("plain",) * 12 + ("filtered", "invalid", "flaky")


class Plain(ItemStage):
    """One step that never waits. Another node reads its error hop, if it has one."""

    def draw(self) -> None:
        self.has_error_hop = self.chance.random() < 0.5

    def build(self, app: Topology, stream: Stream[Any]) -> Stream[Any]:
        def step(item: Item, ctx: Context) -> Item | None:
            if (outputs := self.model(item)) is None:
                raise ItemError("no retry will help")
            if self.fate(item, _FATES) == "flaky" and ctx.attempt == 1:
                raise Transient("the next attempt will do")
            return item if outputs else None

        done: Stream[Any] = stream.transform(self.name, step, **self.options)
        if self.has_error_hop:
            done.errors().transform(f"{self.name}-reader", lambda row: row).to_topic(f"{self.name}-errors")
        return done

    def model(self, item: Item) -> list[Item] | None:
        return {"invalid": None, "filtered": []}.get(self.fate(item, _FATES), [item])

    def check_endings(self, run: Evidence, inputs: list[Item]) -> Iterator[str]:
        yield from super().check_endings(run, inputs)
        rows, letters = run.values(f"{self.name}-errors"), run.dead_letters(f"{self.name}-reader")
        yield from run.check_counts(
            f"{self.name}-reader", {"processed": len(rows), "dead_lettered": len(letters)}
        )

    def failures(self, run: Evidence) -> list[tuple[Item, str]]:
        framed = [row for row, error in run.dead_letters(f"{self.name}-reader") if run.is_framed(error)]
        return super().failures(run) + list(map(self.failure_in, framed))


class Route(ItemStage):
    def build(self, app: Topology, stream: Stream[Any]) -> Stream[Any]:
        def wanted(item: Item) -> bool:
            if (outputs := self.model(item)) is None:
                raise ItemError("it cannot be told")
            return bool(outputs)

        return stream.route(self.name, {"wanted": wanted}, **self.options)["wanted"]

    def model(self, item: Item) -> list[Item] | None:
        return {"invalid": None, "filtered": []}.get(self.fate(item, _FATES), [item])


class Deliver(ItemStage):
    """On a branch of its own, so all its input goes on, whatever fails here."""

    def draw(self) -> None:
        self._delivered: set[int] = set()

    def build(self, app: Topology, stream: Stream[Any]) -> Stream[Any]:
        def deliver(item: Item) -> None:
            if self.model(item) is None:
                raise ItemError("it is refused")
            self._delivered.add(item["id"])

        stream.deliver(self.name, deliver, **self.options)
        return stream

    def model(self, item: Item) -> list[Item] | None:
        return None if self.fate(item, _FATES) == "invalid" else [item]

    def expected(self, run: Evidence, inputs: list[Item]) -> list[Item]:
        return inputs

    def check_endings(self, run: Evidence, inputs: list[Item]) -> Iterator[str]:
        yield from super().check_endings(run, inputs)
        if missing := {item["id"] for item in super().expected(run, inputs)} - self._delivered:
            yield f"{self.name} has not delivered {sorted(missing)[:3]}"


class Line(Stage):
    def draw(self) -> None:
        kinds = self.chance.choices([Plain, Plain, Route, Spread, Call, Deliver], k=self.chance.randint(1, 4))
        self._parts = [kind(f"{self.name}{'abcd'[place]}", self.world) for place, kind in enumerate(kinds)]

    def __str__(self) -> str:
        return "\n".join(map(str, self._parts))

    def follow(self, head: Stage) -> None:
        for part in self._parts:
            part.follow(head)

    def build(self, app: Topology, stream: Stream[Any]) -> Stream[Any]:
        for part in self._parts:
            following = part.build(app, stream)
            assert following
            stream = following
        return stream

    def check(self, run: Evidence, inputs: list[Item]) -> Iterator[str]:
        for part in self._parts:
            yield from part.check_endings(run, inputs)
            inputs = part.expected(run, inputs)
        yield from same(f"{self.name}'s output", inputs, found := run.values(self.output))
        yield from in_order(self.name, inputs, found)
