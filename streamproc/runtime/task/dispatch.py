"""Decides what runs next: attempts at the items that are ready, and runs straight from the backlog."""

import sys
import time
from collections.abc import Sequence
from itertools import islice, takewhile
from typing import Final

from streamproc.model.errors import BreakerOpen, ItemError
from streamproc.model.records import Message
from streamproc.runtime.core.context import Host
from streamproc.runtime.core.items import Flow, Item, Status
from streamproc.runtime.core.jobs import Attempt, Job, Run
from streamproc.runtime.core.partition import Lane
from streamproc.runtime.core.seams import Operator
from streamproc.runtime.executors.executor import Executor
from streamproc.runtime.task.failures import Failures
from streamproc.runtime.task.gate import Gate
from streamproc.runtime.task.isolation import Isolation
from streamproc.runtime.task.schedule import Schedule
from streamproc.runtime.task.supervisor import Supervisor

RUN_LENGTH: Final = 2000
# Jobs queued for each slot, so that no slot idles while the loop commits.
_PREFETCH: Final = 3
_FEWEST_QUEUED: Final = 64
_RUN_SECONDS: Final = 0.05  # After this long, a run makes way for other jobs.
_UNLIMITED: Final = sys.maxsize


class Dispatcher:
    def __init__(
        self,
        host: Host,
        operator: Operator,
        executor: Executor,
        schedule: Schedule,
        gate: Gate,
        supervisor: Supervisor,
        failures: Failures,
        isolation: Isolation,
    ) -> None:
        self._host = host
        self._operator = operator
        self._executor = executor
        self._schedule = schedule
        self._gate = gate
        self._supervisor = supervisor
        self._failures = failures
        self._isolation = isolation
        self._runs_are_possible = (
            operator.has_fast_path and executor.slots == 1 and host.plan.resilience.timeout is None
        )
        prefetch = max(executor.slots * _PREFETCH, _FEWEST_QUEUED) if operator.batch_size == 1 else 1
        self._most_jobs = executor.slots + prefetch
        self._new: list[Job] = []  # Chosen in this turn, and not yet submitted.
        self._batch_due: float | None = None
        self._turns = 0
        self.jobs: set[Job] = set()  # The runs and attempts that have not come back.

    @property
    def busy(self) -> bool:
        return any(not job.abandoned for job in self.jobs)

    def next_at(self) -> float | None:
        return self._batch_due

    def dispatch(self, now: float) -> None:
        self._batch_due = None
        self._gate.begin_turn()
        moved = self._gate.has_moved()
        if moved:
            self.recall()
        self._failures.review(now, breaker_moved=moved)
        self._schedule.release_due(now)
        stride = self._isolation.allowance(busy=self.busy)
        try:
            if not self._supervisor.why_held():
                self._choose(now, stride)
        except BreakerOpen as refusal:
            self._supervisor.fail(refusal)
        if self._supervisor.why_held():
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
                self._schedule.release_all([flow.item for flow in job.flows])
        for job in self.jobs:
            if isinstance(job, Run):
                job.stopped = True

    def forget(self, job: Job) -> None:
        self.jobs.discard(job)
        if job.ticket:
            self._gate.give_back(job)
        if isinstance(job, Run):
            job.lane.track.run = None

    def _choose(self, now: float, stride: int | None) -> None:
        budget = _UNLIMITED if stride is None else stride
        for participant in self._host.participants:
            if (allowance := participant.allowance()) is not None:
                budget = min(budget, allowance - sum(map(_size, self.jobs)))
        most_jobs = self._most_jobs if self._gate.unhindered else self._executor.slots
        runs = self._runs_are_possible and self._gate.unhindered and stride != 1
        lanes = self._open_lanes()
        wanted = (most_jobs - len(self.jobs)) * self._operator.batch_size - len(self._schedule.ready)
        if not self._gate.closed and all(map(_tries, self._schedule.ready)):
            wanted = max(wanted, 1)  # A probe needs an item that has not failed yet.
        for place, lane in enumerate(lanes):
            share = _UNLIMITED if runs else -(-wanted // (len(lanes) - place))
            wanted -= self._admit(lane, share, now, runs=runs)
        if self._operator.batch_size == 1 and not self._gate.exists:
            budget -= self._start_each(min(len(self._schedule.ready), budget, most_jobs - len(self.jobs)))
        while self._schedule.ready and budget > 0 and len(self.jobs) < most_jobs:
            if not (started := self._start_attempt(now, budget)):
                break
            budget -= started
        for lane in lanes if runs else ():
            if budget > 0 and lane.backlog and not lane.stalled and lane.track.run is None:
                budget -= self._start_run(lane, now, min(budget, RUN_LENGTH))

    def _open_lanes(self) -> list[Lane]:
        """Those with a backlog that may move. They take turns at being first."""
        participants, lanes = self._host.participants, []
        for lane in self._host.lanes.values():
            if lane.backlog and lane.track.run is None:
                lane.stalled = not (lane.committed and all(each.ready(lane) for each in participants))
                if not lane.stalled:
                    lanes.append(lane)
        self._turns += 1
        first = self._turns % len(lanes) if lanes else 0
        return lanes[first:] + lanes[:first]

    def _admit(self, lane: Lane, wanted: int, now: float, *, runs: bool) -> int:
        """Move records into the window until `wanted` are ready, or a run could take the next one."""
        schedule, window, serial = self._schedule, lane.window, self._host.plan.node.stateful
        taken = ready = 0
        for message in lane.backlog:
            if ready >= wanted:
                break
            if (serial and lane.marks) or not window.has_room_for(message.offset()):
                lane.stalled = True
                break
            item = Item(lane, message)
            if "mark" in item.envelope:
                window.enter(item.offset)
                lane.marks.append((item.offset, item.envelope["mark"]))
                lane.bytes -= len(message)
                self._host.wake.set()
            elif lane.guard.is_killer(item.offset):
                self._convict(item, now)
            elif runs and self._suits_a_run(lane, message):
                break
            elif schedule.enter(item, now):
                item.status = Status.READY
                schedule.ready.append(item)
                ready += 1
            taken += 1
        lane.consume(taken)
        return ready

    def _suits_a_run(self, lane: Lane, message: Message) -> bool:
        return not (
            lane.window.is_inherited(message.offset())
            or message.offset() in lane.attempts
            or self._schedule.line_of(message) in lane.track.order.lines
        )

    def _convict(self, item: Item, now: float) -> None:
        self._schedule.enter(item, now)
        flow = Flow(item)
        flow.fail(ItemError("the process died each time that it ran this item", code="killed"), "process")
        self._failures.handle(Job(), [flow], now)
        if item.status is not Status.READY:  # That would be the node's failure, and the verdict stands.
            self._isolation.acquit_all()

    def _start_run(self, lane: Lane, now: float, length: int) -> int:
        messages = lane.backlog[:length]
        if lane.track.order.lines or lane.attempts:
            messages = list(takewhile(lambda message: self._suits_a_run(lane, message), messages))
        while messages and not lane.window.has_room_for(messages[-1].offset()):
            del messages[len(messages) // 2 :]
        run = Run(lane, messages)
        if not messages or not self._gate.admit(run, now):
            return 0
        lane.track.run = run
        self.jobs.add(run)
        self._new.append(run)
        return len(messages)

    def _start_each(self, count: int) -> int:
        """With nothing to ask first, an attempt for each of the next ready items."""
        take = self._schedule.ready.popleft
        jobs = [Attempt([take().begin_attempt()]) for _ in range(count)]
        self.jobs.update(jobs)
        self._new += jobs
        return len(jobs)

    def _start_attempt(self, now: float, budget: int) -> int:
        ready, gate = self._schedule.ready, self._gate
        if not gate.closed:  # So that one poison item cannot keep the breaker open.
            ready.remove(least_tried := min(ready, key=_tries))
            ready.appendleft(least_tried)
        items = [ready[0]] if self._operator.batch_size == 1 else self._gather(now, budget)
        job = Attempt([])
        if not items or (gate.exists and not gate.admit(job, now, _tries(ready[0]), ready)):
            return 0
        for item in items:
            if item.status is Status.READY:
                ready.popleft()
            job.flows.append(item.begin_attempt())
        self.jobs.add(job)
        self._new.append(job)
        return len(items)

    def _gather(self, now: float, budget: int) -> Sequence[Item]:
        """A batch, if one is full or has waited long enough. It may hold several items of a key."""
        size = min(self._operator.batch_size, budget)
        items = list(islice(self._schedule.ready, size))
        for first in items[:]:
            if len(items) == size:
                break
            followers = first.lane.track.order.behind_first(first.line, size - len(items))
            items += takewhile(lambda item: item.status is Status.BEHIND, followers)
        due = min(item.since for item in items) + self._operator.batch_wait
        if len(items) < size and now < due and not any(item.lane.stalled for item in items):
            self._batch_due = due
            return ()
        return sorted(items, key=lambda item: (item.lane.partition, item.offset))

    def _share_the_thread(self) -> None:
        if self._runs_are_possible and self._executor.queue:
            for job in self.jobs:
                if isinstance(job, Run) and job.began and time.monotonic() - job.began > _RUN_SECONDS:
                    job.stopped = True


def _tries(item: Item) -> int:
    return item.account.tries if item.account else 0


def _size(job: Job) -> int:
    if isinstance(job, Run):
        return len(job.messages) - job.harvested
    return len(job.flows) if isinstance(job, Attempt) and not job.abandoned else 0
