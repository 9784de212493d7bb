"""One node in one worker. Every decision about it is taken here, on one thread: the task's loop."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any, Final

from streamproc.broker.interface import BrokerUnavailable, WriteFailed
from streamproc.model.errors import RecordsGone
from streamproc.runtime.assembly import assemble
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.jobs import Attempt, RecordBatch
from streamproc.runtime.core.oversized import OversizedItems
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.core.seams import Operator
from streamproc.runtime.core.services import Services
from streamproc.runtime.operators.calls import Offload
from streamproc.runtime.task.collect import Collector
from streamproc.runtime.task.commit_health import CommitHealth
from streamproc.runtime.task.counts import CommittedCounts
from streamproc.runtime.task.dispatch import Dispatcher
from streamproc.runtime.task.failures import Failures
from streamproc.runtime.task.gate import Gate
from streamproc.runtime.task.group_member import GroupMember
from streamproc.runtime.task.intake import Intake
from streamproc.runtime.task.isolation import Isolation
from streamproc.runtime.task.renewal import Renewal
from streamproc.runtime.task.resources import Resources
from streamproc.runtime.task.schedule import Schedule
from streamproc.runtime.task.status import TaskStatus, describe_node
from streamproc.runtime.task.supervisor import Phase, Supervisor
from streamproc.runtime.task.topic_watch import TopicWatch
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
    """One thread calls all its methods. Other threads read only `node` and `status`."""

    def __init__(self, services: Services, plan: NodePlan) -> None:
        self.node = node = NodeContext.of(services, plan)
        self.state = state = TaskState()
        operator, hooks, state.observer, self.executor, offload = assemble(node, state)
        self._counts = CommittedCounts()
        self._health = CommitHealth(node, state)
        if services.has_topic_ids:
            hooks = [TopicWatch(node, state, lambda id: self.member.start_over(id)), *hooks]
        self._oversized = OversizedItems(node, state)
        state.hooks = [self._counts, self._oversized, self._health, *hooks]
        try:
            self._connect(operator, offload)
        except BaseException:
            self._release(node.monotonic())
            raise
        self.status = TaskStatus(node.monotonic())
        self._reported_at, self._worked_at = 0.0, node.monotonic()

    def _connect(self, operator: Operator, offload: Offload) -> None:
        node, state, submit = self.node, self.state, self.executor.submit
        self.schedule = Schedule(node, state)
        self.gate = Gate(node, state)
        resources = Resources(node, state, is_async=operator.is_async)
        self.supervisor = Supervisor(node, state, resources, submit)
        self.failures = Failures(node, state, self.schedule, self.gate, self.supervisor, submit, offload)
        self._isolation = Isolation(node, state, lambda: self.member.commit())
        parts = node, state, operator, self.executor, self.schedule, self.gate, self.supervisor, self.failures
        self.dispatcher = Dispatcher(
            *parts, self._isolation, Renewal(node, resources, self.gate, self.executor)
        )
        self.collector = Collector(*parts, self.dispatcher)
        self.member: GroupMember = GroupMember(
            node, state, drain=self._finish_calls, forget=self.collector.drop, expired=self._oversized.expired
        )
        self.intake = Intake(node, state, self.member)

    def run_once(self, longest_wait: float = _LONGEST_POLL) -> None:
        try:
            self._wait_and_poll(longest_wait)
            self.member.recover()
            now = self.node.clock.now()
            self.collector.collect(now)
            self.supervisor.tick(now, busy=self.dispatcher.busy)
            held = bool(self.supervisor.why_held() or self.member.broken)
            for hook in self.state.hooks:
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
            self.node.log.warning('node "%s" will try again: %s', self.node.name, error)
            self._health.failed(str(error))
        if self.member.broken:
            self._health.failed(self.member.broken)
        self._publish_status()

    def describe(self) -> dict[str, Any]:
        broken = self.member.broken and f"cannot commit: {self.member.broken}"
        blocked = self.supervisor.why_held() or broken or self.gate.blocked
        return describe_node(self.node, self.state, self.executor, blocked)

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
            or any(hook.busy for hook in self.state.hooks)
        )

    def next_at(self) -> float | None:
        """When the node's clock next gives it something to do."""
        times = (
            self.schedule.next_at(),
            self.supervisor.next_at(),
            self.failures.next_at(),
            self.dispatcher.next_at(),
            self.collector.next_at(),
            self.gate.next_at(self.node.clock.now()),
            *(hook.next_at() for hook in self.state.hooks),
        )
        return min((each for each in times if each is not None), default=None)

    def drain(self, deadline: float) -> None:
        """Let calls finish until `deadline` on the monotonic clock, and commit what has settled."""
        while self.in_flight and self.node.monotonic() < deadline and not self.member.broken:
            if self.dispatcher.jobs and not self.dispatcher.busy:
                break
            self.run_once(_HUNGRY_SECONDS)
        try:
            self.member.end_cleanly(list(self.state.partitions.values()))
            if self.member.uncommitted:  # A first commit leaves a note for the control topic.
                self.member.commit()
        except WriteFailed as error:
            self.member.roll_back(error)

    def close(self, deadline: float) -> bool:
        """Commits nothing. Returns whether all of the user's code has ended."""
        self._publish_status()
        with suppress(WriteFailed):
            self.member.close()
        self._isolation.unlock()
        self.collector.release_slots()
        self.supervisor.close()
        while self.supervisor.phase is Phase.CLOSING and self.node.monotonic() < deadline:
            if len(self.dispatcher.jobs) >= self.executor.slots and not self.state.wake.wait(0.2):
                break  # No slot will come free for it.
            self.state.wake.wait(_HUNGRY_SECONDS)
            self.state.wake.clear()
            self.collector.collect(self.node.clock.now())
            self.collector.release_slots()
        self._release(deadline)
        return not self.executor.running

    def _release(self, deadline: float) -> None:
        self.executor.close()
        for hook in self.state.hooks:
            hook.close(max(deadline - self.node.monotonic(), 0))

    def _publish_status(self) -> None:
        now, report, circuit = self.node.monotonic(), self.status.report, self.gate.circuit
        if now - self._reported_at > _REPORT_SECONDS:
            report, self._reported_at = self.describe(), now
        partitions = self.state.partitions.values()
        self.status = TaskStatus(
            ran_at=now,
            ready=self.supervisor.phase is Phase.RUNNING or self.supervisor.dispensable,
            report=report,
            positions={each.id: (each.committed.offset, each.end) for each in partitions if each.committed},
            purgeable=dict(self.member.read_for_good),
            counts=self._counts.totals,
            retries=self.failures.retries + self.failures.suspects.retries,
            restarts=self.supervisor.restarts,
            commits=self.member.commits,
            commit_seconds=self.member.commit_seconds,
            commit_trouble=self._health.trouble,
            breaker_state=circuit.state if circuit else None,
        )

    def _wait_and_poll(self, longest: float) -> None:
        wake = self.state.wake
        idle_for = self.node.monotonic() - max(self.intake.fetched_at, self._worked_at)
        patience = _BUSY_SECONDS if self.schedule.ready or self.failures.next_at() else idle_for / 10
        waits = [longest, max(patience, _SHORTEST_POLL), self.member.commit_due_in()]
        if (at := self.next_at()) is not None:
            waits.append(max(at - self.node.clock.now(), 0))
        wait = min(each for each in waits if each is not None)
        working = wake.is_set() or self.in_flight
        if working:
            self._worked_at = self.node.monotonic()
            wait = min(wait, _HUNGRY_SECONDS if self.intake.hungry else _BUSY_SECONDS)
        if working or self.node.kind == "source":  # A source's input does not come by a poll.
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
        finished = not self.in_flight and all(each.drained for each in self.state.partitions.values())
        if due_in == 0 or (finished and self.node.services.settings.until_done):
            self.member.commit()
            if finished:
                self.node.services.shutdown.may_be_done.set()

    def _finish_calls(self, partitions: Collection[PartitionState]) -> None:
        """Calls that finish now need not be made again by the next owner."""
        deadline = self.node.monotonic() + _REVOKE_SECONDS
        while True:
            self.dispatcher.recall()
            self.collector.collect(self.node.clock.now())
            self.collector.release_slots()
            running = [job for job in self.dispatcher.jobs if not job.abandoned and _touches(job, partitions)]
            if not running or self.node.monotonic() > deadline:
                self.state.wake.set()
                return
            self.state.wake.wait(_HUNGRY_SECONDS)
            self.state.wake.clear()


def _touches(job: object, partitions: Collection[PartitionState]) -> bool:
    if isinstance(job, RecordBatch):
        return job.partition in partitions
    return isinstance(job, Attempt) and any(each.item.partition in partitions for each in job.continuations)
