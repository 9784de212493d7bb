"""Fresh resources for a probe and for a suspect's attempt, so that a dead connection decides neither."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Final

from streamproc.model.context import NodeScope
from streamproc.runtime.core.context import NodeContext
from streamproc.runtime.core.decisions import described
from streamproc.runtime.core.items import Item
from streamproc.runtime.core.jobs import ControlJob, Job
from streamproc.runtime.executors.executor import Executor
from streamproc.runtime.task.gate import Gate
from streamproc.runtime.task.resources import Opening, Resources

_PAUSE: Final = 1.0  # Seconds after a failure to open, where the breaker does not do the waiting.


class Renewal:
    """Only the task's loop calls it. No call starts from the old resources' retirement until new are open."""

    def __init__(self, node: NodeContext, resources: Resources, gate: Gate, executor: Executor) -> None:
        self._node = node
        self._resources = resources
        self._gate = gate
        self._executor = executor
        self._circuit = gate.circuit if node.plan.resources else None
        self.under_way = False
        self.next_at: float | None = None

    @property
    def scope(self) -> NodeScope | None:
        """What a job that starts now keeps to its end, in a node whose resources may be renewed."""
        current = self._resources.current
        return current.scope if self._circuit and current else None

    @property
    def has_resources(self) -> bool:
        return not self.under_way and self._resources.current is not None

    def is_needed(self, item: Item | None = None) -> bool:
        if self._circuit is None:
            return False
        if (current := self._resources.current) is None or current.mark < self._circuit.last_opened:
            return True
        account = item.account if item and item.is_suspect else None
        return bool(account and account.last and current.mark < account.last.ended)

    def begin(
        self, now: float, tries: int, ready: Sequence[Item], jobs: Collection[Job], recall: Callable[[], None]
    ) -> None:
        """If it can be done now. It takes the place of a call, so it may raise `BreakerOpen`."""
        if self.next_at is not None:
            return
        permit = Job()
        if not self._gate.pass_breaker(permit, now, tries, ready):
            return
        ready[0].refused_at = None
        if current := self._resources.current:
            self._resources.retired.append(current)
            self._resources.current = None
            recall()
        if len(jobs) >= self._executor.slots:  # By the time that a slot is free, the old may be unused.
            self._gate.give_back(permit)
            return
        self.under_way = True
        work = partial(self._resources.renew, self._take_unused(jobs))
        self._executor.submit([ControlJob(work, partial(self._ended, permit, now))])

    def tick(self, now: float, jobs: Collection[Job], *, suspended: bool) -> None:
        if self.next_at is not None and now >= self.next_at:
            self.next_at = None
        if not suspended and self.has_resources and (unused := self._take_unused(jobs)):
            self._executor.submit([ControlJob(partial(self._resources.discard, unused), lambda _: None)])

    def _take_unused(self, jobs: Collection[Job]) -> list[Opening]:
        retired = self._resources.retired
        unused = [each for each in retired if not any(job.scope is each.scope for job in jobs)]
        self._resources.retired = [each for each in retired if all(each is not gone for gone in unused)]
        return unused

    def _ended(self, permit: Job, began_at: float, error: BaseException | None) -> None:
        node, now = self._node, self._node.clock.now()
        self.under_way = False
        if error is None:
            return self._gate.opened_resources(permit, now - began_at)
        node.log.warning('node "%s" could not open its resources anew: %s', node.name, described(error, ""))
        self._gate.could_not_open_resources(permit, now)
        self.next_at = now + _PAUSE if self._gate.closed else None
        return None
