"""Whose fault a transient failure was, behind a breaker that pauses: the item's, or an outage's.

An item is given up only on evidence that its dependency worked at that time: other items' successes in the
step that failed, on both sides of a last failure. There is no I/O here, and the time is an argument.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import count
from typing import TYPE_CHECKING, Final, NamedTuple

if TYPE_CHECKING:
    from streamproc.resilience.circuit import Circuit, Ticket

# Marks, rising numbers, order the events of a process, because a clock may stand still. Any thread may
# take one: the call is atomic.
next_mark: Final = count(1).__next__

AT_ONCE: Final = 1.0  # The most seconds from a success to an attempt that follows it "at once".


class Success(NamedTuple):
    """A call in which the dependency is known to have worked."""

    began: int = 0
    ended: int = 0
    at: float = 0.0  # When it ended, or earlier.


class Answers(NamedTuple):
    """What one attempt at an item shows of each step's dependency: a bit for each step."""

    returned: int = 0  # The step returned, and did not say that it had spared its call.
    certain: int = 0  # The same, and it cannot have filtered the item without a call.
    spared: int = 0


class FailedCall(NamedTuple):
    step: str  # Names the node too, and is the same in every worker.
    ended: int
    began_at: float
    ended_at: float
    retry_after: float = 0.0


class Verdict(Enum):
    WAIT = auto()
    TRY = auto()
    BAD = auto()


class Situation(NamedTuple):
    """Of the suspect's node."""

    now: float
    only_suspects_left: bool
    input_is_over: bool  # Under `--until-done`.
    max_pause: float | None
    last_other_failure: int  # The mark at which an item that was no suspect last failed.


@dataclass(slots=True)
class Account:
    """The transient failures of one item. Only its node's loop uses it."""

    tries: int = 0  # Refunded ones too: probes go to the least-tried item.
    suspect: bool = False  # It is out of retries.
    last: FailedCall | None = None
    _first: int = 0  # The mark of its first failure in the step of `last`.
    _charged: list[int] = field(default_factory=list)  # The breaker's marks of those that may be refunded.
    _trial: Success | None = None  # What its last attempt as a suspect came after.
    _ordered: bool = False  # Its last attempt was the first after an operator's `breaker close`.
    _waited: bool = False  # As a suspect, it was tried for want of evidence.

    def begin(self, circuit: Circuit, ticket: Ticket, max_retries: int) -> None:
        """Another attempt is about to start."""
        if self.last is None:
            return
        success = circuit.last_success_in(self.last.step)
        follows_success = self.suspect and not ticket.probe and success.began > self.last.ended
        self._trial = success if follows_success else None
        self._ordered = circuit.closed_by_operator > self.last.ended and (
            self.suspect or self.tries > max_retries
        )

    def was_last_chance(self, circuit: Circuit) -> bool:
        """Whether an operator's word that the service works stands against its last failure."""
        return self._ordered and bool(circuit.closed_by_operator)

    def refund(self, circuit: Circuit) -> int:
        """Forgive the failures that have turned out to be an outage's, and return how many they were."""
        before = len(self._charged)
        self._charged = [mark for mark in self._charged if not circuit.during_outage(mark)]
        if len(self._charged) == before:
            return 0
        # One that has waited stays a suspect. On a quiet stream it opens the breaker by itself, and would
        # otherwise begin anew before each success.
        self.suspect, self._trial = self._waited, None
        return before - len(self._charged)

    def judge(self, circuit: Circuit, situation: Situation) -> Verdict:
        """What to do with a suspect whose last attempt has failed. Call `refund` first."""
        assert self.last
        last, success = self.last, circuit.last_success_in(self.last.step)
        worked_since = success.began > last.ended
        trial = self._trial if self._trial and self._trial.ended > circuit.last_opened else None
        if trial and (worked_since or self._nothing_more_can_show(trial, last, situation)):
            return Verdict.BAD
        if circuit.closed_by_operator > last.ended:
            return Verdict.TRY
        if worked_since:
            return Verdict.TRY if situation.now >= last.ended_at + last.retry_after else Verdict.WAIT
        if situation.input_is_over and situation.only_suspects_left and success.ended >= self._first:
            return Verdict.BAD
        stayed_closed = circuit.is_closed and situation.now >= self._open_duration_over(circuit)
        if stayed_closed and situation.max_pause is not None:
            return Verdict.BAD
        return Verdict.TRY if situation.now >= self._due(circuit) else Verdict.WAIT

    def next_at(self, circuit: Circuit, now: float) -> float | None:
        """When time alone may change a verdict of `WAIT`."""
        assert self.last
        times = self.last.ended_at + self.last.retry_after, self._open_duration_over(circuit)
        return min((at for at in times if at > now), default=None)

    def _nothing_more_can_show(self, trial: Success, last: FailedCall, situation: Situation) -> bool:
        return (
            situation.only_suspects_left
            and situation.last_other_failure < trial.ended
            and last.began_at <= trial.at + AT_ONCE
        )

    def _open_duration_over(self, circuit: Circuit) -> float:
        assert self.last
        return self.last.ended_at + circuit.settings.open_duration

    def _due(self, circuit: Circuit) -> float:
        assert self.last
        return max(self._open_duration_over(circuit), self.last.ended_at + self.last.retry_after)

    def _counts_toward_breaker(self, circuit: Circuit) -> bool:
        if self._trial or self._ordered:
            return False
        # Failing again although the service has answered another call points at the item.
        return self.suspect or self.last is None or circuit.last_success < self._first

    def _record(self, call: FailedCall, mark: int) -> None:
        if self.last is None or self.last.step != call.step:  # What was known is of another step.
            self._first, self._trial, self._waited = call.ended, None, False
        elif self.suspect and not self._trial:
            self._waited = True
        if self._waited:
            self._charged.clear()
        self._charged.append(mark)
        self.last = call
        self.tries += 1


def charge(
    circuit: Circuit,
    ticket: Ticket,
    calls: Sequence[tuple[Account, FailedCall]],
    now: float,
    *,
    counts: bool = True,
) -> None:
    """Report one failed call to the breaker, and hold it against its items until it is refunded."""
    counts = counts and all(account._counts_toward_breaker(circuit) for account, _ in calls)
    mark = circuit.failed(ticket, now, counts=counts)
    for account, call in calls:
        account._record(call, mark)
