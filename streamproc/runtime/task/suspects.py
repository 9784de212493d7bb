"""The items that are out of retries behind a pausing breaker, and not yet known to be at fault."""

import shlex
from collections.abc import Callable, Hashable
from typing import Final

from streamproc.resilience.evidence import Situation, Verdict
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.items import Item, Status
from streamproc.runtime.task.gate import Gate
from streamproc.runtime.task.schedule import Schedule

_REMINDER_SECONDS: Final = 60.0


class Suspects:
    """Holds them until `resilience.evidence` has a verdict. Only the task's loop calls it."""

    def __init__(self, node: NodeContext, task: TaskState, schedule: Schedule, gate: Gate) -> None:
        self._node = node
        self._task = task
        self._schedule = schedule
        self._gate = gate
        self._suspects: dict[Item, Callable[[], None]] = {}  # With what gives each up.
        self._new: list[Item] = []  # Set aside since the last review.
        self._facts: Hashable = None  # Those of the last review: while they stand, so do its verdicts.
        self._remind_at = 0.0
        self.next_at: float | None = None
        self.retries = 0

    def hold(self, item: Item, give_up: Callable[[], None]) -> None:
        assert item.account
        item.status, item.account.suspect = Status.PENDING, True
        self._schedule.lighten(item)
        self._suspects[item] = give_up
        self._new.append(item)

    def refund(self, item: Item) -> int:
        refunded = item.account.refund(self._gate.circuit) if item.account and self._gate.circuit else 0
        if refunded:
            self._schedule.set_attempts(item, max(item.attempts - refunded, 0))
        return refunded

    def end_doubt(self, item: Item) -> bool:
        """After an operator's `breaker close`, all of its failures count. Returns whether that is so."""
        account, circuit = item.account, self._gate.circuit
        if not (account and circuit and account.was_last_chance(circuit)):
            return False
        self._schedule.set_attempts(item, max(item.attempts, account.tries))
        return True

    def review(self, now: float, *, busy: bool) -> None:
        """Forgive what turns out to have been an outage, try again, and give up what is known to be bad."""
        circuit, settings = self._gate.circuit, self._node.plan.resilience.breaker
        assert circuit and settings
        if not self._suspects:
            self.next_at = None
            if not self._gate.closed and self._schedule.ready and self._is_last_to_finish():
                self._say_what_the_run_waits_for(now, f"{circuit}, and no probe has succeeded")
            return
        alone = not busy and self._nothing_else_can_run()
        situation = Situation(
            now, alone, alone and self._input_is_over(), settings.max_pause, self._gate.last_other_failure
        )
        facts = situation[1:3], circuit.generation, circuit.closed_by_operator, self._gate.last_successes()
        items, self._new = self._new, []
        if facts != self._facts or (self.next_at is not None and now >= self.next_at):
            items, self._facts, self.next_at = list(self._suspects), facts, None
        for item in items:
            self._act(item, situation)
        if self._suspects and situation.input_is_over and not self._schedule.ready:
            self._say_what_the_run_waits_for(now, describe_suspects(len(self._suspects), settings.name))

    def _act(self, item: Item, situation: Situation) -> None:
        circuit, account = self._gate.circuit, item.account
        if item.status is not Status.PENDING:  # Its partition has gone.
            del self._suspects[item]
            return
        assert circuit and account
        self.refund(item)
        verdict = account.judge(circuit, situation) if account.suspect else Verdict.TRY
        if verdict is Verdict.BAD:
            self._suspects.pop(item)()
        elif verdict is Verdict.TRY:
            del self._suspects[item]
            self.retries += account.suspect
            self._schedule.release(item, first=account.suspect)
        elif (at := account.next_at(circuit, situation.now)) is not None:
            self.next_at = at if self.next_at is None else min(at, self.next_at)

    def _nothing_else_can_run(self) -> bool:
        ready = self._schedule.ready
        if self._schedule.next_at() is not None:
            return False
        if ready and (self._gate.closed or not all(item.is_suspect for item in ready)):
            return False
        return all(each.stalled or not each.backlog for each in self._task.all_partitions())

    def _is_last_to_finish(self) -> bool:
        return self._node.services.input_ends.ends_of(self._node.name) is not None

    def _input_is_over(self) -> bool:
        """Whether `--until-done` waits for this node, which has read all of its input that it can hold."""
        ends = self._node.services.input_ends.ends_of(self._node.name)
        return ends is not None and all(
            each.end >= ends.get(id, 0) or each.stalled or each.paused
            for id, each in self._task.partitions.items()
        )

    def _say_what_the_run_waits_for(self, now: float, reason: str) -> None:
        if now >= self._remind_at:
            self._remind_at = now + _REMINDER_SECONDS
            self._node.log.warning('--until-done waits for node "%s": %s', self._node.name, reason)


def describe_suspects(count: int, breaker: str) -> str:
    return (
        f"{count:,} {'item is' if count == 1 else 'items are'} out of retries, and no other item's success "
        f"shows yet that the service works; if it does, `streamproc breaker close {shlex.quote(breaker)}` "
        "gives up what fails once more"
    )
