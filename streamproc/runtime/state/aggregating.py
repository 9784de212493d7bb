"""The operator of an aggregate."""

from collections.abc import Sequence
from typing import Any

from streamproc.connectors.encoded import unreadable_error
from streamproc.connectors.typed import for_batch
from streamproc.model.copies import on_a_copy
from streamproc.model.envelope import is_watermark
from streamproc.model.records import Message, Outcome
from streamproc.model.weights import ROW_BYTES
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.items import FILTERED, PROCESSED, Item, Result, Write
from streamproc.runtime.core.outputs import written_key
from streamproc.runtime.core.seams import BATCH_BYTES, Observer
from streamproc.runtime.state.windowed import Pass, WindowedOperator
from streamproc.topology.graph import MAIN
from streamproc.topology.state_specs import AggregateSpec
from streamproc.windows import running
from streamproc.windows.aggregation import Draft, Folded
from streamproc.windows.assigners import Update, WindowResult
from streamproc.windows.layout import KEYED, PENDING, SPELLING, TIME_BYTES, Changes, Entries, pack_key
from streamproc.windows.watermarks import NEVER


class Aggregating(WindowedOperator[Folded]):
    outgoing = Folded
    flushes_alarms = True

    def __init__(self, node: NodeContext, task: TaskState, observer: Observer | None) -> None:
        spec: AggregateSpec = node.spec
        super().__init__(node, task, observer)
        self._logic, self._interval = spec.logic, spec.update_interval
        self._write = node.outputs.quick(MAIN, self.key_codec)
        made: Any = WindowResult if self._interval is None else Update
        self._as_class = None if node.outputs.takes_dicts(MAIN) else made
        self._result = spec.result
        self._running_result = spec.result and on_a_copy(spec.result)  # The fold goes on with its argument.
        self._fed_by_nodes = bool(node.layout.upstream)  # Only they change the spelling of a key.

    def take(self, go: Pass, messages: Sequence[Message]) -> None:
        partition, observer, append = go.partition, self.observer, go.results.append
        own, topic = partition.own, partition.id.topic
        decode, time_of = for_batch(self.decoders[topic], messages), self.stampers[topic].time_of
        draft = self._logic.draft(go.entries)
        add, watermark, latest = draft.add, go.watermark, NEVER
        allowed = self.own_time.out_of_orderness_ms if self.own_time else None
        stage, interval, weight = "decode", self._interval, 0
        top: Message | None = None  # The record at `latest`, if it has moved the watermark.
        times: dict[bytes | None, int] = {}  # The latest of each key whose update is postponed.
        spellings: Changes = {}  # By entry, as far as they have been looked up.
        try:
            for message in messages:
                stage, data, written = "decode", message.value(), None
                if own and (message.headers() or topic != partition.id.topic):
                    item = Item(partition, message)
                    if is_watermark(item.envelope):
                        break
                    if "unreadable" in item.envelope:
                        raise unreadable_error(item.envelope)
                    if "due" in item.envelope:
                        stage = "result"
                        append(self.redo(go, message))
                        continue
                    topic, written = self.node.inlets.of(item).topic, written_key(item.envelope)
                    decode, time_of = self.decoders[topic], self.stampers[topic].time_of
                if data is None:
                    append(FILTERED)
                    continue
                value = decode(data)
                stage = "event_time"
                time = time_of(value, data, message.timestamp()[1])
                if observer:
                    observer.timed(partition, message, time, watermark)
                stage = "fold"
                if not add(key := message.key(), time, watermark, value, written):
                    stage = "encode"
                    if top is not None and not go.first_late:
                        self.note_mover(go, top, latest)
                    append(self.late(go, message, time, watermark))
                elif interval is None:
                    append(PROCESSED)
                elif interval:
                    stage, outlived = "result", type(draft) is running.AllTimeDraft and draft.outlived
                    append(self._last_update(go, key, outlived, key in times) if outlived else PROCESSED)
                    times[key] = max(time, times.get(key, time))
                else:
                    stage = "result"
                    append(result := self._updates(draft, key, max(time, watermark), spellings))
                    for _, row in result.writes:
                        weight += len(row[0] or b"") + ROW_BYTES
                if time > latest and allowed is not None:
                    latest = time
                    if time - allowed > watermark:
                        watermark, top = time - allowed, message
                if weight > BATCH_BYTES:
                    break
            stage = "state"
            go.changes, go.watermark = draft.changes(), watermark
            if times and interval:
                self._postpone(go, times, interval)
            if top is not None:
                self.note_mover(go, top, latest)
        finally:
            go.stage = stage

    def take_out(self, entries: Entries, entry: bytes, stored: bytes) -> list[Folded]:
        return self._logic.take_out(entry, stored, entries, respelled=self._fed_by_nodes)

    def emit(self, outgoing: Folded, watermark: int) -> list[Write]:
        key, time, start, end, accumulator, final = outgoing
        value = self._logic.codec.decode(accumulator)
        value = self._result(value) if self._result else value
        return self._emit(key, time if final else max(time, watermark), start, end, value, final)

    def _last_update(self, go: Pass, key: bytes | None, outlived: bytes, changed: bool) -> Result:
        """An accumulator that expires as its key's next item comes may still owe an update."""
        packed = pack_key(key)
        if not (changed or go.entries.get(PENDING + packed)):
            return PROCESSED
        key, time = go.entries.get(SPELLING + KEYED + packed) or key, int.from_bytes(outlived[:TIME_BYTES])
        last = Folded(key, time, None, None, outlived[TIME_BYTES:], False)
        return Result(Outcome.PROCESSED, self.emit(last, go.watermark))

    def _updates(self, draft: Draft, key: bytes | None, time: int, spellings: Changes) -> Result:
        writes: list[Write] = []
        for entry, start, end, accumulator in draft.touched(key):
            if (written := spellings.get(entry)) is None:
                name = self._logic.spelling_of(entry)
                written = spellings[entry] = draft.spelling(name) if self._fed_by_nodes else b""
            value = self._running_result(accumulator) if self._running_result else accumulator
            writes += self._emit(written or key, time, start, end, value, False)
        return Result(Outcome.PROCESSED, writes)

    def _emit(
        self, key: bytes | None, time: int, start: int | None, end: int | None, value: Any, final: bool
    ) -> list[Write]:
        """An update is not stamped behind the watermark, where it would be late for the next window."""
        output: dict[str, Any] = {"key": self.shown_key(key), "start": None, "end": None, "value": value}
        if start is not None and end is not None:
            output["start"], output["end"], time = start / 1000, end / 1000, time if time < end else end - 1
        if self._interval is not None:
            output["final"] = final
        return self._write(self._as_class(**output) if self._as_class else output, key, time or 1)

    def _postpone(self, go: Pass, times: dict[bytes | None, int], interval: int) -> None:
        changed = list(self._logic.changed(go.changes, go.entries))
        until = round(self.node.clock.now() * 1000) + interval
        by_packed_key = {pack_key(key): time for key, time in times.items()}
        go.changes |= running.postponed(changed, go.entries, by_packed_key, until)
