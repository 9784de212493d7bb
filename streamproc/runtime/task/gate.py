"""What stands between an item and its call: the node's breaker and its rate limit."""

from collections.abc import Sequence
from typing import Final

from streamproc.model.errors import BreakerOpen
from streamproc.resilience.classifier import is_transient
from streamproc.resilience.refunds import Account
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.items import Continuation, Item
from streamproc.runtime.core.jobs import Job

_CLOSED: Final = "closed"  # pybreaker's name for it. Importing that would slow every start.


class Gate:
    def __init__(self, node: NodeContext, task: TaskState) -> None:
        options, fleet = node.plan.resilience, node.services.fleet
        self._name = node.layout.group
        self._settings = options.breaker
        self.circuit = fleet.breaker(options.breaker, node.clock) if options.breaker else None
        if self.circuit:
            self.circuit.watch(task.wake)
        self._rules = options.item_retry.transient
        self._limiter = fleet.limiter(options.rate_limit, node.clock) if options.rate_limit else None
        self._generation = self.circuit.generation if self.circuit else 0
        self._refused_since: float | None = None
        self._out_of_tokens = False
        self.refunds = options.breaker is not None and options.breaker.when_open == "pause"
        self.exists = bool(self.circuit or self._limiter)

    @property
    def closed(self) -> bool:
        return self.circuit is None or self.circuit.state == _CLOSED

    @property
    def unhindered(self) -> bool:
        """Whether calls may be let through ahead of their turn, and many at a time."""
        return self._limiter is None and self.closed

    @property
    def blocked(self) -> str | None:
        return None if self.circuit is None or self.closed else str(self.circuit)

    def has_moved(self) -> bool:
        """Whether the breaker has changed state since the last call, which voids its tickets."""
        if self.circuit is None or self.circuit.generation == self._generation:
            return False
        self._generation = self.circuit.generation
        return True

    def begin_round(self) -> None:
        self._refused_since, self._out_of_tokens = None, False

    def admit(self, job: Job, now: float, tries: int = 0, waiting: Sequence[Item] = ()) -> bool:
        """Raises `BreakerOpen` if a refusal fails the node. `waiting` are the items that it holds up."""
        if self.circuit:
            job.ticket = self.circuit.admit(now, self._name, tries)
            if job.ticket is None:
                self._refuse(waiting, now)
                return False
        if self._limiter and not self._limiter.take(1):
            self._out_of_tokens = True
            self.give_back(job)
            return False
        return True

    def succeeded(self, job: Job, now: float, calls: int = 1) -> None:
        if self.circuit and job.ticket:
            self.circuit.succeeded(job.ticket, now, calls)

    def finished(self, job: Job, continuations: Sequence[Continuation], now: float) -> None:
        """These have a result. One that a disposition saved from an error shows no working service."""
        if self.circuit is None or job.ticket is None:
            return
        if any(each.excused and is_transient(each.excused, self._rules) for each in continuations):
            self.circuit.failed(job.ticket, now)
            job.ticket = None
        elif any(each.called and not each.excused for each in continuations):
            self.circuit.succeeded(job.ticket, now)
            job.ticket = None

    def failed(self, job: Job, items: Sequence[Item], now: float) -> None:
        """One call has failed transiently, for all these items."""
        if self.circuit is None or job.ticket is None:
            return
        for item in items:
            item.account = item.account or Account()
        first, *others = (item.account for item in items if item.account)
        if self.refunds:
            first.charge(self.circuit, job.ticket, now)
            for account in others:
                account.share(first)
        else:
            self.circuit.failed(job.ticket, now)
            first.tries += 1
        job.ticket = None

    def give_back(self, job: Job) -> None:
        """The job says nothing about the service."""
        if self.circuit and job.ticket:
            self.circuit.release(job.ticket)
        job.ticket = None

    def next_at(self, now: float) -> float | None:
        times = []
        if self._limiter and self._out_of_tokens:
            times.append(self._limiter.next_at())
        if self.circuit and self._settings and self._refused_since is not None:
            times += filter(None, [self.circuit.next_probe_at(now)])
            if self._settings.max_pause is not None:
                times.append(self._refused_since + self._settings.max_pause)
        return min(times, default=None)

    def _refuse(self, waiting: Sequence[Item], now: float) -> None:
        assert self._settings and self.circuit
        since = now
        for item in waiting:
            if item.refused_at is None:
                item.refused_at = now
            since = min(since, item.refused_at)
        self._refused_since = since
        # Every node waits for a probe's verdict: one that failed now would take its own probe back.
        waits = self.refunds or self.circuit.is_probing(now)
        patience = self._settings.max_pause if waits else 0
        if patience is not None and now >= since + patience:
            for item in waiting:
                item.refused_at = None
            way_out = (
                f"an item has waited max_pause={patience:g} s" if waits else 'when_open="pause" would wait'
            )
            raise BreakerOpen(f"{self.circuit}; {way_out}")
