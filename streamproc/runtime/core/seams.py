"""Where features meet the node loop. A node has one operator and any number of hooks."""

from collections.abc import Mapping
from typing import Any

from streamproc.runtime.core.items import Continuation, Item, Result
from streamproc.runtime.core.jobs import Attempt, RecordBatch
from streamproc.runtime.core.partition import PartitionState

# A batch ends once its large or many outputs weigh this much, which bounds what waits for the producer.
BATCH_BYTES = 8 << 20
ROW_BYTES = 200  # About what a row costs in memory beside its value.
CODEC_WAIT = 1.0  # Seconds before a codec that raised `CodecUnavailable` is asked again.


class Operator:
    """What a node does with an item. It runs in the executor, and decides nothing about failures.

    A subclass needs only `process`.
    """

    is_async = False
    has_fast_path = True
    topic = ""  # Where a batch's bare rows go.
    batch_size = 1
    batch_wait = 0.0

    def process(self, continuation: Continuation) -> None:
        """Give the continuation a result, or fail it."""
        raise NotImplementedError

    async def attempt(self, job: Attempt) -> None:
        for continuation in job.continuations:
            self.process(continuation)

    def process_batch(self, batch: RecordBatch) -> None:
        for message in batch.messages:
            continuation = Continuation(Item(batch.partition, message))
            if batch.stopped or "mark" in continuation.item.envelope:
                return
            self.process(continuation)
            if not record_outcome(batch, continuation):
                return


def record_outcome(batch: RecordBatch, continuation: Continuation) -> bool:
    """Returns whether the batch may go on. Behind a breaker, its results stand for successful calls only."""
    if continuation.result is None or (batch.ticket and (continuation.excused or not continuation.called)):
        batch.failure = continuation
        return False
    batch.plain = False
    batch.results.append(continuation.result)
    for _, row in continuation.result.writes:
        batch.weight += len(row[0] or b"") + ROW_BYTES
    return batch.weight < BATCH_BYTES


class CommitHook:
    """Takes part in a node's commits. All but `setup` and `teardown` run on the loop, and must not block.

    It writes through `host.outbox`, and keeps its position in `partition.extra`. Raising `NodeFailed` stops
    the worker without a commit.
    """

    def setup(self) -> None:
        """In the executor, under node retry, before any item runs and again after a restart."""

    def teardown(self) -> None:
        """In the executor, after each `setup` that was begun."""

    def assigned(self, partition: PartitionState) -> None: ...

    def dropped(self, partition: PartitionState, *, clean: bool) -> None:
        """The partition is gone. If `clean`, all that has settled in it is committed."""

    def ready(self, partition: PartitionState) -> bool:
        """Whether the partition's items may start."""
        return True

    def tick(self, now: float, *, held: bool) -> None:
        """Once a turn. `held` says that the node must start no new work."""

    def next_at(self) -> float | None:
        """When it next needs a tick, on the node's clock. Another thread can set `host.wake` instead."""
        return None

    @property
    def busy(self) -> bool:
        """Whether work is under way that needs neither input nor the clock to move."""
        return False

    @property
    def blocked(self) -> str | None:
        """Why the whole node must start no item."""
        return None

    def allowance(self) -> int | None:
        """How many more items may settle before it has to be asked again."""
        return None

    def on_watermark(self, partition: PartitionState, watermark: Any) -> None:
        """A watermark has come, and everything before it in the partition has settled."""

    def settled(self, item: Item, result: Result) -> None:
        """An item has settled on the careful path."""

    def harvested(self, batch: RecordBatch, start: int, stop: int) -> None:
        """These of the batch's messages have settled. None of them was a failure."""

    def prepare(self) -> None:
        """A commit is about to be made: the last chance to write, or to change `partition.extra`."""

    def committed(self) -> None: ...

    def rolled_back(self) -> None:
        """What was written since the last commit may be lost. Every partition has been dropped."""

    def report(self) -> Mapping[str, Any]:
        """JSON facts for `status`. Under "note", a sentence for the operator."""
        return {}

    def close(self) -> None: ...
