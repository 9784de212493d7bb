"""What stands between an item and its call: the node's breaker and its rate limits."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

from streamproc.model.errors import BreakerOpen
from streamproc.resilience.classifier import is_transient, retry_after
from streamproc.resilience.evidence import Account, Answers, FailedCall, Success, charge, next_mark
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.items import Continuation, Item
from streamproc.runtime.core.jobs import Job, RecordBatch
from streamproc.runtime.task.meter import Meter


class Gate:
    def __init__(self, node: NodeContext, task: TaskState) -> None:
        options, fleet = node.plan.resilience, node.services.fleet
        self._node = node
        self._name = node.layout.group
        self._steps = node.plan.node.all_steps
        self._step_names = [f"{self._name}/{number}/{step.name}" for number, step in enumerate(self._steps)]
        self._failing_step: int | None = None
        self._opening_seconds = 0.0  # Opening resources is part of the attempt that needs them.
        self.last_other_failure = 0  # The mark at which an item that was no suspect last failed.
        self._settings = options.breaker
        self.circuit = fleet.breaker(options.breaker, node.clock) if options.breaker else None
        if self.circuit:
            self.circuit.watch(task.wake)
        self._retry = options.item_retry
        self.meter = Meter(node) if options.rate_limit else None
        self._generation = self.circuit.generation if self.circuit else 0
        self._refused_since: float | None = None
        self.refunds = options.breaker is not None and options.breaker.when_open == "pause"
        self.exists = bool(self.circuit or self.meter)

    @property
    def closed(self) -> bool:
        return self.circuit is None or self.circuit.is_closed

    @property
    def unhindered(self) -> bool:
        """Whether calls may be let through ahead of their turn, and many at a time."""
        return self.meter is None and self.closed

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
        self._refused_since = None

    def admit(
        self, job: Job, now: float, tries: int = 0, waiting: Sequence[Item] = (), items: Sequence[Item] = ()
    ) -> bool:
        """Raises `BreakerOpen` if a refusal fails the node. It holds up `waiting`, and is for `items`."""
        if not self.pass_breaker(job, now, tries, waiting):
            return False
        if self.meter and not self.meter.admit(items):
            self.give_back(job)
            return False
        return True

    def pass_breaker(self, job: Job, now: float, tries: int, waiting: Sequence[Item]) -> bool:
        if self.circuit:
            job.ticket = self.circuit.admit(now, self._name, tries)
            if job.ticket is None:
                self._refuse(waiting, now)
                return False
        return True

    def begin(self, job: Job, item: Item) -> None:
        """The item is part of a job that has been admitted."""
        if item.account and self.circuit and job.ticket:
            item.account.begin(self.circuit, job.ticket, self._retry.max_retries)

    def last_successes(self) -> tuple[Success, ...]:
        return tuple(map(self.circuit.last_success_in, self._step_names)) if self.circuit else ()

    def harvested(self, batch: RecordBatch, start: int, stop: int, now: float) -> None:
        """These of the batch's results have settled."""
        if self.circuit is None or batch.ticket is None:
            return
        partial = (
            [batch.answers.pop(place) for place in range(start, stop) if place in batch.answers]
            if batch.answers
            else []
        )
        complete = stop - start - len(partial)
        certain = -1 if complete else reduce(or_, (each.certain for each in partial))
        self._witness(certain, Success(batch.began_mark, batch.began_mark, now))
        if calls := complete + sum(map(self._counts_for_breaker, partial)):
            self.circuit.succeeded(batch.ticket, now, calls)

    def concluded(self, job: Job, continuations: Sequence[Continuation], now: float) -> None:
        """An attempt has ended. Call it before any of its items settles, or is dealt with as a failure."""
        if self.meter:
            self.meter.concluded(job, continuations, now)
        if self.circuit is None or job.ticket is None:
            return
        certain, succeeded, excused = 0, False, False
        for each in continuations:
            if each.error is not None:
                # What it got from the step that failed it is no other item's success.
                certain |= each.answers.certain & ~(1 << self._number_of(each))
                continue
            certain |= each.answers.certain
            if each.excused is None:
                succeeded |= self._counts_for_breaker(each.answers)
            elif is_transient(each.excused, self._retry.transient):
                self._failing_step, excused = each.excused_step, True
        self._witness(certain, Success(job.began_mark, job.ended_mark, now))
        failed = [each for each in continuations if self._node.dispositions.blames_service(each)]
        if failed and not self._node.stopping:  # The stop may be what made them fail.
            self._failed(job, failed, now, counts=not succeeded)
        elif excused:
            self.circuit.failed(job.ticket, now)
        elif succeeded:
            self.circuit.succeeded(job.ticket, now)
        else:
            return
        job.ticket = None

    def opened_resources(self, permit: Job, seconds: float) -> None:
        self._opening_seconds = seconds
        self.give_back(permit)

    def could_not_open_resources(self, permit: Job, now: float) -> None:
        if self.circuit and permit.ticket:
            self.circuit.failed(permit.ticket, now)

    def give_back(self, job: Job) -> None:
        """The job says nothing about the service."""
        if self.circuit and job.ticket:
            self.circuit.release(job.ticket)
        job.ticket = None

    def next_at(self, now: float) -> float | None:
        times: list[float] = []
        if self.circuit and self._settings and self._refused_since is not None:
            times += filter(None, [self.circuit.next_probe_at(now)])
            if self._settings.max_pause is not None:
                times.append(self._refused_since + self._settings.max_pause)
        return min(times, default=None)

    def _failed(self, job: Job, continuations: Sequence[Continuation], now: float, *, counts: bool) -> None:
        """One call has failed transiently, for all these."""
        assert self.circuit and job.ticket
        ended, calls = job.ended_mark or next_mark(), []
        began_at = (now if job.started is None else job.started) - self._opening_seconds
        for each in continuations:
            assert each.error is not None
            account = each.item.account = each.item.account or Account()
            self._failing_step = self._number_of(each)
            step, wait = self._step_names[self._failing_step], retry_after(each.error, now) or 0
            calls.append((account, FailedCall(step, ended, began_at, now, wait)))
            if not account.suspect:
                self.last_other_failure = max(self.last_other_failure, ended)
        if self.refunds:
            charge(self.circuit, job.ticket, calls, now, counts=counts)
        else:
            self.circuit.failed(job.ticket, now)
            calls[0][0].tries += 1

    def _number_of(self, failed: Continuation) -> int:
        """Of the step that it failed in; past the last for work of our own."""
        numbers = (number for number, step in enumerate(self._steps) if step is failed.failed_step)
        return next(numbers, len(self._steps))

    def _counts_for_breaker(self, answers: Answers) -> bool:
        """Whether the step that last failed has answered. Until one has failed, it may be any of them."""
        if self._failing_step is not None:
            return bool(answers.returned >> self._failing_step & 1)
        reached_end = answers.returned >> max(len(self._node.plan.node.steps) - 1, 0)
        return bool(reached_end) and not answers.spared & ~answers.returned

    def _witness(self, steps: int, success: Success) -> None:
        if self.circuit and self.refunds:
            for number, name in enumerate(self._step_names):
                if steps >> number & 1:
                    self.circuit.witness(name, success)

    def _refuse(self, waiting: Sequence[Item], now: float) -> None:
        assert self._settings and self.circuit
        if self.circuit.forced:  # An operator's hold always pauses, and counts toward no `max_pause`.
            for item in waiting:
                item.refused_at = None
            return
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
