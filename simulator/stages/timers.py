"""Stages that go by time: timers, time order and running results. A node behind each can chain."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Final

from simulator.evidence import Evidence
from simulator.stages.stage import Stage, same
from simulator.traffic import DISORDER, LAST_TIME, Item
from streamproc import Context, ItemError, State, Stream, Timer, Topology, Transient, Tumbling

_DELAY: Final = 4
_SIZE: Final = 10


class _WithFollower(Stage):
    def draw(self) -> None:
        self.chained = self.chance.random() < 0.5

    def followed(self, stream: Stream[Any]) -> Stream[Any]:
        def hesitate(row: Any, ctx: Context) -> Any:
            if ctx.attempt == 1 and len(str(row)) % 5 == 0:
                raise Transient("it will pass next time")
            return row

        return stream.transform(f"{self.name}-after", hesitate, chain=self.chained)

    def is_disturbed(self, run: Evidence) -> bool:
        """Whether something was taken for a poison pill. There is no telling what should follow from that."""
        return any(run.is_framed(error) for _, error in run.dead_letters(f"{self.name}*"))


class Reminders(_WithFollower):
    """Each item sets a timer of its own. Some fail once, and some for good."""

    def draw(self) -> None:
        super().draw()
        self.in_order = self.chance.random() < 0.5
        self.by_clock = not self.in_order and self.chance.random() < 0.3
        self.options["concurrency"] = self.chance.choice([1, 4])
        if self.chained:
            del self.options["partitions"]
        if self.in_order:
            self.options["order"] = "event_time"

    def build(self, app: Topology, stream: Stream[Any]) -> Stream[Any]:
        def remind(item: Item, ctx: Context) -> Item:
            if self.by_clock:
                ctx.clock_timers[str(item["id"])] = ctx.now() + 0.5
            else:
                ctx.timers[str(item["id"])] = ctx.event_time + _DELAY
            if item["id"] % 9 == 0 and ctx.attempt == 1:
                raise Transient("it will set its timer again")
            return {"key": ctx.key, "time": item["time"], "timer": False, "id": item["id"]}

        def ring(timer: Timer, ctx: Context) -> Item:
            if int(timer.name) % 13 == 0:
                raise ItemError("it has rung for nothing")
            if int(timer.name) % 7 == 0 and ctx.attempt == 1:
                raise Transient("it will ring again")
            return {"key": ctx.key, "time": timer.at, "timer": True, "id": int(timer.name)}

        state = State(on_timer=ring)
        return self.followed(stream.transform(self.name, remind, key=_group, state=state, **self.options))

    def check(self, run: Evidence, inputs: list[Item]) -> Iterator[str]:
        if self.is_disturbed(run):
            return
        rows = run.values(self.output)
        ran = [item["id"] for item in inputs if not self.in_order or _has_passed(run, item["time"])]
        due = [item["id"] for item in inputs if self.by_clock or _has_passed(run, item["time"] + _DELAY)]
        yield from same(f"{self.name}'s items", ran, (row["id"] for row in rows if not row["timer"]))
        rung = (row["id"] for row in rows if row["timer"])
        yield from same(f"{self.name}'s timers", (id for id in due if id % 13), rung)
        failed = (int(timer["name"]) for timer, _ in run.dead_letters(self.name))
        yield from same(f"{self.name}'s failed timers", (id for id in due if not id % 13), failed)
        yield from run.check_counts(self.name, {"processed": len(ran)})
        turns: defaultdict[str, list[tuple[float, bool]]] = defaultdict(list)
        for row in rows if self.in_order else ():
            turns[row["key"]].append((row["time"], row["timer"]))
        if any(each != sorted(each) for each in turns.values()):
            yield f"{self.name}: a key's items and timers have not run in order of time"


class Running(_WithFollower):
    """Counts as it goes, in windows or for all time."""

    def draw(self) -> None:
        super().draw()
        self.has_window = self.chance.random() < 0.5
        self.interval = self.chance.choice([0, 0.4])

    def build(self, app: Topology, stream: Stream[Any]) -> Stream[Any]:
        counts = stream.aggregate(
            self.name,
            key=_group,
            window=Tumbling(_SIZE) if self.has_window else None,
            emit=self.interval or "updates",
            initial=int,
            fold=lambda count, _: count + 1,
            **self.options,
        )
        return self.followed(counts)

    def check(self, run: Evidence, inputs: list[Item]) -> Iterator[str]:
        if self.is_disturbed(run):
            return
        totals: defaultdict[tuple[str, int | None], int] = defaultdict(int)
        for item in inputs:
            totals[_group(item), item["time"] // _SIZE * _SIZE if self.has_window else None] += 1
        found: defaultdict[tuple[str, int | None], list[tuple[int, bool]]] = defaultdict(list)
        for row in run.values(self.output):
            found[row["key"], row["start"]].append((row["value"], row["final"]))
        for (key, start), total in totals.items():
            final = start is not None and _has_passed(run, start + _SIZE - 1)
            seen = found[key, start]
            every = [(count, False) for count in range(1, total + 1)] + [(total, True)] * final
            as_due = seen[-1:] == every[-1:] and seen == sorted(set(seen)) if self.interval else seen == every
            if not as_due:
                yield f"{self.name}: the updates of {key} from {start} are {seen}, for {total} items"


def _group(item: Item) -> str:
    return f"g{item['id'] % 4}"


def _has_passed(run: Evidence, time: int) -> bool:
    return run.flushed or time < LAST_TIME - DISORDER
