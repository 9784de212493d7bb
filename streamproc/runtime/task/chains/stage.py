"""A chained node inside its head's task. It works as it would behind a topic, but is fed from memory."""

from collections.abc import Callable, Collection, Mapping
from itertools import count

from streamproc.broker.interface import Commit, Fetched
from streamproc.model.identity import Handover
from streamproc.model.records import Message, Partition
from streamproc.progress.checkpoint import Checkpoint
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.due import NoCheckpoint
from streamproc.runtime.core.items import Continuation, Item, Result
from streamproc.runtime.core.partition import KeyQueues, PartitionState
from streamproc.runtime.operators.following import StageOperator
from streamproc.runtime.task.processor import Processor

OnSettled = Callable[[Result], None]


class Stage(Processor):
    """For each of the head's partitions it has one of its own, which comes and goes with that."""

    def __init__(self, node: NodeContext, head: TaskState, stages: Mapping[str, StageOperator]) -> None:
        state = TaskState(outbox=head.outbox, wake=head.wake, feeder=self._settled)
        super().__init__(node, state, stages)
        self.supervisor.finishes_when_stopping = True
        self._key_queues: dict[Partition, KeyQueues[Item]] = {}
        self._numbers = count(1)
        self._listeners: dict[PartitionState, dict[int, OnSettled]] = {}

    def open_partition(self, head: PartitionState) -> None:
        own = Partition(self.node.layout.in_topic, head.id.number)
        queues = self._key_queues.setdefault(head.id, KeyQueues())
        partition = PartitionState(own, Checkpoint(0), queues, own=True, window_limit=1, new_start=False)
        partition.window, partition.committed = NoCheckpoint(), Commit(0, "")
        partition.stages = head.stages
        head.stages[own.topic] = self.state.partitions[head.id] = partition
        self._listeners[partition] = {}
        for hook in self.state.hooks:
            hook.assigned(partition)

    def drop_partition(self, head: PartitionState, *, clean: bool) -> None:
        if (partition := self.state.partitions.pop(head.id, None)) is None:
            return  # A hook has refused the head's checkpoint.
        partition.dropped = True
        del self._listeners[partition]
        self.collector.drop(partition)
        for hook in self.state.hooks:
            hook.dropped(partition, clean=clean)

    def works_for(self, heads: Collection[PartitionState]) -> bool:
        """Whether a call for one of these partitions of the head is under way."""
        own = [self.state.partitions[head.id] for head in heads]
        return any(job.touches(own) for job in self.dispatcher.jobs if not job.abandoned)

    def receive(self, partition: PartitionState, message: Handover, on_settled: OnSettled) -> None:
        self._number(partition, message, on_settled)
        partition.receive(Fetched(partition.id, [message], message.number + 1, caught_up=True))

    def take_up(self, continuation: Continuation, on_settled: OnSettled) -> None:
        """An item that a record batch of an earlier node has brought this far."""
        item = continuation.item
        assert type(item.message) is Handover
        if continuation.result is None and continuation.error is None:
            return self.receive(item.partition, item.message, on_settled)
        item.offset = self._number(item.partition, item.message, on_settled)
        return self.collector.take_up(continuation)

    def _number(self, partition: PartitionState, message: Handover, on_settled: OnSettled) -> int:
        message.number = number = next(self._numbers)
        self._listeners[partition][number] = on_settled
        return number

    def _settled(self, partition: PartitionState, message: Message, result: Result) -> None:
        self._listeners[partition].pop(message.offset())(result)
