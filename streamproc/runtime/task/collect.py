"""Takes what the executor has finished, and settles it."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from streamproc.model.records import Outcome
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.items import PROCESSED, Continuation, Status
from streamproc.runtime.core.jobs import Attempt, ControlJob, RecordBatch, Way
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.core.seams import Operator
from streamproc.runtime.core.spool import Writes
from streamproc.runtime.executors.executor import Executor
from streamproc.runtime.operators.pipeline import goes_on, timeout_error
from streamproc.runtime.task.dispatch import Dispatcher
from streamproc.runtime.task.failures import Failures
from streamproc.runtime.task.gate import Gate
from streamproc.runtime.task.parking import Parking
from streamproc.runtime.task.schedule import Schedule, take_effect
from streamproc.runtime.task.supervisor import Supervisor


class Collector:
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
        dispatcher: Dispatcher,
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
        self._dispatcher = dispatcher
        self._timeout = node.plan.resilience.timeout
        self._releases: list[Callable[[], None]] = []
        self._next_timeout: float | None = None
        self.collected = 0  # Jobs so far.

    def next_at(self) -> float | None:
        return self._next_timeout

    def collect(self, now: float) -> None:
        finished = self._executor.finished
        for _ in range(len(finished)):
            if self._task.outbox.full:  # The rest goes into the next transaction.
                self._task.outbox.urgent = True
                self._task.wake.set()
                break
            job = finished.popleft()
            self.collected += 1
            if job.release:
                self._releases.append(job.release)
            if isinstance(job, ControlJob):
                job.then(job.crash)
                continue
            if job.crash is not None and not job.abandoned:
                raise job.crash
            if isinstance(job, Attempt):
                self._collect_attempt(job, now)
            elif isinstance(job, RecordBatch) and not job.abandoned:
                self._collect_batch(job, now)
            self._dispatcher.forget(job)
        for batch in self._dispatcher.batches:
            if not batch.abandoned:
                self._harvest(batch, now)
        for partition in self._task.partitions.values():
            while (watermark := partition.settle_watermark()) is not None:
                for hook in self._task.hooks:
                    hook.on_watermark(partition, watermark)
        if self._timeout is not None:
            self._time_out(now, self._timeout)

    def take_up(self, continuation: Continuation) -> None:
        """An item whose first attempt was made in the batch of an earlier node of the chain."""
        continuation.item.continuation, now = continuation, self._node.clock.now()
        self._schedule.enter(continuation.item, now)
        self._conclude(Attempt([continuation]), [continuation], now)

    def release_slots(self) -> None:
        """Call it once all that a failure should stop has been recalled."""
        while self._releases:
            self._releases.pop()()

    def drop(self, partition: PartitionState) -> None:
        """Give up the partition's unsettled items. Whatever is still running for it will be ignored."""
        self._dispatcher.recall()
        for job in self._dispatcher.jobs:
            if isinstance(job, RecordBatch) and job.partition is partition:
                job.abandoned = True
            elif isinstance(job, Attempt) and not job.abandoned:
                items = [each.item for each in job.continuations]
                if any(item.partition is partition for item in items):
                    self._schedule.abandon(job)
                    self._executor.interrupt(job)
                    self._schedule.release_all(items)
        self._schedule.drop(partition)

    def _collect_attempt(self, job: Attempt, now: float) -> None:
        if job.abandoned:
            return self._lay_to_rest(job)
        return self._conclude(job, job.continuations, now)

    def _conclude(self, job: Attempt | RecordBatch, continuations: list[Continuation], now: float) -> None:
        if self._gate.exists:
            self._gate.concluded(job, continuations, now)
        if self._task.relay and len(continuations) > 1:
            self._task.relay.tie([each for each in continuations if each.result is not None])
        failed, deferred, outputs = [], [], 0
        for continuation in continuations:
            if continuation.result is not None:
                outputs += continuation.result.outcome is Outcome.PROCESSED
                self._schedule.settle(continuation.item, continuation.result)
            elif continuation.error is not None:
                failed.append(continuation)
            else:
                if ahead := continuation.ahead:
                    continuation.ahead = None
                    self._schedule.put_ahead(ahead, continuation.item, now)
                deferred.append(continuation.item)
                self._schedule.lighten(continuation.item)
        self._supervisor.delivered(outputs)
        if failed:
            self._failures.handle(failed, now)
        if deferred:
            self._schedule.release_all(deferred)

    def _lay_to_rest(self, job: Attempt) -> None:
        """An abandoned call has returned. A retry that has not begun can go on at the step that failed."""
        for continuation in job.continuations if len(job.continuations) == 1 else ():
            if continuation.item.continuation is None and continuation.item.status in (
                Status.BEHIND,
                Status.WAITING,
            ):
                continuation.item.continuation = continuation
                self._schedule.lighten(continuation.item)
        for ghost in job.ghosts:
            self._schedule.leave(ghost)

    def _collect_batch(self, batch: RecordBatch, now: float) -> None:
        self._harvest(batch, now)
        if continuation := batch.failure:
            if self._parking:
                self._parking.pass_by(batch, continuation.item.offset)
            continuation.item.continuation = continuation
            self._schedule.enter(continuation.item, now)
            batch.partition.consume(1)
            self._conclude(batch, [continuation], now)

    def _harvest(self, batch: RecordBatch, now: float) -> None:
        """Settle what the batch has finished so far."""
        start, stop = batch.harvested, len(batch.results)
        if start == stop:
            return
        if self._task.observer:
            self._task.observer.harvesting(batch, start, stop)
        partition, feeder = batch.partition, self._task.feeder
        before = partition.counts[Outcome.PROCESSED]
        if feeder:
            results = list(map(batch.result_at, range(start, stop)))
            partition.count([result.outcome for result in results])
        else:
            self._take(partition, batch.ways[start:stop], batch.results[start:stop])
        batch.harvested = stop
        if self._parking:
            self._parking.pass_by(batch, batch.messages[stop - 1].offset())
        partition.settle_backlog(batch.messages[start:stop])
        self._supervisor.delivered(partition.counts[Outcome.PROCESSED] - before)
        self._gate.harvested(batch, start, stop, now)
        for hook in self._task.hooks:
            hook.harvested(batch, start, stop)
        if feeder:
            for message, result in zip(batch.messages[start:stop], results, strict=True):
                feeder(partition, message, result)

    def _take(self, partition: PartitionState, ways: list[Way | None], results: list[Any]) -> None:
        """Few ways are taken by many items, so those are counted by the way."""
        outbox, outcomes = self._task.outbox, []
        taken = {ways[0]: len(ways)} if ways.count(ways[0]) == len(ways) else Counter(ways)
        if len(taken) == 1 and (way := ways[0]):
            if way.topic:
                outbox.extend(way.topic, results)
        else:
            rows, processed = outbox.rows_for(taken), Outcome.PROCESSED
            for way, result in zip(ways, results, strict=True):
                if way:
                    rows[way].append(result)
                elif result is PROCESSED:  # As most of a window's items are, with no effect of their own.
                    outcomes.append(processed)
                else:
                    take_effect(self._task, partition, result)
                    if result.counted:
                        outcomes.append(result.outcome)
                    if type(result.writes) is Writes:  # What follows it has to be written after it.
                        rows = outbox.rows_for(taken)
        partition.count(outcomes)
        for way, count in taken.items():
            if way:
                partition.count({way.outcome: count})
                partition.stage_counts.update(dict.fromkeys(way.stages, count))

    def _time_out(self, now: float, timeout: float) -> None:
        deadlines = []
        for job in list(self._executor.running):
            if not isinstance(job, Attempt) or job.timed_out or job.abandoned or job.started is None:
                continue
            if now < job.started + timeout:
                deadlines.append(job.started + timeout)
                continue
            error, step = timeout_error(timeout), job.step
            # With a disposition that goes on, the job does so itself, once its call has returned.
            if step is None or not goes_on(step.disposition(error)):
                self._schedule.abandon(job)
                continuations = [Continuation(each.item) for each in job.continuations]
                for continuation, running in zip(continuations, job.continuations, strict=True):
                    continuation.timestamp = running.timestamp  # An error row keeps the item's event time.
                    continuation.fail(error, step or "decode")
                self._gate.concluded(job, continuations, now)
                self._failures.handle(continuations, now)
            job.timed_out = True
            self._executor.interrupt(job)
        self._next_timeout = min(deadlines, default=None)
