"""Stages that call a service: with retries, concurrency and batches, and behind a breaker."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Final

from simulator.evidence import Evidence
from simulator.stages.stage import ItemStage, Stage
from simulator.traffic import Item
from simulator.world.process import Process, running
from streamproc import (
    Backoff,
    Breaker,
    Context,
    ItemError,
    ItemRetry,
    NodeRestart,
    NodeRetry,
    RateLimit,
    Record,
    Resource,
    Stream,
    Topology,
    Transient,
    batch,
)
from streamproc.topology.options import Order

ORDERS: Final[tuple[Order, ...]] = ("key", "partition", "none")
CONCURRENCIES: Final = (1, 2, 8)
RETRIES: Final = (0, 1, 3, 5)
_LONGEST_BACKOFF: Final = 0.3
_BACKOFF: Final = Backoff.exponential(0.05, max_delay=_LONGEST_BACKOFF)
_FATES: Final = ("plain",) * 12 + ("filtered", "invalid", "flaky", "flaky", "hopeless")


class Call(ItemStage):
    """A flaky item fails as often as it has retries, and a hopeless one always."""

    fates: tuple[str, ...] = _FATES
    _follows = False
    _wait_after_failure = _LONGEST_BACKOFF  # The most that its options ask for.

    def draw(self) -> None:
        pick = self.chance.choice
        self.is_async, self.has_error_hop, self.rekeys = (pick([True, False]) for _ in range(3))
        self.retries, self.latency = pick(RETRIES), pick([0, 0.01, 0.05])
        self.options |= {
            "order": pick(("key", *ORDERS)),
            "concurrency": pick(CONCURRENCIES),
            "node_restart": NodeRestart(max_replay_window=pick([8, 10_000])),
            "max_buffer_bytes": pick([2000, 1 << 26]),
        }
        if self.chance.random() < 0.15:
            self.options["rate_limit"] = RateLimit(self.name, calls=100, burst=pick([1, 100]))
            self.world.scheduler.tick = 0.02  # On a slower machine, leased tokens lapse unused.
        self._running: defaultdict[Process, list[str]] = defaultdict(list)  # The keys of calls under way.
        self._calls: Counter[int] = Counter()
        self._idempotency_keys: defaultdict[int, set[str]] = defaultdict(set)

    def follow(self, head: Stage) -> None:
        super().follow(head)
        self._follows = True
        self.options.pop("rate_limit", None)
        self.rekeys, most = False, head.options.get("concurrency", 1)
        self.options["order"] = self.chance.choice(("key", "key", "partition"))
        self.options["concurrency"] = most if self.is_async else self.chance.choice([1, most])

    def build(self, app: Topology, stream: Stream[Any]) -> Stream[Any]:
        def screen(item: Item) -> Item | None:
            return None if self.fate(item, self.fates) == "filtered" else item

        def call(item: Item, ctx: Context) -> Any:
            with self._in_call(item):
                time.sleep(self.latency * self.chance.random())
                return self._answer(item, ctx)

        async def call_async(item: Item, ctx: Context) -> Any:
            with self._in_call(item):
                await asyncio.sleep(self.latency * self.chance.random())
                return self._answer(item, ctx)

        if self.rekeys:  # That ends a chain.
            call.__annotations__["return"] = call_async.__annotations__["return"] = Record[Item] | None
        options = self.options | {"item_retry": ItemRetry(max_retries=self.retries, backoff=_BACKOFF)}
        called = stream.transform(self.name, screen, call_async if self.is_async else call, **options)
        if self.has_error_hop:
            called.errors().to_topic(f"{self.name}-errors")
        return called

    def model(self, item: Item) -> list[Item] | None:
        fate = self.fate(item, self.fates)
        return None if fate in ("invalid", "hopeless") else [] if fate in ("filtered", "dropped") else [item]

    def check_endings(self, run: Evidence, inputs: list[Item]) -> Iterator[str]:
        yield from super().check_endings(run, inputs)
        keys = self._idempotency_keys.values()
        # A call that was not committed when its chain was turned on or off is repeated under another key.
        repeated = any(len(each) != 1 for each in keys) and not self.world.rechained
        if repeated or len(set().union(*keys)) != sum(map(len, keys)):
            yield f"{self.name}: items and idempotency keys are not one to one"

    def reach_service(self, item: Item, ctx: Context) -> None:
        """Raises if it is down."""

    @contextmanager
    def _in_call(self, item: Item) -> Iterator[None]:
        scheduler, options = self.world.scheduler, self.options
        keys = self._running[process := running(scheduler)]
        in_turn = item["key"] not in keys or options["order"] == "none"
        # Amid a deploy a stage runs in its own task too, and only calls that share a thread take turns.
        in_several_tasks = (
            self._follows and self.world.rechained and (self.is_async or options["concurrency"] > 1)
        )
        if process.alive and not (in_turn and (in_several_tasks or len(keys) < options["concurrency"])):
            scheduler.problems.append(f"{process.name} runs {item} in {self.name}, beside the keys {keys}")
        keys.append(item["key"])
        try:
            yield
        finally:
            keys.remove(item["key"])

    def _answer(self, item: Item, ctx: Context) -> Record[Item] | Item | None:
        self.world.scheduler.wait(0)  # A dead process gets no further.
        fate = self.fate(item, self.fates)
        self.world.scheduler.note(f"{self.name} calls for {fate} item {item['id']}, attempt {ctx.attempt}")
        self._idempotency_keys[item["id"]].add(ctx.idempotency_key)
        self._calls[item["id"]] += 1
        if fate == "dropped":  # These two need no service, and show nothing about it.
            return None
        if fate == "cached":
            ctx.spared_call()
        else:
            self.reach_service(item, ctx)
        if fate == "invalid":
            raise ItemError("no retry will help")
        has_retries = self._calls[item["id"]] <= self.retries
        if fate == "hopeless" or (fate == "flaky" and has_retries):
            if has_retries:
                self.world.backoffs.add(self.world.scheduler.now, self._wait_after_failure)
            raise Transient("the service fails on this item")
        return Record(item, key=f"{ctx.key}'") if self.rekeys else item


class GuardedCall(Call):
    """Behind a pausing breaker, so its service may be down, and that must cost no item.

    A hopeless item would wait for as long as no other can run, so only `Outages` sends one.
    """

    fates = (*(fate for fate in _FATES if fate != "hopeless"), "cached", "cached", "dropped")

    def draw(self) -> None:
        super().draw()
        self.keeps_connection = self.chance.random() < 0.5  # Which an outage kills for good.
        self._connections: dict[Process, Resource[int]] = {}
        self._down_until = 0.0
        self._outages = 0
        self._outages_met: defaultdict[int, set[int]] = defaultdict(set)
        failures, open_duration = self.chance.choice([2, 5, 5]), self.chance.choice([0.2, 0.5])
        self._wait_after_failure = max(_LONGEST_BACKOFF, open_duration)
        self.options["breaker"] = Breaker(
            self.name,
            consecutive_failures=failures,
            open_duration=open_duration,
            when_open="pause",
            max_pause=None,
        )

    def build(self, app: Topology, stream: Stream[Any]) -> Stream[Any]:
        if self.keeps_connection:
            self._connections[running(self.world.scheduler)] = connection = app.resource(self._connect)
            self.options |= {
                "resources": [connection],
                "node_retry": NodeRetry(max_retries=10**6, backoff=_BACKOFF),
            }
        return super().build(app, stream)

    def _connect(self) -> AbstractContextManager[int]:
        time.sleep(self.latency * self.chance.random())
        if self.world.scheduler.now < self._down_until:
            raise ConnectionRefusedError("the service is down")
        return nullcontext(self._outages)

    def go_down(self, seconds: float) -> None:
        now = self.world.scheduler.now
        self._outages += now >= self._down_until
        self._down_until = max(self._down_until, now + seconds)

    def reach_service(self, item: Item, ctx: Context) -> None:
        is_stale = (
            self.keeps_connection and ctx[self._connections[running(self.world.scheduler)]] != self._outages
        )
        if is_stale or self.world.scheduler.now < self._down_until:
            self._outages_met[item["id"]].add(self._outages)
            raise ConnectionRefusedError("the service is down")

    def may_give_up(self, run: Evidence, item: Item, error: str) -> bool:
        """An item that failed in two outages, while others succeeded between them, looks bad."""
        return len(self._outages_met[item["id"]]) > 1 or super().may_give_up(run, item, error)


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
