"""Event time in a source that lies on the way to a window."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from streamproc.connectors.codecs import JSON
from streamproc.connectors.typed import decoder
from streamproc.model.copies import copied, only_reads
from streamproc.model.envelope import ENVELOPE
from streamproc.model.records import Row
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.core.seams import CommitHook
from streamproc.runtime.event_time import routes
from streamproc.runtime.event_time.emitter import TIME, WatermarkEmitter, watermark_readers
from streamproc.runtime.event_time.stamps import Stamper, present
from streamproc.topology.stateful import parameter_type
from streamproc.windows.event_time import EventTime
from streamproc.windows.watermarks import NEVER, Ends, Mover, Origin, Progress


class SourceTime(CommitHook):
    """The source calls `stamp` as it reads, and sets `waiting` and calls `enter` on the loop."""

    def __init__(self, node: NodeContext, task: TaskState) -> None:
        self._node = node
        self._task = task
        self._rules = node.plan.node.event_time or EventTime()
        self._readers = watermark_readers(node)
        self._ends = Ends(routes.windows_from(node.services.plan, node.plan))
        annotation = parameter_type(self._rules.extractor)
        self._stamper = Stamper(self._rules, node.clock, JSON, annotation)
        self._decode = decoder(JSON, annotation)
        self._may_change = self._rules.extractor and not only_reads(self._rules.extractor)
        self._owned: tuple[PartitionState, Origin, WatermarkEmitter] | None = None
        self._chunks = 0
        self.waiting = False  # It has nothing to give for now.

    def stamp(self, value: Any, timestamp: int, encoded: bool) -> int:
        if encoded and self._rules.extractor:
            value = self._decode(value)
        elif self._may_change:
            value = copied(value)
        return self._stamper.time_of(value, None, timestamp or int(self._node.clock.now() * 1000)) or 1

    def enter(self, rows: Sequence[Row | None], write: Callable[[slice], None]) -> None:
        """Have the rows written, each straggler behind the watermark that makes it late."""
        start = 0
        if self._owned and rows:
            _, origin, emitter = self._owned
            self._chunks += 1
            watermark, top = origin.time, None
            allowed = self._rules.out_of_orderness_ms
            for place, row in enumerate(rows):
                if row is None or row[0] is None or (row[3] and row[3][0][0] == ENVELOPE):
                    continue  # It has no event time.
                if row[2] - allowed > watermark:
                    watermark, top = row[2] - allowed, row
                elif row[2] < watermark and emitter.owes_watermark_before(row[2], watermark):
                    write(slice(start, place))
                    self._pass(origin, top)
                    emitter.emit(Progress(origin.time), origin.mover())
                    self._task.outbox.fence()
                    start = place
            self._pass(origin, top)
        write(slice(start, None))

    def _pass(self, origin: Origin, row: Row | None) -> None:
        if row:
            place, now = f'source "{self._node.name}"', present(self._node.clock)
            origin.passed(Mover.of(place, None, row[1], row[2], self._rules, now))

    def assigned(self, partition: PartitionState) -> None:
        if self._readers:
            said = Progress(*partition.extra.get(TIME, ()))
            emitter = WatermarkEmitter(self._node, self._task, self._readers, partition.id, said)
            self._owned = partition, Origin(self._rules, self._ends, said.time), emitter

    def dropped(self, partition: PartitionState, *, clean: bool) -> None:
        self._owned = None

    def tick(self, now: float, *, suspended: bool) -> None:
        if self._owned:
            origin = self._owned[1]
            before = origin.progress()
            origin.observe(now, self._chunks, drained=self.waiting and not suspended)
            if origin.progress() != before:
                self.prepare()

    def next_at(self) -> float | None:
        return self._owned[1].next_at if self._owned else None

    def prepare(self) -> None:
        if self._owned:
            partition, origin, emitter = self._owned
            emitter.emit(origin.progress(), origin.mover())
            partition.save(TIME, [origin.time, int(origin.progress().idle)])

    def report(self) -> Mapping[str, Any]:
        time = self._owned[1].progress().time if self._owned else NEVER
        return {"watermark": time / 1000} if time > NEVER else {}
