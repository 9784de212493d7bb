"""Several limits, costs and Retry-After in a running node, on the fake clock."""

import random
import threading
from dataclasses import dataclass
from decimal import Decimal

import pytest

from streamproc import (
    Breaker,
    DefinitionError,
    Fallback,
    ItemRetry,
    Lineage,
    RateLimit,
    Record,
    State,
    Topology,
    Transient,
    batch,
    step,
)
from streamproc.resilience.options import resolve
from streamproc.testing import Driver, FakeClock
from tests.support.driving import NO_WAIT, keyed, one_node, outcomes, values

LETTERS = {"on_item_failure": "dead_letter"}


def tokens(calls=10, **options):
    """Each number costs itself."""
    return RateLimit("tokens", calls=calls, cost=abs, **options)


class Api:
    """Notes each call with its time. A negative number spoils its call."""

    def __init__(self):
        self.clock = FakeClock()
        self.calls = []

    def __call__(self, given):
        self.calls.append((round(self.clock.now(), 3), given))
        if min(given if isinstance(given, list) else [given]) < 0:
            raise ValueError("bad")
        return given

    def run(self, app, *numbers, seconds=1000):
        with Driver(app, clock=self.clock) as driver:
            driver.send("in", *numbers)
            driver.advance(seconds)
            self.out, self.letters = values(driver), driver.dead_letters("work")
        return self.calls


@pytest.fixture
def api():
    return Api()


def report(driver):
    return driver._tasks[0].describe()


@pytest.mark.parametrize("concurrency", [1, 4])
def test_a_call_waits_for_the_slowest_limit_and_takes_from_none_meanwhile(api, concurrency):
    limits = [RateLimit("requests", calls=1, burst=2), tokens(1, burst=10)]
    calls = api.run(one_node(api, rate_limit=limits, concurrency=concurrency), 1, 1, 1, 10, 1, 1)
    assert calls == [(0, 1), (0, 1), (1, 1), (3, 10), (4, 1), (5, 1)]


def test_a_batch_is_cut_to_the_burst_and_then_waits_for_no_more_items(api):
    app = one_node(batch(api, max_size=100, max_wait=60), rate_limit=tokens())
    assert api.run(app, 4, 4, 4, 6, 9) == [(0, [4, 4]), (0.8, [4, 6]), (60, [9])]


@pytest.mark.parametrize(
    "shape", [lambda api: api, lambda api: batch(api, max_wait=0)], ids=["item", "batch"]
)
def test_an_item_that_cannot_be_priced_or_could_never_fit_fails_in_its_turn_and_takes_nothing(api, shape):
    limit = RateLimit(
        "tokens", calls=10, cost=lambda n: {2: None, 3: -1}.get(n, 12 // n and n) if n < 12 else n
    )
    app = one_node(shape(api), rate_limit=limit, **LETTERS)
    with Driver(app, clock=api.clock) as driver:
        driver.send("in", 10, 9, 11, 2, 3, 0, b"{", 1, key="k")
        assert outcomes(driver) == {"processed": 1}
        driver.advance(1)
        letters = driver.dead_letters("work")
        assert values(driver) == [10, 9, 1]
    assert [letter.step for letter in letters] == ["cost"] * 4 + ["decode"]
    assert (
        'costs 11 tokens, and rate limit "tokens" never has more than its burst of 10'
        in letters[0].error_message
    )
    assert ["not None" in letters[1].error_message, letters[3].error_type] == [True, "ZeroDivisionError"]


@dataclass
class Review:
    text: str


def test_cost_gets_a_typed_value_of_its_own_once_and_away_from_the_loop():
    seen, failures = [], [Transient()]

    def cost(review: Review):
        seen.append((review.text, threading.current_thread() is threading.main_thread()))
        review.text = "changed"
        return 0.5

    async def call(review):
        if failures:
            raise failures.pop()
        return review

    limit, retry = RateLimit("tokens", calls=2, per=60, cost=cost), ItemRetry(max_retries=1, backoff=NO_WAIT)
    with Driver(one_node(call, rate_limit=limit, item_retry=retry)) as driver:
        driver.send("in", {"text": "a"}, Record(None), {"text": "b"}, key="k")
        assert values(driver) == [{"text": "a"}, None]
    assert seen == [("a", False), ("b", False)]


def test_a_timer_costs_nothing_but_its_call():
    def arm(number, ctx):
        ctx.clock_timers["later"] = ctx.now() + 1

    state = State(on_timer=lambda timer, ctx: timer.name)
    with Driver(one_node(arm, state=state, rate_limit=tokens(per=3600))) as driver:
        driver.send("in", 10, key="k")
        driver.advance(1)
        assert values(driver) == ["later"]


@pytest.mark.parametrize(("real", "second_at"), [(0, 0), (5, 0.5), (10, 1), (30, 3)])
@pytest.mark.parametrize("fails", [False, True])
def test_the_real_cost_takes_the_place_of_the_estimate(api, real, second_at, fails):
    async def call(number, ctx):
        ctx.spent("tokens", real * 0.4)
        ctx.spent("tokens", real * 0.6)
        return api(number)

    first = -10 if fails else 10
    assert api.run(one_node(call, rate_limit=tokens(), **LETTERS), first, 10) == [(0, first), (second_at, 10)]


@pytest.mark.parametrize(
    ("say", "second_at"),
    [
        (lambda ctx: ctx.spent("tokens", 1), 0.1),
        (lambda ctx: ctx.members[0].spent("tokens", 1), 0.5),
        (lambda ctx: ctx.members[0].spared_call(), 0.4),
        (lambda ctx: ctx.spent("requests", 3), 20),
        (lambda ctx: (ctx.members[0].spared_call(), ctx.spent("tokens", 7)), 0.7),
    ],
)
def test_a_batch_corrects_its_whole_cost_or_one_members(api, say, second_at):
    def call(numbers, ctx):
        say(ctx)
        return api(numbers)

    app = one_node(batch(call, max_wait=0), rate_limit=[RateLimit("requests", calls=2, per=20), tokens()])
    assert api.run(app, 6, 4, 10) == [(0, [6, 4]), (second_at, [10])]


@pytest.mark.parametrize(("given", "why"), [(("token", 1), 'it has "tokens"'), (("tokens", -1), "not -1")])
def test_a_mistake_in_spent_is_named(api, given, why):
    api.run(one_node(lambda _, ctx: ctx.spent(*given), rate_limit=tokens(), **LETTERS), 1)
    assert why in api.letters[0].error_message
    api.run(one_node(lambda value, ctx: ctx.spent(*given) or value), 1)
    assert api.out == [1]


def test_a_spared_call_gives_back_the_tokens_of_all_limits(api):
    limits = [RateLimit("requests", calls=1, per=3600), tokens(per=3600)]
    app = one_node(
        lambda number, ctx: ctx.spared_call() or number if number == 10 else api(number), rate_limit=limits
    )
    assert (api.run(app, 10, 10, 9, 1), api.out) == ([(0, 9)], [10, 10, 9])


def test_each_half_waits_for_its_tokens_and_holds_no_slot(api):
    app = one_node(
        batch(api, max_size=16), rate_limit=RateLimit("api", calls=1, per=60), timeout=1, **LETTERS
    )
    with Driver(app, clock=api.clock) as driver:
        driver.send("in", *keyed(range(-16, 0)))
        assert (len(api.calls), report(driver)["running"]) == (1, 0)
        driver.advance(3600)
        assert outcomes(driver) == {"dead_lettered": 16}
    assert [at for at, _ in api.calls] == [60 * number for number in range(31)]


def test_a_half_pays_for_its_own_items_and_takes_in_no_others(api):
    app = one_node(batch(api, max_size=4, max_wait=50), rate_limit=tokens(), **LETTERS)
    assert api.run(app, 1, 2, -3, 4, 5) == [
        *((0, [1, 2, -3, 4]), (0.3, [1, 2]), (1, [-3, 4]), (1.3, [-3]), (1.7, [4]), (50.3, [5]))
    ]


def test_halving_stops_in_an_outage(api):
    def down(numbers):
        api(numbers)
        raise Transient

    options = {"item_retry": ItemRetry(max_retries=0), "rate_limit": RateLimit("api", calls=1), **LETTERS}
    api.run(one_node(batch(down, max_size=200), **options), *range(200))
    assert (len(api.letters), len(api.calls) < 45) == (200, True)


def test_values_beyond_one_batch_wait_for_tokens_too(api):
    def spread(number):
        yield from range(number, number + 5)

    calls = api.run(one_node(spread, batch(api, max_size=2), rate_limit=RateLimit("api", calls=1)), 10, 20)
    assert [at for at, _ in calls] == [0, 1, 2, 3, 4]
    assert api.out == [*range(10, 15), *range(20, 25)]


def test_items_that_have_to_settle_together_wait_for_each_further_call(api):
    steps = batch(lambda numbers: numbers * 3, max_size=2, one_to_one=False), batch(api, max_size=2)
    calls = api.run(one_node(*steps, rate_limit=RateLimit("api", calls=1)), 1, 2, 3, 4)
    assert [at for at, _ in calls] == [0, 1, 2, 3, 4, 5]
    assert api.out == [1, 2] * 3 + [3, 4] * 3


def test_the_halves_of_items_that_settle_together_wait_too(api):
    steps = batch(list, max_size=4, one_to_one=False), step(batch(api, max_size=4), on_error="end")
    calls = api.run(one_node(*steps, rate_limit=RateLimit("api", calls=1)), 1, -2, 3, 4)
    assert [at for at, _ in calls] == list(range(len(calls)))
    assert (len(calls) > 3, api.out) == (True, [1, 3, 4])


@pytest.mark.parametrize("seed", range(20))
def test_items_that_settle_together_come_out_once_and_in_order_however_they_are_parted(api, seed):
    chance, failed = random.Random(seed), set()

    def twice(number):
        yield from (number, number + 0.5)

    def flaky(numbers):
        api(numbers)
        if numbers[0] not in failed and chance.random() < 0.15:
            failed.add(numbers[0])
            raise Transient
        return numbers

    fusing = {"max_size": chance.choice([2, 5]), "one_to_one": False}
    steps = chance.choice(
        [
            [twice, batch(flaky, **fusing)],
            [batch(list, **fusing), twice, batch(flaky, max_size=3)],
            [twice, batch(list, **fusing), batch(flaky, max_size=3)],
        ]
    )
    app = Topology("t", chain=True, lineage=Lineage(sample_every=1) if seed % 3 else None)
    work = app.topic("in").transform(
        "work",
        *steps,
        rate_limit=RateLimit("api", calls=1),
        concurrency=chance.choice([1, 3]),
        item_retry=ItemRetry(max_retries=100),
        breaker=Breaker("api", consecutive_failures=1, when_open="pause", max_pause=None)
        if seed % 2
        else None,
    )
    work.transform("behind", float).to_topic("out")
    keys = [chance.choice("abc") for _ in range(20)]
    with Driver(app, clock=api.clock) as driver:
        driver.send("in", *(Record(number, key=key) for number, key in enumerate(keys)))
        driver.advance(chance.randint(0, 10))
        driver.crash()
        driver.advance(10_000)
        out = values(driver)
    assert sorted(out) == [each / 2 for each in range(40)]
    for key in "abc":
        assert (own := [each for each in out if keys[int(each)] == key]) == sorted(own)
    times = [at for at, _ in api.calls]
    assert len(times) - len(set(times)) <= 1  # The crash fills the bucket anew.


def test_items_that_a_probe_parts_while_they_wait_together_start_again(api):
    breaker = Breaker("api", consecutive_failures=1, open_duration=10, when_open="pause", max_pause=None)
    failures = [Transient(retry_after=50)]

    def fail_once(_):
        if failures:
            raise failures.pop()

    steps = batch(lambda numbers: numbers * 2, max_size=2, one_to_one=False), batch(api, max_size=2)
    app = one_node(*steps, rate_limit=RateLimit("api", calls=1), breaker=breaker)
    app.topic("other").deliver("other", fail_once, breaker=breaker)
    with Driver(app, clock=api.clock) as driver:
        driver.send("in", 1, 2)
        driver.send("other", 0)
        driver.advance(100)
        assert values(driver) == [1, 1, 2, 2]
    assert [given for _, given in api.calls] == [[1, 2], [1, 1], [2, 2]]


def test_a_cost_may_be_a_decimal(api):
    limit = RateLimit("cents", calls=2, cost=lambda number: Decimal("1.5") * number)
    assert api.run(one_node(api, rate_limit=limit), 1, 1) == [(0, 1), (1, 1)]


def test_a_plain_step_that_is_called_many_times_for_one_charge_is_warned_of_once(api, caplog):
    def twice(number):
        yield from (number, number)

    api.run(one_node(twice, abs, rate_limit=RateLimit("api", calls=1)), 1, 2)
    assert caplog.text.count('calls step "abs" for each of its 2 values') == 1


@pytest.mark.parametrize("seed", range(12))
def test_any_mix_keeps_to_both_limits_and_to_each_keys_order(api, seed):
    chance = random.Random(seed)
    numbers = [chance.choice([-1, 1, 1, 1, 1]) * chance.randint(1, 22) for _ in range(40)]
    records = [Record(number, key=chance.choice("abc")) for number in numbers]
    call = batch(api, max_size=chance.choice([1, 3, 8]), max_wait=chance.choice([0, 2]))
    limits = [RateLimit("requests", calls=1, burst=3), tokens(chance.choice([5, 20]), burst=20)]
    steps = [int, call] if seed % 2 else [call]
    app = Topology("t", chain=True, lineage=Lineage(sample_every=1) if seed % 3 else None, **LETTERS)
    work = app.topic("in").transform("work", *steps, rate_limit=limits, concurrency=chance.choice([1, 3]))
    work.transform("behind", int).to_topic("out")
    with Driver(app, clock=api.clock) as driver:
        driver.send("in", *records)
        driver.advance(chance.randint(0, 10))
        driver.crash()
        driver.advance(1000)
        good = [(each.key, each.value) for each in records if 0 < each.value <= 20]
        out = [(each.key, each.value) for each in driver.read("out")]
        assert sorted(out, key=lambda each: each[0]) == sorted(good, key=lambda each: each[0])
        assert len(driver.dead_letters("work")) == len(records) - len(good)
    for first, (began, _) in enumerate(api.calls):
        for last, (ended, _) in enumerate(api.calls[first:], first):
            cost = sum(abs(number) for _, given in api.calls[first : last + 1] for number in given)
            assert last - first + 1 <= 3 + (ended - began) + 0.01
            assert cost <= 20 + (ended - began) * limits[1].calls + 0.1


def two_nodes(api, first, second, **options):
    app = Topology("t")
    app.topic("a").deliver("first", api, rate_limit=first, **options)
    app.topic("b").deliver("second", api, rate_limit=second)
    return Driver(app, clock=api.clock)


def test_another_nodes_cheap_calls_do_not_starve_a_costly_one(api):
    with two_nodes(api, tokens(), tokens()) as driver:
        driver.send("b", *[1] * 100)
        driver.send("a", 10)
        driver.advance(2)
    assert [at for at, number in api.calls if number == 10] == [1.1]


def test_a_node_that_waits_for_one_limit_leaves_its_others_to_other_nodes(api):
    with two_nodes(api, [tokens(), RateLimit("rare", calls=1, per=100)], tokens()) as driver:
        driver.send("a", 10, 10)
        driver.send("b", *[5] * 300)
        driver.advance(102)
    assert sum(at < 100 for at, _ in api.calls) >= 200
    assert [at <= 101.5 for at, number in api.calls if number == 10] == [True, True]


def test_a_node_behind_an_open_breaker_gives_up_its_claim(api):
    breaker = Breaker("crm", when_open="pause", max_pause=None, consecutive_failures=1, open_duration=600)
    with two_nodes(api, tokens(), tokens(), breaker=breaker) as driver:
        driver.send("a", 10, 10)
        circuit = driver._tasks[0].gate.circuit
        circuit.failed(circuit.admit(0), 0)
        driver.send("b", 5)
        driver.advance(5)
    assert api.calls == [(0, 10), (0.5, 5)]


@pytest.mark.parametrize("on_error", ["retry", Fallback(0)])
@pytest.mark.parametrize("obey", [False, True])
def test_a_retry_after_stops_the_limit_for_every_node_that_names_it(api, obey, on_error):
    refusals = [Transient(retry_after=30)]

    def call(number):
        if refusals:
            raise refusals.pop()
        return api(number)

    app = Topology("t", rate_limit=RateLimit("api", calls=100))
    obeying = RateLimit("api", calls=100, obey_retry_after=obey)
    app.topic("a").deliver("first", step(call, on_error=on_error), rate_limit=obeying)
    app.topic("b").deliver("second", api)
    with Driver(app, clock=api.clock) as driver:
        driver.send("a", *keyed([1, 2]))
        driver.send("b", 3)
        stopped = 'waits for rate limit "api", which a Retry-After has stopped until 1970-01-01T00:00:30Z'
        assert report(driver)["notes"] == [stopped] * obey
        driver.advance(60)
    assert {at for at, number in api.calls if number > 1} == {30 if obey else 0}


def test_the_report_says_which_limit_the_node_waits_for(api):
    with Driver(one_node(api, rate_limit=[RateLimit("requests", calls=5), tokens()])) as driver:
        driver.send("in", 10, 10)
        facts = report(driver)
        assert (facts["rate_limits"], facts["blocked"]) == ({"requests": False, "tokens": True}, None)
        assert facts["notes"] == ['waits for rate limit "tokens"']
        driver.advance(1)
        assert (report(driver)["rate_limits"], report(driver)["notes"]) == (
            {"requests": False, "tokens": False},
            [],
        )


def test_a_nodes_limits_replace_the_topologys_and_inherit_by_name():
    def limits(topology, node):
        found = resolve("default", {"rate_limit": topology}, {"rate_limit": node}).rate_limits
        return [(each.name, each.per, each.burst, each.cost) for each in found]

    both = [RateLimit("requests", calls=5, per=60), tokens(per=30, burst=7)]
    assert limits(both, [RateLimit("tokens", calls=1), RateLimit("new", calls=2)]) == [
        ("tokens", 30, 7, abs),
        ("new", 1, 2, None),
    ]
    assert limits(both[0], RateLimit("new", calls=2)) == [("new", 60, 2, None)]
    assert limits(both[1], RateLimit("new", calls=2)) == [("new", 1, 2, None)]
    assert limits(both, []) == limits(both, None) == []


async def later(value):
    return 1


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (lambda: [tokens(), tokens()], '"tokens" twice'),
        (lambda: [tokens(), 5], "each of rate_limit must be RateLimit"),
        (lambda: RateLimit("a", calls=1, cost=5), "RateLimit.cost must be a plain function"),
        (lambda: RateLimit("a", calls=1, cost=later), "RateLimit.cost must be a plain function"),
        (lambda: RateLimit("a", calls=1, obey_retry_after="yes"), "must be True or False"),
    ],
)
def test_a_bad_limit_is_refused_where_it_is_written(make, why):
    with pytest.raises(DefinitionError, match=why):
        one_node(str, rate_limit=make())
