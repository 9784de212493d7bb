"""Behind a pausing breaker, an item is given up only on evidence that its dependency worked."""

import itertools
import random

import pytest

from streamproc import (
    Backoff,
    Breaker,
    Fallback,
    ItemRetry,
    RateLimit,
    Record,
    Topology,
    Transient,
    batch,
    step,
)
from streamproc.testing import Driver, FakeClock
from tests.support.driving import NO_WAIT, Script, keyed, one_node, outcomes, values


def pausing(*steps, retries=3, backoff=NO_WAIT, max_pause=None, **options):
    return one_node(
        *steps,
        item_retry=ItemRetry(max_retries=retries, backoff=backoff),
        on_item_failure="dead_letter",
        breaker=Breaker("crm", when_open="pause", max_pause=max_pause),
        **options,
    )


def state(driver):
    return driver._tasks[0].gate.circuit.state


def dead(driver):
    return sorted(int(letter.value) for letter in driver.dead_letters("work"))


class Service:
    """Fails negative values always, `flaky` ones once, and all while it is down."""

    def __init__(self, *, down=False, flaky=()):
        self.down = down
        self.flaky = set(flaky)
        self.calls = []

    def __call__(self, value):
        self.calls.append(value)
        if self.down or value < 0 or value in self.flaky:
            self.flaky.discard(value)
            raise Transient("503")
        return value


def plain(work):
    return work


def asynchronous(work):
    async def call(value, ctx):
        return work(value, ctx)

    return call


def generating(work):
    def call(value, ctx):
        yield work(value, ctx)

    return call


def batched(work):
    def call(values, ctx):
        return [work(value, member) for value, member in zip(values, ctx.members, strict=True)]

    return batch(call, max_size=4, max_wait=0)


def with_records(work):
    def call(record: Record, ctx):
        return work(record.value, ctx)

    return call


every_shape = pytest.mark.parametrize("shape", [plain, asynchronous, generating, batched, with_records])
EVERY_SETUP = list(itertools.product(["key", "partition", "none"], [1, 4], [0, 1, 3, 4, 9]))


@pytest.mark.parametrize("traffic", ["busy", "quiet", "hot key"])
@pytest.mark.parametrize(("order", "concurrency", "retries"), EVERY_SETUP)
def test_no_outage_makes_a_dead_letter(order, concurrency, retries, traffic):
    chance = random.Random(f"{order}{concurrency}{retries}{traffic}")
    numbers, sent = itertools.count(1), []
    service = Service(flaky=chance.sample(range(1, 20), 6) if retries else ())
    backoff = chance.choice([NO_WAIT, Backoff.constant(0.3), Backoff.constant(7)])
    call = chance.choice([plain, asynchronous, batched])(lambda value, ctx: service(value))
    app = pausing(
        lambda value: value if value % 3 else None,
        call,
        retries=retries,
        backoff=backoff,
        order=order,
        concurrency=concurrency,
    )
    with Driver(app) as driver:
        for service.down in (False, True, False, True):
            new = list(itertools.islice(numbers, 1 if traffic == "quiet" else chance.randint(5, 12)))
            driver.send(
                "in", *([Record(each, key="hot") for each in new] if traffic == "hot key" else keyed(new))
            )
            sent += new
            driver.advance(chance.choice([5, 45, 100] if service.down else [0.1, 5, 45]))
        service.down = False
        driver.advance(100)
        assert dead(driver) == []
        assert sorted(values(driver)) == [each for each in sent if each % 3]
        if traffic == "hot key" and order != "none":
            assert values(driver) == sorted(values(driver))


@pytest.mark.parametrize(("order", "concurrency", "retries"), EVERY_SETUP)
def test_a_bad_item_is_given_up_soon_where_others_can_run(order, concurrency, retries):
    chance = random.Random(f"{order}{concurrency}{retries}")
    service = Service()
    call = chance.choice([plain, asynchronous, batched])(lambda value, ctx: service(value))
    app = pausing(call, retries=retries, order=order, concurrency=concurrency)
    with Driver(app, partitions=4) as driver:
        driver.send("in", -1, 100, 101, key="hot")
        for number in range(1, 5):
            driver.send("in", *keyed(range(number * 10, number * 10 + 6)))
            driver.advance(10 if state(driver) == "closed" else 30)
        assert (dead(driver), len(values(driver))) == ([-1], 26)


@every_shape
def test_items_that_end_before_the_failing_step_neither_end_a_streak_nor_probe(shape):
    service = Service(down=True)
    app = pausing(lambda value: (value % 2 and value) or None, shape(lambda value, ctx: service(value)))
    with Driver(app) as driver:
        driver.send("in", *keyed(range(100)))
        assert state(driver) == "open"
        before = len(service.calls)
        driver.advance(90)
        assert (state(driver), len(service.calls) - before, dead(driver)) == ("open", 3, [])
        service.down = False
        driver.advance(30)
        assert outcomes(driver) == {"processed": 50, "filtered": 50}


def test_items_that_a_later_step_filters_have_shown_that_the_failing_one_works():
    with Driver(pausing(Service(), lambda value: None)) as driver:
        driver.send("in", *keyed([-1, 2]))
        driver.send("in", *keyed([3]))
        assert outcomes(driver) == {"filtered": 2, "dead_lettered": 1}


def test_an_item_that_a_later_step_fails_has_shown_that_too():
    with Driver(pausing(Service(), Script("P"))) as driver:
        driver.send("in", *keyed([-1]))
        driver.send("in", *keyed([2]))
        assert dead(driver) == [-1, 2]


def test_an_answer_from_a_fallback_is_no_evidence():
    def lookup(value):
        raise Transient("503") if value < 0 else KeyError(value)

    with Driver(pausing(step(lookup, on_error={KeyError: Fallback(0)}))) as driver:
        driver.send("in", *keyed([-1]))
        driver.send("in", *keyed([1, 2]))
        assert (values(driver), driver.suspects("work")) == ([0, 0], 1)


@every_shape
def test_a_step_that_returns_none_counts_for_the_breaker_and_convicts_nobody(shape):
    service = Service(down=True)
    with Driver(pausing(shape(lambda value, ctx: service(value) if value else None), retries=0)) as driver:
        for number in range(1, 11):
            driver.send("in", *keyed([number]))
            driver.send("in", *keyed([0]))
        assert (state(driver), driver.suspects("work"), dead(driver)) == ("closed", 10, [])
        service.down = False
        driver.advance(30)
        assert outcomes(driver) == {"processed": 10, "filtered": 10}


def test_a_delivery_that_returns_none_is_evidence():
    service, app = (
        Service(),
        Topology("t", on_item_failure="dead_letter", item_retry=ItemRetry(backoff=NO_WAIT)),
    )
    breaker = Breaker("crm", when_open="pause", max_pause=None)
    app.topic("in").deliver("work", lambda value: service(value) and None, breaker=breaker)
    with Driver(app) as driver:
        driver.send("in", *keyed([-1]))
        driver.send("in", *keyed([2]))
        assert outcomes(driver) == {"processed": 1, "dead_lettered": 1}


def cached(service):
    def lookup(value, ctx):
        if value < 100:
            return service(value)
        ctx.spared_call()
        return value

    return lookup


@every_shape
def test_a_spared_call_counts_for_nothing(shape):
    service = Service(down=True)
    with Driver(pausing(shape(cached(service)), str, retries=0)) as driver:
        for number in range(1, 6):
            driver.send("in", *keyed([100 + number]))
            driver.send("in", *keyed([number]))
        assert (state(driver), len(service.calls)) == ("open", 5)
        driver.send("in", *keyed([200, 201]))
        driver.advance(30)
        assert (state(driver), len(service.calls), outcomes(driver)) == ("open", 6, {"processed": 7})


@every_shape
def test_a_spared_call_gives_its_token_back(shape):
    service = Service()
    with Driver(one_node(shape(cached(service)), rate_limit=RateLimit("crm", calls=2, per=60))) as driver:
        for number in (100, 101, 102, 1, 103, 104, 2, 3):
            driver.send("in", number)
        assert (len(values(driver)), service.calls) == (7, [1, 2])


def test_a_batch_that_makes_any_call_keeps_its_token():
    with Driver(one_node(batched(cached(Service())), rate_limit=RateLimit("crm", calls=1, per=60))) as driver:
        driver.send("in", *keyed([100, 1, 101, 102, 103]))
        assert len(values(driver)) == 4


def test_a_spared_call_changes_nothing_without_a_breaker_or_a_rate_limit():
    with Driver(
        one_node(cached(Service()), lambda value, ctx: ctx.spared_call() or value % 2 or None)
    ) as driver:
        driver.send("in", 100, 101, 1)
        assert outcomes(driver) == {"processed": 2, "filtered": 1}


def test_a_blip_before_an_outage_does_not_make_the_outage_the_items_fault():
    service = Service(flaky=[1])
    with Driver(pausing(service, retries=5, backoff=Backoff.constant(0.3))) as driver:
        driver.send("in", *keyed([1, 2]))
        service.down = True
        driver.advance(3600)
        service.down = False
        driver.advance(30)
        assert outcomes(driver) == {"processed": 2}


def test_a_suspect_is_bad_if_it_fails_between_two_successes():
    script = Script({1: "T", 3: "TS"})
    with Driver(pausing(script, retries=1, backoff=Backoff.constant(5))) as driver:
        driver.send("in", *keyed([1]))
        driver.advance(5)
        driver.send("in", *keyed([3, 2]))
        assert (script.calls, driver.suspects("work")) == ([1, 1, 3, 2, 1], 1)
        driver.advance(5)
        assert [letter.attempts for letter in driver.dead_letters("work")] == [3]


def test_a_suspect_that_succeeds_in_its_last_attempt_goes_on():
    with Driver(pausing(Script({1: "TTTTS"}))) as driver:
        driver.send("in", *keyed([1]))
        driver.send("in", *keyed([2]))
        assert values(driver) == [2, 1]


def test_a_last_attempt_that_did_not_follow_at_once_needs_a_success_after_it():
    def work(value):
        if value < 0:
            raise Transient("busy", retry_after=10)
        return value

    with Driver(pausing(work, retries=0)) as driver:
        driver.send("in", *keyed([-1]))
        driver.send("in", *keyed([2]))
        driver.advance(10)
        assert driver.suspects("work") == 1
        driver.send("in", *keyed([3]))
        assert [letter.attempts for letter in driver.dead_letters("work")] == [2]


def test_an_outage_that_begins_with_a_last_attempt_voids_it():
    service = Service(flaky=[1])

    def work(value):
        service.down |= service.calls[-1:] == [2]
        return service(value)

    with Driver(pausing(work, retries=0)) as driver:
        driver.send("in", *keyed([1]))
        driver.send("in", *keyed(range(2, 12)))
        driver.advance(100)
        service.down = False
        driver.advance(30)
        assert outcomes(driver) == {"processed": 11}


@pytest.mark.parametrize("retries", [0, 3, 9])
def test_time_alone_convicts_nothing(retries):
    clock = FakeClock()
    script = Script("T", clock)
    with Driver(pausing(script, retries=retries), clock=clock) as driver:
        driver.send("in", 1)
        driver.advance(600)
        assert [at for at in script.times if at] == list(range(30, 601, 30))
        assert (state(driver), outcomes(driver)) == ("open", {})


@pytest.mark.parametrize(("retries", "needed"), [(0, 1), (3, 1), (9, 2)])
def test_a_bad_item_that_opens_the_breaker_by_itself_is_given_up_on_a_very_quiet_stream(retries, needed):
    with Driver(pausing(Service(), retries=retries)) as driver:
        driver.send("in", *keyed([-1]))
        for number in range(1, needed + 1):
            driver.advance(300)
            driver.send("in", *keyed([number]))
        driver.advance(30)
        assert outcomes(driver) == {"processed": needed, "dead_lettered": 1}


def test_with_a_finite_max_pause_a_lone_item_is_bad_after_the_open_duration():
    script = Script("T")
    with Driver(pausing(script, max_pause=300)) as driver:
        driver.send("in", 1)
        driver.advance(29)
        assert outcomes(driver) == {}
        driver.advance(1)
        assert (outcomes(driver), len(script.calls)) == ({"dead_lettered": 1}, 4)


@pytest.mark.parametrize(("retries", "wait"), [(0, 1), (3, 1), (3, 300), (9, 300)])
def test_after_breaker_close_one_more_failure_convicts(retries, wait):
    service = Service()
    with Driver(pausing(service, retries=retries)) as driver:
        driver.send("in", -1, 2, key="hot")
        driver.advance(wait)
        before = len(service.calls)
        driver.close_breaker("crm")
        assert (service.calls[before:], dead(driver), values(driver)) == ([-1, 2], [-1], [2])


def test_breaker_close_is_spent_by_one_attempt_and_spares_items_that_have_retries_left():
    with Driver(pausing(Service(down=True), retries=9)) as driver:
        driver.send("in", *keyed(range(10)))
        driver.close_breaker("crm")
        driver.advance(3600)
        assert dead(driver) == []


def test_at_the_end_of_input_a_success_since_the_first_failure_will_do():
    with Driver(pausing(Service(), backoff=Backoff.constant(1))) as driver:
        driver.send("in", *keyed([-1, -2, 3]))
        driver.advance(10)
        assert driver.suspects("work") == 2
        driver.flush()
        assert dead(driver) == [-2, -1]


def test_at_the_end_of_input_an_earlier_success_will_not(caplog):
    with Driver(pausing(Service())) as driver:
        driver.send("in", *keyed([1, -2]))
        driver.flush()
        assert driver.suspects("work") == 1
    assert '--until-done waits for node "work": 1 item is out of retries' in caplog.text


@pytest.mark.parametrize("retries", [0, 3, 9])
def test_a_bad_row_cannot_keep_a_batch_from_closing_the_breaker(retries):
    service = Service()
    with Driver(pausing(batched(lambda value, ctx: service(value)), retries=retries)) as driver:
        driver.send("in", *keyed([1, -2, 3, 4]))
        driver.advance(60)
        driver.send("in", *keyed([5]))
        driver.advance(30)
        assert outcomes(driver) == {"processed": 4, "dead_lettered": 1}
