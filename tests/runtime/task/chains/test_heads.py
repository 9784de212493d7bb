"""Heads with a batch step, a breaker, a rate limit, error limits or very many outputs."""

import pytest

from streamproc import Backoff, Breaker, ErrorLimits, NodeRestart, RateLimit, Transient, batch
from streamproc.testing import Driver
from tests.runtime.task.chains.support import awaited, chained, headed, lettered, same
from tests.support.driving import Script, keyed, outcomes, values


def test_a_keys_items_of_one_batch_keep_their_order_in_a_sibling_that_does_not_wait():
    app, head = headed(batch(same, max_wait=0))
    head.transform("stage", Script({"a1": "TS"}), order="none").to_topic("out")
    head.transform("sibling", same).to_topic("copy")
    with chained(app) as driver:
        driver.send("in", *lettered("a1", "a2", "b1"))
        driver.advance(10)
        assert values(driver, "copy") == ["b1", "a1", "a2"]


def test_a_keys_items_of_one_batch_reach_a_stage_in_order_however_many_outputs_they_have():
    calls = []
    app, head = headed(batch(same, max_wait=0), lambda n: (each for each in range(n, n + 4100)))
    head.deliver("stage", lambda n: calls.append(n))
    with chained(app) as driver:
        driver.send("in", 0, 4100, key="k")
    assert calls == list(range(8200))


@pytest.mark.parametrize("partitions", [1, 2])
def test_no_item_of_a_batch_commits_before_the_outputs_that_they_share(partitions):
    app, head = headed(batch(lambda numbers: [sum(numbers)], max_size=6, max_wait=1, one_to_one=False))
    head.transform("stage", Script("TS")).to_topic("out")
    with chained(app, partitions=partitions) as driver:
        driver.send("in", *keyed(range(1, 7)))
        assert outcomes(driver, "head") == {}
        with driver.crash_before_commit():
            driver.advance(10)
        assert (values(driver), outcomes(driver, "head")) == ([21], {"processed": 6})
        assert outcomes(driver, "stage") == {"processed": 1}


def test_a_heads_breaker_hears_nothing_of_a_stages_failures():
    first = Script("S")
    app, head = headed(first, breaker=Breaker("crm", consecutive_failures=1))
    head.transform("stage", Script({1: "T", 2: "T"}), on_item_failure="dead_letter").to_topic("out")
    with chained(app) as driver:
        driver.send("in", *keyed([1, 2, 3]))
        assert values(driver) == [3]
        driver.advance(30)
        assert (first.calls, outcomes(driver, "stage")) == ([1, 2, 3], {"processed": 1, "dead_lettered": 2})


def test_stages_go_on_while_the_heads_breaker_is_open():
    def service(value):
        if value > 1 and driver.clock.now() < 100:
            raise Transient
        return value

    breaker = Breaker("crm", consecutive_failures=1, when_open="pause")
    app, head = headed(service, breaker=breaker, on_item_failure="dead_letter")
    head.transform("stage", Script({1: "TS"})).to_topic("out")
    with chained(app) as driver:
        driver.send("in", *keyed([1, 2, 3]))
        driver.advance(10)
        assert values(driver) == [1]
        driver.advance(200)
        assert (sorted(values(driver)), outcomes(driver, "head")) == ([1, 2, 3], {"processed": 3})


def test_a_heads_rate_limit_paces_it_as_without_a_chain_and_a_stages_retry_takes_no_token():
    def times(chain):
        app, head = headed(
            lambda n: called.append(driver.clock.now()) or n,
            rate_limit=RateLimit("crm", calls=1),
            topology={"chain": chain},
        )
        head.transform("stage", Script({0: "TS"})).to_topic("out")
        called = []
        with Driver(app) as driver:
            driver.send("in", *keyed(range(15)))
            driver.advance(20)
            assert sorted(values(driver)) == list(range(15))
        return called

    assert times(True) == times(False) == pytest.approx(list(range(15)), abs=0.1)


@pytest.mark.parametrize("stage", [same, awaited, Script("T")], ids=["plain", "async", "waiting"])
@pytest.mark.parametrize(
    "limits",
    [
        ErrorLimits(max_percent=30, min_rows=5),
        ErrorLimits(max_percent=5, min_rows=20),
        ErrorLimits(max_errors=3),
    ],
)
def test_a_heads_error_limits_count_the_good_rows_that_are_still_in_a_stage(limits, stage):
    def verdict(chain):
        script = Script(dict.fromkeys(range(4, 60, 5), "P"))
        app, head = headed(script, error_limits=limits, on_item_failure="skip", topology={"chain": chain})
        head.deliver("stage", stage)
        with Driver(app) as driver:
            driver.send("in", *keyed(range(60)))
            return driver.halted, len(script.calls)

    assert verdict(True) == verdict(False)


def test_fifty_thousand_outputs_of_one_item_pass_a_stage_in_order():
    app, head = headed(lambda n: (each for each in range(n)))
    stage = head.transform("stage", lambda n: 1 / 0 if n == 30_000 else n, on_item_failure="skip")
    stage.to_topic("out")
    with chained(app, patience=60) as driver:
        driver.send("in", 50_000, 1, key="k")
        found = [int(each.value()) for each in driver._topics.messages("out")]
        assert found == [*range(30_000), *range(30_001, 50_000), 0]
        assert outcomes(driver, "stage") == {"processed": 50_000, "skipped": 1}


def test_outputs_that_wait_for_a_stage_count_toward_the_heads_buffer():
    most, script = 4 << 20, Script("T")
    app, head = headed(lambda _: ("x" * 10_000 for _ in range(100)), max_buffer_bytes=most)
    head.deliver("stage", script, on_item_failure="skip")
    with chained(app) as driver:
        driver.send("in", *keyed(range(20)))
        (stage,) = driver._tasks[0].processors[1:]
        assert 0 < sum(each.bytes for each in stage.state.partitions.values()) < most
        script.plan = "S"
        driver.advance(10)
        assert outcomes(driver, "stage") == {"processed": 2000}


def test_a_head_says_that_it_is_blocked_when_its_window_is_full_of_what_waits_in_a_stage():
    app, head = headed(node_restart=NodeRestart(max_replay_window=5))
    head.deliver("stage", Script({0: "TS"}))
    with chained(app) as driver:
        driver.send("in", *range(20), key="k")
        assert driver._tasks[0].describe()["blocked"] == "the replay window of in[0] is full"
        driver.advance(10)
        assert (driver._tasks[0].describe()["blocked"], outcomes(driver, "stage")) == (
            None,
            {"processed": 20},
        )


@pytest.mark.parametrize("ending", ["restart", "crash"])
def test_a_heads_state_changes_once_for_an_item_that_waited_in_a_stage(ending):
    def count(value, ctx):
        ctx.state["seen"] = ctx.state.get("seen", 0) + 1
        return f"{value}:{ctx.state['seen']}"

    restart = NodeRestart(max_restarts=1, backoff=Backoff.constant(1))
    app, head = headed(
        Script({"b1": "PS" if ending == "restart" else "S"}), count, state=True, node_restart=restart
    )
    head.transform("stage", Script({"a2:2": "TTS"})).to_topic("out")
    with chained(app) as driver:
        driver.send("in", *lettered("a1", "a2", "a3", "b1"))
        if ending == "crash":
            driver.crash()
        driver.advance(20)
        assert values(driver) == ["a1:1", "b1:1", "a2:2", "a3:3"]
