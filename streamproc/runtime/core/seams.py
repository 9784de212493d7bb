"""Where features meet a stream task. A node has one operator, any number of hooks, and maybe an observer."""

from collections.abc import Mapping, Sequence
from typing import Any, Final, Protocol

from streamproc.broker.interface import Fetched
from streamproc.model.envelope import Envelope, is_watermark
from streamproc.model.records import Message
from streamproc.runtime.core.items import Continuation, Item, Result, Write
from streamproc.runtime.core.jobs import Attempt, Follower, RecordBatch
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.core.spool import weight_of_writes

# A batch ends once its large or many outputs weigh this much, which bounds what waits for the producer.
BATCH_BYTES: Final = 8 << 20
CODEC_WAIT: Final = 1.0  # Seconds before a codec that raised `CodecUnavailable` is asked again.


class CommitHook:
    """Takes part in a node's commits. It writes through the outbox, and `save`s its position in a partition.

    The task calls it on its loop, hook by hook in the assembly's order, and there it must not block.
    `NodeFailed` stops the worker without a commit, and so does any error not named here.
    """

    # Whether it may save more than `SMALL_EXTRA` has room for. If no hook does, the replay window is larger.
    saves_much = False

    def setup(self) -> None:
        """In the executor, before any item runs and after a restart. It may block; errors get node retry."""

    def teardown(self) -> None:
        """In the executor, after each `setup` that was begun. It may block; an error is only logged."""

    def assigned(self, partition: PartitionState) -> None:
        """The partition is at its checkpoint: after a rebalance, or after a commit has failed."""

    def dropped(self, partition: PartitionState, *, clean: bool) -> None:
        """The partition is gone. If `clean`, all that has settled in it is committed."""

    def fetched(self, partition: PartitionState, fetched: Fetched) -> Fetched:
        """A poll has brought these records. Returns those that the partition is to receive."""
        return fetched

    def ready(self, partition: PartitionState) -> bool:
        """Whether the partition's items may start. The dispatcher asks before it takes any."""
        return True

    def tick(self, now: float, *, suspended: bool) -> None:
        """In each `run_once`. If `suspended`, start no new work. `BrokerUnavailable` is tried again."""

    def next_at(self) -> float | None:
        """When it next needs a tick, on the node's clock. Another thread can set `wake` instead."""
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
        """How many more items may settle before the dispatcher has to ask again."""
        return None

    def on_watermark(self, partition: PartitionState, watermark: Envelope) -> None:
        """A watermark has come, and everything before it in the partition has settled."""

    def settled(self, item: Item, result: Result) -> None:
        """An item has settled on the careful path."""

    def harvested(self, batch: RecordBatch, start: int, stop: int) -> None:
        """These of the batch's messages have settled. The partition's counts include them."""

    def prepare(self) -> None:
        """A commit is about to be made, and its transaction may be open: the last chance to write or save."""

    def committed(self) -> None:
        """All that was written and saved so far is durable."""

    def rolled_back(self) -> None:
        """What was written since the last commit may be lost. Every partition has been dropped."""

    def report(self) -> Mapping[str, Any]:
        """JSON facts for `status`, twice a second. Under "note", a sentence for the operator."""
        return {}

    def close(self, seconds: float) -> None:
        """Once, last of all, also if the task could not be made. It may wait that long for its thread."""


class Operator:
    """What a node does with an item. It decides nothing about failures. A subclass needs only `process`.

    The executor calls it, on as many threads or coroutines at once as the node's `concurrency`, and it may
    block. An item's error goes into its continuation; one that it raises ends the worker.
    """

    is_async = False
    has_fast_path = True
    following: Follower | None = None  # The assembly sets it in a node that feeds stages.
    batch_size = 1  # How many items an attempt may hold, and how long to wait for them.
    batch_wait = 0.0
    hooks: Sequence[CommitHook] = ()  # Those that it needs the task to call, in order.

    def process(self, continuation: Continuation) -> None:
        """Give the continuation a result, or fail it."""
        raise NotImplementedError

    async def attempt(self, job: Attempt) -> None:
        """The careful path. Unless `is_async`, it must never really wait."""
        for continuation in job.continuations:
            self.process(continuation)

    def process_batch(self, batch: RecordBatch, messages: Sequence[Message]) -> None:
        """The fast path: append results for the batch's next messages. It may stop at any of them.

        It must stop at a watermark and where `record_outcome` says so, and let `EndBatch` pass. No other
        job runs meanwhile.
        """
        for message in messages:
            continuation = Continuation(Item(batch.partition, message))
            if batch.stopped or is_watermark(continuation.item.envelope):
                return
            self.process(continuation)
            if not record_outcome(batch, continuation):
                return


class EndBatch(BaseException):
    """Ends a batch before the record that is being decoded. Like `GeneratorExit`, it is no error."""


def record_outcome(batch: RecordBatch, continuation: Continuation) -> bool:
    """Returns whether the batch may go on. Behind a breaker, an error ends it even if excused."""
    if continuation.result is None and len(batch.results) not in batch.sampled:
        batch.dispositions.settle_at_once(continuation)
    final = continuation.result is not None and not (batch.ticket and continuation.excused)
    if final and batch.follower:
        final = batch.follower.follow(batch, continuation)
    return record_result(batch, continuation, final=final)


def record_result(batch: RecordBatch, continuation: Continuation, *, final: bool) -> bool:
    """One that is not final ends the batch, and the loop takes it from there."""
    if not final or continuation.result is None:
        batch.failure = continuation
        return False
    if batch.ticket:
        batch.answers[len(batch.results)] = continuation.answers
    batch.ways.append(None)
    batch.results.append(continuation.result)
    batch.weight += weight_of_writes(continuation.result.writes)
    return batch.weight < BATCH_BYTES


class Relay(Protocol):
    """Hands a node's outputs to its stages. The loop calls it; it never blocks, and raises `NodeFailed`."""

    @property
    def holding(self) -> int:
        """How many items wait for the stages."""

    @property
    def awaits_retry(self) -> bool:
        """Whether an item of the chain's stages waits for its next attempt."""

    def tie(self, finished: Sequence[Continuation]) -> None:
        """These are about to settle from one call of a batch step."""

    def hands_on(self, item: Item, result: Result) -> bool:
        """Returns whether the item stays unsettled for now. If so, the relay finishes it in time."""

    def dropped(self, partition: PartitionState) -> None:
        """Its items are given up."""


class Observer(Protocol):
    """Follows sampled items, for lineage and traces. It never blocks, and raises only `NodeFailed`."""

    def settling(self, item: Item, result: Result) -> Result:
        """On the loop, as an item settles. Returns its result with the outputs tagged for the next node."""

    def harvesting(self, batch: RecordBatch, start: int, stop: int) -> None:
        """As `settling`, for these of the batch's results, which are changed in place."""

    def failed(self, item: Item, error: BaseException) -> None:
        """On the loop: the item fails its node, and stays unsettled."""

    def entered(self, writes: Sequence[Write]) -> Sequence[Write]:
        """On the loop: a source's record is about to be written to these topics."""

    def timed(
        self, partition: PartitionState, message: Message, time: int, watermark: int, entry: bytes = b""
    ) -> None:
        """In the executor: an aggregate or a join has read an item's event time, and kept it in `entry`."""

    def refused(self) -> None:
        """On its listener's thread: an `Http` source has turned a request away."""
