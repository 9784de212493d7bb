"""Breakers in a running node, on the fake clock."""

import pytest

from streamproc import (
    Backoff,
    Breaker,
    BreakerOpen,
    Fallback,
    ItemRetry,
    NodeFailed,
    NodeRestart,
    Record,
    Topology,
    Transient,
    batch,
    step,
)
from streamproc.ops import steering
from streamproc.ops.target import Target
from streamproc.testing import Driver, FakeClock
from tests.support.driving import NO_WAIT, Script, keyed, one_node, outcomes, values
from tests.support.waiting import wait_until

NO_RETRY = ItemRetry(max_retries=0)
THREE_RETRIES = ItemRetry(max_retries=3, backoff=NO_WAIT)


def skipping(work, **breaker):
    """Each item is one attempt."""
    return one_node(work, item_retry=NO_RETRY, on_item_failure="skip", breaker=Breaker("crm", **breaker))


def pausing(work, *, retry=THREE_RETRIES, concurrency=1, **breaker):
    breaker = Breaker("crm", **{"when_open": "pause", "max_pause": None, **breaker})
    return one_node(
        work, item_retry=retry, on_item_failure="dead_letter", breaker=breaker, concurrency=concurrency
    )


def state(driver):
    return driver._tasks[0].gate.circuit.state


def asynchronous(work):
    async def call(value):
        return work(value)

    return call


class Service:
    """Down until `up_at`, and never well for the `poison` values."""

    def __init__(self, up_at, poison=()):
        self.clock = FakeClock()
        self.up_at = up_at
        self.poison = poison
        self.times = []

    def __call__(self, value):
        self.times.append(self.clock.now())
        if self.clock.now() < self.up_at or value in self.poison:
            raise Transient("503")
        return value


plain_and_async = pytest.mark.parametrize("wrap", [lambda work: work, asynchronous], ids=["plain", "async"])


@plain_and_async
@pytest.mark.parametrize(("plan", "expected"), [("TTPT", "open"), ("TTST", "closed")])
def test_case_15_only_a_success_ends_a_streak(wrap, plan, expected):
    with Driver(skipping(wrap(Script(plan)), consecutive_failures=3)) as driver:
        driver.send("in", 1, 2, 3, 4)
        assert state(driver) == expected


@plain_and_async
def test_case_16_the_rate_is_checked_on_a_transient_failure(wrap):
    app = skipping(wrap(Script("TTSST")), consecutive_failures=None, failure_rate=0.5, minimum_calls=4)
    with Driver(app) as driver:
        driver.send("in", 1, 2, 3, 4)
        assert state(driver) == "closed"
        driver.send("in", 5)
        assert state(driver) == "open"


def test_a_permanent_failure_stays_out_of_the_rate():
    with Driver(skipping(Script("TPPPPPT"), failure_rate=1, minimum_calls=2)) as driver:
        driver.send("in", *range(6))
        assert state(driver) == "closed"
        driver.send("in", 6)
        assert state(driver) == "open"


@pytest.mark.parametrize(("second_at", "expected"), [(9.9, "open"), (10.0, "closed")])
def test_case_17_the_window_moves_by_tenths(second_at, expected):
    clock = FakeClock(0.9)
    with Driver(skipping(Script("T"), failure_rate=1, minimum_calls=2, window=10), clock=clock) as driver:
        driver.send("in", 1)
        clock.time = second_at
        driver.send("in", 2)
        assert state(driver) == expected


def test_case_18_a_refusal_fails_the_node_and_never_the_item():
    script = Script("T")
    app = one_node(script, item_retry=THREE_RETRIES, on_item_failure="dead_letter", breaker=Breaker("crm"))
    with Driver(app) as driver:
        with pytest.raises(NodeFailed, match=r'node "work".*breaker "crm" is open') as failure:
            driver.send("in", 1, 2, key="k")
        assert isinstance(failure.value.__cause__, BreakerOpen)
        assert (len(script.calls), len(driver.dead_letters("work"))) == (5, 1)


@plain_and_async
@pytest.mark.parametrize("concurrency", [1, 4])
@pytest.mark.parametrize("retry", [THREE_RETRIES, ItemRetry(max_retries=3), NO_RETRY])
def test_case_18_an_hours_outage_costs_no_item_anything(wrap, concurrency, retry):
    service = Service(up_at=3600)
    with Driver(pausing(wrap(service), retry=retry, concurrency=concurrency), clock=service.clock) as driver:
        driver.send("in", *keyed(range(10)))
        driver.advance(3599)
        assert [at for at in service.times if at > 0] == list(range(30, 3600, 30))
        driver.advance(60)
        assert outcomes(driver) == {"processed": 10}


def test_case_19_the_first_probe_comes_when_the_open_duration_is_over():
    script = Script("TS")
    with Driver(pausing(script, consecutive_failures=1)) as driver:
        driver.send("in", 1)
        driver.advance(29.999)
        assert len(script.calls) == 1
        driver.clock.time = 30
        driver.advance()
        assert (values(driver), state(driver)) == ([1], "closed")


@pytest.mark.parametrize(("probes", "expected"), [("SP", "half-open"), ("SPS", "closed"), ("ST", "open")])
def test_case_20_enough_probes_must_succeed(probes, expected):
    with Driver(skipping(Script("T" + probes), consecutive_failures=1, probe_successes=2)) as driver:
        driver.send("in", 0)
        driver.advance(30)
        driver.send("in", *probes)
        assert state(driver) == expected


def test_case_21_max_pause_ends_the_wait_without_a_call():
    script = Script("T")
    with Driver(pausing(script, consecutive_failures=1, max_pause=10)) as driver:
        driver.send("in", 1)
        with pytest.raises(NodeFailed, match="max_pause=10 s"):
            driver.advance(60)
        assert (driver.clock.now(), len(script.calls), driver.dead_letters("work")) == (10, 1, [])


def test_an_operators_pause_does_not_count_toward_max_pause():
    with Driver(pausing(Script("TS"), consecutive_failures=1, max_pause=60, concurrency=2)) as driver:
        target = Target(None, driver._broker, driver._plan.layout)
        driver.send("in", 1)
        driver.send("in", 2)
        steering.pause(target, None, "tester")
        driver.advance(3600)
        steering.resume(target, None, "tester")
        driver.advance()
        assert outcomes(driver) == {"processed": 2}


def test_a_node_that_fails_when_open_is_restarted_until_a_probe_gets_through():
    service, restart = Service(up_at=10), NodeRestart(max_restarts=3, backoff=Backoff.constant(20))
    breaker = Breaker("crm", consecutive_failures=1)
    app = one_node(service, breaker=breaker, node_restart=restart, concurrency=4)
    with Driver(app, clock=service.clock) as driver:
        driver.send("in", *keyed(range(10)))
        driver.advance(100)
        assert outcomes(driver) == {"processed": 10}


def test_a_poison_item_cannot_keep_the_breaker_open_and_then_spends_only_its_own_retries():
    service = Service(up_at=1, poison={0})
    with Driver(pausing(service, consecutive_failures=3), clock=service.clock) as driver:
        driver.send("in", *keyed([0]))
        driver.send("in", *keyed(range(1, 5)))
        driver.advance(45)
        assert outcomes(driver) == {"processed": 4}
        driver.send("in", *keyed([5]))
        assert [letter.attempts for letter in driver.dead_letters("work")] == [5]


def test_an_item_out_of_retries_is_held_until_a_later_call_succeeds():
    with Driver(pausing(Script({1: "T"}))) as driver:
        driver.send("in", *keyed([1]))
        assert outcomes(driver) == {}
        driver.send("in", *keyed([2]))
        assert outcomes(driver) == {"processed": 1, "dead_lettered": 1}


def test_bad_items_at_the_end_of_a_run_do_not_open_the_breaker():
    retry = ItemRetry(max_retries=5, backoff=Backoff.constant(1))
    with Driver(pausing(Script(dict.fromkeys([1, 2, 3], "T")), retry=retry)) as driver:
        driver.send("in", *keyed([1, 2, 3, 4]))
        driver.advance(10)
        driver.flush()
        assert (state(driver), outcomes(driver)) == ("closed", {"processed": 1, "dead_lettered": 3})


def test_a_batch_is_one_call_and_all_its_items_are_refunded():
    service = Service(up_at=100)

    def insert(rows):
        return service(rows[0]) and rows

    with Driver(
        pausing(batch(insert, max_size=10, max_wait=0), retry=NO_RETRY), clock=service.clock
    ) as driver:
        driver.send("in", *keyed(range(1, 101)))
        assert len(service.times) == 5
        driver.advance(200)
        assert outcomes(driver) == {"processed": 100}


def test_nodes_that_name_one_breaker_share_it():
    app, bystander = Topology("t", breaker=Breaker("crm", when_open="pause")), Script("S")
    app.topic("in").deliver("work", Script("TTTTTS"), item_retry=ItemRetry(max_retries=9, backoff=NO_WAIT))
    app.topic("other").deliver("bystander", bystander)
    with Driver(app) as driver:
        driver.send("in", 1)
        driver.send("other", 2)
        assert bystander.calls == []
        driver.advance(30)
        assert (outcomes(driver), bystander.calls) == ({"processed": 1}, [2])


@plain_and_async
@pytest.mark.parametrize(("plan", "expected"), [("TTT", "open"), ("TTPT", "open"), ("TTST", "closed")])
def test_the_breaker_sees_the_errors_that_a_fallback_hides(wrap, plan, expected):
    steps = step(wrap(Script(plan)), on_error=Fallback(0)), str
    with Driver(one_node(*steps, breaker=Breaker("crm", consecutive_failures=3))) as driver:
        driver.send("in", *plan)
        assert (state(driver), outcomes(driver)) == (expected, {"processed": len(plan)})


@plain_and_async
def test_a_tombstone_that_makes_no_call_does_not_end_a_streak(wrap):
    with Driver(skipping(wrap(Script("T")), consecutive_failures=2)) as driver:
        driver.send("in", 1, Record(None), 2)
        assert state(driver) == "open"


def test_a_run_of_calls_ends_when_another_node_opens_the_breaker():
    calls = []

    def work(value):
        calls.append(value)
        if value == 1:
            circuit.failed(circuit.admit(0), 0)
            (batch,) = task.dispatcher.jobs
            wait_until(lambda: batch.stopped)
        return value

    with Driver(pausing(work, consecutive_failures=1)) as driver:
        (task,) = driver._tasks
        circuit = task.gate.circuit
        driver.send("in", *range(100))
        assert (calls, state(driver)) == ([0, 1], "open")
        driver.advance(30)
        assert calls == values(driver) == list(range(100))
