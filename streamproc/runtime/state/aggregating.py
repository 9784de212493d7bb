"""The operator of an aggregate."""

from collections.abc import Sequence

from streamproc.connectors.encoded import unreadable_error
from streamproc.connectors.typed import for_batch
from streamproc.model.envelope import is_watermark
from streamproc.model.records import Message
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.items import FILTERED, PROCESSED, Item, Write
from streamproc.runtime.core.outputs import Carried, written_key
from streamproc.runtime.core.seams import Observer
from streamproc.runtime.state.store import Store
from streamproc.runtime.state.windowed import Pass, WindowedOperator
from streamproc.topology.graph import MAIN
from streamproc.topology.state_specs import AggregateSpec
from streamproc.windows.assigners import WindowResult
from streamproc.windows.watermarks import NEVER


class Aggregating(WindowedOperator):
    def __init__(self, node: NodeContext, task: TaskState, observer: Observer | None) -> None:
        spec: AggregateSpec = node.spec
        super().__init__(node, task, observer, spec.item_type)
        self._logic = spec.logic
        self._fed_by_nodes = bool(node.layout.upstream)  # Only they change the spelling of a key.

    def take(self, go: Pass, messages: Sequence[Message]) -> None:
        partition, observer, append = go.partition, self.observer, go.results.append
        own, topic = partition.own, partition.id.topic
        decode, time_of = for_batch(self.decoders[topic], messages), self.stampers[topic].time_of
        draft = self._logic.draft(go.store)
        add, watermark, latest = draft.add, go.watermark, NEVER
        allowed = self.own_time.out_of_orderness_ms if self.own_time else None
        stage = "decode"
        top: Message | None = None  # The record at `latest`, if it has moved the watermark.
        try:
            for message in messages:
                stage, data, written = "decode", message.value(), None
                if own and (message.headers() or topic != partition.id.topic):
                    item = Item(partition, message)
                    if is_watermark(item.envelope):
                        break
                    if "unreadable" in item.envelope:
                        raise unreadable_error(item.envelope)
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
                if add(message.key(), time, watermark, value, written):
                    append(PROCESSED)
                else:
                    stage = "encode"
                    if top is not None and not go.first_late:
                        self.note_mover(go, top, latest)
                    append(self.late(go, message, time, watermark))
                if time > latest and allowed is not None:
                    latest = time
                    if time - allowed > watermark:
                        watermark, top = time - allowed, message
            stage = "state"
            go.changes = draft.changes()
            if top is not None:
                self.note_mover(go, top, latest)
        finally:
            go.stage = stage

    def closed(self, store: Store, entry: bytes, stored: bytes) -> tuple[bytes | None, int, int, list[Write]]:
        key, start, end, value = self._logic.close(entry, stored, store)
        written = self._fed_by_nodes and self._logic.written_key(entry, store)
        result = WindowResult(self.shown_key(written or key), start / 1000, end / 1000, value)
        writes = self.node.outputs.emit(
            MAIN, result, Carried(written or key, end - 1 or 1, None, self.key_codec)
        )
        if written:
            self._logic.forget_written_key(entry, store)
        return key, start, end, writes
