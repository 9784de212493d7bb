"""Event time in a node that has no window, but lies on the way to one."""

from collections import deque
from collections.abc import Mapping
from typing import Any, Final

from streamproc.model.errors import CodecUnavailable
from streamproc.model.records import Message
from streamproc.runtime.core.context import Host
from streamproc.runtime.core.items import Continuation, Item
from streamproc.runtime.core.jobs import Attempt, RecordBatch
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.core.seams import CommitHook, Operator
from streamproc.runtime.event_time import routes
from streamproc.runtime.event_time.emitter import TIME, WATERMARKS, WatermarkEmitter, watermark_readers
from streamproc.runtime.event_time.stamps import Stamper
from streamproc.windows.watermarks import NEVER, Ends, Origin, Progress, Upstream, Watermark

_MOST_PEAKS: Final = 10_000


class _MarkFirst(CodecUnavailable):
    """Ends a batch before a straggler, so that the watermark which makes it late can go ahead of it.

    As with a codec that is down, the item has to wait, so no operator may take it for a bad one.
    """


class Entry:
    """A partition of the user's topic. Its watermark is that of the items before the checkpoint."""

    def __init__(self, origin: Origin, emitter: WatermarkEmitter) -> None:
        self.origin = origin
        self.emitter = emitter
        self.highest = NEVER  # Of all that has been stamped, settled or not.
        self.peaks: deque[tuple[int, int]] = deque()  # Each item that raised it, as offset and time.
        self.waited_at = -1  # The offset of the last straggler that waited for a watermark.
        self.urgent = False
        self._ahead: list[tuple[int, int]] = []  # Peaks that the checkpoint has yet to pass.

    def catch_up(self, checkpoint: int) -> None:
        ahead = self._ahead + [self.peaks.popleft() for _ in range(len(self.peaks))]
        if ahead:
            self.origin.passed(max((time for offset, time in ahead if offset < checkpoint), default=NEVER))
            ahead = [peak for peak in ahead if peak[0] >= checkpoint]
            # Behind a stuck item they pile up. Forgetting some only makes the watermark's steps larger.
            self._ahead = ahead[::-2][::-1] if len(ahead) > _MOST_PEAKS else ahead


class EventTimeTracker(CommitHook):
    """Stamps what comes from the user's topics, and passes watermarks on as watermarks."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._readers = watermark_readers(host)
        self._ends = Ends(routes.windows_from(host.shared.plan, host.plan))
        self._writers = routes.writers_to(host.shared.plan, host.plan)
        self._stampers = {
            topic: Stamper(routes.rules_of(read), host.clock, inlet.codec, host.inlets.annotation)
            for topic, inlet in host.plan.inlets.items()
            if (read := inlet.user_topic) and (self._readers or read.event_time)
        }
        self._entries: dict[PartitionState, Entry] = {}
        self._relays: dict[PartitionState, tuple[Upstream, WatermarkEmitter]] = {}
        self._heard: set[PartitionState] = set()  # Relays with watermarks that are not saved yet.
        self._batch: RecordBatch | None = None
        if self._stampers:
            host.inlets.stamp = self._stamp

    def assigned(self, partition: PartitionState) -> None:
        if not self._readers:
            return
        if not partition.own:
            said = Progress(*partition.extra.get(TIME, ()))
            origin = Origin(self._stampers[partition.id.topic].rules, self._ends, said.time)
            self._entries[partition] = Entry(
                origin, WatermarkEmitter(self._host, self._readers, partition.id, said)
            )
        elif self._writers:
            upstream = Upstream(self._writers, partition.extra.get(WATERMARKS))
            emitter = WatermarkEmitter(self._host, self._readers, partition.id, upstream.progress())
            self._relays[partition] = upstream, emitter

    def dropped(self, partition: PartitionState, *, clean: bool) -> None:
        self._entries.pop(partition, None)
        self._relays.pop(partition, None)
        self._heard.discard(partition)

    def tick(self, now: float, *, held: bool) -> None:
        for partition, entry in self._entries.items():
            before = entry.origin.progress()
            entry.origin.observe(now, partition.end, drained=partition.drained and not held)
            if entry.urgent or entry.origin.progress() != before:
                self._emit(partition, entry)

    def next_at(self) -> float | None:
        return min(filter(None, (entry.origin.next_at for entry in self._entries.values())), default=None)

    def on_watermark(self, partition: PartitionState, watermark: Any) -> None:
        if partition in self._relays:
            upstream, emitter = self._relays[partition]
            upstream.note(Watermark.from_json(watermark))
            self._heard.add(partition)
            if upstream.single:  # With more writers, once a commit is enough, and watermarks do not multiply.
                emitter.emit(upstream.progress())

    def prepare(self) -> None:
        for partition, entry in self._entries.items():
            self._emit(partition, entry)
        while self._heard:
            upstream, emitter = self._relays[partition := self._heard.pop()]
            emitter.emit(upstream.progress())
            partition.extra[WATERMARKS] = upstream.save()

    def report(self) -> Mapping[str, Any]:
        times = [entry.origin.progress().time for entry in self._entries.values()]
        times += [upstream.progress().time for upstream, _ in self._relays.values()]
        return {"watermark": min(times) / 1000} if times and min(times) > NEVER else {}

    def process_batch(self, operator: Operator, batch: RecordBatch) -> None:
        """In the executor. It keeps watermarks and stragglers in the order in which they happened."""
        partition = batch.partition
        if partition.watermarks and not partition.items:
            return
        self._batch = batch
        try:
            operator.process_batch(batch)
        finally:
            self._batch = None
        if batch.failure and isinstance(batch.failure.error, _MarkFirst):
            if entry := self._entries.get(partition):
                entry.waited_at, entry.urgent = batch.failure.item.offset, True
            batch.failure = None

    def _emit(self, partition: PartitionState, entry: Entry) -> None:
        if partition.key_queues.batch is None:  # Or what came before the straggler may have yet to settle.
            entry.urgent = False
        entry.catch_up(partition.window.offset)
        progress = entry.origin.progress()
        entry.emitter.emit(progress)
        if (saved := [entry.origin.time, int(progress.idle)]) != partition.extra.get(TIME):
            partition.extra[TIME], partition.changed = saved, True

    def _stamp(self, partition: PartitionState, message: Message, value: Any) -> int:
        topic = self._host.inlets.of(Item(partition, message)).topic if partition.own else partition.id.topic
        if (stamper := self._stampers.get(topic)) is None:
            return message.timestamp()[1]
        time = stamper.time_of(value, message.value(), message.timestamp()[1])
        if entry := self._entries.get(partition):
            if time > entry.highest:
                entry.highest = time
                entry.peaks.append((message.offset(), time))
            elif (
                time < (watermark := entry.highest - stamper.rules.out_of_orderness_ms)
                and self._batch
                and not partition.items
                and entry.waited_at != message.offset()
                and entry.emitter.owes_watermark_before(time, watermark)
            ):
                raise _MarkFirst
        return time or 1  # To the producer, 0 means now.


class Timed(Operator):
    """A node's operator, with its runs under the tracker's eye."""

    def __init__(self, inner: Operator, manager: EventTimeTracker) -> None:
        self._inner = inner
        self._manager = manager
        self.topic = inner.topic

    def process(self, continuation: Continuation) -> None:
        self._inner.process(continuation)

    async def attempt(self, job: Attempt) -> None:
        await self._inner.attempt(job)

    def process_batch(self, batch: RecordBatch) -> None:
        self._manager.process_batch(self._inner, batch)
