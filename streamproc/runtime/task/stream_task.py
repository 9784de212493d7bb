"""One node in one worker. Every decision about it is taken here, on one thread, a turn at a time."""

import time
from collections.abc import Collection
from contextlib import suppress
from typing import Any, Final

from streamproc.broker.interface import BrokerUnavailable, WriteFailed
from streamproc.model.errors import RecordsGone
from streamproc.runtime.assembly import assemble
from streamproc.runtime.core.context import Host, Shared
from streamproc.runtime.core.jobs import Attempt, RecordBatch
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.task.collect import Collector
from streamproc.runtime.task.dispatch import Dispatcher
from streamproc.runtime.task.failures import Failures
from streamproc.runtime.task.gate import Gate
from streamproc.runtime.task.group_member import GroupMember
from streamproc.runtime.task.intake import Intake
from streamproc.runtime.task.isolation import Isolation
from streamproc.runtime.task.reports import describe_node
from streamproc.runtime.task.resources import Resources
from streamproc.runtime.task.schedule import Schedule
from streamproc.runtime.task.supervisor import Phase, Supervisor
from streamproc.topology.plan import NodePlan

# A record ends a poll at once, but nothing else can. So an idle node polls for longer only as it stays idle.
_SHORTEST_POLL: Final = 0.02
_LONGEST_POLL: Final = 0.7
# The loop cannot wait for the broker and the executor at once, so it looks at the broker this often.
_HUNGRY_SECONDS: Final = 0.01
_BUSY_SECONDS: Final = 0.05
_REVOKE_SECONDS: Final = 2.0  # The whole group waits for this.
_REPORT_SECONDS: Final = 0.5


class StreamTask:
    def __init__(self, shared: Shared, plan: NodePlan) -> None:
        self.host = host = Host(shared, plan)
        operator, self.executor, offload = assemble(host)
        submit = self.executor.submit
        self.schedule = Schedule(host)
        self.gate = Gate(host)
        self.supervisor = Supervisor(host, Resources(host, is_async=operator.is_async), submit)
        self.failures = Failures(host, self.schedule, self.gate, self.supervisor, submit, offload)
        self._isolation = Isolation(host, lambda: self.member.commit())
        parts = host, operator, self.executor, self.schedule, self.gate, self.supervisor, self.failures
        self.dispatcher = Dispatcher(*parts, self._isolation)
        self.collector = Collector(*parts, self.dispatcher)
        self.member: GroupMember = GroupMember(host, drain=self._drain, forget=self.collector.drop)
        self.intake = Intake(host, self.member)
        self.ran_at = time.monotonic()
        self.report: dict[str, Any] = {}  # For other threads. It is replaced, never changed.
        self._reported_at = 0.0
        self._worked_at = time.monotonic()

    def run_once(self, longest_wait: float = _LONGEST_POLL) -> None:
        host = self.host
        try:
            self._wait_and_poll(longest_wait)
            self.member.recover()
            now = host.clock.now()
            self.collector.collect(now)
            self.supervisor.tick(now, busy=self.dispatcher.busy)
            held = bool(self.supervisor.why_held() or self.member.broken)
            for hook in host.hooks:
                hook.tick(now, held=held)
            self.dispatcher.dispatch(now)
            self.collector.release_slots()
            self.member.flush()
            self._commit_if_due()
        except WriteFailed as error:
            self.member.roll_back(error)
        except RecordsGone:
            # While this worker was frozen, the next owner may have settled them and purged behind itself.
            if self.member.proves_ownership():
                raise
        except BrokerUnavailable as error:
            host.log.warning('node "%s" will try again: %s', host.name, error)
        self.ran_at = time.monotonic()
        if self.ran_at - self._reported_at > _REPORT_SECONDS:
            self.report, self._reported_at = describe_node(self), self.ran_at

    @property
    def in_flight(self) -> bool:
        """Whether something will finish without more input, and without the clock."""
        executor = self.executor
        return bool(
            self.dispatcher.jobs
            or executor.queue
            or executor.running
            or executor.finished
            or self.supervisor.phase in (Phase.OPENING, Phase.CLOSING)
            or any(hook.busy for hook in self.host.hooks)
        )

    def next_at(self) -> float | None:
        """When the node's clock next gives it something to do."""
        times = (
            self.schedule.next_at(),
            self.supervisor.next_at(),
            self.failures.next_at(),
            self.dispatcher.next_at(),
            self.collector.next_at(),
            self.gate.next_at(self.host.clock.now()),
            *(hook.next_at() for hook in self.host.hooks),
        )
        return min((each for each in times if each is not None), default=None)

    def stop(self, deadline: float) -> None:
        """Let calls finish until `deadline` on the monotonic clock, and commit what has settled."""
        while self.in_flight and time.monotonic() < deadline and not self.member.broken:
            if self.dispatcher.jobs and not self.dispatcher.busy:
                break
            self.run_once(_HUNGRY_SECONDS)
        try:
            self.member.end_cleanly(list(self.host.partitions.values()))
            if self.member.uncommitted:  # A first commit leaves a note for the control topic.
                self.member.commit()
        except WriteFailed as error:
            self.member.roll_back(error)

    def close(self, deadline: float) -> bool:
        """Commits nothing. Returns whether all of the user's code has ended."""
        with suppress(WriteFailed):
            self.member.close()
        self._isolation.unlock()
        self.collector.release_slots()
        self.supervisor.close()
        while self.supervisor.phase is Phase.CLOSING and time.monotonic() < deadline:
            if len(self.dispatcher.jobs) >= self.executor.slots and not self.host.wake.wait(0.2):
                break  # No slot will come free for it.
            self.host.wake.wait(_HUNGRY_SECONDS)
            self.host.wake.clear()
            self.collector.collect(self.host.clock.now())
            self.collector.release_slots()
        self.executor.close()
        for hook in self.host.hooks:
            hook.close()
        return not self.executor.running

    def _wait_and_poll(self, longest: float) -> None:
        host, wake = self.host, self.host.wake
        idle_for = time.monotonic() - max(self.intake.fetched_at, self._worked_at)
        patience = _BUSY_SECONDS if self.schedule.ready or self.failures.next_at() else idle_for / 10
        waits = [longest, max(patience, _SHORTEST_POLL), self.member.commit_due_in()]
        if (at := self.next_at()) is not None:
            waits.append(max(at - self.host.clock.now(), 0))
        wait = min(each for each in waits if each is not None)
        working = wake.is_set() or self.in_flight
        if working:
            self._worked_at = time.monotonic()
            wait = min(wait, _HUNGRY_SECONDS if self.intake.hungry else _BUSY_SECONDS)
        if working or host.plan.node.kind == "source":  # A source's input does not come by a poll.
            wake.wait(wait)
            wake.clear()
            wait = 0
        before = self.intake.fetches
        self.intake.poll(wait)
        if self.intake.fetches != before and self.intake.hungry:
            wake.set()  # There may be more.

    def _commit_if_due(self) -> None:
        due_in = self.member.commit_due_in()
        if due_in is None:
            return
        finished = not self.in_flight and all(
            partition.drained for partition in self.host.partitions.values()
        )
        if due_in == 0 or (finished and self.host.shared.settings.until_done):
            self.member.commit()
            if finished:
                self.host.shared.news.set()

    def _drain(self, partitions: Collection[PartitionState]) -> None:
        """Calls that finish now need not be made again by the next owner."""
        deadline = time.monotonic() + _REVOKE_SECONDS
        while True:
            self.dispatcher.recall()
            self.collector.collect(self.host.clock.now())
            self.collector.release_slots()
            running = [job for job in self.dispatcher.jobs if not job.abandoned and _touches(job, partitions)]
            if not running or time.monotonic() > deadline:
                self.host.wake.set()
                return
            self.host.wake.wait(_HUNGRY_SECONDS)
            self.host.wake.clear()


def _touches(job: object, partitions: Collection[PartitionState]) -> bool:
    if isinstance(job, RecordBatch):
        return job.partition in partitions
    return isinstance(job, Attempt) and any(
        continuation.item.partition in partitions for continuation in job.continuations
    )
