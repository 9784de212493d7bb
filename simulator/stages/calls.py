"""Stages that call a service: with retries, concurrency and batches, and behind a breaker."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, Final

from simulator.evidence import Evidence
from simulator.stages.stage import ItemStage
from simulator.traffic import Item
from streamproc import (
    Backoff,
    Breaker,
    Context,
    ItemError,
    ItemRetry,
    NodeRestart,
    RateLimit,
    Record,
    Stream,
    Topology,
    Transient,
    batch,
)

_FATES: Final = ("plain",) * 12 + ("filtered", "invalid", "flaky", "flaky", "hopeless")


class Call(ItemStage):
    """A flaky item fails as often as it has retries, and a hopeless one always."""

    fates: tuple[str, ...] = _FATES

    def draw(self) -> None:
        pick = self.chance.choice
        self.is_async, self.has_error_hop, self.rekeys = (pick([True, False]) for _ in range(3))
        self.retries, self.latency = pick([0, 1, 3, 5]), pick([0, 0.01, 0.05])
        self.options |= {
            "order": pick(["key", "key", "partition", "none"]),
            "concurrency": pick([1, 2, 8]),
            "item_retry": ItemRetry(
                max_retries=self.retries, backoff=Backoff.exponential(0.05, max_delay=0.3)
            ),
            "node_restart": NodeRestart(max_replay_window=pick([8, 10_000])),
            "max_buffer_bytes": pick([2000, 1 << 26]),
        }
        if self.chance.random() < 0.15:
            self.options["rate_limit"] = RateLimit(self.name, calls=100)
            self.world.scheduler.tick = 0.02  # On a slower machine, leased tokens lapse unused.
        self._calls: Counter[int] = Counter()
        self._idempotency_keys: defaultdict[int, set[str]] = defaultdict(set)

    def build(self, app: Topology, stream: Stream[Any]) -> Stream[Any]:
        def screen(item: Item) -> Item | None:
            return None if self.fate(item, self.fates) == "filtered" else item

        def call(item: Item, ctx: Context) -> Record[Item]:
            time.sleep(self.latency * self.chance.random())
            return self._answer(item, ctx)

        async def call_async(item: Item, ctx: Context) -> Record[Item]:
            await asyncio.sleep(self.latency * self.chance.random())
            return self._answer(item, ctx)

        called = stream.transform(self.name, screen, call_async if self.is_async else call, **self.options)
        if self.has_error_hop:
            called.errors().to_topic(f"{self.name}-errors")
        return called

    def model(self, item: Item) -> list[Item] | None:
        fate = self.fate(item, self.fates)
        return None if fate in ("invalid", "hopeless") else [] if fate == "filtered" else [item]

    def check(self, run: Evidence, inputs: list[Item]) -> Iterator[str]:
        yield from super().check(run, inputs)
        keys = self._idempotency_keys.values()
        if any(len(each) != 1 for each in keys) or len(set().union(*keys)) != len(keys):
            yield f"{self.name}: items and idempotency keys are not one to one"

    def reach_service(self, item: Item) -> None:
        """Raises if it is down."""

    def _answer(self, item: Item, ctx: Context) -> Record[Item]:
        self.world.scheduler.wait(0)  # A dead process gets no further.
        fate = self.fate(item, self.fates)
        self.world.scheduler.note(f"{self.name} calls for {fate} item {item['id']}, attempt {ctx.attempt}")
        self._idempotency_keys[item["id"]].add(ctx.idempotency_key)
        self._calls[item["id"]] += 1
        self.reach_service(item)
        if fate == "invalid":
            raise ItemError("no retry will help")
        if fate == "hopeless" or (fate == "flaky" and self._calls[item["id"]] <= self.retries):
            raise Transient("the service fails on this item")
        return Record(item, key=f"{ctx.key}'" if self.rekeys else ctx.key)


class GuardedCall(Call):
    """Behind a pausing breaker, so its service may be down, and that must cost no item."""

    def draw(self) -> None:
        super().draw()
        self.down_until = 0.0
        self.options["breaker"] = Breaker(
            self.name,
            consecutive_failures=self.chance.choice([1, 3, 5]),
            open_duration=0.5,
            when_open="pause",
            max_pause=None,
        )
        self.options["item_retry"] = ItemRetry(max_retries=1000, backoff=Backoff.constant(0.1))
        self.fates = tuple(fate for fate in _FATES if fate != "hopeless")

    def go_down(self, seconds: float) -> bool:
        self.down_until = max(self.down_until, self.world.scheduler.now + seconds)
        return True

    def reach_service(self, item: Item) -> None:
        if self.world.scheduler.now < self.down_until:
            raise ConnectionRefusedError("the service is down")


class Batch(ItemStage):
    """One bad item fails a whole batch, which has to be halved until that item is alone."""

    def draw(self) -> None:
        self.size = self.chance.choice([2, 5, 50])
        self.options["concurrency"] = self.chance.choice([1, 3])

    def build(self, app: Topology, stream: Stream[Any]) -> Stream[Any]:
        def store(items: list[Item]) -> list[Item]:
            time.sleep(0.02 * self.chance.random())
            if any(self.model(item) is None for item in items):
                raise ItemError("one of these is bad")
            return items

        return stream.transform(self.name, batch(store, max_size=self.size), **self.options)

    def model(self, item: Item) -> list[Item] | None:
        return None if self.fate(item, _FATES) == "invalid" else [item]


class Spread(ItemStage):
    """None, one or two outputs for each item. What it yields before it fails must not come out."""

    def build(self, app: Topology, stream: Stream[Any]) -> Stream[Any]:
        def spread(item: Item) -> Iterator[Item]:
            outputs = self.model(item)
            yield from [item] if outputs is None else outputs
            if outputs is None:
                raise ItemError("too late")

        return stream.transform(self.name, spread, **self.options)

    def model(self, item: Item) -> list[Item] | None:
        if (fate := self.fate(item, ["plain"] * 4 + ["filtered", "twice", "twice", "invalid"])) == "invalid":
            return None
        return [
            item | {"id": 2 * item["id"] + copy} for copy in range({"filtered": 0, "twice": 2}.get(fate, 1))
        ]
