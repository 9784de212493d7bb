"""Decides what runs next: attempts at the items that are ready, and runs straight from the backlog."""

import sys
from collections.abc import Sequence
from itertools import islice, takewhile
from typing import Final

from streamproc.model.envelope import is_watermark
from streamproc.model.errors import BreakerOpen, ItemError
from streamproc.model.identity import Due, lasting_offset
from streamproc.model.records import Message
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.due import DuePartition
from streamproc.runtime.core.items import Continuation, Item, Status
from streamproc.runtime.core.jobs import Attempt, Job, RecordBatch
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.core.seams import Operator
from streamproc.runtime.executors.executor import Executor
from streamproc.runtime.task.failures import Failures
from streamproc.runtime.task.gate import Gate
from streamproc.runtime.task.isolation import Isolation
from streamproc.runtime.task.parking import Course, Parking
from streamproc.runtime.task.renewal import Renewal
from streamproc.runtime.task.schedule import Schedule
from streamproc.runtime.task.supervisor import Supervisor
from streamproc.topology.layout import WINDOWED_OR_PARQUET

BATCH_RECORDS: Final = 2000
# Each batch is looked through before it runs. So after one that an item has cut short, the next is short too.
_SHORT_BATCH: Final = 128
# Jobs queued for each slot, so that no slot idles while the loop commits.
_PREFETCH: Final = 3
_FEWEST_QUEUED: Final = 64
_BATCH_SECONDS: Final = 0.05  # After this long, a batch makes way for other jobs.
_UNLIMITED: Final = sys.maxsize


class Dispatcher:
    def __init__(
        self,
        node: NodeContext,
        task: TaskState,
        operator: Operator,
        executor: Executor,
        schedule: Schedule,
        gate: Gate,
        supervisor: Supervisor,
        failures: Failures,
        parking: Parking | None,
        isolation: Isolation,
        renewal: Renewal,
    ) -> None:
        self._node = node
        self._task = task
        self._operator = operator
        self._executor = executor
        self._schedule = schedule
        self._gate = gate
        self._supervisor = supervisor
        self._failures = failures
        self._parking = parking
        self._isolation = isolation
        self._renewal = renewal
        self._has_fast_path = (
            operator.has_fast_path and executor.slots == 1 and node.plan.resilience.timeout is None
        )
        prefetch = max(executor.slots * _PREFETCH, _FEWEST_QUEUED) if operator.batch_size == 1 else 1
        self._most_jobs = executor.slots + prefetch
        self._new: list[Job] = []  # Chosen in this round, and not yet submitted.
        self._batch_due: float | None = None
        self._batch_length = BATCH_RECORDS
        self._rounds = 0
        self.jobs: dict[Job, None] = {}  # The batches and attempts that have not come back, oldest first.
        self.batches: list[RecordBatch] = []  # The batches among them.

    @property
    def busy(self) -> bool:
        return self._renewal.under_way or any(not job.abandoned for job in self.jobs)

    def next_at(self) -> float | None:
        return self._renewal.next_at or self._batch_due

    def dispatch(self, now: float) -> None:
        self._batch_due = None
        self._gate.begin_round()
        moved = self._gate.has_moved()
        if moved:
            self.recall()
        self._failures.review(now, breaker_moved=moved, busy=self.busy)
        self._renewal.tick(now, self.jobs, suspended=bool(self._supervisor.why_suspended()))
        self._schedule.release_due(now)
        if self._parking:
            self._parking.relieve()
        relay = self._task.relay
        stride = self._isolation.allowance(busy=self.busy or bool(relay and relay.holding))
        try:
            if not (self._supervisor.why_suspended() or self._renewal.under_way):
                self._choose(now, stride)
        except BreakerOpen as refusal:
            self._supervisor.fail(refusal)
        if self._supervisor.why_suspended():
            self.recall()
        if stride is not None:
            self._isolation.begin_stride(self._new)
        if self._new:
            new, self._new = self._new, []
            self._executor.submit(new)
        self._share_the_thread()

    def recall(self) -> None:
        """Take back what has not begun, and ask runs to end."""
        recalled, self._new = [*self._executor.recall(), *self._new], []
        for job in reversed(recalled):
            self.forget(job)
            if isinstance(job, Attempt):
                self._schedule.release_all([each.item for each in job.continuations])
        for batch in self.batches:
            batch.stopped = True

    def forget(self, job: Job) -> None:
        del self.jobs[job]
        if job.ticket:
            self._gate.give_back(job)
        if isinstance(job, RecordBatch):
            self.batches.remove(job)
            job.partition.key_queues.in_batch = False
            reached = len(job.results) if job.failure else self._batch_length
            self._batch_length = min(max(4 * reached, _SHORT_BATCH), BATCH_RECORDS)

    def _choose(self, now: float, stride: int | None) -> None:
        budget = _UNLIMITED if stride is None else stride
        for hook in self._task.hooks:
            if (allowance := hook.allowance()) is not None:
                budget = min(budget, allowance - sum(map(_size, self.jobs)))
        most_jobs = self._most_jobs if self._gate.unhindered else self._executor.slots
        fast = self._has_fast_path and self._gate.unhindered and stride != 1 and not self._renewal.is_needed()
        partitions = self._movable_partitions()
        wanted = (most_jobs - len(self.jobs)) * self._operator.batch_size - len(self._schedule.ready)
        if not self._gate.closed and all(map(_tries, self._schedule.ready)):
            wanted = max(wanted, 1)  # A probe needs an item that has not failed yet.
        for place, partition in enumerate(partitions):
            share = _UNLIMITED if fast else -(-wanted // (len(partitions) - place))
            wanted -= self._admit(partition, share, now, fast=fast)
        if self._operator.batch_size == 1 and not self._gate.exists:
            budget -= self._start_each(min(len(self._schedule.ready), budget, most_jobs - len(self.jobs)))
        while self._schedule.ready and budget > 0 and len(self.jobs) < most_jobs:
            if not (started := self._start_attempt(now, budget)):
                break
            budget -= started
        for partition in partitions if fast and self._renewal.has_resources else ():
            if (
                budget > 0
                and partition.backlog
                and not partition.stalled
                and not partition.key_queues.in_batch
            ):
                budget -= self._start_batch(partition, now, min(budget, self._batch_length))

    def _movable_partitions(self) -> list[PartitionState]:
        """Those with a backlog that may move. They take turns at being first, but input yields to timers."""
        hooks, everything = self._task.hooks, self._task.all_partitions()
        partitions: list[PartitionState] = []
        taken = set()
        # A decoded value may be many times its record, so a backlog that fits can yet be too much to run.
        kept = [partition.kept_bytes for partition in everything]
        most_kept = sum(kept) // len(kept) if sum(kept) >= self._node.plan.max_buffer_bytes else _UNLIMITED
        for partition in everything:
            if partition.backlog and not partition.key_queues.in_batch and partition.id.number not in taken:
                may_start = partition.committed and all(each.ready(partition) for each in hooks)
                partition.stalled = not may_start or partition.kept_bytes >= most_kept
                if not partition.stalled:
                    partitions.append(partition)
                    if type(partition) is DuePartition and partition.window.has_room_for(partition.end):
                        taken.add(partition.id.number)
        self._rounds += 1
        first = self._rounds % len(partitions) if partitions else 0
        return partitions[first:] + partitions[:first]

    def _admit(self, partition: PartitionState, wanted: int, now: float, *, fast: bool) -> int:
        """Move records into the window until `wanted` are ready, or a batch could take the next one."""
        schedule, window, serial = self._schedule, partition.window, self._waits_at_watermarks(partition)
        taken = ready = 0
        parking, aside = self._parking, []
        if fast and self._node.plan.node.on_timer and (schedule.ready or len(self.jobs) > len(self.batches)):
            partition.stalled = True  # What has yielded to a timer goes first, as it moves the watermark.
            return 0
        for message in partition.backlog:
            if ready >= wanted:
                break
            if (serial and partition.watermarks) or not window.has_room_for(message.offset()):
                partition.stalled = True
                break
            course = parking.course_of(partition, message) if parking else None
            if course is Course.ASIDE and type(message) is not Due:
                partition.pass_over(message)
                aside.append(message)
                taken += 1
                continue
            item = Item(partition, message)
            if parking and course is Course.ASIDE:  # Its entry has to go, which the hooks see to.
                schedule.enter(item, now)
                parking.park([item])
            elif is_watermark(item.envelope):
                window.enter(item.offset)
                partition.watermarks.append((item.offset, item.envelope))
                self._task.wake.set()
            elif partition.detector.suspicion.strikes and partition.detector.is_poison_pill(
                lasting_offset(message)
            ):
                self._fail_poison_pill(item, now)
            elif item.offset in partition.refused:
                self._fail_unrun(item, partition.refused.pop(item.offset), "write", now)
            elif fast and course is not Course.AWAITED and self._suits_a_batch(partition, message):
                break
            elif fast and partition.key_queues.queues and self._node.kind in WINDOWED_OR_PARQUET:
                partition.stalled = True  # It could only queue, and then all after it would run one by one.
                break
            elif schedule.enter(item, now):
                item.status = Status.READY
                schedule.ready.append(item)
                ready += 1
            taken += 1
        if parking and aside:
            parking.set_aside(partition, aside)
        partition.consume(taken)
        return ready

    def _waits_at_watermarks(self, partition: PartitionState) -> bool:
        """State meets items and watermarks in order. But where none is late, no key waits for another."""
        plan, node = self._node.plan, self._node.plan.node
        if node.stateful and node.is_transform and not (node.timing and node.timing.has_late_items):
            return not partition.kept_bytes and plan.concurrency == 1
        return node.stateful

    def _suits_a_batch(self, partition: PartitionState, message: Message) -> bool:
        return not (
            partition.window.is_inherited(message.offset())
            or message.offset() in partition.attempts
            or message.offset() in partition.refused
            or self._schedule.ordering_key_of(message) in partition.key_queues.queues
        )

    def _fail_unrun(self, item: Item, error: ItemError, stage: str, now: float) -> None:
        self._schedule.enter(item, now)
        continuation = Continuation(item)
        continuation.fail(error, stage)
        self._failures.handle([continuation], now)

    def _fail_poison_pill(self, item: Item, now: float) -> None:
        error = ItemError("the process died each time that it ran this item", code="killed")
        self._fail_unrun(item, error, "process", now)
        if item.status is not Status.READY:  # That would be the node's failure, and the verdict stands.
            self._isolation.pill_found()

    def _start_batch(self, partition: PartitionState, now: float, length: int) -> int:
        messages, passed = partition.backlog[:length], None
        if self._parking:
            messages, passed = self._parking.split(partition, messages)
        if partition.key_queues.queues or partition.attempts or partition.refused:
            messages = list(takewhile(lambda message: self._suits_a_batch(partition, message), messages))
        while messages and not partition.window.has_room_for(messages[-1].offset()):
            del messages[len(messages) // 2 :]
        batch = RecordBatch(partition, messages, self._node.dispositions, self._operator.following)
        if not messages or not self._gate.admit(batch, now):
            return 0
        partition.key_queues.in_batch = True
        batch.scope, batch.passed = self._renewal.scope, passed
        self.jobs[batch] = None
        self.batches.append(batch)
        self._new.append(batch)
        return len(messages)

    def _start_each(self, count: int) -> int:
        """With nothing to ask first, an attempt for each of the next ready items."""
        take = self._schedule.ready.popleft
        jobs = [Attempt([take().begin_attempt()]) for _ in range(count)]
        self.jobs |= dict.fromkeys(jobs)
        self._new += jobs
        return len(jobs)

    def _start_attempt(self, now: float, budget: int) -> int:
        ready, gate = self._schedule.ready, self._gate
        if gate.meter and gate.meter.is_pricing(self.jobs):
            return 0
        if not gate.closed:  # So that one poison item cannot keep the breaker open.
            ready.remove(least_tried := min(ready, key=_tries))
            ready.appendleft(least_tried)
        if self._renewal.is_needed(ready[0]):
            self._renewal.begin(now, _tries(ready[0]), ready, self.jobs, self.recall)
            return 0
        # In a batch, one bad item would fail a probe, or a good suspect's last attempt.
        alone = self._operator.batch_size == 1 or ready[0].is_suspect or (gate.refunds and not gate.closed)
        items = [ready[0]] if alone else self._gather(now, budget)
        job = Attempt([])
        if gate.meter and (pricing := gate.meter.pricing(items, ready, budget)):
            job, items = pricing
        elif not items or (gate.exists and not gate.admit(job, now, _tries(ready[0]), ready, items)):
            return 0
        job.scope = self._renewal.scope
        for item in items:
            if item.status is Status.READY:
                ready.popleft()
            item.scope = job.scope
            gate.begin(job, item)
            job.continuations.append(item.begin_attempt())
        self.jobs[job] = None
        self._new.append(job)
        return len(items)

    def _gather(self, now: float, budget: int) -> Sequence[Item]:
        """A batch, if one is full or has waited long enough. It may hold several items of a key."""
        size = min(self._operator.batch_size, budget)
        half = self._schedule.ready[0].half

        def joins(item: Item) -> bool:
            return item.half is half and not item.is_suspect

        items = list(takewhile(joins, islice(self._schedule.ready, size)))
        for first in items[:]:
            if len(items) == size:
                break
            followers = first.partition.key_queues.behind_first(first.ordering_key, size - len(items))
            items += takewhile(lambda item: item.status is Status.BEHIND and joins(item), followers)
        if self._gate.meter:
            items, size = self._gate.meter.cut(items, size)
        due = min(item.since for item in items) + self._operator.batch_wait
        if len(items) < size and now < due and not any(item.partition.stalled for item in items):
            self._batch_due = due
            return ()
        return sorted(items, key=lambda item: (item.partition.id, item.offset))

    def _share_the_thread(self) -> None:
        if self._has_fast_path and self._executor.contended:
            for batch in self.batches:
                if batch.began and self._node.monotonic() - batch.began > _BATCH_SECONDS:
                    batch.stopped = True


def _tries(item: Item) -> int:
    return item.account.tries if item.account else 0


def _size(job: Job) -> int:
    if isinstance(job, RecordBatch):
        return len(job.messages) - job.harvested
    return len(job.continuations) if isinstance(job, Attempt) and not job.abandoned else 0
