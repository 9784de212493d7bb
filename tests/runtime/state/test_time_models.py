"""Timers, time order and running results against plain models, with disorder, partitions and crashes."""

import random
from collections import defaultdict

import pytest

from streamproc import Context, ItemRetry, Record, State, Timer, Topology, Transient, Tumbling
from streamproc.testing import Driver
from tests.runtime.state.support import count, event, results, stored_entries, timed
from tests.support.driving import NO_WAIT, values

DISORDER = 6


def traffic(chance):
    """Each is within the disorder of the latest before it, and under a record key that is not its own."""
    items, latest = [], 10
    for number in range(120):
        latest += chance.choice([0, 0, 1, 3])
        time, key = latest - chance.randrange(DISORDER + 1), chance.choice("abcde")
        items.append(
            event(time, key, n=number, wait=chance.choice([None, 0, 2, 9]), name=chance.choice("xy"))
        )
    return items


def play(driver, items, chance, *, record_key):
    for start in range(0, len(items), 20):
        records = [Record(item, key=record_key(item)) for item in items[start : start + 20]]
        records.insert(chance.randrange(20), Record(None, key="a"))
        if chance.random() < 0.3:
            with driver.crash_before_commit():
                driver.send("in", *records)
        else:
            driver.send("in", *records)
        driver.advance(chance.choice([0, 4]))
    driver.flush()


def in_time_order(items):
    """What each key's steps are called with."""
    calls, timers = defaultdict(list), defaultdict(dict)

    def fire(key, before):
        while timers[key] and (first := min((at, name) for name, at in timers[key].items()))[0] < before:
            calls[key].append([first[1], timers[key].pop(first[1])])

    for item in sorted(items, key=lambda item: item["t"]):
        fire(key := item["k"], item["t"])
        calls[key].append([item["n"], item["t"]])
        if item["wait"] is None:
            timers[key].pop(item["name"], None)
        else:
            timers[key][item["name"]] = item["t"] + item["wait"]
    for key in calls:
        fire(key, float("inf"))
    return calls


@pytest.mark.parametrize("seed", range(8))
def test_items_and_timers_run_in_order_of_time_and_are_not_late_behind(seed):
    chance = random.Random(seed)

    def step(item, ctx: Context):
        if item["wait"] is None:
            ctx.timers.pop(item["name"], None)
        else:
            ctx.timers[item["name"]] = ctx.event_time + item["wait"]
        if item["n"] % 11 == 0 and ctx.attempt == 1:
            raise Transient("later")
        return [item["n"], ctx.event_time]

    def ring(timer: Timer, ctx: Context):
        if timer.at % 7 == 0 and ctx.attempt == 1:
            raise Transient("later")
        return [timer.name, timer.at]

    app, rekeyed = Topology("t", chain=seed % 4 < 2), seed % 2 == 0
    ran = timed(app, allowed=DISORDER).transform(
        "work",
        step,
        key=(lambda item: item["k"]) if rekeyed else None,
        state=State(on_timer=ring),
        order="event_time",
        concurrency=1 if seed < 4 else 3,
        item_retry=ItemRetry(max_retries=3, backoff=NO_WAIT),
    )
    ran.transform("pass", lambda call: call).to_topic("out")
    ran.aggregate("count", window=Tumbling(10), initial=int, fold=count).to_topic("counts")
    items = traffic(chance)
    with Driver(app, partitions=3) as driver:
        # Items of one key and time keep their order only if they come through one partition.
        play(driver, items, chance, record_key=lambda item: f"t{item['t']}" if rekeyed else item["k"])
        found, expected = defaultdict(list), in_time_order(items)
        for record in driver.read("out"):
            if record.value is not None:
                found[record.key].append(record.value)
        assert found == expected
        assert sum(each[3] for each in results(driver, "counts")) == sum(map(len, expected.values()))
        assert stored_entries(driver, "work") == {}


@pytest.mark.parametrize("seed", range(6))
def test_the_last_update_of_each_window_is_its_sum(seed):
    chance = random.Random(seed)
    window, emit = [None, Tumbling(10)][seed % 2], ["updates", 3, 1000][seed % 3]
    app = Topology("t", chain=True)
    sums = timed(app, allowed=DISORDER).aggregate(
        "sum",
        key=lambda item: item["k"],
        window=window,
        initial=int,
        fold=lambda total, item: total + item["n"] + 1,
        emit=emit,
    )
    sums.transform("pass", lambda update: update).to_topic("out")
    items, expected, found = traffic(chance), defaultdict(int), defaultdict(list)
    for item in items:
        expected[item["k"], window and item["t"] // 10 * 10] += item["n"] + 1
    with Driver(app, partitions=3) as driver:
        play(driver, items, chance, record_key=lambda item: str(item["n"]))
        for row in values(driver):
            found[row["key"], row["start"]].append((row["value"], row["final"]))
        assert {place: each[-1] for place, each in found.items()} == {
            place: (total, bool(window)) for place, total in expected.items()
        }
        assert all(each == sorted(set(each)) for each in found.values())
        if emit == "updates":
            assert len(values(driver)) == len(items) + (len(expected) if window else 0)
