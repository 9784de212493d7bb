"""One node in one worker. Every decision about it is taken here, on one thread: the task's loop."""

from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress
from typing import Any, Final

from streamproc.broker.interface import BrokerUnavailable, WriteFailed
from streamproc.model.errors import RecordsGone
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.core.seams import CommitHook
from streamproc.runtime.core.services import Services
from streamproc.runtime.task.chains.chain import Chain
from streamproc.runtime.task.group_member import GroupMember
from streamproc.runtime.task.hooks.commit_health import CommitHealth
from streamproc.runtime.task.hooks.counts import CommittedCounts
from streamproc.runtime.task.hooks.input_bounds import InputBounds
from streamproc.runtime.task.hooks.input_growth import InputGrowth
from streamproc.runtime.task.hooks.oversized import OversizedItems
from streamproc.runtime.task.hooks.topic_watch import TopicWatch
from streamproc.runtime.task.intake import Intake
from streamproc.runtime.task.processor import Processor
from streamproc.runtime.task.status import TaskStatus
from streamproc.runtime.task.supervisor import Phase
from streamproc.topology.node_plan import NodePlan

# A record ends a poll at once, but nothing else can. So an idle node polls for longer only as it stays idle.
_SHORTEST_POLL: Final = 0.02
_LONGEST_POLL: Final = 0.7
# The loop cannot wait for the broker and the executor at once, so it looks at the broker this often.
_HUNGRY_SECONDS: Final = 0.01
_BUSY_SECONDS: Final = 0.05
_REVOKE_SECONDS: Final = 2.0  # The whole group waits for this.
_REPORT_SECONDS: Final = 0.5


class StreamTask(Processor):
    """One thread calls all its methods. Other threads read only `node` and `status`."""

    def __init__(self, services: Services, plan: NodePlan) -> None:
        node, state = NodeContext.of(services, plan), TaskState()
        self._chain = chain = Chain(node, state)
        with ExitStack() as undo:
            for stage in chain.build():
                undo.callback(stage.release, node.monotonic())
            super().__init__(node, state, chain.operators, lambda: self.member.commit())
            undo.callback(self.release, node.monotonic())
            self.processors: list[Processor] = [self, *chain.stages]
            self._connect()
            undo.pop_all()
        # A stage's own task is for manual retries. Until one comes, it opens no resource and loads no table.
        self._dormant = plan.layout.chained_to is not None
        self.status = TaskStatus(node.monotonic())
        self._reported_at, self._worked_at = 0.0, node.monotonic()

    def _connect(self) -> None:
        node, state, oversized = self.node, self.state, OversizedItems(self.node, self.state)
        self._counts = CommittedCounts()
        self._health = CommitHealth(node, state)
        bounds = InputBounds(node, lambda partition: self.member.consumer.pause([partition.id]))
        self._own_hooks: list[CommitHook] = [self._counts, oversized, self._health, bounds]
        if node.services.has_topic_ids:
            self._own_hooks.append(TopicWatch(node, state, lambda id: self.member.start_over(id)))
        self._growth = InputGrowth(node, state) if node.layout.stateful else None
        self._own_hooks += filter(None, [self._growth])
        state.hooks = [*self._own_hooks, *state.hooks]
        self._chain.attach(self)
        self.member: GroupMember = GroupMember(
            node, state, drain=self._finish_calls, forget=self.collector.drop, expired=oversized.expired
        )
        self.intake = Intake(node, state, self.member)

    def run_once(self, longest_wait: float = _LONGEST_POLL) -> None:
        try:
            self._wait_and_poll(longest_wait)
            self.member.recover()
            self._dormant &= not any(each.backlog for each in self.state.partitions.values())
            if self._dormant:
                for hook in self._own_hooks:
                    hook.tick(self.node.clock.now(), suspended=False)
            else:
                self._work(self.processors)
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

    def describe(self, broken: str | None = None) -> dict[str, Any]:
        broken = self.member.broken and f"cannot commit: {self.member.broken}"
        return super().describe(broken) | ({"blocked": broken} if self._dormant else {})

    @property
    def in_flight(self) -> bool:
        return not self._dormant and (super().in_flight or any(each.in_flight for each in self._chain.stages))

    def next_at(self) -> float | None:
        times = () if self._dormant else (super().next_at(), *(each.next_at() for each in self._chain.stages))
        return min((each for each in times if each is not None), default=None)

    def drain(self, deadline: float) -> None:
        """Let calls finish until `deadline` on the monotonic clock, and commit what has settled."""
        while self.in_flight and self.node.monotonic() < deadline and not self.member.broken:
            if not self._busy and any(each.dispatcher.jobs for each in self.processors):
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
        self._reported_at = 0.0
        self._publish_status()
        with suppress(WriteFailed):
            self.member.close()
        self.isolation.unlock()
        for each in self.processors:
            each.collector.release_slots()
            each.supervisor.close()
        while self.node.monotonic() < deadline and any(
            each.supervisor.phase is Phase.CLOSING for each in self.processors
        ):
            stuck = any(len(each.dispatcher.jobs) >= each.executor.slots for each in self.processors)
            if stuck and not self.state.wake.wait(0.2):
                break  # No slot will come free for it.
            self.state.wake.wait(_HUNGRY_SECONDS)
            self.state.wake.clear()
            for each in self.processors:
                each.collector.collect(self.node.clock.now())
                each.collector.release_slots()
        for each in self.processors:
            each.release(deadline)
        return not any(each.executor.running for each in self.processors)

    @property
    def _busy(self) -> bool:
        return any(each.dispatcher.busy for each in self.processors)

    def _work(self, advancing: Sequence[Processor]) -> None:
        """Each part is done for the whole chain before the next, so a failure anywhere stops all calls."""
        now = self.node.clock.now()
        for each in self.processors:
            each.collector.collect(now)
        for each in advancing:
            each.supervisor.tick(now, busy=self._busy)
        if self._chain.stages:
            self._chain.review(self)
        for each in advancing:
            each.advance(now, broken=bool(self.member.broken))
        for each in self.processors:
            each.collector.release_slots()

    def _publish_status(self) -> None:
        now, report, circuit = self.node.monotonic(), self.status.report, self.gate.circuit
        stages = self.status.stages
        if now - self._reported_at > _REPORT_SECONDS:
            stages = {} if self._dormant else self._chain.statuses(now)
            report, self._reported_at = self.describe(), now
        partitions = self.state.partitions.values()
        self.status = TaskStatus(
            ran_at=now,
            ready=self._dormant
            or self.supervisor.dispensable
            or all(each.supervisor.phase is Phase.RUNNING for each in self.processors),
            report=report,
            positions={each.id: (each.committed.offset, each.end) for each in partitions if each.committed},
            ends={each.id: each.end for each in partitions if each.ended},
            purgeable=dict(self.member.read_for_good),
            counts=self._counts.totals,
            retries=self.retries,
            restarts=self.supervisor.restarts,
            commits=self.member.commits,
            commit_seconds=self.member.commit_seconds,
            commit_trouble=self._health.trouble,
            breaker_state=circuit.state if circuit else None,
            outgrown=self._growth.blocked if self._growth else None,
            stages=stages,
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
        partitions = [each for each in self.state.all_partitions() if each.home in partitions]
        while True:
            self.dispatcher.recall()
            self._work(() if self._dormant else self._chain.stages)
            running = any(not job.abandoned and job.touches(partitions) for job in self.dispatcher.jobs)
            handed_on = any(stage.works_for(partitions) for stage in self._chain.stages)
            if not (running or handed_on) or self.node.monotonic() > deadline:
                self.state.wake.set()
                return
            self.state.wake.wait(_HUNGRY_SECONDS)
            self.state.wake.clear()
