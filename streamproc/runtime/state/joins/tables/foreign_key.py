"""The three nodes of a table join by a foreign key.

    left ─► subscribe ─► match ─► resolve ─►
                │   right ─┘        ▲
                └───── claims ──────┘

Answers about a row's old and new foreign key come from different partitions, in any order. So `subscribe`
tells `resolve` which claim counts. That is written in the transaction of the subscription, which `match`
reads only once it has committed, so in the partition of `resolve` a claim lies before all its answers.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Final

from streamproc.broker.interface import record_size
from streamproc.connectors.values.keys import canonical
from streamproc.model.envelope import Envelope, seal
from streamproc.model.errors import ItemError
from streamproc.model.records import Message, Outcome
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.items import FILTERED, PROCESSED, UNCOUNTED, Item, Result, Write
from streamproc.runtime.core.outputs import Outlet
from streamproc.runtime.core.seams import CommitHook, Observer
from streamproc.runtime.state.agenda import NO_TIME
from streamproc.runtime.state.joins.tables.changes import TableOperator, time_of
from streamproc.runtime.state.joins.tables.pairs import Pairs
from streamproc.runtime.state.timekeeping import Timekeeper
from streamproc.runtime.state.windowed import Pass
from streamproc.topology.graph import MAIN
from streamproc.windows.layout import ALARM, Entries
from streamproc.windows.table_join import Answers, Claims, Matches, References, subscription_name

# Fields of the envelope.
_SUBSCRIBER: Final = "subscriber"  # The left key in Latin-1, and its claim. A tombstone unsubscribes.
_CLAIM: Final = "claim"  # The one that counts from now on, or null if the row has left the result.
_ANSWER: Final = "answer"  # To which claim. The value is a pair, or a tombstone if there is none.
_TOO_LARGE: Final = "too_large"  # The size of a pair that did not fit. The value is its left row.


class _Answering:
    """Makes the records for `resolve`. It raises nothing, so that no pair can fail its neighbours."""

    def __init__(self, operator: TableOperator[Any]) -> None:
        outlet = _outlet_to(operator.node, operator.last.name)
        self.topic, self._limit = outlet.edge.topic, outlet.limit
        self._pack = Pairs(operator).pack
        self._keeps_unmatched = operator.spec.keeps_unmatched

    def answer(self, key: bytes, claim: int, left: bytes, right: bytes | None, time: int) -> Write:
        pair = self._pack(left, right) if right is not None or self._keeps_unmatched else None
        row = pair, key, time, seal({_ANSWER: claim})
        if pair and record_size(row) > self._limit:
            row = left, key, time, seal({_ANSWER: claim, _TOO_LARGE: len(pair)})
        return self.topic, row


class Subscribing(TableOperator[References]):
    """By left key. It sends each row to the partition of its foreign key, and withdraws it from the last."""

    def __init__(self, node: NodeContext, task: TaskState, observer: Observer | None) -> None:
        super().__init__(node, task, observer)
        assert self.spec.foreign_key
        self._foreign_key = self.spec.foreign_key
        self._offset_base = node.layout.offset_base
        self._decode = self.decoders[node.layout.in_topic]
        self._match = _outlet_to(node, f"{self.spec.join}-match")
        self._answering = _Answering(self)

    def open(self, entries: Entries) -> References:
        return References(entries)

    def change(
        self, go: Pass, tables: References, key: bytes, message: Message, envelope: Envelope
    ) -> Result:
        row, time, match = message.value(), time_of(message), self._match
        foreign = None if row is None else self._foreign_key_of(go, row)
        go.stage, left_key = "encode", key.decode("latin-1")
        fresh = self._offset_base + message.offset()
        claim, before = tables.of(key) or (fresh, None)
        writes: list[Write] = []
        if before is not None and before != foreign:
            writes.append((match.edge.topic, (None, before, time, seal({_SUBSCRIBER: [left_key, claim]}))))
            claim = fresh
        stays = row is not None and (foreign is not None or self.spec.keeps_unmatched)
        if foreign is None or foreign != before:
            writes.append(
                (self._answering.topic, (None, key, time, seal({_CLAIM: claim if stays else None})))
            )
        if row is not None and foreign is not None:
            subscription = row, foreign, time, seal({_SUBSCRIBER: [left_key, claim]})
            self.check_size(record_size(subscription))
            writes.append((match.edge.topic, subscription))
        elif row is not None and stays:
            self.check_size(len(key) + len(row))
            writes.append(self._answering.answer(key, claim, row, None, time))
        if foreign != before:
            tables.put(key, claim, foreign)
        return Result(Outcome.PROCESSED, writes)

    def _foreign_key_of(self, go: Pass, row: bytes) -> bytes | None:
        value = self._decode(row)
        go.stage = "foreign_key"
        if (foreign := self._foreign_key(value)) is None:
            return None
        return canonical(self._match.edge.key_codec, foreign, self._match.encode_key(foreign))


@dataclass(frozen=True)
class _Step:
    """Its dead letter names only the right row, as the answers will be out of date by a retry."""

    answers: Answers

    @property
    def key(self) -> bytes:
        return self.answers.key

    @property
    def time(self) -> int:
        return self.answers.time

    def _asdict(self) -> dict[str, Any]:
        return {"key": self.key, "time": self.time}


class Matching(TableOperator[Matches]):
    """By right key. It answers each subscription, and answers all of a row's again when that changes."""

    def __init__(self, node: NodeContext, task: TaskState, observer: Observer | None) -> None:
        super().__init__(node, task, observer)
        self._decode = self.decoders[node.layout.in_topic]
        self._answer = _Answering(self).answer
        self.hooks = [*self.hooks, _FanOutReport(self._timekeeper)]

    def open(self, entries: Entries) -> Matches:
        return Matches(entries)

    def row_name(self, key: bytes, envelope: Envelope) -> bytes:
        if subscriber := envelope.get(_SUBSCRIBER):
            return b"l" + subscription_name(key, subscriber[0].encode("latin-1"))
        return b"r" + key

    def change(self, go: Pass, tables: Matches, key: bytes, message: Message, envelope: Envelope) -> Result:
        row, time = message.value(), time_of(message)
        subscriber = envelope.get(_SUBSCRIBER)
        if "due" in envelope:  # The retry of a step that was given up: all hear of the row as it is now.
            row = tables.right(key)
        elif row is not None and (not subscriber or "retry" in envelope):
            self._decode(row)  # Now, so that it cannot fail its partners later.
            self.check_size(len(key) + len(row))
        elif not subscriber and tables.right(key) is None:
            return FILTERED
        if not subscriber:
            return Result(Outcome.PROCESSED, self._writes(tables.change(key, row, time, go.watermark)))
        left_key, claim = subscriber[0].encode("latin-1"), subscriber[1]
        if row is None:
            tables.unsubscribe(key, left_key)
            return PROCESSED
        tables.subscribe(key, left_key, claim, row)
        return Result(Outcome.PROCESSED, [self._answer(left_key, claim, row, tables.right(key), time)])

    def take_out(self, entries: Entries, entry: bytes, stored: bytes) -> list[_Step]:
        answers = Matches(entries).go_on(entry)
        return [_Step(answers)] if answers.subscribers else []

    def emit(self, outgoing: _Step, watermark: int) -> list[Write]:
        return self._writes(outgoing.answers)

    def _writes(self, answers: Answers) -> list[Write]:
        _, time, right, subscribers = answers
        return [self._answer(key, claim, left, right, time) for key, claim, left in subscribers]


class _FanOutReport(CommitHook):
    def __init__(self, timekeeper: Timekeeper) -> None:
        self._timelines = timekeeper.timelines

    def report(self) -> Mapping[str, Any]:
        lines = sorted(self._timelines.items())
        busy = ", ".join(
            str(number) for number, line in lines if line.agenda.first_unsettled(ALARM) < NO_TIME
        )
        return {"note": f"joining changed right rows to their left rows in partition {busy}"} if busy else {}


class Resolving(TableOperator[Claims]):
    """By left key. It emits the answers to each row's latest claim, and drops the others."""

    def __init__(self, node: NodeContext, task: TaskState, observer: Observer | None) -> None:
        super().__init__(node, task, observer)
        self._pairs = Pairs(self)

    def open(self, entries: Entries) -> Claims:
        return Claims(entries)

    def gave_up(self, entries: Entries, item: Item, outcome: Outcome) -> None:
        """A claim can only have been taken for a poison pill. Lost, it would hide the row's later changes."""
        super().gave_up(entries, item, outcome)
        key, claim = item.message.key(), item.envelope.get(_CLAIM)
        if key is not None and claim is not None and "retry" not in item.envelope:
            claims = Claims(entries)
            claims.put(key, claim, in_result=claims.of(key)[1])

    def change(
        self, go: Pass, tables: Claims, key: bytes, message: Message, envelope: Envelope
    ) -> Result | None:
        before = claim, in_result = tables.of(key)
        pair, retried = message.value(), "retry" in envelope
        if _CLAIM in envelope:
            claim, pair = envelope[_CLAIM], None
            if claim is not None:  # Its last output stands until the answer comes.
                tables.put(key, claim, in_result=in_result)
                return UNCOUNTED
        elif _ANSWER not in envelope:
            raise ItemError("the record was written by no node of the join", code="no_side")
        elif envelope[_ANSWER] != claim:
            return None
        elif _TOO_LARGE in envelope:
            go.stage, size, topic = "encode", envelope[_TOO_LARGE], go.partition.id.topic
            raise ItemError(f'a pair of {size:,} bytes is over what topic "{topic}" takes', code="too_large")
        go.stage, result = "encode", FILTERED
        if pair is not None or in_result:
            result = self._pairs.emit(key, time_of(message), pair, trusted=not retried)
        if before != (claim, pair is not None):
            tables.put(key, claim, in_result=pair is not None)
        return result


def _outlet_to(node: NodeContext, reader: str) -> Outlet:
    return next(outlet for outlet in node.outputs.ports[MAIN] if outlet.edge.reader == reader)
