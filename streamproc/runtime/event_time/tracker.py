"""Event time in a node that has no window, but lies on the way to one."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from streamproc.metadata.counts import STAGES
from streamproc.model.envelope import Envelope
from streamproc.model.records import Message
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.items import Continuation, Item
from streamproc.runtime.core.jobs import Attempt, RecordBatch
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.core.seams import CommitHook, EndBatch, Operator
from streamproc.runtime.event_time import routes
from streamproc.runtime.event_time.emitter import TIME, WATERMARKS, WatermarkEmitter, watermark_readers
from streamproc.runtime.event_time.peaks import Peaks
from streamproc.runtime.event_time.stamps import Stamper, present
from streamproc.windows.watermarks import NEVER, Ends, Origin, Progress, Upstream, Watermark


class Entry(Peaks):
    def __init__(self, origin: Origin, emitter: WatermarkEmitter) -> None:
        super().__init__(origin)
        self.emitter = emitter
        # No lock: the executor sets these two, and the loop clears the second.
        self.waited_at = -1  # The offset of the last straggler that waited for a watermark.
        self.urgent = False


class EventTimeTracker(CommitHook):
    """Stamps what comes from the user's topics, and passes watermarks on as watermarks."""

    def __init__(self, node: NodeContext, task: TaskState) -> None:
        self._node = node
        self._task = task
        self._readers = watermark_readers(node)
        self._ends = Ends(routes.windows_from(node.services.plan, node.plan))
        self._writers = routes.writers_to(node.services.plan, node.plan)
        self.saves_much = bool(self._readers and self._writers)
        self._stampers = {
            topic: Stamper(
                routes.rules_of(read), node.clock, inlet.codec, node.inlets.annotation, ours=inlet.ours
            )
            for topic, inlet in node.plan.inlets.items()
            if (read := inlet.user_topic) and (self._readers or read.event_time)
        }
        self._entries: dict[PartitionState, Entry] = {}
        self._relays: dict[PartitionState, tuple[Upstream, WatermarkEmitter]] = {}
        self._heard: dict[PartitionState, None] = {}  # Relays with watermarks that are not saved yet.
        self._batch: RecordBatch | None = None
        if self._stampers:
            node.inlets.stamp = self._stamp

    def assigned(self, partition: PartitionState) -> None:
        if not self._readers:
            return
        if not partition.own:
            reached = Progress(*partition.extra.get(TIME, ()))
            origin = Origin(self._stampers[partition.id.topic].rules, self._ends, reached.time)
            self._entries[partition] = Entry(origin, self._emitter(partition))
        elif self._writers:
            upstream = Upstream(self._writers, partition.extra.get(WATERMARKS))
            self._relays[partition] = upstream, self._emitter(partition)
            self._heard[partition] = None

    def dropped(self, partition: PartitionState, *, clean: bool) -> None:
        self._entries.pop(partition, None)
        self._relays.pop(partition, None)
        self._heard.pop(partition, None)

    def tick(self, now: float, *, suspended: bool) -> None:
        for partition, entry in self._entries.items():
            before = entry.origin.progress()
            entry.origin.observe(now, partition.end, drained=partition.drained and not suspended)
            if entry.urgent or entry.origin.progress() != before:
                self._emit(partition, entry)

    def next_at(self) -> float | None:
        return min(filter(None, (entry.origin.next_at for entry in self._entries.values())), default=None)

    def on_watermark(self, partition: PartitionState, watermark: Envelope) -> None:
        if partition in self._relays:
            upstream, emitter = self._relays[partition]
            upstream.note(Watermark.from_envelope(watermark))
            self._heard[partition] = None
            if upstream.single and self._may_speak(
                partition
            ):  # With more writers, once a commit is enough, and watermarks do not multiply.
                emitter.emit(upstream.progress(), upstream.mover())

    def prepare(self) -> None:
        for partition, entry in self._entries.items():
            self._emit(partition, entry)
        for partition in list(filter(self._may_speak, self._heard)):
            del self._heard[partition]
            upstream, emitter = self._relays[partition]
            emitter.emit(upstream.progress(), upstream.mover())
            partition.save(WATERMARKS, upstream.save(len(str(partition.extra.get(STAGES, "")))))

    def report(self) -> Mapping[str, Any]:
        times = [entry.origin.progress().time for entry in self._entries.values()]
        times += [upstream.progress().time for upstream, _ in self._relays.values()]
        return {"watermark": min(times) / 1000} if times and min(times) > NEVER else {}

    def around(self, operator: Operator) -> Operator:
        return Timed(operator, self) if operator.has_fast_path and not operator.is_async else operator

    def process_batch(self, operator: Operator, batch: RecordBatch, messages: Sequence[Message]) -> None:
        """In the executor. It keeps watermarks and stragglers in the order in which they happened."""
        if batch.partition.watermarks and not batch.partition.items:
            return
        self._batch = batch
        try:
            with suppress(EndBatch):
                operator.process_batch(batch, messages)
        finally:
            self._batch = None

    def _emitter(self, partition: PartitionState) -> WatermarkEmitter:
        """It says everything anew, as a deploy may have changed who listens, or to whom."""
        return WatermarkEmitter(self._node, self._task, self._readers, partition.id, Progress())

    def _may_speak(self, partition: PartitionState) -> bool:
        """Not while a new chain waits for the partition's earlier items to leave the stages' topics."""
        return not self._node.plan.stages or all(hook.ready(partition) for hook in self._task.hooks)

    def _emit(self, partition: PartitionState, entry: Entry) -> None:
        if not self._may_speak(partition):
            return
        if not partition.key_queues.in_batch:  # Or what came before the straggler may have yet to settle.
            entry.urgent = False
        entry.catch_up(partition, present(self._node.clock))
        progress = entry.origin.progress()
        entry.emitter.emit(progress, entry.origin.mover())
        partition.save(TIME, [entry.origin.time, int(progress.idle)])

    def _stamp(self, partition: PartitionState, message: Message, value: Any) -> int:
        topic = self._node.inlets.of(Item(partition, message)).topic if partition.own else partition.id.topic
        if (stamper := self._stampers.get(topic)) is None:
            return message.timestamp()[1]
        time = stamper.time_of(value, message.value(), message.timestamp()[1])
        if entry := self._entries.get(partition):
            if time > entry.highest:
                entry.highest = time
                entry.peaks.append((message.offset(), time, message.key()))
            elif (
                time < (watermark := entry.highest - stamper.rules.out_of_orderness_ms)
                and self._batch
                and not partition.items
                and entry.waited_at != message.offset()
                and entry.emitter.owes_watermark_before(time, watermark)
            ):
                # The watermark that makes this straggler late has to go ahead of it.
                entry.waited_at, entry.urgent = message.offset(), True
                raise EndBatch
        return time or 1  # To the producer, 0 means now.


class Timed(Operator):
    """A node's operator, with its runs under the tracker's eye."""

    def __init__(self, inner: Operator, manager: EventTimeTracker) -> None:
        self._inner = inner
        self._manager = manager

    def process(self, continuation: Continuation) -> None:
        self._inner.process(continuation)

    async def attempt(self, job: Attempt) -> None:
        await self._inner.attempt(job)

    def process_batch(self, batch: RecordBatch, messages: Sequence[Message]) -> None:
        self._manager.process_batch(self._inner, batch, messages)
