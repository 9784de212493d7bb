"""Lineage through aggregates and joins."""

import pytest

from streamproc import Context, Lineage, Record, Session, Sliding, State, Topology, Tumbling
from streamproc.testing import Driver
from streamproc.windows.layout import LINEAGE
from tests.support.driving import values
from tests.telemetry.support import every_item, hops, same


def at(*times, key="k"):
    return [Record(time, key=key, timestamp=time) for time in times]


def counting(window, lineage=None, **options):
    app = Topology("t", lineage=lineage or every_item())
    app.topic("in", max_out_of_orderness=0).aggregate(
        "count", window=window, initial=int, fold=lambda count, _: count + 1, **options
    ).transform("after", same).to_topic("out")
    return app


def joining(lineage, how="inner"):
    app = Topology("t", lineage=lineage)
    left, right = (app.topic(name, max_out_of_orderness=0) for name in ("left", "right"))
    left.join("pair", right, window=Tumbling(1000), how=how).transform("after", same).to_topic("out")
    return app


def results(driver):
    """For each closed window, the offsets of its contributors."""
    return {
        tuple(each.window): [int(id.split(":")[2]) for id in each.contributors]
        for each in hops(driver, "count")
        if each.window
    }


def kept(driver, node):
    """What lineage holds in the node's state."""
    (state,) = (task.state for task in driver._tasks if task.node.name == node)
    store = state.observer.store_of(next(iter(state.partitions.values())))
    return list(store.scan(LINEAGE, LINEAGE + b"\xff"))


def test_a_result_names_its_items_across_a_crash_and_is_followed_on():
    with Driver(counting(Tumbling(10))) as driver:
        driver.send("in", *at(1, 2))
        driver.crash()
        driver.send("in", *at(3, 15))
        driver.send("in", *at(4))
        assert results(driver) == {(0, 10): [0, 1, 2]}
        items = [each.outcome for each in hops(driver, "count") if each.terminal]
        (result,) = (each for each in hops(driver) if each.window)
        (after,) = hops(driver, "after")
    assert items == [*["aggregated"] * 4, "late"]
    assert (after.id, after.parent, after.terminal) == (result.id, result.hop, True)


def test_an_item_contributes_only_to_the_sliding_windows_that_were_open():
    with Driver(counting(Sliding(10, 5))) as driver:
        driver.send("in", *at(11, 15, 12, 100))
        assert results(driver) == {(5, 15): [0], (10, 20): [0, 1, 2], (15, 25): [1]}
        assert [each["value"] for each in values(driver)] == [1, 3, 1]


def test_sessions_keep_their_own_items():
    with Driver(counting(Session(5), merge=lambda a, b: a + b)) as driver:
        driver.send("in", *at(1, 4, 20, 22))
        driver.send("in", *at(100))
        assert results(driver) == {(1, 9): [0, 1], (20, 27): [2, 3]}


def test_a_window_with_no_sampled_item_is_not_followed_and_a_closed_one_leaves_nothing():
    with Driver(counting(Tumbling(10), Lineage(sample_every=50))) as driver:
        driver.send("in", *at(*range(1, 101)))
        driver.send("in", Record(0, key="k", timestamp=500))
        assert len(values(driver)) == 11
        assert len(hops(driver, "after")) == len(results(driver)) == 2
        assert kept(driver, "count") == []


def test_a_pair_is_followed_if_either_side_is_sampled():
    with Driver(joining(Lineage(sample_every=10))) as driver:
        for side in ("left", "right"):
            driver.send(side, *(Record(n, key=f"k{n}", timestamp=1) for n in range(50)))
        sampled = {each.key for each in hops(driver) if each.topic in ("left", "right")}
        lefts = {each.id for each in hops(driver) if each.topic == "left"}
        assert len(values(driver)) == 50
        assert {each.key for each in hops(driver, "after")} == sampled
        assert {id for each in hops(driver, "pair") for id in each.contributors or ()} == lefts
        assert {each.outcome for each in hops(driver, "pair")} == {"joined"}
    assert len(sampled) > 5


@pytest.mark.parametrize(
    ("how", "unmatched"), [("left", [["left:0:0:1000"], ["left:0:1:2000"]]), ("inner", [])]
)
def test_an_unmatched_item_is_named_when_its_window_closes(how, unmatched):
    with Driver(joining(every_item(), how)) as driver:
        driver.send("left", *at(1, 2))
        assert kept(driver, "pair")
        for side in ("left", "right"):
            driver.send(side, Record(0, key=None, timestamp=5000))
        assert [each.contributors for each in hops(driver, "pair") if each.window] == unmatched
        assert kept(driver, "pair") == []


def test_an_update_carries_its_items_trail_and_one_that_has_waited_names_its_items():
    with Driver(counting(None, emit="updates")) as driver:
        driver.send("in", *at(1, 2))
        assert [each.id.split(":")[2] for each in hops(driver, "after")] == ["0", "1"]
    with Driver(counting(None, emit=5)) as driver:
        driver.send("in", *at(1, 2))
        driver.advance(5)
        (update,) = (each for each in hops(driver, "count") if each.contributors)
        assert len(update.contributors) == 2
        assert [each.id for each in hops(driver, "after")] == [update.id]
        assert kept(driver, "count") == []


@pytest.mark.parametrize("chain", [False, True])
def test_a_stored_item_has_one_hop_and_a_timer_begins_a_trail(chain):
    def remind(value, ctx: Context):
        ctx.timers["later"] = value + 1
        return value

    app = Topology("t", lineage=every_item(), chain=chain)
    state = State(on_timer=lambda timer: timer.name)
    ran = app.topic("in").transform("work", remind, state=state, order="event_time")
    ran.transform("after", same).to_topic("out")
    with Driver(app) as driver:
        driver.send("in", *at(2, 1))
        driver.flush()
        work = hops(driver, "work")
        assert [each.offset for each in work] == [1, 0, -1]
        assert [each.id for each in hops(driver, "after")] == [each.id for each in work]


def test_a_window_is_followed_through_a_chain():
    app = Topology("t", lineage=every_item(), chain=True)
    counts = app.topic("in").aggregate("count", window=Tumbling(10), initial=int, fold=lambda n, _: n + 1)
    counts.transform("after", same).to_topic("out")
    with Driver(app) as driver:
        driver.send("in", *at(1, 2, 11))
        driver.flush()
        assert results(driver) == {(0, 10): [0, 1], (10, 20): [2]}
        assert len(hops(driver, "after")) == 2
        assert kept(driver, "count") == []
