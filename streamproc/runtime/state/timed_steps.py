"""Steps with state that go by time: timers, a time to live in event time, and `order="event_time"`."""

from collections.abc import Hashable
from functools import partial
from typing import Final

import orjson

from streamproc.model.envelope import ENVELOPE, seal
from streamproc.model.errors import ItemError
from streamproc.model.identity import Due, Released, first_appearance
from streamproc.model.records import Message, Outcome
from streamproc.resilience.evidence import Answers
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.items import UNCOUNTED, UNDECODED, Continuation, Item, Result
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.event_time.lateness import Late, LateReporter, late_result
from streamproc.runtime.event_time.stamps import present, stampers_of
from streamproc.runtime.state.expiry import Expiry
from streamproc.runtime.state.keyed_steps import KeyedPipeline, KeyState
from streamproc.runtime.state.store import Store
from streamproc.runtime.state.timekeeping import KeepsTime, Timekeeper, Timeline
from streamproc.windows.keyed import BEFORE_TIMERS
from streamproc.windows.layout import (
    ABSENT,
    ALARM,
    PENDING,
    PRESENT,
    WINDOW,
    Changes,
    Readable,
    pack_key,
    pack_time,
    time_of,
)
from streamproc.windows.timers import KeyTimers, StoredItem, Timer, is_stored_item, timer_entry, timer_of
from streamproc.windows.watermarks import FLUSH, NEVER, Mover

_ARRIVALS: Final = ()  # Items are stored one by one, so that the watermark moves between them.
_NO_CALL: Final = Answers(0, 0, 1)  # It gives a rate limit's token back.


class TimedPipeline(KeyedPipeline, KeepsTime):
    def __init__(self, node: NodeContext, task: TaskState) -> None:
        super().__init__(node, task)
        self._in_order = node.spec.in_time_order
        self._has_timers = node.plan.node.on_timer is not None
        self._stampers = stampers_of(node, self.steps[0].input_type)
        self._timekeeper = Timekeeper(node, task, self.manager, self)
        self._timelines = self._timekeeper.timelines
        self._reporter = LateReporter(node, task)
        if self.logic.by_event_time:
            self.expiry = Expiry(node, self.manager, self.logic, self._reached)
        self.hooks = [self.manager, self._timekeeper, self.expiry, self._reporter]
        node.inlets.stamp = self._stamp
        if self._in_order:
            task.ordering_key_of = _ordering_key

    def due(self, store: Store, entry: bytes, stored: bytes, *, wary: bool) -> Due:
        if not is_stored_item(entry):
            return _timer(entry)
        key, value, time, headers, origin = StoredItem.of(entry, stored)
        return Due(entry, (value, key, time or 1, headers), origin)

    def given_up(self, store: Store, due: Due) -> Changes:
        if due.origin:
            return {due.entry: ABSENT} | _released(store, due)
        key, name, at = timer_of(due.entry)
        state, _, packed = self.logic.read(store, key, 0).partition(BEFORE_TIMERS)
        if (timers := KeyTimers.unpack(packed)).of(due.entry[:1]).get(name) != at:
            return {}
        del timers.of(due.entry[:1])[name]
        changes = self.logic.write(key, timers.after(state), self.logic.written_at(store, key))
        self.expiry.written(
            next(number for number, each in self.manager.stores.items() if each is store), changes
        )
        return changes | {due.entry: ABSENT}

    def restore(self, continuation: Continuation) -> None:
        if continuation.step != self.timer_step:
            super().restore(continuation)

    def changes_of(self, continuation: Continuation, entries: Readable) -> Changes:
        message, state = continuation.item.message, continuation.state
        changes = super().changes_of(continuation, entries)
        if type(message) is Due:
            changes[message.entry] = ABSENT
        if state is not None and (state.has_timers or type(message) is Due):
            before, after = (
                KeyTimers.unpack(each.partition(BEFORE_TIMERS)[2]) for each in (state.read, state.kept)
            )
            key = message.key() or b""
            changes |= after.changes_since(before, key)
            if type(message) is Due and not message.origin:
                _, name, at = timer_of(message.entry)
                if after.of(message.entry[:1]).get(name) == at:  # It has set itself again.
                    changes[message.entry] = PRESENT
        return changes

    def write_time(self, continuation: Continuation, entries: Readable) -> int:
        if not self.logic.by_event_time:
            return super().write_time(continuation, entries)
        item, time = continuation.item, _own_time(continuation)
        if time == NEVER and (line := self._timelines.get(item.partition.id.number)):
            time = self._watermark(line, item)
        return max(self.logic.written_at(entries, item.message.key()), time)

    def apply(self, partition: PartitionState, message: Message, changes: Changes) -> None:
        line = self._timelines[partition.id.number]
        line.agenda.apply(changes)
        if type(message) is Due and message.origin:
            line.agenda.apply(_released(line.agenda.store, message))
        self.expiry.written(partition.id.number, changes)
        if line.flushing and type(message) is Due and message.origin:
            set_for = [time_of(entry) for entry, value in changes.items() if value and entry[:1] == WINDOW]
            line.watermark.move_to(max(set_for, default=NEVER), FLUSH)

    def begins(self, continuation: Continuation) -> bool:
        """Returns whether it has steps to take. If not, it has ended, failed, or has to wait for a timer."""
        item = continuation.item
        if (line := self._timelines.get(item.partition.id.number)) is None:
            return False
        message, entries, watermark = item.message, self.entries_of(item), self._watermark(line, item)
        if type(message) is Due and not entries.get(message.entry):  # Cancelled, or it has run out of turn.
            continuation.result, continuation.answers = UNCOUNTED, _NO_CALL
            return False
        if "due" in item.envelope:
            self._begin_timer(continuation)
        else:
            self.begin(continuation)
        if continuation.error is None and self._in_order and _ordering_key(message) == _ARRIVALS:
            self._store(continuation, line, watermark)
        elif continuation.error is None and continuation.step < len(self.steps):
            now = _own_time(continuation)
            now = now if self._in_order and now > NEVER else max(now, watermark)
            self.read_state(continuation, now if self.logic.by_event_time else self.now())
            if continuation.error is None and self._has_timers:
                self._look_at_timers(continuation, line, watermark)
        if continuation.result or continuation.ahead:
            continuation.go_to(UNDECODED, [])
            continuation.answers = _NO_CALL
            return False
        return continuation.error is None

    def _begin_timer(self, continuation: Continuation) -> None:
        continuation.timestamp, continuation.delivered = continuation.item.message.timestamp()[1], False
        try:
            if not self._has_timers:
                raise ItemError("the key has a timer, and the node has no on_timer any more", code="timer")
            continuation.go_to(
                self.timer_step, [Timer(**orjson.loads(continuation.item.message.value() or b""))]
            )
        except Exception as error:
            continuation.fail(error, "decode")

    def _look_at_timers(self, continuation: Continuation, line: Timeline, watermark: int) -> None:
        """A key's event timers that are due go before its later items and timers."""
        state: KeyState = continuation.state
        message, state.may_set_timers = continuation.item.message, True
        if not state.has_timers:
            return
        timers, key = state.all_timers(), message.key() or b""
        if first := timers.first(WINDOW):
            entry = timer_entry(WINDOW, key, first[1], first[0])
            in_turn = type(message) is Due and message.entry[:1] == WINDOW
            if entry < message.entry if in_turn else not self._in_order and first[0] < watermark:  # type: ignore[attr-defined]
                continuation.ahead, line.committed = _timer(entry), True
                return
        if type(message) is Due and not message.origin:
            timers.of(message.entry[:1]).pop(timer_of(message.entry)[1], None)
            state.kept = timers.after(state.kept.partition(BEFORE_TIMERS)[0])

    def _store(self, continuation: Continuation, line: Timeline, watermark: int) -> None:
        item, time = continuation.item, continuation.timestamp
        message, partition = item.message, item.partition
        if (key := message.key()) is None:
            # A tombstone that no step takes needs no key. Anything else fails for want of one.
            return None if continuation.step == len(self.steps) else self.read_state(continuation, 0)
        latest = int.from_bytes(self.entries_of(item).get(name := PENDING + pack_key(key)))
        if message.value() is None:  # A tombstone has no time of its own, so it keeps its place in its key.
            time = max(watermark, latest)
        if time < watermark:
            return self._set_aside(continuation, line, watermark)
        headers = message.headers()
        if headers and not partition.own and headers[0][0] == ENVELOPE:
            headers = seal({}, headers)
        stored = StoredItem(key, message.value(), time, headers, first_appearance(partition.id, message, {}))
        continuation.result = UNCOUNTED
        return self.keep(
            continuation, stored.entry(self.node.layout.offset_base) | {name: pack_time(max(time, latest))}
        )

    def _set_aside(self, continuation: Continuation, line: Timeline, watermark: int) -> None:
        item, current = continuation.item, line.watermark
        mover = current.mover
        if (peaks := current.peaks) and watermark > current.time and (top := peaks.before(item.offset)):
            offset, time, key = top
            mover = Mover.of(
                item.partition.id, offset, key, time, peaks.origin.rules, present(self.node.clock)
            )
        late = Late(item.partition.id, item.offset, continuation.timestamp, watermark, mover)
        try:
            writes = late_result(self.node, item, continuation.timestamp).writes
        except Exception as error:
            return continuation.fail(error, "encode")
        continuation.result = Result(Outcome.LATE, writes, partial(self._reporter.note, late, 1))
        return None

    def _watermark(self, line: Timeline, item: Item) -> int:
        """As the items before this one have moved it, also those that have yet to settle."""
        current = line.watermark
        if not item.partition.own and (peaks := current.peaks) and (top := peaks.before(item.offset)):
            return max(current.time, top[1] - peaks.origin.rules.out_of_orderness_ms)
        return current.time

    def _reached(self, number: int) -> int:
        line = self._timelines.get(number)
        return line.reached if line else NEVER

    def _stamp(self, partition: PartitionState, message: Message, value: object) -> int:
        if type(message) is Due:
            return message.row[2]
        topic = self.node.inlets.of(Item(partition, message)).topic if partition.own else partition.id.topic
        time = self._stampers[topic].time_of(value, message.value(), message.timestamp()[1])
        line = None if partition.own or partition.dropped else self._timelines.get(partition.id.number)
        if line and (peaks := line.watermark.peaks) and time > peaks.highest:
            peaks.note((message.offset(), time, message.key()))
        return time


def _own_time(continuation: Continuation) -> int:
    """Its event time. A clock timer has none, and nor has a tombstone that was not stored with one."""
    if type(message := continuation.item.message) is Due:
        return NEVER if message.entry[:1] == ALARM else continuation.timestamp
    return NEVER if message.value() is None else continuation.timestamp


def _released(store: Store, due: Due) -> Changes:
    """The note of a key's last stored item goes with it. Only the loop can tell, as more may arrive."""
    name = PENDING + pack_key(due.key())
    return {name: ABSENT} if int.from_bytes(store.get(name)) < time_of(due.entry) else {}


def _timer(entry: bytes) -> Due:
    key, name, at = timer_of(entry)
    return Due(entry, (orjson.dumps({"name": name, "at": at / 1000}), key, at or 1, None))


def _ordering_key(message: Message) -> Hashable:
    """A manual retry has had its turn, and runs at once. So does an item that was parked."""
    if type(message) in (Due, Released):
        return message.key()
    headers = message.headers()
    retried = headers and headers[0][0] == ENVELOPE and b'"retry":' in (headers[0][1] or b"")
    return message.key() if retried else _ARRIVALS
