"""A node's life: setup with node retry, then failures and restarts."""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import get_args

from streamproc.model.errors import NodeFailed, describe
from streamproc.resilience.policy import NodeDecision
from streamproc.runtime.core import decisions
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.jobs import ControlJob, Job
from streamproc.runtime.task.resources import Resources


class Phase(Enum):
    WAITING = auto()  # For the time of the next setup.
    OPENING = auto()
    RUNNING = auto()
    DRAINING = auto()  # It has failed, and calls are still in flight.
    CLOSING = auto()
    ENDED = auto()


class Supervisor:
    def __init__(
        self,
        node: NodeContext,
        task: TaskState,
        resources: Resources,
        submit: Callable[[Sequence[Job]], None],
    ) -> None:
        self._node = node
        self._task = task
        self._resources = resources
        self._submit = submit
        self._options = node.plan.resilience
        self._setup_at = 0.0
        self._setup_failures = 0
        self._has_run = False
        self._error: BaseException | None = None
        self._where = ""
        self._spent = 0  # Restarts that count against the limit.
        self._outputs = 0  # Since the last restart.
        self.restarts = 0
        # A stage does, until something fails. Or the calls that its head has made would all be made again.
        self.finishes_when_stopping = False
        self.phase = Phase.WAITING
        self.failure: NodeFailed | None = None  # Why it has ended.
        self.dispensable = False  # The policy lets the worker go on without it.

    def why_suspended(self) -> str | None:
        """Why no item may start, for any reason but the gate."""
        return "stopping" if self._node.stopping and not self.finishes_when_stopping else self.obstacle()

    def obstacle(self) -> str | None:
        """As `why_suspended`, leaving a stop aside."""
        node = self._node
        if self.phase is not Phase.RUNNING:
            if self._error is None:
                return "starting"
            cause = decisions.described(self._error, self._where)
            return f"{'failed' if self.failure else 'restarting'} after {cause}"
        reasons = (hook.blocked for hook in self._task.hooks)
        steered = node.services.control.why_suspended(node.layout.stored_name)
        return steered or next(filter(None, reasons), None)

    def fail(self, error: BaseException, where: str = "") -> None:
        """Further failures before the restart cost nothing more."""
        if self.phase is Phase.RUNNING:
            self.phase, self._error, self._where = Phase.DRAINING, error, where

    def end_with(self, stage: "Supervisor") -> None:
        """A stage of this node's chain has failed for good."""
        self.phase, self.failure, self.dispensable = Phase.ENDED, stage.failure, stage.dispensable
        self._error, self._where = stage._error, stage._where

    @property
    def may_earn_restarts(self) -> bool:
        return self._spent > 0 and self._options.node_restart.reset_after_items is not None

    def delivered(self, outputs: int) -> None:
        if self.phase is Phase.RUNNING:
            self._outputs += outputs
            enough = self._options.node_restart.reset_after_items
            if enough is not None and self._outputs >= enough:
                self._spent = 0

    def tick(self, now: float, *, busy: bool) -> None:
        if self._node.stopping and self.phase is not Phase.DRAINING:
            return
        if self.phase is Phase.WAITING and now >= self._setup_at:
            self.phase = Phase.OPENING
            self._submit([ControlJob(self._resources.open, self._opened)])
        elif self.phase is Phase.DRAINING and not busy:
            self._restart_or_end(now)

    def next_at(self) -> float | None:
        return self._setup_at if self.phase is Phase.WAITING else None

    def close(self) -> None:
        self.phase = Phase.CLOSING
        self._submit([ControlJob(self._resources.close, self._closed)])

    def _opened(self, error: BaseException | None) -> None:
        if error is None:
            self.phase, self._error, self._has_run, self._outputs = Phase.RUNNING, None, True, 0
            return
        self._error, self._where = error, "setup"
        if self._has_run:
            self.phase = Phase.DRAINING
            return
        self._setup_failures += 1
        try:
            delay = decisions.delay_of_next_setup(self._node, error, self._setup_failures)
        except NodeFailed as failure:
            self.phase, self.failure = Phase.ENDED, failure
        else:
            self.phase, self._setup_at = Phase.WAITING, self._node.clock.now() + delay

    def _restart_or_end(self, now: float) -> None:
        assert self._error is not None
        node, restart = self._node, self._options.node_restart
        failure = decisions.failure_of_node(node, self._error, self._spent + 1, restart.max_restarts)
        decision = decisions.ask(node.plan.policy.on_node_failure, failure, get_args(NodeDecision))
        if decision == "restart":
            self._spent += 1
            self.restarts += 1
            delay = restart.backoff.delay_for(self._spent)
            decisions.announce_start(node, delay, self._error, self._where)
            self._setup_at = now + delay
            self.close()
        else:
            self.dispensable = decision == "continue"
            self.phase, self.failure = Phase.ENDED, decisions.given_up(failure, self._where, exhausted=True)

    def _closed(self, error: BaseException | None) -> None:
        if error is not None:
            self._node.log.warning(
                'node "%s" could not close a resource: %s', self._node.name, describe(error)
            )
        self.phase = Phase.ENDED if self.failure else Phase.WAITING
