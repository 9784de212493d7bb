"""What the operators of aggregates and joins share: many items go into one draft, and settle together."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any, Final, Generic, TypeVar, cast

from streamproc.model.errors import CodecUnavailable, ItemError, NodeFailed
from streamproc.model.identity import Due
from streamproc.model.records import Message, Outcome
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.items import UNCOUNTED, Continuation, Item, Result, Write
from streamproc.runtime.core.jobs import RecordBatch, Way
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.core.seams import BATCH_BYTES, Observer, Operator
from streamproc.runtime.core.spool import gathered_writes, weight_of_writes
from streamproc.runtime.event_time import routes
from streamproc.runtime.event_time.lateness import Late, LateReporter, late_result
from streamproc.runtime.event_time.stamps import present, stampers_of
from streamproc.runtime.operators.following import Following
from streamproc.runtime.operators.following_pass import FollowedPass
from streamproc.runtime.state.manager import StateManager
from streamproc.runtime.state.store import Store
from streamproc.runtime.state.timekeeping import KeepsTime, Timekeeper, Timeline
from streamproc.runtime.state.window_letters import Outgoing, from_letter, to_letter
from streamproc.topology.graph import MAIN
from streamproc.windows.assigners import Sliding
from streamproc.windows.layout import ABSENT, Changes, Entries, Overlay, Readable, check_sizes, time_of
from streamproc.windows.values import StateError
from streamproc.windows.watermarks import NEVER, Mover

_RESULT_ROOM: Final = 1024  # For what a result holds beside the state.
_MOST_CHANGES: Final = 100_000  # In one pass, where an item changes each window that it is in.
_FOLLOW_SECONDS: Final = 0.25  # Nothing of a pass settles while its outputs go through the stages.

Out = TypeVar("Out", bound=Outgoing)
Failure = tuple[BaseException, str]  # With what was being done.


@dataclass
class Pass:
    """One go through some records. Nothing of it counts until it is applied."""

    partition: PartitionState
    entries: Readable
    watermark: int  # An operator in which it starts leaves it as the records have moved it.
    mover: Mover | None  # The watermark's, as the pass begins.
    results: list[Result] = field(default_factory=list)  # One for each record, as far as it has come.
    changes: Changes = field(default_factory=dict)
    latest: Mover | None = None  # The record that has moved the watermark furthest, if any has.
    first_late: Late | None = None
    late_count: int = 0
    stage: str = "decode"  # What was being done, if it has raised.


class WindowedOperator(Operator, KeepsTime, Generic[Out]):
    """One item or pass at a time for each partition number."""

    outgoing: Callable[..., Out]  # Makes one of its fields.

    def __init__(self, node: NodeContext, task: TaskState, observer: Observer | None) -> None:
        plan, timing = node.plan, node.plan.node.timing
        assert timing
        self.node = node
        self.observer = observer
        self.decoders = node.inlets.decoders(timing.item_type)
        self.own_time = routes.own_time(plan)
        self.stampers = stampers_of(node, timing.item_type)
        self.key_codec = plan.inlets[plan.layout.topics[0]].key_codec
        self._manager = StateManager(node, task)
        self._timekeeper = Timekeeper(node, task, self._manager, self)
        # Refusing an item is better than a window whose result cannot be written.
        limits = (outlet.limit - _RESULT_ROOM for outlet in node.outputs.ports.get(MAIN, ()))
        self.entry_limit = min([self._manager.entry_limit, *limits])
        window = timing.waits_for
        overlap = -(-window.size_ms // window.slide_ms) if isinstance(window, Sliding) else 1
        self._longest_pass = _MOST_CHANGES // overlap
        self._lengths = {
            False: self._longest_pass,
            True: self._longest_pass,
        }  # For input, and for what is due.
        self._ways: dict[Way, Way] = {}
        self._reporter = LateReporter(node, task)
        self.hooks = [self._manager, self._timekeeper, self._reporter]

    def take(self, go: Pass, messages: Sequence[Message]) -> None:
        """Fill in the pass. It may stop short, as it must at a watermark. See also `redo`."""
        raise NotImplementedError

    def take_out(self, entries: Entries, entry: bytes, stored: bytes) -> Iterable[Out]:
        """An entry was due, and is deleted. Make the changes that follow at once, and return its outputs.

        The loop may call it too, so it runs no codec and none of the user's code.
        """
        raise NotImplementedError

    def emit(self, outgoing: Out, watermark: int) -> list[Write]:
        raise NotImplementedError

    def redo(self, go: Pass, message: Message) -> Result:
        """For a record with "due" in its envelope: the manual retry of something that was due."""
        try:
            outgoing = from_letter(message.value() or b"[]", self.outgoing)
            go.stage = "encode"
            as_then = replace(go, watermark=NEVER)  # Or an old update would be stamped as a new one.
            return self.result_of(as_then, message, outgoing) or Result(Outcome.FILTERED)
        except StateError as error:
            raise ItemError(str(error), code="state") from error

    def result_of(self, go: Pass, message: Message, outgoing: Iterable[Out]) -> Result | None:
        """`None` if there was nothing to emit."""
        if type(outgoing) is list and len(outgoing) < 2:
            return Result(Outcome.PROCESSED, self.emit(outgoing[0], go.watermark)) if outgoing else None
        made = chain.from_iterable(self.emit(each, go.watermark) for each in outgoing)
        return Result(Outcome.PROCESSED, gathered_writes(made, go.partition.id, message.offset()))

    def due(self, store: Store, entry: bytes, stored: bytes, *, wary: bool) -> Due:
        due = Due(entry, (None, None, 0, None))
        if wary:
            self._describe(store, due)
        return due

    def given_up(self, store: Store, due: Due) -> Changes:
        self._taken_out(entries := Overlay(store), due.entry)
        return entries.changes

    def process(self, continuation: Continuation) -> None:
        item = continuation.item
        if line := self._timekeeper.timelines.get(item.partition.id.number):
            go, failure = self._take_until_failure(line, item.partition, [item.message])
            if failure:
                self._fail(line, continuation, *failure)
            elif go.results:
                continuation.result = go.results[0]._replace(apply=self._applying(line, go))

    def process_batch(self, batch: RecordBatch, messages: Sequence[Message]) -> None:
        partition = batch.partition
        if (line := self._timekeeper.timelines.get(partition.id.number)) is None:
            return
        is_due = partition is line.due
        go, failure = self._take_until_failure(line, partition, messages[: self._lengths[is_due]])
        done, last = RecordBatch(partition, batch.messages, batch.dispositions, None), None
        if failure:
            last = Continuation(Item(partition, messages[len(go.results)]))
            self._fail(line, last, *failure)
        if not isinstance(batch.follower, Following):
            done.extend(go.results)
        else:
            followed, deadline = (
                FollowedPass(batch.follower, batch, self._ways),
                self.node.monotonic() + _FOLLOW_SECONDS,
            )
            followed.follow(go.results, lambda: not followed.done.results or self.node.monotonic() < deadline)
            done, count = followed.done, len(followed.done.results)
            cut = count < len(go.results)
            self._lengths[is_due] = min(2 * (count if cut else self._lengths[is_due]) + 1, self._longest_pass)
            if cut:
                if (again := self._split(line, partition, messages[:count], followed.stuck)) is None:
                    return
                go, last = again, followed.stuck
        if done.results:  # The loop takes them all at once.
            result = done.result_at(-1)
            done.replace(-1, result._replace(apply=self._applying(line, go, result.apply)))
        batch.ways += done.ways
        batch.results += done.results
        batch.failure = last

    def note_mover(self, go: Pass, message: Message, time: int) -> None:
        """This record has moved a watermark that starts here."""
        assert self.own_time
        now, offset = present(self.node.clock), message.offset()
        go.latest = Mover.of(go.partition.id, offset, message.key(), time, self.own_time, now)

    def late(self, go: Pass, message: Message, time: int, watermark: int) -> Result:
        item = Item(go.partition, message)
        go.first_late = go.first_late or Late(
            item.partition.id, item.offset, time, watermark, go.latest or go.mover
        )
        go.late_count += 1
        return late_result(self.node, item, time)

    def shown_key(self, key: bytes | None) -> Any:
        """A key in another format is no reason to lose a result: the record's own key stays exact."""
        if key is None:
            return None
        try:
            return self.key_codec.decode(key)
        except CodecUnavailable:
            raise
        except Exception:
            return key.decode(errors="backslashreplace")

    def _take_until_failure(
        self,
        line: Timeline,
        partition: PartitionState,
        messages: Sequence[Message],
        after: Pass | None = None,
    ) -> tuple[Pass, Failure | None]:
        """A failure spoils the draft, so the records before it go through again."""
        failure, current, store = None, line.watermark, line.agenda.store
        start = Pass(partition, store, current.time, current.mover)
        if after:
            start = Pass(
                partition, Overlay(store, after.changes), after.watermark, after.latest or after.mover
            )
        take = self._fire if partition is line.due else self.take
        while messages:
            go = replace(start, results=[], changes={})
            try:
                take(go, messages)
                go.stage = "state"
                check_sizes(go.changes, self.entry_limit)
            except StateError as error:
                raise NodeFailed(self.node.name, str(error)) from error
            except BaseException as error:
                if go.stage != "state":
                    messages, failure = messages[: len(go.results)], (error, go.stage)
                else:  # Any of them may be at fault.
                    messages = messages[: len(go.results) // 2]
                    failure = None if messages else (error, go.stage)
                continue
            return go, failure if len(go.results) == len(messages) else None
        return start, failure

    def _fire(self, go: Pass, messages: Sequence[Message]) -> None:
        entries, weight, go.stage = Overlay(go.entries), 0, "result"
        for due in cast("Sequence[Due]", messages):
            result = self.result_of(go, due, self._taken_out(entries, due.entry))
            go.results.append(result or UNCOUNTED)
            if result and (weight := weight + weight_of_writes(result.writes)) > BATCH_BYTES:
                break
        go.changes = entries.changes

    def _taken_out(self, entries: Entries, entry: bytes) -> Iterable[Out]:
        if not (stored := entries.get(entry)):
            return []
        entries.put(entry, ABSENT)
        return self.take_out(entries, entry, stored)

    def _describe(self, store: Store, due: Due) -> None:
        outgoing = list(self._taken_out(Overlay(store), due.entry))
        key, time = (outgoing[0].key, outgoing[0].time) if outgoing else (None, time_of(due.entry))
        due.row = to_letter(outgoing), key, time or 1, None

    def _fail(self, line: Timeline, continuation: Continuation, error: BaseException, stage: str) -> None:
        continuation.fail(error, stage)
        if type(due := continuation.item.message) is Due:
            self._describe(line.agenda.store, due)

    def _split(
        self, line: Timeline, partition: PartitionState, final: Sequence[Message], stuck: Continuation | None
    ) -> Pass | None:
        """The pass of those records alone. The item that waits for a stage gets changes of its own."""
        go, _ = self._take_until_failure(line, partition, final)
        if len(go.results) < len(final):
            return None
        if stuck and stuck.error:
            self._fail(line, stuck, stuck.error, "chain")
        elif stuck and stuck.result:
            own, _ = self._take_until_failure(line, partition, [stuck.item.message], after=go)
            if not own.results:
                return None
            stuck.result = stuck.result._replace(apply=self._applying(line, own, stuck.result.apply))
        return go

    def _applying(
        self, line: Timeline, go: Pass, then: Callable[[], None] | None = None
    ) -> Callable[[], None]:
        return partial(self._apply, line, replace(go, results=[]), then)

    def _apply(self, line: Timeline, go: Pass, then: Callable[[], None] | None) -> None:
        line.agenda.apply(go.changes)
        if go.latest:
            line.watermark.passed(go.latest)
        if go.first_late:
            self._reporter.note(go.first_late, go.late_count)
        if then:
            then()
