"""A node that holds keys, and an operator who retries and cancels its dead letters all the while."""

from collections.abc import Iterator
from typing import Any, Final

import orjson

from simulator.evidence import DEAD_LETTERS, KILLED, Evidence
from simulator.stages.stage import ItemStage, in_order, same
from simulator.traffic import Item
from streamproc import Backoff, Context, ItemError, ItemRetry, NodeRestart, Stream, Topology, Transient, batch
from streamproc.metadata.dead_letters import DeadLetter
from streamproc.metadata.held_keys import release_row
from streamproc.model.records import Partition

_FATES: Final = ("plain",) * 20 + ("flaky", "flaky", "invalid", "mendable", "stubborn")
_CORRECTIONS: Final = {"mendable": 1, "stubborn": 2}  # That such an item needs.


class Holding(ItemStage):
    """It ends its topology, as released items would be late for a window."""

    def draw(self) -> None:
        pick = self.chance.choice
        self.has_state, self.in_batches = pick([(False, False), (True, False), (False, True)])
        self.options |= {
            "on_item_failure": "hold",
            "concurrency": pick([1, 1, 4]),
            "item_retry": ItemRetry(max_retries=3, backoff=Backoff.constant(pick([0.05, 0.5]))),
            "node_restart": NodeRestart(max_replay_window=pick([4, 10_000])),
        }
        self._resolved: set[int] = set()  # Offsets of dead letters.
        self._operate()

    def build(self, app: Topology, stream: Stream[Any]) -> Stream[Any]:
        def work(item: Item, ctx: Context) -> Item:
            if self.has_state:
                ctx.state["last"] = item["id"]
            if self.fate(item, _FATES) == "flaky" and ctx.attempt < 3:
                raise Transient("it will do in the end")
            return judge(item)

        def judge(item: Item) -> Item:
            if self.model(item) is None or item.get("corrected", 0) < _CORRECTIONS.get(
                self.fate(item, _FATES), 0
            ):
                raise ItemError("it needs an operator")
            return {name: item[name] for name in item if name != "corrected"}

        if self.in_batches:
            together = batch(lambda items: list(map(judge, items)), max_size=5, max_wait=0.05)
            return stream.transform(self.name, together, **self.options)
        return stream.transform(self.name, work, state=self.has_state, **self.options)

    def model(self, item: Item) -> list[Item] | None:
        return None if self.fate(item, _FATES) == "invalid" else [item]

    def check(self, run: Evidence, inputs: list[Item]) -> Iterator[str]:
        letters, found = self.failures(run), self.outputs(run)
        expected = self.expected(run, inputs)
        yield from same(f"{self.name}'s output", expected, found)
        yield from in_order(self.name, expected, found)
        given_up = {item["id"] for item in inputs} - {item["id"] for item in expected}
        if lost := given_up - {item["id"] for item, _ in letters}:
            yield f"{self.name} has no dead letter for {sorted(lost)}"
        yield from run.check_counts(self.name, {"processed": len(expected), "dead_lettered": len(letters)})

    def _operate(self) -> None:
        cluster = self.world.cluster
        for record in cluster.records(DEAD_LETTERS):
            if record.offset() in self._resolved or self.chance.random() < 0.5:
                continue
            self._resolved.add(record.offset())
            if (letter := DeadLetter.from_message(record)) is None or letter.node != self.name:
                continue
            item = orjson.loads(letter.value or b"")
            if self.model(item) is None or letter.error_message.startswith(KILLED):
                row = release_row(letter)
            else:
                row = letter.retry_row(orjson.dumps(item | {"corrected": item.get("corrected", 0) + 1}))
            assert row
            place = Partition(f"{letter.topology}.{self.name}.in", letter.origin.partition)
            cluster.append(None, 0, [(place, row)])
        self.world.scheduler.after(0.5, self._operate)
