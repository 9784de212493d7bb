"""The operator of a join in tumbling or sliding windows."""

from collections.abc import Sequence

from streamproc.connectors.encoded import unreadable_error
from streamproc.model.envelope import is_watermark
from streamproc.model.errors import ItemError
from streamproc.model.records import Message
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.items import FILTERED, PROCESSED, Item, Write
from streamproc.runtime.core.outputs import Carried
from streamproc.runtime.core.seams import BATCH_BYTES, Observer
from streamproc.runtime.core.spool import weight_of_writes
from streamproc.runtime.state.windowed import Pass, WindowedOperator
from streamproc.topology.graph import MAIN
from streamproc.topology.state_specs import SIDES
from streamproc.windows.joins import Join, Joined, Match
from streamproc.windows.layout import Entries
from streamproc.windows.watermarks import NEVER


class Joining(WindowedOperator[Match]):
    outgoing = Match

    def __init__(self, node: NodeContext, task: TaskState, observer: Observer | None) -> None:
        super().__init__(node, task, observer)
        self._logic: Join = node.spec
        self._decode = node.inlets.passing_decoders()[node.layout.in_topic]
        self._stamper = self.stampers[node.layout.in_topic]

    def take(self, go: Pass, messages: Sequence[Message]) -> None:
        partition, observer, draft, weight = go.partition, self.observer, self._logic.draft(go.entries), 0
        for message in messages:
            go.stage = "decode"
            envelope, data = Item(partition, message).envelope, message.value()
            if is_watermark(envelope) or weight > BATCH_BYTES:
                break
            if "unreadable" in envelope:
                raise unreadable_error(envelope)
            if "due" in envelope:
                go.results.append(self.redo(go, message))
                continue
            if data is None:
                go.results.append(FILTERED)
                continue
            if envelope.get("side") not in SIDES:
                raise ItemError("the record was written by neither side of the join", code="no_side")
            value = self._decode(data)  # Now, so that it cannot fail its partners later.
            go.stage = "event_time"
            time = self._stamper.time_of(value, data, message.timestamp()[1])
            if observer:
                observer.timed(partition, message, time, go.watermark)
            go.stage = "encode"
            matches = draft.add(SIDES.index(envelope["side"]), message.key(), time, go.watermark, data)
            if matches is None:
                go.results.append(self.late(go, message, time, go.watermark))
            else:
                go.results.append(result := (matches and self.result_of(go, message, matches)) or PROCESSED)
                weight += weight_of_writes(result.writes)
        go.changes = draft.changes()

    def take_out(self, entries: Entries, entry: bytes, stored: bytes) -> list[Match]:
        unmatched = self._logic.close(entry, stored, entries)
        return [unmatched] if unmatched else []

    def onward(self, time: int) -> int:
        """A pair has the time of one of its items, which may be as early as its window's start."""
        window = self._logic.window
        return max(window.next_end(time) - window.size_ms, NEVER)

    def emit(self, outgoing: Match, watermark: int) -> list[Write]:
        key, time, left, right = outgoing
        pair = Joined(
            self.shown_key(key),
            None if left is None else self._decode(left),
            None if right is None else self._decode(right),
        )
        return self.node.outputs.emit(MAIN, pair, Carried(key, time or 1, None, self.key_codec))
