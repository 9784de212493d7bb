"""Joins with `Within`, and without a window."""

import re
from dataclasses import dataclass
from datetime import timedelta

import pytest

from streamproc import DefinitionError, Joined, Lineage, Record, Session, Topology, Tumbling, Within
from streamproc.connectors.codecs import JsonCodec
from streamproc.runtime.state.joins.by_interval import IntervalJoining
from streamproc.testing import Driver
from tests.runtime.state.joins.interval_support import entries, joining, pairs
from tests.runtime.state.support import count, event, timed
from tests.support.driving import outcomes, values
from tests.telemetry.support import every_item, hops, same


def move_watermark(driver, time):
    for side in ("left", "right"):
        driver.send(side, event(time, None))


def closed(driver):
    """The keys of the counts that have come out for the second from 100."""
    return sorted(row["key"] for row in values(driver, "counts") if row["key"] and row["start"] == 100)


def test_a_negative_bound_pairs_only_later_items_each_stamped_with_the_later_time():
    with Driver(joining(Within(-1, 2), allowed=10)[0]) as driver:
        for side in ("right", "left"):
            driver.send(side, *map(event, (1, 2, 3, 4)))
        assert pairs(driver) == [(1, 2), (1, 3), (2, 3), (2, 4), (3, 4)]
        assert all(
            (each.key, each.timestamp) == ("k", each.value["right"]["t"]) for each in driver.read("out")
        )


def test_an_item_stays_until_the_watermark_has_passed_its_reach_and_then_comes_out_with_its_own_time():
    with Driver(joining(Within(0, timedelta(minutes=15)), "left")[0]) as driver:
        driver.send("left", event(100))
        move_watermark(driver, 1000)
        assert driver.state("join", "k") == {"left": [event(100)], "right": []}
        assert (100, -1) not in pairs(driver)
        move_watermark(driver, 1000.001)
        assert [each.timestamp for each in driver.read("out") if each.key] == [100]
        assert (driver.state("join", "k"), entries(driver)) == ({}, [])


def test_an_item_behind_the_watermark_is_late_and_one_at_it_is_not():
    with Driver(joining(Within(5, 5))[0]) as driver:
        driver.send("left", event(10))
        driver.send("right", event(10, "other"), event(9.999), event(10))
        assert (pairs(driver), values(driver, "late")) == ([(10, 10)], [event(9.999)])
        assert outcomes(driver, "join") == {"processed": 3, "late": 1}


def test_without_a_window_nothing_is_late_and_a_flush_deletes_nothing():
    with Driver(joining(None)[0]) as driver:
        driver.send("left", event(1_000_000), event(5, None))
        move_watermark(driver, 2_000_000)
        driver.flush()
        driver.send("right", event(1), event(5, None))
        assert pairs(driver) == [(1_000_000, 1)]
        assert driver.state("join", "k") == {"left": [event(1_000_000)], "right": [event(1)]}


@pytest.mark.parametrize("sides", [("left", "right"), ("right", "left")])
def test_with_a_ttl_items_pair_if_they_are_less_than_that_apart_whichever_comes_first(sides):
    times = {"left": [100], "right": [90, 90.001, 109.999, 110]}
    with Driver(joining(None, ttl=10, allowed=50)[0]) as driver:
        for side in sides:
            driver.send(side, *map(event, times[side]))
        assert pairs(driver) == [(100, 90.001), (100, 109.999)]
        move_watermark(driver, 169.999)
        assert driver.state("join", "k") == {"left": [], "right": [event(110)]}
        move_watermark(driver, 170)
        assert entries(driver) == []


@pytest.mark.parametrize(
    ("window", "how", "delay"),
    [(Within(20, 30), "inner", 0), (Within(20, 30), "left", 30), (Within(20, 30), "right", 20),
     (Within(20, 30), "outer", 30), (Within(-5, 30), "right", 0), (None, "inner", 0)],
)  # fmt: skip
def test_the_watermark_is_held_back_only_as_far_as_unmatched_items_need(window, how, delay):
    app, joined = joining(window, how)
    counts = joined.aggregate("count", window=Tumbling(1), initial=int, fold=count)
    counts.to_topic("counts")
    with Driver(app) as driver:
        driver.send("left", event(90), event(100, "alone"))
        driver.send("right", event(100), event(100, "apart"))
        move_watermark(driver, 100.999 + delay)
        assert closed(driver) == []
        move_watermark(driver, 101 + delay)
        alone = {"inner": [], "left": ["alone"], "right": ["apart"], "outer": ["alone", "apart"]}[how]
        assert closed(driver) == [*alone, "k"]
        assert driver.counts("count")["late"] == 0


def test_a_pair_that_is_too_large_fails_its_second_item_and_leaves_the_first_unmatched():
    with Driver(joining(Within(9, 9), "outer", on_item_failure="skip")[0]) as driver:
        driver.send("left", event(1, fill="x" * 700_000))
        driver.send("right", event(2, fill="x" * 700_000))
        driver.flush()
        assert (pairs(driver), entries(driver)) == ([(1, -1)], [])
        assert outcomes(driver, "join") == {"processed": 1, "skipped": 1}


class Breakable(JsonCodec):
    broken = True

    def encode(self, value):
        if self.broken:
            raise ValueError("broken")
        return super().encode(value)


def test_a_pair_and_an_unmatched_item_that_cannot_be_written_are_dead_lettered_and_can_be_retried():
    app, joined = joining(Within(0, 5), "left", on_item_failure="dead_letter")
    joined.to_topic("fragile", codec=(codec := Breakable()))
    with Driver(app) as driver:
        driver.send("left", event(1, "alone"), event(10))
        driver.send("right", event(10))
        letters = driver.dead_letters("join")
        assert (len(letters), driver.state("join", "alone")) == (2, {})
        codec.broken = False
        driver._producer.write("t.join.in", [letter.retry_row() for letter in letters])
        driver._producer.commit()
        driver.advance()
        driver.flush()
        assert (pairs(driver, topic="fragile"), entries(driver)) == ([(1, -1), (10, 10)], [])


def test_an_item_with_many_partners_gets_each_once():
    with Driver(joining(Within(0, 5000), "outer", allowed=5000)[0]) as driver:
        driver.send("right", *map(event, range(3000, 0, -1)))
        driver.send("left", event(1001))
        driver.flush()
        assert pairs(driver) == [(-1 if time < 1001 else 1001, time) for time in range(1, 3001)]


def test_items_keep_every_digit_and_reach_a_typed_step_as_its_types():
    @dataclass
    class Order:
        k: str
        n: int

    def total(pair: Joined[Order, Order | None]):
        return [pair.left.n, pair.right and pair.right.n]

    app, joined = joining(Within(1, 1), "left")
    joined.transform("total", total).to_topic("totals")
    with Driver(app) as driver:
        driver.send("left", event(1, n=10**30 + 1), event(1, 'a "key"', n=5))
        driver.send("right", event(1, n=2))
        driver.flush()
        assert values(driver, "totals") == [[10**30 + 1, 2], [5, None]]
        assert [row["key"] for row in values(driver)] == ["k", 'a "key"']


def test_items_in_another_codec_than_json_pair_too():
    app = Topology("t")
    left, right = (app.topic(side, codec="text") for side in ("left", "right"))
    left.join("join", right, window=None, codec="text").to_topic("out")
    with Driver(app) as driver:
        driver.send("left", "not JSON", key="k")
        driver.send("right", "", key="k")
        assert values(driver) == [{"key": "k", "left": "not JSON", "right": ""}]


def test_an_item_that_is_no_json_fails_alone_and_never_reaches_a_pair():
    app = Topology("t", on_item_failure="skip")
    app.topic("left").join("join", app.topic("right"), window=None).to_topic("out")
    with Driver(app) as driver:
        driver.send("left", b'1, "right": 2', b"{\n}", key="k")
        driver.send("right", 3, key="k")
        assert values(driver) == [{"key": "k", "left": {}, "right": 3}]


def test_a_chained_join_goes_back_to_whole_batches_after_an_item_with_many_pairs(monkeypatch):
    monkeypatch.setattr(IntervalJoining, "process", lambda *_: pytest.fail("an item ran by itself"))
    app, joined = joining(None, topology={"chain": True})
    joined.transform("behind", same).to_topic("passed")
    with Driver(app) as driver:
        driver.send("left", *map(event, range(300)))
        driver.send("right", event(1), *(event(1, f"other{n}") for n in range(50)))
        assert len(values(driver, "passed")) == 300
        assert outcomes(driver, "join") == {"processed": 351}


def test_an_item_that_was_stored_by_an_inner_join_never_comes_out_unmatched():
    with Driver(joining(Within(5, 5))[0]) as driver, Driver(joining(Within(5, 5), "left")[0]) as changed:
        driver.send("left", event(1))
        driver.send("right", event(1))
        driver._plan = changed._plan
        driver.crash()
        driver.send("left", event(2, "alone"))
        driver.flush()
        assert pairs(driver) == [(1, 1), (2, -1)]


def test_a_stream_joins_with_itself():
    app = Topology("t")
    stream = timed(app).transform("read", same)
    stream.join("join", stream, window=Within(0, 1)).to_topic("out")
    with Driver(app) as driver:
        driver.send("in", event(1), Record(None), event(2), key="k")
        assert pairs(driver) == [(1, 1), (1, 2), (2, 2)]


@pytest.mark.parametrize(
    ("build", "problem"),
    [
        (lambda: Within(-2, 1), "Within(-2, 1) is empty"),
        (lambda: Within("1", 1), "Within before must be seconds or a timedelta"),
        (lambda: Within(1, -0.0001), "Within after must be a whole number of milliseconds"),
        (lambda: joining(None, "left"), 'node "join": with window=None a partner may always still come'),
        (lambda: joining(Within(1, 1), ttl=5), 'node "join": ttl= is for window=None'),
        (lambda: joining(None, ttl=0), 'node "join": ttl must be positive'),
        (lambda: joining(60), "window must be Within(before, after), "),
        (lambda: joining(Session(1)), "not sessions"),
        (lambda: joining(None)[1].late(), "a join with a window"),
        (
            lambda: timed(Topology("t")).aggregate("a", window=Within(1, 1), initial=int, fold=count),
            "Within(1, 1) is for joins",
        ),
    ],
)
def test_a_mistake_is_refused_with_the_way_out(build, problem):
    with pytest.raises(DefinitionError, match=re.escape(problem)):
        build()


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (joining(Within(1, 2)), joining(Within(1, 3)), "Within(1, 2)"),
        (joining(Tumbling(5)), joining(Within(5, 5)), "Tumbling(5)"),
        (joining(None, ttl=60), joining(None), "all time with ttl=60"),
    ],
)
def test_a_change_of_the_window_is_refused_while_there_is_state(old, new, words):
    with Driver(old[0]) as driver, Driver(new[0]) as changed:
        driver.send("left", event(1))
        driver._plan = changed._plan
        with pytest.raises(DefinitionError, match=re.escape(f"holds the state of join over {words}, and")):
            driver.crash()


def test_a_pair_names_only_its_own_sampled_partners_and_an_unmatched_item_is_named_too():
    app, joined = joining(Within(0, 5), "left", topology={"lineage": every_item()})
    joined.transform("after", same)
    with Driver(app) as driver:
        driver.send("left", event(1), event(10), event(10), event(20))
        driver.crash()
        driver.send("right", event(12))
        driver.flush()
        named = [
            ([int(id.split(":")[2]) for id in each.contributors], each.window)
            for each in hops(driver, "join")
            if each.contributors
        ]
        assert sorted(named) == [([0], [1, 6]), ([1, 2], None), ([3], [20, 25])]
        assert (len(hops(driver, "after")), entries(driver)) == (4, [])


def test_a_pair_is_followed_if_either_side_is_sampled():
    app, joined = joining(None, ttl=5, topology={"lineage": Lineage(sample_every=10)})
    joined.transform("after", same)
    with Driver(app) as driver:
        for side in ("left", "right"):
            driver.send(side, *(Record(event(1, f"k{n}"), key=f"k{n}") for n in range(50)))
        sampled = {each.key for each in hops(driver) if each.topic in ("left", "right")}
        assert {each.key for each in hops(driver, "after")} == sampled
        assert 5 < len(sampled) < 50
        move_watermark(driver, 6)
        assert entries(driver) == []
