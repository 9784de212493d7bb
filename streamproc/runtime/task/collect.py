"""Takes what the executor has finished, and settles it."""

from collections.abc import Callable
from typing import cast

from streamproc.model.records import Outcome, Row
from streamproc.runtime.core.context import Host
from streamproc.runtime.core.items import Flow, Result, Status, Write
from streamproc.runtime.core.jobs import Attempt, Run, Task
from streamproc.runtime.core.partition import Lane
from streamproc.runtime.core.seams import Operator
from streamproc.runtime.executors.executor import Executor
from streamproc.runtime.operators.pipeline import goes_on, timeout_error
from streamproc.runtime.task.dispatch import Dispatcher
from streamproc.runtime.task.failures import Failures
from streamproc.runtime.task.gate import Gate
from streamproc.runtime.task.schedule import Schedule
from streamproc.runtime.task.supervisor import Supervisor


class Collector:
    def __init__(
        self,
        host: Host,
        operator: Operator,
        executor: Executor,
        schedule: Schedule,
        gate: Gate,
        supervisor: Supervisor,
        failures: Failures,
        dispatcher: Dispatcher,
    ) -> None:
        self._host = host
        self._operator = operator
        self._executor = executor
        self._schedule = schedule
        self._gate = gate
        self._supervisor = supervisor
        self._failures = failures
        self._dispatcher = dispatcher
        self._timeout = host.plan.resilience.timeout
        self._parked: list[Callable[[], None]] = []
        self._next_timeout: float | None = None
        self.collected = 0  # Jobs so far.

    def next_at(self) -> float | None:
        return self._next_timeout

    def collect(self, now: float) -> None:
        finished = self._executor.finished
        for _ in range(len(finished)):
            job = finished.popleft()
            self.collected += 1
            if job.release:
                self._parked.append(job.release)
            if isinstance(job, Task):
                job.then(job.crash)
                continue
            if job.crash is not None and not job.abandoned:
                raise job.crash
            if isinstance(job, Attempt):
                self._collect_attempt(job, now)
            elif isinstance(job, Run) and not job.abandoned:
                self._collect_run(job, now)
            self._dispatcher.forget(job)
        for lane in self._host.lanes.values():
            if lane.track.run and lane.track.run.lane is lane:
                self._harvest(lane.track.run, now)
            self._pass_marks(lane)
        if self._timeout is not None:
            self._time_out(now, self._timeout)

    def release_slots(self) -> None:
        """Call it once all that a failure should stop has been recalled."""
        while self._parked:
            self._parked.pop()()

    def drop(self, lane: Lane) -> None:
        """Give up the lane's unsettled items. Whatever is still running for it will be ignored."""
        self._dispatcher.recall()
        for job in self._dispatcher.jobs:
            if isinstance(job, Run) and job.lane is lane:
                job.abandoned = True
            elif isinstance(job, Attempt) and not job.abandoned:
                items = [flow.item for flow in job.flows]
                if any(item.lane is lane for item in items):
                    self._schedule.abandon(job)
                    self._executor.interrupt(job)
                    self._schedule.release_all(items)
        self._schedule.drop(lane)

    def _collect_attempt(self, job: Attempt, now: float) -> None:
        if job.abandoned:
            return self._lay_to_rest(job)
        return self._conclude(job, job.flows, now)

    def _conclude(self, job: Attempt | Run, flows: list[Flow], now: float) -> None:
        failed, held_back, outputs = [], [], 0
        for flow in flows:
            if flow.result is not None:
                outputs += flow.result.outcome is Outcome.PROCESSED
                self._schedule.settle(flow.item, flow.result)
            elif flow.error is not None:
                failed.append(flow)
            else:
                held_back.append(flow.item)
        self._supervisor.delivered(outputs)
        if failed:
            self._failures.handle(job, failed, now)
        if job.ticket:
            self._gate.finished(job, [flow for flow in flows if flow.result is not None], now)
        if held_back:
            self._schedule.release_all(held_back)

    def _lay_to_rest(self, job: Attempt) -> None:
        """An abandoned call has returned. A retry that has not begun can go on at the step that failed."""
        for flow in job.flows if len(job.flows) == 1 else ():
            if flow.item.flow is None and flow.item.status in (Status.BEHIND, Status.WAITING):
                flow.item.flow = flow
        for ghost in job.ghosts:
            self._schedule.leave(ghost)

    def _collect_run(self, run: Run, now: float) -> None:
        self._harvest(run, now)
        if flow := run.failure:
            flow.item.flow = flow
            self._schedule.enter(flow.item, now)
            run.lane.consume(1)
            self._conclude(run, [flow], now)

    def _harvest(self, run: Run, now: float) -> None:
        """Settle what the run has finished so far."""
        start, stop = run.harvested, len(run.results)
        if start == stop:
            return
        if self._host.observer:
            self._host.observer.harvesting(run, start, stop)
        lane, outbox, results = run.lane, self._host.outbox, run.results[start:stop]
        before = lane.counts[Outcome.PROCESSED]
        if run.plain:
            outbox.extend(self._operator.topic, cast("list[Row]", results))
            lane.counts[Outcome.PROCESSED] += len(results)
        else:
            self._take_mixed(lane, results)
        run.harvested = stop
        lane.window.settle_through(run.messages[stop - 1].offset())
        lane.bytes -= sum(map(len, run.messages[start:stop]))
        lane.consume(stop - start)
        lane.changed = True
        self._supervisor.delivered(lane.counts[Outcome.PROCESSED] - before)
        self._gate.succeeded(run, now, stop - start)
        for participant in self._host.participants:
            participant.harvested(run, start, stop)

    def _take_mixed(self, lane: Lane, results: list[Row | Result]) -> None:
        writes: list[Write] = []
        topic, outcomes = self._operator.topic, []
        for result in results:
            if type(result) is Result:
                if result.apply:
                    result.apply()
                writes += result.writes
                outcomes.append(result.outcome)
            else:
                writes.append((topic, cast("Row", result)))
                outcomes.append(Outcome.PROCESSED)
        self._host.outbox.add(writes)
        lane.counts.update(outcomes)

    def _pass_marks(self, lane: Lane) -> None:
        while lane.marks and lane.window.offset == lane.marks[0][0]:
            offset, mark = lane.marks.popleft()
            lane.window.settle(offset)
            lane.changed = True
            for participant in self._host.participants:
                participant.mark(lane, mark)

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
                flows = [Flow(flow.item) for flow in job.flows]
                for flow, running in zip(flows, job.flows, strict=True):
                    flow.timestamp = running.timestamp  # An error row keeps the item's event time.
                    flow.fail(error, step or "decode")
                self._failures.handle(job, flows, now)
            job.timed_out = True
            self._executor.interrupt(job)
        self._next_timeout = min(deadlines, default=None)
