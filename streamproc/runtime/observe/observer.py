"""Follows the sampled items of a node, for lineage and for traces. No other item is looked at twice."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, cast
from weakref import WeakKeyDictionary

from streamproc.model.envelope import ENVELOPE, is_watermark
from streamproc.model.identity import Due
from streamproc.model.records import Headers, Message, Outcome
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.items import Item, Result, Write, in_turn
from streamproc.runtime.core.jobs import RecordBatch
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.core.seams import CommitHook
from streamproc.runtime.observe.contributions import Contributions
from streamproc.runtime.observe.destination import destination
from streamproc.runtime.observe.interval_partners import IntervalPartners
from streamproc.runtime.observe.origins import Origins
from streamproc.runtime.observe.recorder import Recorder
from streamproc.runtime.observe.visits import Visit
from streamproc.telemetry import otlp
from streamproc.topology.layout import TABLE_JOIN, WINDOWED
from streamproc.windows.intervals import IntervalJoin
from streamproc.windows.layout import Entries, Overlay

if TYPE_CHECKING:
    from streamproc.runtime.observe.spans import Spans


class _Picks(NamedTuple):
    indexes: list[int]  # Of the batch's messages that may be sampled, last first. Harvests use them up.
    began: float
    began_ns: int


class SampledItems(CommitHook):
    """The node's `Observer`. Its tables have no lock: only the side that owns an item touches its entry."""

    store_of: Callable[[PartitionState], Entries]  # The assembly sets it in a node with state.

    def __init__(self, node: NodeContext, task: TaskState) -> None:
        self._node = node
        self.hooks: list[CommitHook] = [self]
        self.recorder = recorder = None
        if options := node.services.plan.graph.lineage:
            self._write, hooks = destination(node, task, options)
            self.recorder = recorder = Recorder(node, options, self._record)
            self.hooks[:0] = hooks
        self.spans = spans = _spans(node)
        self._effects: list[Callable[[], None]] | None = None  # Of the item that is leaving.
        self._visits: dict[PartitionState, dict[int, Visit]] = {}
        self._picks: WeakKeyDictionary[RecordBatch, _Picks] = WeakKeyDictionary()
        self._origins = Origins(node, recorder, spans)
        self._refused = self._told = 0
        self._contributions: Contributions | IntervalPartners | None = None
        if recorder and node.kind in WINDOWED and TABLE_JOIN not in node.layout.details:
            kind = IntervalPartners if isinstance(node.spec, IntervalJoin) else Contributions
            self._contributions = kind(node, recorder, lambda partition: self.store_of(partition))

    # In the executor.

    def pick(self, batch: RecordBatch) -> list[int]:
        """The indexes of the messages that `visit` has to be asked about."""
        partition, messages, spans = batch.partition, batch.messages, self.spans
        found: set[int] = set(range(len(messages)) if spans and spans.sees_all else ())
        if partition.home is not partition:
            found = self._picks_of_due(batch)
        if self.recorder and not partition.own:
            found.update(self.recorder.sampler.among(partition.id, messages))
        if spans and spans.roots and not partition.own:
            found.update(spans.roots.among(partition.id, messages))
        headers_of = type(messages[0]).headers  # They are all of one class.
        if (partition.own or spans) and any(map(headers_of, messages)):
            headers = enumerate(map(headers_of, messages))
            found.update(index for index, each in headers if each and self._may_concern(each))
        self._picks[batch] = _Picks(sorted(found, reverse=True), self._node.clock.now(), time.time_ns())
        return sorted(found)

    def may_tag_any(self) -> bool:
        """Whether outputs may turn out to be sampled, though their item is not."""
        return bool(self._contributions and self._contributions.is_join)

    def visit(self, item: Item, since: _Picks | None = None) -> Visit | None:
        """The item's visit, which begins now if it has to. `None` if the item is not sampled."""
        visits = self._visits.get(item.partition.home)
        if visits is None or is_watermark(item.envelope) or self._is_window(item):
            return None
        if visit := visits.get(item.offset):
            return visit
        trail = self.recorder.trail_of(item) if self.recorder else None
        spans = self.spans if self.spans and self.spans.wants(item) else None
        if not (trail or spans):
            return None
        visit = visits[item.offset] = Visit(since.began if since else self._node.clock.now())
        visit.trail = trail
        if spans:
            visit.span = spans.begin(item, since.began_ns if since else None)
        return visit

    def prepare_for_failure(self, item: Item, visit: Visit) -> None:
        """A dead letter keeps its item's envelope, and a manual retry brings that back."""
        if self.recorder and visit.trail:
            trail = self.recorder.after_dead_letter(item, visit.trail)
            item.envelope = item.envelope | {"lineage": trail.stored()}
        if self.spans and visit.span:
            item.envelope = item.envelope | {"trace": self.spans.carrier_of(visit.span)}

    def note_error(self, item: Item, visit: Visit) -> None:
        """Only the loop knows that an attempt has failed, so the span hears of it afterwards."""
        if self.spans and visit.span and item.error is not None and item.error is not visit.noted:
            visit.noted = item.error
            self.spans.attempt_failed(visit.span, item.error, visit.exited_ns)

    def follow(self, item: Item, contributors: Sequence[str]) -> None:
        """Sampled items have gone into this one's outputs, so it has lineage from here on."""
        assert self.recorder
        visit = self.visit(item) or Visit(self._node.clock.now())
        if visit.trail is None:
            visit.trail, visit.sampled = self.recorder.new_trail(item), False
        visit.contributors = contributors
        self._visits.get(item.partition, {})[item.offset] = visit

    def timed(
        self, partition: PartitionState, message: Message, time: int, watermark: int, entry: bytes = b""
    ) -> None:
        """An aggregate or a join has read an item's event time."""
        if self._contributions and (times := self._contributions.times.get(partition)) is not None:
            times[message.offset()] = time, watermark, entry

    def refused(self) -> None:
        """An `Http` source has turned a request away. On its listener's thread."""
        self._refused += 1

    # On the loop.

    def assigned(self, partition: PartitionState) -> None:
        if self._node.kind != "source":  # Its items are its own requests, which then enter.
            self._visits[partition] = {}
        if self._contributions:
            self._contributions.times[partition] = {}

    def dropped(self, partition: PartitionState, *, clean: bool) -> None:
        if self._contributions:
            del self._contributions.times[partition]
        for offset, visit in list(self._visits.pop(partition, {}).items()):
            if self.spans and visit.span and (item := partition.items.get(offset)):
                self.note_error(item, visit)
                self.spans.end(visit.span, item, None)

    def tick(self, now: float, *, suspended: bool) -> None:
        if untold := self._refused - self._told:
            self._told += untold
            options = self._node.services.plan.graph.lineage
            for _ in range(untold if options and options.emit_backpressure_drop_records else 0):
                self._origins.dropped()

    def entered(self, writes: Sequence[Write]) -> Sequence[Write]:
        """A source's record is about to be written to these topics."""
        return self._origins.entered(writes)

    def settling(self, item: Item, result: Result) -> Result:
        """Records how the item ends. Returns its result with the outputs marked for the next node."""
        if item.continuation is None:  # It may never have reached the executor.
            self.visit(item)
        result = self._leave(item, result, is_final=False)
        if self._contributions:
            self._contributions.times[item.partition.home].pop(item.offset, None)
        return result

    def harvesting(self, batch: RecordBatch, start: int, stop: int) -> None:
        """As `settling`, for these of the batch's results, which are changed in place."""
        if (picks := self._picks.get(batch)) is None:
            return
        indexes = set()
        while picks.indexes and picks.indexes[-1] < stop:
            indexes.add(picks.indexes.pop())
        if self._contributions and self._contributions.is_join:  # Any pair may have a sampled other side.
            indexes.update(
                index for index in range(start, stop) if cast("Result", batch.results[index]).writes
            )
        for index in sorted(indexes):
            self.visit(item := Item(batch.partition, batch.messages[index]), picks)
            batch.replace(index, self._leave(item, batch.result_at(index)))
        if self._contributions:  # The item after them may be waiting for a stage, and still needs its time.
            times = self._contributions.times[batch.partition.home]
            for message in batch.messages[start:stop]:
                times.pop(message.offset(), None)

    def failed(self, item: Item, error: BaseException) -> None:
        """The item fails its node. It stays unsettled."""
        if self.recorder and (visit := self.visit(item)) and visit.trail:
            self.recorder.failed(item, visit, error)

    def _record(self, facts: Mapping[str, Any]) -> None:
        """That of a leaving item is written as its result takes effect, which in a chain may be later."""
        if self._effects is None:
            self._write(facts)
        else:
            self._effects.append(partial(self._write, facts))

    def _is_window(self, item: Item) -> bool:
        return type(item.message) is Due and self._node.kind in WINDOWED

    def _picks_of_due(self, batch: RecordBatch) -> set[int]:
        """A window's result is sampled by what went into it, which only the loop can look up."""
        if self._node.kind in WINDOWED:
            return set(range(len(batch.messages)))
        items = (Item(batch.partition, message) for message in batch.messages)
        recorder, spans = self.recorder, self.spans
        return {
            index
            for index, item in enumerate(items)
            if (recorder and recorder.trail_of(item)) or (spans and spans.wants(item))
        }

    def _closed(self, item: Item, result: Result, *, is_final: bool) -> Result:
        """What a chain's stages have yet to finish with must leave the store as it is until then."""
        assert type(item.message) is Due
        emits = result.outcome is Outcome.PROCESSED and bool(result.writes)
        writes = self._origins.traced(result.writes) if emits else ()
        effects = self._effects = [result.apply] if result.apply else []
        try:
            if self._contributions:
                store = self.store_of(item.partition)
                entries = store if is_final else Overlay(store)
                writes = self._contributions.closed(entries, item.message.entry, writes)
                if isinstance(entries, Overlay):
                    effects += (partial(store.put, *change) for change in entries.changes.items())
        finally:
            self._effects = None
        return result._replace(writes=writes if emits else result.writes, apply=in_turn(effects))

    def _leave(self, item: Item, result: Result, *, is_final: bool = True) -> Result:
        if self._is_window(item):
            return self._closed(item, result, is_final=is_final)
        windows = (
            self._contributions
            if result.outcome is Outcome.PROCESSED and "due" not in item.envelope
            else None
        )
        if windows and windows.is_join and result.writes and (partners := windows.partners(item)):
            self.follow(item, partners)
        if (visit := self._visits.get(item.partition.home, {}).pop(item.offset, None)) is None:
            return result
        if windows and visit.trail and visit.sampled:
            windows.add(item, visit.trail.id)
        writes = result.writes
        if self.spans and visit.span:
            self.note_error(item, visit)
            writes = self.spans.stamp(visit.span, writes)
            self.spans.end(visit.span, item, result.outcome if result.counted else None)
        effects = self._effects = [result.apply] if result.apply else []
        try:
            if self.recorder and visit.trail and result.counted:
                writes = self.recorder.settled(item, visit, result.outcome, writes)
        finally:
            self._effects = None
        return result._replace(writes=writes, apply=in_turn(effects))

    def _may_concern(self, headers: Headers) -> bool:
        name, value = headers[0]
        if name == ENVELOPE and b'"lineage"' in (value or b""):
            return True
        return self.spans is not None and self.spans.may_concern(headers)


def _spans(node: NodeContext) -> "Spans | None":
    tracer = node.services.plan.context.tracer
    if tracer is None and not otlp.is_configured("TRACES"):
        return None
    from streamproc.runtime.observe.spans import Spans
    from streamproc.telemetry.tracing import exported_tracing, tracing_with

    return Spans(node, tracing_with(tracer) if tracer else exported_tracing(node.scope.topology))
