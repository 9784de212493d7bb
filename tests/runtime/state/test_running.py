import operator
from fractions import Fraction

import pytest

from streamproc import (
    DefinitionError,
    ItemRetry,
    Record,
    Session,
    Sliding,
    Topology,
    Transient,
    Tumbling,
    Update,
)
from streamproc.testing import Driver
from tests.runtime.state.support import count, event, results, stored_entries, timed
from tests.support.driving import outcomes, values


def add(total, item):
    return total + item["v"]


def running(window, emit="updates", *, allowed=0, **options):
    app = Topology("t")
    options = {"initial": int, "fold": add, "merge": operator.add, **options}
    timed(app, allowed=allowed).aggregate("sum", window=window, emit=emit, **options).to_topic("out")
    return app


def at(value, time, key="k"):
    return Record(event(time, key, v=value), key=key)


def updates(driver):
    return [(row["start"], row["value"], row["final"]) for row in values(driver)]


def test_each_item_gives_an_update_and_a_close_the_final_one():
    with Driver(running(Tumbling(10))) as driver:
        for item in at(1, 1), at(2, 9), at(3, 20), at(4, 19):
            driver.send("in", item)
        assert updates(driver) == [(0, 1, False), (0, 3, False), (20, 3, False), (0, 3, True)]
        assert [record.timestamp for record in driver.read("out")] == [1, 9, 20, 9.999]
        assert outcomes(driver, "sum") == {"processed": 3, "late": 1}


def test_without_a_window_nothing_is_late():
    with Driver(running(None, fold=lambda top, item: max(top, item["v"]))) as driver:
        driver.send("in", at(5, 100), at(3, 1), at(9, 2))
        driver.flush()
        assert values(driver)[0] == {"key": "k", "start": None, "end": None, "value": 5, "final": False}
        assert [row["value"] for row in values(driver)] == [5, 5, 9]
        assert driver.state("sum", "k") == 9


def test_an_item_updates_each_of_its_sliding_windows_and_a_session_grows():
    with Driver(running(Sliding(10, 5))) as driver:
        driver.send("in", at(1, 7))
        assert updates(driver) == [(0, 1, False), (5, 1, False)]
    with Driver(running(Session(10), allowed=100)) as driver:
        driver.send("in", at(1, 1), at(2, 19), at(4, 10))
        assert [(row["start"], row["end"], row["value"]) for row in values(driver)] == [
            (1, 11, 1),
            (19, 29, 2),
            (1, 29, 7),
        ]


@pytest.mark.parametrize("window", [None, Tumbling(100)])
def test_a_duration_emits_the_latest_value_of_what_has_changed(window):
    with Driver(running(window, 10)) as driver:
        driver.send("in", at(1, 1), at(2, 2))
        driver.advance(9)
        driver.send("in", at(4, 3))
        driver.crash()
        assert values(driver) == []
        driver.advance(1)
        driver.send("in", at(0, 4))
        driver.advance(60)
        assert [row["value"] for row in values(driver)] == [7]
        driver.send("in", at(1, 5))
        driver.flush()
        driver.advance(60)
        assert [(row["value"], row["final"]) for row in values(driver)] == [(7, False), (8, bool(window))]
        assert len(stored_entries(driver, "sum")) == (0 if window else 1)


def test_result_maps_the_accumulator_and_may_change_its_argument():
    def largest(seen):
        seen.sort()
        return seen.pop()

    def collect(seen, item):
        return [*seen, item["v"]]

    with Driver(running(Tumbling(10), initial=list, fold=collect, result=largest)) as driver:
        driver.send("in", at(3, 1), at(1, 2), at(2, 3))
        driver.flush()
        assert [row["value"] for row in values(driver)] == [3, 3, 3, 3]


@pytest.mark.parametrize("emit", ["updates", 5])
def test_state_without_a_window_goes_after_its_time_to_live(emit):
    with Driver(running(None, emit, ttl=10), partitions=1) as driver:
        driver.send("in", at(1, 1), at(1, 10), at(0, 19, "tick"))
        assert driver.state("sum", "k") == 2
        driver.send("in", at(0, 20, "tick"))
        assert driver.state("sum", "k") is None
        assert [row["value"] for row in values(driver) if row["key"] == "k"][-1] == 2
        driver.send("in", at(5, 21), at(7, 40))
        assert driver.state("sum", "k") == 7


def test_an_update_that_fails_is_its_items_failure_and_leaves_the_accumulator():
    with Driver(running(None, result=lambda total: 6 // total, on_item_failure="dead_letter")) as driver:
        driver.send("in", at(2, 1), at(-2, 2), at(1, 3))
        assert [row["value"] for row in values(driver)] == [3, 2]
        assert [letter.step for letter in driver.dead_letters("sum")] == ["result"]


def test_a_window_that_fails_is_dead_lettered_alone_and_a_manual_retry_emits_it():
    broken = [True]

    def checked(total):
        if total == Fraction(2) and broken:
            raise ValueError("no")
        return int(total)

    app = running(Tumbling(10), "final", initial=Fraction, result=checked, on_item_failure="dead_letter")
    with Driver(app, partitions=1) as driver:
        driver.send("in", at(1, 1, "a"), at(2, 1, "b"), at(3, 1, "c"))
        driver.flush()
        assert results(driver) == [("a", 0, 10, 1), ("c", 0, 10, 3)]
        assert stored_entries(driver, "sum") == {}
        (letter,) = driver.dead_letters("sum")
        broken.clear()
        driver._producer.write("t.sum.in", [letter.retry_row()])
        driver._producer.commit()
        driver.advance()
        assert (letter.key, results(driver)[1]) == (b"b", ("b", 0, 10, 2))


@pytest.mark.parametrize("emit", ["final", "updates"])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_chain_behind_an_aggregate_gives_what_a_hop_gives(emit, is_async):
    def run(chain):
        calls = []

        def label(result: dict):
            calls.append(result)
            if result["value"] % 5 == 0:
                raise ValueError("no")
            if result["value"] % 7 == 0 and calls.count(result) == 1:
                raise Transient("later")
            return result

        async def label_later(result: dict):
            return label(result)

        app = Topology("t", chain=chain)
        sums = timed(app).aggregate("sum", window=Tumbling(10), initial=int, fold=add, emit=emit)
        step = label_later if is_async else label
        labelled = sums.transform(
            "label", step, item_retry=ItemRetry(max_retries=2), on_item_failure="dead_letter"
        )
        labelled.to_topic("out")
        labelled.aggregate("count", window=Tumbling(20), initial=int, fold=count).to_topic("counts")
        with Driver(app, partitions=1) as driver:
            driver.send("in", *(at(time % 9 + 1, time, f"k{time % 4}") for time in range(1, 60)))
            driver.advance(600)
            driver.flush()
            driver.advance(600)
            driver.flush()
            assert stored_entries(driver, "sum") == {}
            return (
                sorted(map(str, values(driver))),
                outcomes(driver, "label"),
                results(driver, "counts"),
                len(calls),
            )

    assert run(True) == (unchained := run(False))
    assert unchained[1]["dead_lettered"] > 0


def test_a_typed_step_gets_an_update():
    def shown(update: Update[int]) -> list:
        return [update.start, update.value, update.final]

    app = Topology("t")
    sums = timed(app).aggregate("sum", window=None, initial=int, fold=add, emit="updates")
    sums.transform("show", shown).to_topic("out")
    with Driver(app) as driver:
        driver.send("in", at(2, 1))
        assert values(driver) == [[None, 2, False]]


@pytest.mark.parametrize(
    "window, options, problem",
    [
        (None, {"emit": "final"}, "no result is ever final"),
        (Tumbling(10), {"ttl": 5}, "ttl= is for window=None"),
        (None, {"emit": "often"}, "emit must be"),
        (None, {"result": 3}, "result"),
    ],
)
def test_what_cannot_work_is_refused_at_build(window, options, problem):
    with pytest.raises(DefinitionError, match=problem):
        running(window, **options)


@pytest.mark.parametrize("size", [1, 3])
def test_an_accumulator_that_expires_still_gives_the_update_that_it_owes(size):
    items = [at(1, 1), at(2, 2), at(100, 50)]
    with Driver(running(None, 5, ttl=10, allowed=300)) as driver:
        for start in range(0, 3, size):
            driver.send("in", *items[start : start + size])
        driver.advance(5)
        assert [row["value"] for row in values(driver)] == [3, 100]
