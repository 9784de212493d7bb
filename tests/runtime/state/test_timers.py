import asyncio
import logging
from datetime import UTC, datetime

import pytest

from streamproc import (
    Context,
    DefinitionError,
    ItemRetry,
    NodeFailed,
    Record,
    State,
    Timer,
    Topology,
    Transient,
    Tumbling,
)
from streamproc.runtime.state import timekeeping
from streamproc.testing import Driver
from tests.runtime.state.support import count, event, results, stored_entries, timed
from tests.support.driving import NO_WAIT, outcomes, values


def watch(item, ctx: Context):
    if item["k"] != "tick":
        ctx.state["last"] = item.get("v")
        ctx.timers["silent"] = ctx.event_time + 5


def alert(timer: Timer, ctx: Context):
    return {"last": ctx.state.pop("last"), "name": timer.name}


async def slow_alert(timer: Timer, ctx: Context):
    await asyncio.sleep(0)
    return alert(timer, ctx)


def job(step=watch, on_timer=alert, *, allowed=0, state=None, **options):
    app = Topology("t")
    state = State(on_timer=on_timer, **(state or {}))
    node = timed(app, allowed=allowed).transform("work", step, state=state, **options)
    node.to_topic("out")
    if options.get("order") == "event_time":
        node.late().to_topic("late")
    return app


def at(time, key="k", value=None):
    return Record(event(time, key, v=value), key=key)


def fired(driver):
    return [(record.key, record.value["last"], record.timestamp) for record in driver.read("out")]


SHAPES = {
    "own key": {},
    "re-keyed": {"key": lambda item: item["k"]},
    "side by side": {"concurrency": 4},
    "async": {"on_timer": slow_alert},
    "in time order": {"order": "event_time"},
}
shapes = pytest.mark.parametrize("options", SHAPES.values(), ids=SHAPES)


@shapes
def test_a_timer_fires_once_the_watermark_has_passed_it_and_leaves_no_state(options):
    with Driver(job(**options), partitions=1) as driver:
        driver.send("in", at(1, "a", 17), at(2, "b", 42), at(6, "tick"))
        assert fired(driver) == []
        driver.send("in", at(7, "tick"))
        assert fired(driver) == [("a", 17, 6)]
        driver.send("in", at(8, "tick"))
        assert fired(driver) == [("a", 17, 6), ("b", 42, 7)]
        driver.flush()
        assert stored_entries(driver, "work") == {}
        assert outcomes(driver) == {"filtered": 5}


@shapes
def test_assigning_replaces_a_timer(options):
    with Driver(job(**options), partitions=1) as driver:
        driver.send("in", at(1, "a", "x"), at(4, "a", "y"), at(20, "tick"))
        assert fired(driver) == [("a", "y", 9)]


@pytest.mark.parametrize("shape", ["own key", "in time order"])
def test_a_timer_that_is_due_goes_before_its_keys_next_item_in_the_same_batch(shape):
    with Driver(job(**SHAPES[shape]), partitions=1) as driver:
        driver.send("in", at(1, "a", "x"), at(7, "tick"), at(8, "a", "y"), at(20, "tick"))
        assert fired(driver) == [("a", "x", 6), ("a", "y", 13)]


def test_a_keys_timers_fire_by_time_and_name_also_those_that_a_timer_sets():
    def arm(item, ctx: Context):
        if item["k"] == "k":
            ctx.timers.update(b=3, a=3, z=2, gone=1, last=datetime.fromtimestamp(9, UTC))
            del ctx.timers["gone"]

    def ring(timer: Timer, ctx: Context):
        assert timer.name not in ctx.timers
        if timer.name == "a":
            ctx.timers["between"] = 5
            ctx.timers.pop("b")
        yield [timer.name, timer.at, ctx.event_time]

    with Driver(job(arm, ring), partitions=1) as driver:
        driver.send("in", at(1), at(50, "tick"))
        assert values(driver) == [["z", 2, 2], ["a", 3, 3], ["between", 5, 5], ["last", 9, 9]]


def test_a_timer_that_is_set_behind_the_watermark_fires_next_even_if_it_sets_itself_again():
    def ring(timer: Timer, ctx: Context):
        ctx.state["n"] = ctx.state.get("n", 0) + 1
        if ctx.state["n"] < 3:
            ctx.timers[timer.name] = timer.at
        return ctx.state["n"]

    with Driver(job(on_timer=ring), partitions=1) as driver:
        driver.send("in", at(100, "tick"))
        driver.send("in", at(1))
        assert values(driver) == [1, 2, 3]


def test_clock_timers_go_by_the_clock_through_a_crash_and_a_flush_leaves_them():
    def arm(_, ctx: Context):
        ctx.clock_timers["remind"] = ctx.now() + 60

    with Driver(job(arm, lambda timer: timer.at)) as driver:
        driver.send("in", at(1))
        driver.flush()
        driver.advance(59)
        driver.crash()
        assert values(driver) == []
        driver.advance(1)
        assert values(driver) == [60]
        driver.advance(600)
        assert values(driver) == [60]


def test_a_flush_fires_what_items_set_but_not_what_timers_set_beyond_the_last_time():
    def arm(item, ctx: Context):
        ctx.timers["beat" if item["t"] == 1 else "end"] = ctx.event_time + 10

    def ring(timer: Timer, ctx: Context):
        if timer.name == "beat":
            ctx.timers["beat"] = timer.at + 10
        return timer.at

    with Driver(job(arm, ring, allowed=100, order="event_time"), partitions=1) as driver:
        driver.send("in", at(1), at(25))
        driver.flush()
        assert values(driver) == [11, 21, 31, 35]


def test_the_timers_of_a_failed_attempt_are_discarded():
    def arm_and_fail(item, ctx: Context):
        watch(item, ctx)
        if item["v"] == "bad":
            raise ValueError("no")

    with Driver(job(arm_and_fail, on_item_failure="skip"), partitions=1) as driver:
        driver.send("in", at(1, value="good"), at(3, value="bad"), at(20, "tick"))
        assert fired(driver) == [("k", "good", 6)]


def test_a_failing_timer_is_retried_under_one_idempotency_key_and_holds_the_watermark():
    keys = []

    def flaky(timer: Timer, ctx: Context):
        keys.append((ctx.key, ctx.idempotency_key))
        if ctx.key == "a" and ctx.attempt < 3:
            raise Transient("later")
        return alert(timer, ctx)

    app = Topology("t")
    alerts = timed(app).transform(
        "work", watch, state=State(on_timer=flaky), item_retry=ItemRetry(max_retries=5)
    )
    counts = alerts.aggregate("count", window=Tumbling(10), initial=int, fold=count)
    counts.to_topic("out")
    with Driver(app, partitions=1) as driver:
        driver.send("in", at(1, "a"), at(1, "b"), at(30, "tick"))
        assert [key for key, _ in keys] == ["a", "b"]
        assert results(driver) == []
        driver.advance(600)
        assert results(driver) == [("a", 0, 10, 1), ("b", 0, 10, 1)]
    assert len(keys) == 4
    assert len(set(keys)) == len({each for _, each in keys}) == 2


def test_a_dead_letter_consumes_its_timer_and_a_manual_retry_calls_on_timer():
    broken = [True]

    def ring(timer: Timer, ctx: Context):
        last = ctx.state.pop("last")
        if broken:
            raise ValueError(ctx.idempotency_key)
        return [last, timer.name, timer.at, ctx.idempotency_key]

    with Driver(job(on_timer=ring, on_item_failure="dead_letter"), partitions=1) as driver:
        driver.send("in", at(1, value=17), at(20, "tick"))
        driver.crash()
        (letter,) = driver.dead_letters("work")
        assert (letter.key, letter.value) == (b"k", b'{"name":"silent","at":6.0}')
        assert driver.state("work", "k") == {"last": 17}
        broken.clear()
        driver._producer.write("t.work.in", [letter.retry_row()])
        driver._producer.commit()
        driver.advance()
        assert values(driver) == [[17, "silent", 6, letter.error_message]]
        assert stored_entries(driver, "work") == {}


def test_a_failing_timer_goes_down_the_error_hop_or_stops_the_node():
    def broken(timer):
        raise ValueError("no")

    app = Topology("t")
    timed(app).transform("work", watch, state=State(on_timer=broken)).errors().to_topic("errors")
    with Driver(app, partitions=1) as driver:
        driver.send("in", at(1), at(20, "tick"))
        (row,) = driver.read("errors")
        assert (row.key, row.value["name"], row.value["at"]) == ("k", "silent", 6)
    with Driver(job(on_timer=broken), partitions=1) as driver, pytest.raises(NodeFailed, match='key "k"'):
        driver.send("in", at(1), at(20, "tick"))


@shapes
def test_a_crash_before_the_commit_fires_each_timer_once(options, monkeypatch):
    monkeypatch.setattr(timekeeping, "_MOST_WAITING", 7)
    with Driver(job(**options), partitions=1) as driver:
        driver.send("in", *(at(1, f"k{number}", number) for number in range(30)))
        with driver.crash_before_commit():
            driver.send("in", at(20, "tick"))
        assert sorted(last for _, last, _ in fired(driver)) == list(range(30))


def test_items_wait_for_the_watermark_and_run_in_order_of_time():
    with Driver(job(lambda item: item["t"], None, allowed=3, order="event_time"), partitions=1) as driver:
        driver.send("in", *map(at, [5, 3, 4, 10, 2]))
        assert values(driver) == [3, 4, 5]
        assert [item["t"] for item in values(driver, "late")] == [2]
        assert outcomes(driver) == {"processed": 3, "late": 1}
        driver.flush()
        assert values(driver) == [3, 4, 5, 10]


def test_a_stored_item_keeps_its_headers_and_its_place_for_its_dead_letter():
    def picky(record: Record, ctx: Context):
        if record.value["t"] == 2:
            raise ValueError("no")
        return [dict(record.headers)["h"].hex(), ctx.idempotency_key.rpartition(":")[0]]

    app = job(picky, None, allowed=5, order="event_time", on_item_failure="dead_letter")
    with Driver(app, partitions=1) as driver:
        driver.send("in", *(Record(event(time), key="k", headers={"h": b"\xff\0"}) for time in (3, 2)))
        driver.flush()
        assert values(driver) == [["ff00", "t.work:in:0:0"]]
        assert [letter.origin[:3] for letter in driver.dead_letters("work")] == [("in", 0, 1)]
        assert stored_entries(driver, "work") == {}


def test_a_time_to_live_in_event_time_ignores_the_clock_and_spares_keys_with_timers():
    def visits(item, ctx: Context):
        ctx.state["n"] = ctx.state.get("n", 0) + 1
        if item["v"]:
            ctx.timers["keep"] = item["v"]
        return ctx.state["n"] if item["k"] != "tick" else None

    state = {"ttl": 10, "ttl_time": "event"}
    with Driver(job(visits, lambda timer: None, state=state), partitions=1) as driver:
        driver.send("in", at(1), at(1, "kept", 500))
        driver.advance(3600)
        driver.send("in", at(10), at(20), at(100, "kept"), at(200, "tick"))
        assert values(driver) == [1, 1, 2, 1, 2]
        assert (driver.state("work", "k"), driver.state("work", "kept")) == ({}, {"n": 2})


@pytest.mark.parametrize("name, time", [(1, 5), ("x" * 1001, 5), ("t", "soon"), ("t", -1), ("t", 1e15)])
def test_a_bad_timer_fails_its_item(name, time):
    def arm(_, ctx: Context):
        ctx.timers[name] = time

    with Driver(
        job(arm, on_item_failure="dead_letter", item_retry=ItemRetry(max_retries=1, backoff=NO_WAIT))
    ) as driver:
        driver.send("in", at(1))
        assert "timer" in driver.dead_letters("work")[0].error_message


def test_timers_need_on_timer():
    with Driver(job(on_timer=None)) as driver, pytest.raises(NodeFailed, match=r"State\(on_timer="):
        driver.send("in", at(1))


@pytest.mark.parametrize(
    "options, problem",
    [
        ({"order": "event_time"}, "give state=True"),
        ({"key": len}, "give state="),
        ({"state": State(on_timer=3)}, "on_timer must be a function"),
        ({"state": State(ttl_time="event")}, "give ttl="),
    ],
)
def test_what_cannot_work_is_refused_at_build(options, problem):
    with pytest.raises(DefinitionError, match=problem):
        Topology("t").topic("in").transform("work", watch, **options)


@pytest.mark.parametrize("state, warns", [(True, True), (State(on_timer=alert), False)])
def test_check_warns_of_an_event_time_that_has_no_effect(state, warns, caplog):
    app = Topology("t")
    timed(app).transform("parse").transform("work", watch, state=state).to_topic("out")
    with caplog.at_level(logging.WARNING):
        app.check()
    assert ('topic "in": event_time=' in caplog.text) == warns


def test_a_node_that_reads_the_topic_fires_the_same_timers_however_its_input_is_batched():
    items = [at(time * 3, "abc"[time * time % 7 % 3], time) for time in range(1, 120)]

    def alerts(size):
        with Driver(job(), partitions=1) as driver:
            for start in range(0, len(items), size):
                driver.send("in", *items[start : start + size])
            return sorted(fired(driver))

    assert alerts(len(items)) == alerts(7) == alerts(1) != []


def forget_or_count(record: Record, ctx: Context):
    if record.value is None:
        return ctx.state.clear()
    ctx.state["n"] = ctx.state.get("n", 0) + 1
    return [record.value["t"], ctx.state["n"]]


@pytest.mark.parametrize(
    "options",
    [
        {"order": "event_time"},
        {"order": "event_time", "key": lambda item: item["k"]},
        {"state": {"ttl": 100, "ttl_time": "event"}},
    ],
)
def test_a_tombstone_keeps_its_place_in_its_key_whatever_its_timestamp(options):
    with Driver(job(forget_or_count, None, allowed=10, **options), partitions=1) as driver:
        driver.advance(1000)
        driver.send("in", at(5), at(7), at(12, "other"))
        driver.crash()
        driver.send("in", Record(None, key="k"), at(9), at(30, "other"))
        assert [row.value for row in driver.read("out") if row.key == "k"] == [[5, 1], [7, 2], [9, 1]]


def test_a_clock_timer_that_waits_for_its_retry_holds_the_watermark():
    def arm(item, ctx: Context):
        if item["k"] == "k":
            ctx.clock_timers["t"] = ctx.now() + 1

    def flaky(timer, ctx: Context):
        if ctx.now() < 30:
            raise Transient("later")
        return 1

    app = Topology("t")
    rung = timed(app).transform(
        "work", arm, state=State(on_timer=flaky), item_retry=ItemRetry(max_retries=50)
    )
    rung.aggregate("count", window=Tumbling(10), initial=int, fold=count).to_topic("out")
    with Driver(app, partitions=1) as driver:
        driver.send("in", at(0))
        driver.advance(20)
        driver.send("in", at(20, "tick"))
        driver.advance(600)
        assert results(driver) == [("k", 0, 10, 1)]
