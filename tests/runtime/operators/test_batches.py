"""`batch` and `whole_stream` steps."""

import time

import pytest

from streamproc import (
    Backoff,
    Context,
    Fallback,
    ItemRetry,
    Record,
    Topology,
    Transient,
    batch,
    step,
    whole_stream,
)
from streamproc.testing import Driver, FakeClock
from tests.support.driving import Script, keyed, one_node, outcomes, values

RETRY = ItemRetry(max_retries=2, backoff=Backoff.constant(5))


class Bulk:
    def __init__(self, bad=(), outages=0):
        self.bad, self.outages, self.calls = set(bad), outages, []

    def __call__(self, numbers):
        self.calls.append(numbers)
        if len(self.calls) <= self.outages:
            raise Transient
        if self.bad & set(numbers):
            raise ValueError("a bad row")
        return [-number for number in numbers]


def test_a_batch_goes_when_it_is_full_or_has_waited():
    bulk = Bulk()
    with Driver(one_node(batch(bulk, max_size=3, max_wait=2))) as driver:
        driver.send("in", *keyed(range(1, 5)))
        assert bulk.calls == [[1, 2, 3]]
        driver.advance(2)
        assert [(record.key, record.value) for record in driver.read("out")] == [
            (f"k{n}", -n) for n in range(1, 5)
        ]


@pytest.mark.parametrize("inputs", [keyed(range(4)), [Record(n, key="hot") for n in range(4)]])
def test_a_transient_failure_retries_the_whole_batch(inputs):
    bulk = Bulk(outages=2)
    with Driver(one_node(batch(bulk, max_size=4), item_retry=ItemRetry(max_retries=2))) as driver:
        driver.send("in", *inputs)
        driver.advance(60)
        assert values(driver) == [0, -1, -2, -3]
    assert bulk.calls == [[0, 1, 2, 3]] * 3


@pytest.mark.parametrize("keys", [1, 3, 16])
def test_a_permanent_failure_halves_until_the_bad_items_stand_alone(keys):
    bulk = Bulk(bad=[5, 11])
    with Driver(one_node(batch(bulk, max_size=16), on_item_failure="dead_letter")) as driver:
        driver.send("in", *(Record(n, key=str(n % keys)) for n in range(16)))
        driver.advance(1)
        written = [-n for n in values(driver)]
        assert sorted(letter.value for letter in driver.dead_letters("work")) == [b"11", b"5"]
    good = [n for n in range(16) if n not in bulk.bad]
    assert sorted(written, key=lambda n: n % keys) == sorted(good, key=lambda n: n % keys)
    assert sorted(n for call in bulk.calls if not bulk.bad & set(call) for n in call) == good


def test_an_item_that_fails_before_the_batch_holds_back_only_its_key():
    bulk = Bulk()
    with Driver(one_node(Script({0: "TS"}), batch(bulk, max_size=4), item_retry=RETRY)) as driver:
        driver.send("in", *(Record(n, key=str(n % 2)) for n in range(4)))
        driver.advance(5)
    assert bulk.calls == [[1, 3], [0, 2]]


def test_a_fallback_leaves_out_only_the_bad_record():
    with Driver(one_node(step(batch(Bulk(bad=[2]), max_size=4), on_error=Fallback(0)))) as driver:
        driver.send("in", *keyed(range(1, 5)))
        assert values(driver) == [-1, -3, -4]
        assert outcomes(driver) == {"processed": 3, "filtered": 1}


def test_a_batch_is_typed_and_has_a_context_for_each_value():
    app, seen = Topology("t"), []

    def store(numbers: list[int], ctx: Context):
        seen.extend(zip(numbers, (member.key for member in ctx.members), strict=True))

    app.topic("in").deliver("work", batch(store, max_wait=0), on_item_failure="skip")
    with Driver(app) as driver:
        driver.send("in", *keyed(["1", "x", "3"]), Record(None))
        assert outcomes(driver) == {"processed": 2, "skipped": 1, "filtered": 1}
    assert seen == [(1, "k1"), (3, "k3")]


def test_no_call_is_over_max_size_even_after_a_generator():
    bulk = Bulk()
    with Driver(one_node(lambda n: (i for i in range(n)), batch(bulk, max_size=2, max_wait=0))) as driver:
        driver.send("in", 5)
    assert bulk.calls == [[0, 1], [2, 3], [4]]


def test_outputs_that_cannot_be_attributed_settle_or_fail_together():
    total = batch(lambda numbers: [sum(numbers)], max_size=3, one_to_one=False)
    with Driver(
        one_node(total, Script({6: "TS", 15: "P"}), item_retry=RETRY, on_item_failure="skip")
    ) as driver:
        driver.send("in", *keyed([1, 2, 3]))
        assert outcomes(driver) == {}
        driver.advance(5)
        driver.send("in", *keyed([4, 5, 6]))
        assert [(record.key, record.value) for record in driver.read("out")] == [(None, 6)]
        assert outcomes(driver) == {"processed": 3, "skipped": 3}


@pytest.mark.parametrize("kind", ["plain", "async"])
def test_a_whole_stream_function_is_called_once_for_each_batch_which_settles_as_a_whole(kind):
    def plain(stream):
        for number in stream:
            yield 12 // number

    async def waiting(stream):
        async for number in stream:
            yield 12 // number

    app = one_node(whole_stream(plain if kind == "plain" else waiting, max_size=3), on_item_failure="skip")
    with Driver(app) as driver:
        driver.send("in", *keyed([1, 2, 3, 4, 0, 6]))
        assert [(record.key, record.value) for record in driver.read("out")] == [
            ("k1", 12),
            ("k2", 6),
            ("k3", 4),
        ]
        assert outcomes(driver) == {"processed": 3, "skipped": 3}


def test_each_half_of_a_batch_gets_the_timeout_afresh():
    clock, bulk = FakeClock(), Bulk(bad=[0])

    def slow(numbers):
        clock.time += 0.4
        time.sleep(0.02)  # So that the node's loop sees the clock move.
        return bulk(numbers)

    app = one_node(batch(slow, max_size=16), timeout=1, item_retry=RETRY, on_item_failure="dead_letter")
    with Driver(app, clock=clock) as driver:
        driver.send("in", *keyed(range(16)))
        assert outcomes(driver) == {"processed": 15, "dead_lettered": 1}


def test_a_batch_keeps_key_order_when_the_clock_is_set_back():
    bulk = Bulk()
    with Driver(one_node(batch(bulk, max_size=2))) as driver:
        driver.advance(100)
        driver.send("in", 1, key="k")
        driver.clock.time -= 1
        driver.send("in", 2, key="k")
        assert bulk.calls == [[1, 2]]


@pytest.mark.parametrize("error", [ValueError, Transient])
@pytest.mark.parametrize("keys", [1, 8])
def test_a_batch_that_is_out_of_retries_is_halved_before_any_of_it_is_given_up(error, keys):
    calls = []

    def store(numbers):
        calls.append(numbers)
        if 5 in numbers:
            raise error
        return numbers

    retried = step(batch(store, max_size=8), on_error="retry")
    with Driver(one_node(retried, item_retry=RETRY, on_item_failure="dead_letter")) as driver:
        driver.send("in", *(Record(n, key=str(n % keys)) for n in range(8)))
        driver.advance(60)
        assert [letter.value for letter in driver.dead_letters("work")] == [b"5"]
        assert sorted(values(driver)) == [0, 1, 2, 3, 4, 6, 7]
    assert calls[:3] == [list(range(8))] * 3


def test_halving_stops_in_an_outage():
    bulk = Bulk(outages=10_000)
    with Driver(one_node(batch(bulk, max_size=500), item_retry=RETRY, on_item_failure="skip")) as driver:
        driver.send("in", *keyed(range(500)))
        driver.advance(60)
        assert outcomes(driver) == {"skipped": 500}
    assert len(bulk.calls) < 50
