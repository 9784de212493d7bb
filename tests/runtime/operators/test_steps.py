"""What steps get, what they may return, and what their errors do."""

import asyncio
import sys
import threading
import time
from dataclasses import dataclass

import pytest

from streamproc import Backoff, Context, Fallback, ItemRetry, Record, RunContext, Topology, step
from streamproc.testing import Driver, FakeClock
from tests.support.driving import Script, keyed, one_node, outcomes, values


@dataclass
class Order:
    id: int
    cents: int


@pytest.fixture(params=[1, 4], ids=["fast", "careful"])
def run(request):
    """Runs inputs through steps on each path, and gives the driver. The order is the input's."""
    drivers = []

    def run(steps, inputs, **options):
        options = {"on_item_failure": "dead_letter", **options}
        drivers.append(Driver(one_node(*steps, concurrency=request.param, order="partition", **options)))
        drivers[-1].send("in", *inputs)
        return drivers[-1]

    yield run
    for driver in drivers:
        driver.close()


def test_none_emits_nothing_and_a_generator_many(run):
    driver = run([lambda n: n or None, lambda n: (n * 10 + i for i in range(n - 1)), str], [0, 1, 3])
    assert values(driver) == ["30", "31"]
    assert outcomes(driver) == {"processed": 1, "filtered": 2}


def test_key_headers_and_timestamp_carry_over_unless_a_record_sets_them(run):
    def rekey(n):
        return Record(n, key="new") if n == 2 else Record(n, headers={}, timestamp=7) if n == 3 else n

    given = {"key": "old", "headers": [("h", b"1"), ("h", None)], "timestamp": 5}
    driver = run([rekey, lambda n: -n], [Record(n, **given) for n in (1, 2, 3)])
    assert driver.read("out") == [
        Record(-1, **given),
        Record(-2, **given | {"key": "new"}),
        Record(-3, key="old", headers=[], timestamp=7),
    ]


def test_the_first_annotation_decodes_and_a_bad_record_loses_no_neighbour(run):
    def total(order: Order):
        return order.cents

    driver = run([total], [{"id": 1, "cents": "5"}, {"id": 2}, b"{", b"\xff", b"", {"id": 3, "cents": 7}])
    assert values(driver) == [5, 7]
    letters = driver.dead_letters("work")
    assert [letter.value for letter in letters] == [b'{"id":2}', b"{", b"\xff", b""]
    assert {letter.step for letter in letters} == {"decode"}


def test_a_tombstone_passes_untouched_and_null_is_a_value(run):
    driver = run([lambda value: [value]], [Record(None, key="k"), None])
    assert [(record.key, record.value) for record in driver.read("out")] == [("k", None), (None, [None])]


def test_a_step_that_takes_a_record_sees_tombstones(run):
    def describe(record: Record[int]):
        return [record.value, record.key, record.timestamp, len(record.headers)]

    driver = run(
        [describe], [Record(None, key="k", timestamp=2), Record("7", headers={"a": "b"}, timestamp=3)]
    )
    assert values(driver) == [[None, "k", 2, 0], [7, None, 3, 1]]


def test_deliver_counts_its_calls_as_processed_and_a_tombstone_as_filtered():
    app, seen = Topology("t"), []
    app.topic("in").deliver("work", lambda n: n or None, seen.append)
    with Driver(app) as driver:
        driver.send("in", 0, 1, Record(None), 2)
        assert outcomes(driver) == {"processed": 2, "filtered": 2}
    assert seen == [1, 2]


def test_an_output_that_cannot_be_written_fails_only_its_item(run):
    made = {1: object(), 2: "x" * 2_000_000, 3: Record(3, headers={1: 2}), 4: Record(4, timestamp="noon")}
    driver = run([lambda n: made.get(n, n)], range(6))
    assert values(driver) == [0, 5]
    assert [letter.step for letter in driver.dead_letters("work")] == ["encode"] * 4


@pytest.mark.parametrize("fail", [sys.exit, lambda n: next(iter(())), lambda n: asyncio.sleep(0)])
def test_odd_ways_to_fail_are_item_failures(run, fail):
    assert outcomes(run([fail], [1])) == {"dead_lettered": 1}


@pytest.mark.parametrize(
    ("on_error", "outputs", "counts"),
    [
        ("end", [-1], {"processed": 1, "filtered": 1}),
        ("error", [-1], {"processed": 1, "dead_lettered": 1}),
        ("next", [-1, -2], {"processed": 2}),
        (Fallback(9), [-1, -9], {"processed": 2}),
        (Fallback(lambda n: n * 100), [-1, -200], {"processed": 2}),
        (Fallback(lambda n, error: len(str(error))), [-1, -9], {"processed": 2}),
        (Fallback(lambda n: 1 / 0), [-1], {"processed": 1, "dead_lettered": 1}),
        ({KeyError: "error", Exception: "next"}, [-1, -2], {"processed": 2}),
    ],
)
def test_dispositions(run, on_error, outputs, counts):
    script = Script({2: "T"})
    driver = run([step(script, on_error=on_error), lambda n: -n], [1, 2])
    assert (values(driver), outcomes(driver), script.calls) == (outputs, counts, [1, 2])


def test_the_context_describes_the_run_and_the_item():
    def work(value, ctx: Context):
        ctx.items["seen"] = ctx.items.get("seen", 0) + 1
        with pytest.raises(TypeError):
            ctx.params["region"] = "us"
        return [ctx.params["region"], ctx.properties["p"], ctx.key, ctx.attempt, ctx.is_manual_retry]

    context = RunContext(params={"region": "eu"}, properties={"p": 1})
    with Driver(one_node(work), context=context) as driver:
        driver.send("in", 1, 2, key="k")
        assert values(driver) == [["eu", 1, "k", 1, False]] * 2
    assert context.items == {"seen": 2}


def test_plain_and_async_steps_mix_and_plain_ones_stay_off_the_event_loop():
    async def many(n):
        for i in range(n):
            await asyncio.sleep(0)
            yield i

    def on_a_thread(n):
        with pytest.raises(RuntimeError):
            asyncio.get_running_loop()
        return n + 1

    with Driver(one_node(many, on_a_thread, concurrency=5)) as driver:
        driver.send("in", 3)
        assert values(driver) == [1, 2, 3]


@pytest.mark.parametrize("kind", ["plain", "async"])
def test_concurrency_is_reached_and_never_passed_and_keys_stay_in_order(kind):
    running, peaks, full = set(), [], threading.Event()

    def enter(value):
        running.add(value)
        peaks.append(len(running))
        if len(running) == 8:
            full.set()

    def plain(value):
        enter(value)
        full.wait(10)
        running.remove(value)
        return value

    async def waiting(value):
        enter(value)
        while not full.is_set():
            await asyncio.sleep(0.001)
        running.remove(value)
        return value

    with Driver(one_node(plain if kind == "plain" else waiting, concurrency=8)) as driver:
        driver.send("in", *(Record(n, key=str(n % 20)) for n in range(400)))
        written = values(driver)
    assert max(peaks) == 8
    assert sorted(written, key=lambda n: n % 20) == sorted(range(400), key=lambda n: n % 20)


def test_a_timeout_cancels_an_async_call_and_is_transient():
    first = Script("S")

    async def work(value, ctx: Context):
        if ctx.attempt == 1:
            await asyncio.Event().wait()
        return ctx.attempt

    with Driver(one_node(first, work, timeout=5), patience=0.2, when_stuck="ignore") as driver:
        driver.send("in", 1, key="k")
        driver.advance(4.9)
        assert values(driver) == []
        driver.advance(1)
        assert values(driver) == [2]
    assert first.calls == [1]


def test_a_timeout_takes_the_steps_fallback():
    async def hang(value):
        await asyncio.Event().wait()

    with Driver(
        one_node(step(hang, on_error=Fallback(7)), str, timeout=5), patience=0.2, when_stuck="ignore"
    ) as driver:
        driver.send("in", 1)
        driver.advance(5)
        assert values(driver) == ["7"]


@pytest.mark.parametrize("retries", [0, 1])
def test_a_timed_out_thread_keeps_its_key_until_it_returns(retries):
    go, calls = threading.Event(), []

    def work(value):
        calls.append(value)
        if calls == ["a1"] or (value == "a1" and calls.count("a1") == 1):
            go.wait()
        return value

    retry = ItemRetry(max_retries=retries, backoff=Backoff.none())
    app = one_node(work, timeout=5, concurrency=4, item_retry=retry, on_item_failure="dead_letter")
    with Driver(app, patience=0.2, when_stuck="ignore") as driver:
        driver.send("in", *(Record(value, key=value[0]) for value in ["a1", "a2", "b1"]))
        driver.advance(5)
        assert sorted(calls) == ["a1", "b1"]
        assert len(driver.dead_letters("work")) == 1 - retries
        go.set()
        driver.advance()
        assert values(driver) == ["b1", *["a1"] * retries, "a2"]


def test_route_merge_and_fan_out():
    def parse(order: Order) -> Order:
        return order

    app = Topology("t")
    orders = app.topic("in").transform("parse", parse)
    by_size = orders.route(
        "size", {"big": lambda o: o.cents > 100, "some": lambda o: o.cents}, otherwise=None
    )
    by_size["big"].to_topic("big")
    by_size["big"].merge("paid", by_size["some"], app.topic("other")).to_topic("paid")
    orders.to_topic("all")
    with Driver(app) as driver:
        driver.send("in", *(Order(n, cents) for n, cents in enumerate([500, 5, 0])))
        driver.send("other", b'{"id":123456789012345678901234567890}')
        assert [order["id"] for order in values(driver, "big")] == [0]
        assert [order["id"] for order in values(driver, "all")] == [0, 1, 2]
        assert len(values(driver, "paid")) == 3
        assert outcomes(driver, "size") == {"processed": 2, "filtered": 1}


def test_a_users_header_cannot_pose_as_ours():
    forged = [("__streamproc", b'{"v":1,"mark":["x",0,1,5]}'), ("h", b"1")]
    app = Topology("t")
    app.topic("in").transform("first", lambda n: n).transform("second", lambda n: n).to_topic("out")
    with Driver(app) as driver:
        driver.send("in", Record(1, headers=forged))
        assert [(record.value, record.headers) for record in driver.read("out")] == [(1, forged)]


def test_partitions_share_a_node_without_losing_items():
    with Driver(one_node(Script({7: "TTS", 50: "P"}), on_item_failure="skip"), partitions=5) as driver:
        driver.send("in", *keyed(range(5000)))
        driver.advance(60)
        assert outcomes(driver) == {"processed": 4999, "skipped": 1}
        assert sorted(values(driver)) == [n for n in range(5000) if n != 50]


def test_a_key_in_a_url_stays_out_of_the_dead_letter(run):
    address = "https://me:" + "hunter2@api.test/v1?api_key=" + "hunter2&q=1"

    def call(value):
        raise ValueError(f"403 for url '{address}'")

    (letter,) = run([call], [1]).dead_letters("work")
    assert letter.error_message == "403 for url 'https://me:***@api.test/v1?api_key=***&q=***'"
    assert "hunter2" not in letter.stacktrace


def test_a_timeout_that_a_step_goes_on_from_does_not_cancel_the_next_step():
    clock = FakeClock()

    async def blocks(value):
        clock.time += 2
        time.sleep(0.1)  # The cancellation has to wait for the event loop.
        return value

    async def waits(value):
        await asyncio.sleep(0)
        return value

    app = one_node(step(blocks, on_error="next"), waits, timeout=1, on_item_failure="dead_letter")
    with Driver(app, clock=clock) as driver:
        driver.send("in", 1)
        assert outcomes(driver) == {"processed": 1}
