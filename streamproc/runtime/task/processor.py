"""One node's work on its items, from the backlog until they settle. It knows nothing of the group."""

from collections.abc import Callable, Mapping
from typing import Any

from streamproc.runtime.assembly import assemble
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.operators.following import StageOperator
from streamproc.runtime.task.collect import Collector
from streamproc.runtime.task.dispatch import Dispatcher
from streamproc.runtime.task.failures import Failures
from streamproc.runtime.task.gate import Gate
from streamproc.runtime.task.isolation import Isolation
from streamproc.runtime.task.parking import Parking
from streamproc.runtime.task.renewal import Renewal
from streamproc.runtime.task.resources import Resources
from streamproc.runtime.task.schedule import Schedule
from streamproc.runtime.task.status import describe_node
from streamproc.runtime.task.supervisor import Phase, Supervisor


class Processor:
    """Only the task's loop calls it. A task has one for its own node, and one for each stage of its chain."""

    def __init__(
        self,
        node: NodeContext,
        state: TaskState,
        stages: Mapping[str, StageOperator],
        commit: Callable[[], None] = lambda: None,
    ) -> None:
        self.node, self.state = node, state
        parts = assemble(node, state, stages)
        operator, self.executor, self.following = parts.operator, parts.executor, parts.following
        self.as_stage = StageOperator(node, parts.unobserved)
        state.hooks, state.observer, submit = parts.hooks, parts.observer, self.executor.submit
        try:
            self.schedule = schedule = Schedule(node, state)
            self.gate = gate = Gate(node, state)
        except BaseException:
            self.release(node.monotonic())
            raise
        state.hooks = [*state.hooks, *filter(None, [gate.meter])]
        resources = Resources(node, state, is_async=operator.is_async)
        self.supervisor = Supervisor(node, state, resources, submit)
        parking = Parking(node, state, schedule, parts.holds) if parts.holds else None
        self.failures = Failures(node, state, schedule, gate, self.supervisor, parking, submit, parts.offload)
        self.isolation = Isolation(node, state, commit)
        shared = node, state, operator, self.executor, schedule, gate, self.supervisor, self.failures, parking
        self.dispatcher = Dispatcher(*shared, self.isolation, Renewal(node, resources, gate, self.executor))
        self.collector = Collector(*shared, self.dispatcher)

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

    @property
    def retries(self) -> int:
        return self.failures.retries + self.failures.suspects.retries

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

    def advance(self, now: float, *, broken: bool) -> None:
        suspended = broken or bool(self.supervisor.why_suspended())
        for hook in self.state.hooks:
            hook.tick(now, suspended=suspended)
        self.dispatcher.dispatch(now)

    def describe(self, broken: str | None = None) -> dict[str, Any]:
        blocked = self.supervisor.why_suspended() or broken or self.gate.blocked
        return describe_node(self.node, self.state, self.executor, blocked)

    def release(self, deadline: float) -> None:
        self.executor.close()
        for hook in self.state.hooks:
            hook.close(max(deadline - self.node.monotonic(), 0))
