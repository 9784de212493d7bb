"""The operator of an aggregate."""

from collections.abc import Sequence

from streamproc.connectors.encoded import unreadable_error
from streamproc.connectors.typed import for_batch
from streamproc.model.envelope import is_watermark
from streamproc.model.records import Message
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.items import FILTERED, PROCESSED, Item, Write
from streamproc.runtime.core.outputs import Carried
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

    def take(self, go: Pass, messages: Sequence[Message]) -> None:
        partition, observer, append = go.partition, self.observer, go.results.append
        own, topic = partition.own, partition.id.topic
        decode, time_of = for_batch(self.decoders[topic], messages), self.stampers[topic].time_of
        draft = self._logic.draft(go.store)
        add, watermark, latest = draft.add, go.watermark, NEVER
        allowed = self.own_time.out_of_orderness_ms if self.own_time else None
        stage = "decode"
        try:
            for message in messages:
                stage, data = "decode", message.value()
                if own and (message.headers() or topic != partition.id.topic):
                    item = Item(partition, message)
                    if is_watermark(item.envelope):
                        break
                    if "unreadable" in item.envelope:
                        raise unreadable_error(item.envelope)
                    topic = self.node.inlets.of(item).topic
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
                if add(message.key(), time, watermark, value):
                    append(PROCESSED)
                else:
                    stage = "encode"
                    append(self.late(partition, message, value, time))
                if time > latest and allowed is not None:
                    latest = time
                    if time - allowed > watermark:
                        watermark = time - allowed
            stage = "state"
            go.changes, go.latest = draft.changes(), latest
        finally:
            go.stage = stage

    def closed(self, store: Store, entry: bytes, stored: bytes) -> tuple[bytes | None, int, int, list[Write]]:
        key, start, end, value = self._logic.close(entry, stored, store)
        result = WindowResult(self.shown_key(key), start / 1000, end / 1000, value)
        carried = Carried(key, end - 1 or 1, None, self.key_codec)
        return key, start, end, self.node.outputs.emit(MAIN, result, carried)
