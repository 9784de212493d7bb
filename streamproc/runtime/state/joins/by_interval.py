"""The operator of a join with `Within`, or without a window."""

from collections.abc import Sequence
from itertools import chain
from typing import Final

from streamproc.connectors.codecs import JSON
from streamproc.connectors.encoded import unreadable_error
from streamproc.connectors.typed import for_batch
from streamproc.model.envelope import is_watermark, seal
from streamproc.model.errors import ItemError
from streamproc.model.records import Message, Outcome
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.items import FILTERED, PROCESSED, Item, Result, Write
from streamproc.runtime.core.seams import BATCH_BYTES, Observer
from streamproc.runtime.core.spool import gathered_writes, weight_of_writes
from streamproc.runtime.state.joins.pairs import PairWriter
from streamproc.runtime.state.windowed import Pass, WindowedOperator
from streamproc.topology.state_specs import SIDES
from streamproc.windows.intervals import IntervalDraft, IntervalJoin
from streamproc.windows.joins import Match
from streamproc.windows.layout import Entries

# By the envelope that names a side and nothing else. Nearly all records have one, and need no parsing.
_PLAIN_SIDES: Final = {seal({"side": name})[0]: side for side, name in enumerate(SIDES)}


class IntervalJoining(WindowedOperator[Match]):
    outgoing = Match

    def __init__(self, node: NodeContext, task: TaskState, observer: Observer | None) -> None:
        super().__init__(node, task, observer)
        self._logic: IntervalJoin = node.spec
        self._topic = topic = node.layout.in_topic
        self._is_json = node.plan.inlets[topic].codec is JSON
        self._pairs = PairWriter(node, self.key_codec, self.shown_key)

    def take(self, go: Pass, messages: Sequence[Message]) -> None:
        partition, observer, watermark, append = go.partition, self.observer, go.watermark, go.results.append
        decode = for_batch(self.decoders[self._topic], messages) if self._is_json else self._pairs.decode
        time_of, side_of = self.stampers[self._topic].time_of, _PLAIN_SIDES.get
        writes_of, processed = self._pairs.writes, Outcome.PROCESSED
        draft, weight = IntervalDraft(self._logic, go.entries, watermark), 0
        for message in messages:
            go.stage = "decode"
            headers, data = message.headers(), message.value()
            if (side := side_of(headers[0]) if headers else None) is None:
                envelope = Item(partition, message).envelope
                if is_watermark(envelope):
                    break
                if "unreadable" in envelope:
                    raise unreadable_error(envelope)
                if "due" in envelope:
                    append(self.redo(go, message))
                    continue
                side = SIDES.index(envelope["side"]) if envelope.get("side") in SIDES else None
            if data is None:
                append(FILTERED)
                continue
            if side is None:
                raise ItemError("the record was written by neither side of the join", code="no_side")
            value = decode(data)  # Now, so that it cannot fail its partners later.
            go.stage = "event_time"
            time = time_of(value, data, message.timestamp()[1])
            go.stage = "encode"
            matches = draft.add(side, message.key(), time, data)
            if observer:
                observer.timed(partition, message, time, watermark, draft.entry)
            if matches is None:
                append(self.late(go, message, time, watermark))
            elif not matches:
                append(PROCESSED)
            else:
                if type(matches) is list and len(matches) == 1:
                    writes: Sequence[Write] = writes_of(matches[0])
                else:
                    made = chain.from_iterable(map(writes_of, matches))
                    writes = gathered_writes(made, partition.id, message.offset())
                append(Result(processed, writes))
                if (weight := weight + weight_of_writes(writes)) > BATCH_BYTES:
                    break
        go.changes = draft.changes()

    def take_out(self, entries: Entries, entry: bytes, stored: bytes) -> list[Match]:
        return self._logic.close(entry, stored, entries)

    def onward(self, time: int) -> int:
        return self._logic.onward(time)

    def emit(self, outgoing: Match, watermark: int) -> list[Write]:
        return self._pairs.writes(outgoing)
