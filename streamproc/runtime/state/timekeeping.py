"""In a node that keeps time: moves the watermarks, and makes an item of each entry that falls due."""

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any, Final

from streamproc.metadata.counts import TIMERS, stored_outcomes, timer_counts
from streamproc.metadata.extra import ALARM_AT, BUSY, FLUSHED
from streamproc.model.envelope import Envelope
from streamproc.model.identity import FIRST_DUE, Due
from streamproc.model.records import Outcome
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.due import DuePartition
from streamproc.runtime.core.items import PARKED, PROCESSED, Item, Result
from streamproc.runtime.core.jobs import RecordBatch
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.core.seams import BATCH_BYTES, CommitHook
from streamproc.runtime.event_time import routes
from streamproc.runtime.event_time.emitter import TIME, WATERMARKS, WatermarkEmitter, watermark_readers
from streamproc.runtime.event_time.stamps import present
from streamproc.runtime.state.agenda import NO_TIME, Agenda
from streamproc.runtime.state.manager import StateManager
from streamproc.runtime.state.store import Store
from streamproc.runtime.state.watermark import PartitionWatermark
from streamproc.windows.layout import ALARM, DEADLINE, WINDOW, Changes
from streamproc.windows.watermarks import FLUSH, NEVER, Ends, Origin, Progress, Upstream, Watermark

_FLUSHING: Final = "flushing"  # In a checkpoint's `extra`: a flush has moved the watermark, and is not over.
_MOST_WAITING = 2000  # Items that are due and have yet to start, of all partitions together.
_NUMBERS_EACH: Final = 2**40  # For the items of one `DuePartition`, so that no later one repeats them.
_OUTCOMES: Final = [outcome for outcome in Outcome if outcome is not Outcome.LATE]
_GIVEN_UP: Final = frozenset({Outcome.SKIPPED, Outcome.ERROR_ROW, Outcome.DEAD_LETTERED})


class KeepsTime:
    """An operator whose entries fall due. The loop calls these, and they run none of the user's code."""

    flushes_alarms = False  # Whether a flush also brings out what waits for the clock.

    def due(self, store: Store, entry: bytes, stored: bytes, *, wary: bool) -> Due:
        """The entry's item. If `wary`, it may be given up without running, and has to describe itself now."""
        raise NotImplementedError

    def given_up(self, store: Store, due: Due) -> Changes:
        """The item has failed for good. What takes its entry out of the store."""
        raise NotImplementedError

    def onward(self, time: int) -> int:
        """The watermark for the nodes behind, once nothing is left to do up to this one."""
        return time


class Timeline:
    """One partition number, from when its store is ready."""

    def __init__(self, watermark: PartitionWatermark, agenda: Agenda, due: DuePartition) -> None:
        self.watermark = watermark
        self.agenda = agenda
        self.due = due
        self.flushing = bool(due.home.extra.get(_FLUSHING))
        self.fired: Counter[Outcome] = Counter()  # Since the last commit.
        self.looked_at = NEVER  # The watermark, when entries were last taken...
        self.position = -1  # ...how far the input had come...
        self.committed = True  # ...and whether there has been a commit since.

    @property
    def reached(self) -> int:
        """The watermark, as far as no output is still to come from before it."""
        return min(self.watermark.time, self.agenda.first_unsettled(WINDOW) - 1)

    @property
    def behind(self) -> bool:
        """Whether the watermark has passed an entry that has yet to settle."""
        return min(map(self.agenda.first_unsettled, (WINDOW, DEADLINE))) <= self.watermark.time


class Timekeeper(CommitHook):
    saves_much = True

    def __init__(
        self, node: NodeContext, task: TaskState, manager: StateManager, operator: KeepsTime
    ) -> None:
        plan = node.services.plan
        self._node = node
        self._task = task
        self._manager = manager
        self._operator = operator
        self._rules = routes.own_time(node.plan)
        self._ends = Ends(routes.windows_from(plan, node.plan))
        self._writers = routes.writers_to(plan, node.plan)
        self._readers = watermark_readers(node)
        self._what = "timers and stored items" if node.plan.node.is_transform else "windows"
        self._may_hint = node.services.settings.until_done and not node.services.settings.flush
        self._suspended = False
        self._next_number = FIRST_DUE
        self._watermarks: dict[int, PartitionWatermark] = {}
        self._uncommitted: Counter[Outcome] = Counter()
        self._totals: Counter[Outcome] = Counter()  # What this worker has committed.
        self.timelines: dict[int, Timeline] = {}  # As with the stores, the executor needs no lock.

    def assigned(self, partition: PartitionState) -> None:
        if partition.own:
            saved = Progress(*partition.extra.get(TIME, ()))
            source = (
                Origin(self._rules, self._ends, saved.time)
                if self._rules
                else Upstream(self._writers, partition.extra.get(WATERMARKS))
            )
            # It says everything anew, as a deploy may have changed who listens.
            said = Progress(idle=saved.idle)
            emitter = WatermarkEmitter(self._node, self._task, self._readers, partition.id, said)
            self._watermarks[partition.id.number] = PartitionWatermark(partition, source, emitter)

    def dropped(self, partition: PartitionState, *, clean: bool) -> None:
        node, line = self._node, self.timelines.pop(partition.id.number, None)
        unflushed = clean and node.stopping and node.services.flushes.ends_of(node.name) is None
        if self._may_hint and unflushed and line and self._has_unflushed(line.agenda):
            self._may_hint = False
            node.log.info(
                'node "%s" keeps %s open for later input; --flush closes them', node.name, self._what
            )
        if partition.own:
            self._watermarks.pop(partition.id.number, None)
        elif watermark := self._watermarks.get(partition.id.number):
            watermark.forget_peaks()

    def ready(self, partition: PartitionState) -> bool:
        line = self.timelines.get(number := partition.id.number)
        return line is not None and (partition is line.due or not (line.flushing or self._owes_flush(number)))

    @property
    def busy(self) -> bool:
        now = self._clock_time()
        return any(self._may_take(line) and self._due_indexes(line, now) for line in self.timelines.values())

    def next_at(self) -> float | None:
        sources = (watermark.source for watermark in self._watermarks.values())
        times = [each.next_at for each in sources if isinstance(each, Origin) and each.next_at]
        now = self._clock_time()
        for line in self.timelines.values():
            if now < (alarm := line.agenda.next_time(ALARM)) < NO_TIME:
                times.append(alarm / 1000)
        return min(times, default=None)

    def on_watermark(self, partition: PartitionState, watermark: Envelope) -> None:
        current = self._watermarks[partition.id.number]
        if isinstance(current.source, Upstream):
            current.source.note(Watermark.from_envelope(watermark))
            current.follow_source()
        self._task.wake.set()

    def tick(self, now: float, *, suspended: bool) -> None:
        self._suspended = suspended
        for number, current in list(self._watermarks.items()):
            line, partitions = self.timelines.get(number) or self._begin(number), self._inputs(number)
            if isinstance(current.source, Origin):
                current.catch_up(partitions[0], present(self._node.clock))
                if current.source.rules.idle_timeout or current.idle:
                    drained = (
                        bool(line) and not suspended and all(partition.drained for partition in partitions)
                    )
                    current.source.observe(now, sum(each.end for each in partitions), drained=drained)
                    current.follow_source()
            if line:
                if line.flushing or self._owes_flush(number):
                    self._flush(line, partitions)
                if self._may_take(line) and not self._task.outbox.urgent:
                    self._take(line, partitions)

    def settled(self, item: Item, result: Result) -> None:
        if type(due := item.message) is Due:
            line = self.timelines[item.partition.id.number]
            if result.outcome in _GIVEN_UP or result is PARKED:
                line.agenda.apply(self._operator.given_up(line.agenda.store, due))
            self._count(line, [(due, result)])

    def harvested(self, batch: RecordBatch, start: int, stop: int) -> None:
        if type(batch.partition) is DuePartition:
            ended = zip(batch.ways[start:stop], batch.results[start:stop], strict=True)
            results = (PROCESSED if way else result for way, result in ended)  # Only a window's has a way.
            settled: Any = zip(batch.messages[start:stop], results, strict=True)
            self._count(self.timelines[batch.partition.id.number], settled)

    def prepare(self) -> None:
        for number, current in self._watermarks.items():
            if line := self.timelines.get(number):
                current.catch_up(self._inputs(number)[0], present(self._node.clock))
                self._save(line)
                reached, alarm = line.reached, line.agenda.first_unsettled(ALARM)
                if self._node.plan.node.is_transform and alarm <= self._clock_time():
                    reached = min(reached, alarm)  # A clock timer's output has that timestamp.
                # An idle partition is not waited for, which it has to be while outputs are still to come.
                if self._may_speak(number) and not (current.idle and reached < current.time):
                    current.emitter.emit(
                        Progress(self._operator.onward(reached), current.idle), current.mover
                    )
            current.save()

    def committed(self) -> None:
        self._totals, self._uncommitted = self._totals + self._uncommitted, Counter()
        for line in self.timelines.values():
            line.committed = True

    def rolled_back(self) -> None:
        self._uncommitted.clear()

    def report(self) -> Mapping[str, Any]:
        facts: dict[str, Any] = {"timers": {each.value: self._totals[each] for each in _OUTCOMES}}
        if not self._watermarks:
            return facts
        number, current = min(self._watermarks.items(), key=lambda each: (each[1].idle, each[1].time))
        if current.time > NEVER:
            facts["watermark"] = current.time / 1000
        timing = self._node.plan.node.timing
        if timing and timing.waits_for and (holder := self._holder(number, current)):
            reached = datetime.fromtimestamp(max(current.time, 0) // 1000, UTC)
            how_far = (
                f"is at {reached:%Y-%m-%dT%H:%M:%SZ}" if current.time > NEVER else "has no watermark yet"
            )
            facts["note"] = facts["watermark_note"] = f"{self._what} wait for {holder}, which {how_far}"
        return facts

    def _begin(self, number: int) -> Timeline | None:
        if (store := self._manager.stores.get(number)) is None:
            return None
        watermark, limit = self._watermarks[number], self._node.plan.resilience.node_restart.max_replay_window
        self._task.due[number] = due = DuePartition(watermark.home, limit, self._next_number)
        self._next_number += _NUMBERS_EACH
        self.timelines[number] = line = Timeline(watermark, Agenda(store), due)
        self._save(line)
        return line

    def _inputs(self, number: int) -> list[PartitionState]:
        return self._manager.partitions_of(number)

    def _clock_time(self) -> int:
        return int(self._node.clock.now() * 1000 + 0.001)  # A float may lie a hair under its millisecond.

    def _may_speak(self, number: int) -> bool:
        """Not while a new chain waits for the partition's earlier outputs to leave the stages' topics."""
        others = [hook for hook in self._task.hooks if hook is not self] if self._node.plan.stages else ()
        return all(hook.ready(partition) for hook in others for partition in self._inputs(number))

    def _may_take(self, line: Timeline) -> bool:
        due = line.due
        if self._suspended or self._node.stopping or due.backlog or due.key_queues.in_batch:
            return False
        return due.home.committed is not None and self._may_speak(due.id.number) and min(self._room()) > 0

    def _room(self) -> tuple[int, int]:
        """In items and in bytes."""
        moving = [due for due in self._task.due.values() if due.backlog and not due.stalled]
        return _MOST_WAITING - sum(len(due.backlog) for due in moving), BATCH_BYTES - sum(
            due.bytes for due in moving
        )

    def _due_indexes(self, line: Timeline, now: int) -> dict[bytes, int]:
        """Those that may have an entry to take, each with its time."""
        time, flushed = line.watermark.time, line.flushing and self._operator.flushes_alarms
        times = {WINDOW: time, DEADLINE: time, ALARM: NO_TIME - 1 if flushed else now}
        return {index: until for index, until in times.items() if line.agenda.next_time(index) <= until}

    def _take(self, line: Timeline, partitions: list[PartitionState]) -> None:
        """A look into the store is slow, and input needs its turn. Beside input, once a commit will do."""
        if not (indexes := self._due_indexes(line, self._clock_time())):
            return
        position = sum(each.end - len(each.backlog) for each in partitions)
        has_input = any(each.backlog and not each.stalled for each in partitions)
        if has_input and not (line.committed and position != line.position):
            overdue = (index for index in indexes if index != ALARM)
            indexes = {
                index: indexes[index] for index in overdue if line.agenda.next_time(index) <= line.looked_at
            }
            if not indexes:
                return
        line.looked_at, line.position, line.committed = line.watermark.time, position, False
        agenda, due, wary = line.agenda, self._operator.due, bool(line.due.detector.stride)
        for index, until in indexes.items():
            found = agenda.take(index, until, *self._room())
            line.due.take_in([due(agenda.store, entry, stored, wary=wary) for entry, stored in found])
        number = line.due.id.number
        self._watermarks[number] = self._watermarks.pop(number)  # The others come first next time.
        if not line.due.backlog:
            self._save(line)

    def _count(self, line: Timeline, settled: Iterable[tuple[Due, Result]]) -> None:
        """An item that has waited counts as its input's. Timers and windows are counted apart."""
        released = []
        for due, result in settled:
            line.agenda.taken.discard(due.entry)
            if result.counted and due.origin:
                released.append(result.outcome)
            elif result.counted:
                line.fired[result.outcome] += 1
        line.due.home.count(released)

    def _save(self, line: Timeline) -> None:
        home, alarm = line.due.home, line.agenda.first_unsettled(ALARM)
        home.save(BUSY, int(line.flushing or line.behind))
        home.save(ALARM_AT, alarm if alarm < NO_TIME else None)
        if line.fired:
            home.save(TIMERS, stored_outcomes(timer_counts(home.extra) + line.fired))
            self._uncommitted += line.fired
            line.fired.clear()

    def _flush(self, line: Timeline, partitions: list[PartitionState]) -> None:
        """It moves time on only as far as what is pending."""
        agenda, home = line.agenda, line.due.home
        if home.key_queues.in_batch or line.behind or any(each.items for each in partitions):
            return
        if not line.flushing:
            line.flushing = True
            line.watermark.move_to(agenda.last_time(WINDOW), FLUSH)
            home.save(_FLUSHING, 1)
            self._task.outbox.urgent = True  # Or a timer that kills the process would leave no trace.
        if not (line.behind or (self._operator.flushes_alarms and agenda.first_unsettled(ALARM) < NO_TIME)):
            line.flushing = False
            home.save(_FLUSHING, None)
            for partition in partitions:
                partition.save(FLUSHED, partition.window.offset)

    def _owes_flush(self, number: int) -> bool:
        if not (ends := self._node.services.flushes.ends_of(self._node.name)):
            return False
        partitions = self._inputs(number)
        return all(each.window.offset >= ends[each.id] for each in partitions) and any(
            each.extra.get(FLUSHED, -1) < ends[each.id] for each in partitions
        )

    def _has_unflushed(self, agenda: Agenda) -> bool:
        indexes = (WINDOW, ALARM) if self._operator.flushes_alarms else (WINDOW,)
        return any(agenda.last_time(index) >= 0 for index in indexes)

    def _holder(self, number: int, current: PartitionWatermark) -> str | None:
        if current.idle or not (partitions := self._inputs(number)):
            return None
        if isinstance(current.source, Origin):
            return str(partitions[0].id)
        if not (slowest := current.source.slowest()):
            return None
        writer = self._writers[slowest[0]]
        topic = slowest[0].partition(":")[2] or writer.layout.topics[0]
        return f'source "{writer.name}"' if writer.node.kind == "source" else f"{topic}[{slowest[1]}]"
