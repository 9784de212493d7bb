"""A stage keeps its own options: timeout, restarts, policy, resources and dead-letter function."""

import asyncio
import threading
from contextlib import contextmanager

import pytest

from streamproc import Backoff, ItemRetry, NodeFailed, NodeRestart, Policy
from streamproc.ops import steering
from tests.runtime.task.chains.support import awaited, chained, headed, lettered, same, target_of
from tests.support.driving import Script, keyed, outcomes, values

SOON = Backoff.constant(5)


def watched(app):
    """Gives it a resource, and returns what happens to that, with the threads."""
    events = []

    @contextmanager
    def connection():
        events.append(("open", threading.get_ident()))
        yield
        events.append(("close", threading.get_ident()))

    return app.resource(connection), events


def test_a_timeout_fails_the_item_in_the_stage_where_it_ran_out():
    async def slow(value):
        if value == "a1":
            driver.clock.time += 6
            await asyncio.Event().wait()
        return value

    app, head = headed(topology={"timeout": 5, "item_retry": ItemRetry(max_retries=0)})
    head.transform("stage", slow, on_item_failure="dead_letter").to_topic("out")
    with chained(app) as driver:
        driver.send("in", *lettered("a1", "a2"))
        (letter,) = driver.dead_letters("stage")
        assert (letter.step, values(driver), outcomes(driver, "head")) == ("slow", ["a2"], {"processed": 2})
        assert "5 s" in letter.error_message


def test_a_restart_holds_the_whole_chain_reopens_the_stages_resources_and_loses_nothing():
    first = Script("S")
    app, head = headed(first, resources=[])
    resource, events = watched(app)
    restart = NodeRestart(max_restarts=1, backoff=SOON)
    head.transform("stage", Script({2: "PS"}), node_restart=restart, resources=[resource]).to_topic("out")
    with chained(app) as driver:
        driver.send("in", *keyed([1, 2, 3]))
        assert (values(driver), first.calls) == ([1], [1, 2])
        driver.advance(5)
        assert (sorted(values(driver)), first.calls) == ([1, 2, 3], [1, 2, 3])
        assert [event for event, _ in events] == ["open", "close", "open"]
        assert outcomes(driver, "stage") == {"processed": 3}


@pytest.mark.parametrize("first", [same, awaited])
def test_a_stages_good_items_earn_its_restarts_back(first):
    app, head = headed(first)
    restart = NodeRestart(max_restarts=1, backoff=SOON, reset_after_items=3)
    script = Script({0: "PS", 10: "PS", 20: "PS", 21: "PS"})
    head.transform("between", same).transform("stage", script, node_restart=restart).to_topic("out")
    with chained(app) as driver:
        for numbers in ([0], range(1, 11), range(11, 21)):
            driver.send("in", *keyed(numbers))
            driver.advance(5)
        assert sorted(values(driver)) == list(range(21))
        with pytest.raises(NodeFailed):
            driver.send("in", 21)


def test_a_stage_that_fails_for_good_is_named_and_what_had_settled_is_kept():
    app, head = headed()
    head.transform("stage", Script({2: "P"})).to_topic("out")
    driver = chained(app)
    with pytest.raises(NodeFailed, match=r'node "stage".*offset 1'):
        driver.send("in", *keyed([1, 2, 3]))
    assert values(driver) == [1]
    assert outcomes(driver, "head") == outcomes(driver, "stage") == {"processed": 1}


def test_a_policy_that_goes_on_without_a_stage_goes_on_without_its_chain_and_loses_nothing():
    class GoOn(Policy):
        def on_node_failure(self, failure):
            return "continue"

    app, head = headed()
    head.transform("stage", Script({2: "PS"}), policy=GoOn()).to_topic("out")
    app.topic("in").transform("other", same).to_topic("copy")
    with chained(app) as driver:
        driver.send("in", *keyed([1, 2]))
        driver.send("in", *keyed([3]))
        assert (values(driver), values(driver, "copy")) == ([1], [1, 2, 3])
        driver.crash()
        assert values(driver) == [1, 2, 3]


@pytest.mark.parametrize("paused", ["head", "stage", "sibling"])
def test_a_pause_of_any_node_takes_the_whole_chain(paused):
    first, script = Script("S"), Script({1: "TS"})
    app, head = headed(first)
    head.transform("stage", script).to_topic("out")
    head.deliver("sibling", same)
    with chained(app) as driver:
        driver.send("in", *keyed([1]))
        steering.pause(target_of(driver), paused, "tester")
        driver.send("in", *keyed([2]))
        driver.advance(60)
        assert (first.calls, script.calls) == ([1], [1])
        steering.resume(target_of(driver), paused, "tester")
        driver.advance()
        assert sorted(values(driver)) == [1, 2]


@pytest.mark.parametrize("first", [same, awaited])
def test_a_stages_resource_is_opened_once_on_the_thread_of_its_calls(first):
    app, head = headed(first)
    resource, events = watched(app)
    script = Script("TS")

    def call(value, ctx):
        ctx[resource]
        events.append(("call", threading.get_ident()))
        return script(value)

    head.deliver("stage", call)
    with chained(app) as driver:
        driver.send("in", *keyed([1, 2]))
        driver.advance(10)
    assert [event for event, _ in events] == ["open", "call", "call", "call", "close"]
    assert len({thread for _, thread in events}) == 1


def test_a_stages_dead_letter_function_gets_its_exact_input_before_the_item_settles():
    letters = []

    def keep(letter):
        letters.append((letter.node, letter.value))
        if len(letters) == 1:
            raise OSError("the archive is away")

    options = {"dead_letters": keep, "node_restart": NodeRestart(max_restarts=1, backoff=SOON)}
    app, head = headed(lambda n: n * 10, topology=options)
    head.transform("stage", Script({10: "P"}), on_item_failure="dead_letter").to_topic("out")
    with chained(app) as driver:
        driver.send("in", 1, 2, key="k")
        assert outcomes(driver, "head") == {}
        driver.advance(5)
        assert (letters, values(driver)) == ([("stage", b"10")] * 2, [20])
        assert outcomes(driver, "stage") == {"processed": 1, "dead_lettered": 1}
