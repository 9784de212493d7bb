"""The rules of evidence alone, over orders of events that a running node would seldom meet."""

import random

import pytest

from streamproc.resilience.circuit import Circuit
from streamproc.resilience.evidence import Account, FailedCall, Situation, Success, Verdict, charge, next_mark
from streamproc.resilience.settings import BreakerSettings


class Case:
    """One item that fails in the step "call"."""

    def __init__(self, **settings):
        self.circuit = Circuit(BreakerSettings(name="crm", **settings))
        self.account = Account()
        self.now = 0

    def fail(self, ticket=None):
        ticket = ticket or self.circuit.admit(self.now)
        self.account.begin(self.circuit, ticket, 0)
        call = FailedCall("call", next_mark(), self.now, self.now)
        charge(self.circuit, ticket, [(self.account, call)], self.now)

    def run_out_of_retries(self):
        self.fail()
        self.account.suspect = True

    def another_succeeds(self, ticket=None, step="call"):
        ticket = ticket or self.circuit.admit(self.now)
        self.circuit.witness(step, Success(ticket.mark, next_mark(), self.now))
        self.circuit.succeeded(ticket, self.now)

    def another_fails(self):
        self.circuit.failed(self.circuit.admit(self.now), self.now)

    def verdict(self, *, alone=False, other_failure=0):
        self.account.refund(self.circuit)
        return self.account.judge(self.circuit, Situation(self.now, alone, False, None, other_failure))


def test_a_call_from_before_the_outage_is_refunded_and_cannot_open_it_again():
    case = Case(consecutive_failures=1)
    slow = case.circuit.admit(0)
    case.another_fails()
    case.now = 30
    case.another_succeeds()
    case.fail(slow)
    assert (case.circuit.state, case.account.refund(case.circuit)) == ("closed", 1)


def test_only_failures_since_the_service_last_worked_are_refunded():
    case = Case(consecutive_failures=2)
    case.fail(), case.another_succeeds(), case.fail()
    assert case.account.refund(case.circuit) == 0
    case.another_fails(), case.another_fails()
    assert [case.account.refund(case.circuit) for _ in range(2)] == [1, 0]


def test_closing_a_closed_breaker_refunds_nothing():
    case = Case()
    earlier = case.circuit.admit(0)
    case.fail()
    case.circuit.close_by_order(0)
    case.fail(earlier)
    assert case.account.refund(case.circuit) == 0


def test_a_success_proves_nothing_if_it_began_before_the_failure_or_was_in_another_step():
    case = Case()
    earlier = case.circuit.admit(0)
    case.run_out_of_retries()
    case.another_succeeds(earlier)
    case.another_succeeds(step="parse")
    assert case.verdict(alone=True) is Verdict.WAIT
    case.another_succeeds()
    assert case.verdict() is Verdict.TRY


def test_a_last_attempt_alone_will_not_do_if_another_item_has_failed_since_the_success():
    case = Case()
    case.run_out_of_retries(), case.another_succeeds()
    other_failure = next_mark()
    case.fail()
    assert case.verdict(alone=True, other_failure=other_failure) is Verdict.WAIT
    assert case.verdict(alone=True) is Verdict.BAD


@pytest.mark.parametrize("seed", range(20))
def test_a_suspect_is_bad_only_if_it_failed_between_two_successes_with_the_breaker_closed(seed):
    chance = random.Random(seed)
    case, history = Case(consecutive_failures=chance.randint(2, 6)), "F"
    case.run_out_of_retries()
    while (verdict := case.verdict()) is not Verdict.BAD:
        case.now += chance.choice([0, 0.5, 31]) if case.circuit.is_closed else 31
        if verdict is Verdict.TRY:
            case.run_out_of_retries()
            history += "F"
        elif chance.random() < 0.3:
            case.another_succeeds()
            history += "S"
        else:
            case.another_fails()
        history += "" if case.circuit.is_closed else "O"
    assert history.endswith("SFS")
