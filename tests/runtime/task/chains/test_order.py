"""A chain keeps its head's key order, and an item that waits in a stage holds only its key."""

import asyncio
import logging
import threading
import time
from logging.handlers import BufferingHandler

import pytest

from streamproc import Breaker, Policy, Record, RunContext, Topology, Tumbling, batch
from streamproc.testing import Driver
from tests.runtime.task.chains.support import RETRY, awaited, chained, headed, lettered, same
from tests.support.driving import Script, keyed, outcomes, values

HEADS = {
    "plain": (same, {}),
    "async": (awaited, {"concurrency": 4}),
    "threads": (same, {"concurrency": 4}),
    "state": (same, {"state": True}),
    "batch": (batch(same, max_wait=0), {}),
}


@pytest.mark.parametrize(("step", "options"), HEADS.values(), ids=HEADS)
def test_a_retry_in_a_stage_holds_its_key_alone_and_runs_no_earlier_node_again(step, options):
    before, script = Script("S"), Script({"a1": "TTS"})
    app, head = headed(step, **options)
    head.transform("before", before).transform("stage", script).to_topic("out")
    with chained(app) as driver:
        driver.send("in", *lettered("a1", "b1", "a2", "b2"))
        assert (values(driver), outcomes(driver, "head")) == (["b1", "b2"], {"processed": 2})
        assert "a2" not in script.calls
        driver.advance(20)
        assert values(driver) == ["b1", "b2", "a1", "a2"]
        assert sorted(before.calls) == ["a1", "a2", "b1", "b2"]


@pytest.mark.parametrize("kind", ["route", "merge"])
def test_behind_a_route_or_a_merge_too_a_retry_holds_its_key_alone(kind):
    app = Topology("t", chain=True, item_retry=RETRY)
    first = app.topic("in")
    head = (
        first.route("head", {"all": bool})["all"] if kind == "route" else first.merge("head", app.topic("b"))
    )
    head.transform("stage", Script({"a1": "TS"})).to_topic("out")
    with chained(app) as driver:
        driver.send("in", *lettered("a1", "a2", "b1"))
        driver.advance(10)
        assert values(driver) == ["b1", "a1", "a2"]


@pytest.mark.parametrize("chain", [False, True])
@pytest.mark.parametrize("kind", ["transform", "route", "breaker"])
def test_a_stage_that_asks_for_partition_order_gets_it(kind, chain):
    app, script = Topology("t", chain=chain, item_retry=RETRY), Script({"a1": "TS"})
    if kind == "route":
        head = app.topic("in").route("head", {"all": bool})["all"]
    else:
        head = app.topic("in").transform("head", same, breaker=Breaker("crm") if kind == "breaker" else None)
    head.transform("between", same).deliver("stage", script, order="partition")
    with Driver(app) as driver:
        driver.send("in", *lettered("a1", "a2", "b1"))
        driver.advance(10)
    assert script.calls == ["a1", "a1", "a2", "b1"]


def test_a_route_with_a_stage_keeps_partition_order_for_a_branch_that_has_a_hop():
    app, script = Topology("t", chain=True, item_retry=RETRY), Script("S")
    head = app.topic("in").route("head", {"first": lambda value: value == "a1"}, otherwise="rest")
    head["first"].deliver("stage", Script("TS"))
    head["rest"].deliver("hop", script, order="partition", chain=False)
    with chained(app) as driver:
        driver.send("in", *lettered("a1", "a2", "b1"))
        driver.advance(10)
    assert script.calls == ["a2", "b1"]


def test_outputs_that_a_stage_has_made_before_a_failure_stay_ahead_of_its_error_row():
    class Own(Policy):
        pass

    app, head = headed(lambda _: (each for each in ["x", "bad", "y"]))
    stage = head.transform("stage", Script({"bad": "P"}), policy=Own())
    stage.to_topic("out")
    stage.errors().to_topic("out")
    with chained(app) as driver:
        driver.send("in", 1, key="k")
        assert [each if isinstance(each, str) else "row" for each in values(driver)] == ["x", "row", "y"]


def test_siblings_go_on_and_all_of_an_items_outputs_letters_and_counts_commit_together():
    app, head = headed(topology={"on_item_failure": "dead_letter"})
    head.transform("stage", Script({"a1": "TS"})).to_topic("out")
    head.transform("picky", Script({"a1": "P"})).to_topic("picked")
    head.transform("easy", same).to_topic("copy")
    with chained(app) as driver:
        driver.send("in", *lettered("a1"))
        assert (values(driver, "copy"), driver.dead_letters("picky")) == ([], [])
        assert [driver.counts(name)["read"] for name in ("head", "stage", "picky", "easy")] == [0] * 4
        driver.crash()
        driver.advance(10)
        assert [values(driver, topic) for topic in ("out", "picked", "copy")] == [["a1"], [], ["a1"]]
        assert [letter.value for letter in driver.dead_letters("picky")] == [b'"a1"']
        assert [driver.counts(name)["read"] for name in ("head", "stage", "picky", "easy")] == [1] * 4


def test_a_change_in_place_reaches_no_sibling_and_no_dead_letter():
    def spoil(value):
        value["spoilt"] = True
        raise ValueError

    app, head = headed()
    head.deliver("stage", spoil, on_item_failure="dead_letter")
    head.transform("sibling", same).to_topic("out")
    with chained(app) as driver:
        driver.send("in", {"n": 1})
        assert (values(driver), driver.dead_letters("stage")[0].value) == ([{"n": 1}], b'{"n":1}')


def test_plain_stages_never_overlap_behind_a_concurrent_head():
    busy, all_in = threading.Lock(), asyncio.Barrier(8)

    async def together(value):
        await all_in.wait()
        return value

    def alone(value):
        assert busy.acquire(blocking=False)
        time.sleep(0.001)
        busy.release()
        return value

    app, head = headed(together, concurrency=8)
    head.transform("stage", alone).transform("next", alone).to_topic("out")
    head.deliver("sibling", alone)
    with chained(app) as driver:
        driver.send("in", *keyed(range(24)))
        assert sorted(values(driver)) == list(range(24))


@pytest.mark.parametrize("concurrency", [1, 2])
def test_a_key_that_changes_undeclared_warns_once_and_names_the_way_out(concurrency):
    logger = logging.Logger("t")
    logger.addHandler(log := BufferingHandler(100))
    app, head = headed(lambda n: Record(n, key="new" if n else "k0"), concurrency=concurrency)
    head.transform("stage", same).to_topic("out")
    with chained(app, context=RunContext(logger_factory=lambda _: logger)) as driver:
        driver.send("in", *keyed([0]))
        assert not log.buffer
        driver.send("in", *keyed([1, 2]))
        assert [each.key for each in driver.read("out")] == ["k0", "new", "new"]
    (warning,) = (each.getMessage() for each in log.buffer)
    assert 'node "head" changes keys' in warning
    assert "chain=False" in warning


@pytest.mark.parametrize("key", [None, lambda _: "all"])
@pytest.mark.parametrize("first", [same, awaited])
def test_no_watermark_passes_an_item_that_waits_in_a_stage(first, key):
    app = Topology("t", chain=True, item_retry=RETRY)
    head = app.topic("in", max_out_of_orderness=0).transform("head", first)
    stage = head.transform("stage", Script({"a1": "TS"}))
    stage.aggregate("count", window=Tumbling(10), key=key, initial=list, fold=lambda a, b: [*a, b]).to_topic(
        "out"
    )
    with chained(app) as driver:
        driver.send("in", Record("a1", key="a", timestamp=1), Record("b1", key="b", timestamp=25))
        driver.advance(9)
        assert values(driver) == []
        driver.advance(3)
        assert [each["value"] for each in values(driver)] == [["a1"]]
        driver.flush()
        assert [each["value"] for each in values(driver)] == [["a1"], ["b1"]]
