"""Item retry, node restart, node retry and policies, on the fake clock."""

import threading
from contextlib import asynccontextmanager, contextmanager

import pytest

from streamproc import (
    Backoff,
    Context,
    DefinitionError,
    ItemRetry,
    NodeFailed,
    NodeRestart,
    NodeRetry,
    Policy,
    Record,
    RetryExhausted,
    RunContext,
    Topology,
    Transient,
    step,
    whole_stream,
)
from streamproc.testing import Driver, FakeClock
from tests.support.driving import NO_WAIT, Script, keyed, one_node, outcomes, values

NO_RETRY = ItemRetry(max_retries=0)


def cause_of_failure(app, *inputs, **driver_options):
    with pytest.raises(NodeFailed) as failure, Driver(app, **driver_options) as driver:
        driver.send("in", *inputs)
        driver.advance(3600)
    return failure.value.__cause__


def restarts(count, **options):
    return NodeRestart(max_restarts=count, backoff=NO_WAIT, **options)


def test_case_1_the_default_profile_retries_three_times():
    script = Script("T")
    cause = cause_of_failure(one_node(script), 1)
    assert len(script.calls) == 4
    assert isinstance(cause, RetryExhausted)
    assert isinstance(cause.__cause__, Transient)


@pytest.mark.parametrize("where", ["topology", "context"])
def test_case_1_the_high_throughput_profile_retries_nothing(where):
    script, profile = Script("T"), {"profile": "high_throughput"}
    app = one_node(script, topology=profile if where == "topology" else {})
    cause = cause_of_failure(app, 1, context=RunContext(**profile if where == "context" else {}))
    assert len(script.calls) == 1
    assert isinstance(cause, Transient)


def test_case_2_a_permanent_failure_is_not_retried():
    script = Script("P")
    cause = cause_of_failure(one_node(script, item_retry=ItemRetry(max_retries=3)), 1)
    assert len(script.calls) == 1
    assert type(cause) is ValueError


def test_case_3_a_dead_letter_has_the_raw_error_and_the_attempts():
    script = Script("T")
    app = one_node(script, item_retry=ItemRetry(max_retries=2), on_item_failure="dead_letter")
    with Driver(app) as driver:
        driver.send("in", Record(1, key="a", headers={"h": "v"}))
        driver.advance(60)
        (letter,) = driver.dead_letters("work")
        assert outcomes(driver) == {"dead_lettered": 1}
    assert len(script.calls) == letter.attempts == 3
    assert (letter.error_type.rpartition(".")[2], letter.error_message) == ("Transient", "try later")
    assert (letter.key, letter.value, letter.headers) == (b"a", b"1", [("h", b"v")])


def test_case_7_a_restart_resumes_at_the_checkpoint():
    script = Script({3: "TS"})
    with Driver(one_node(script, item_retry=NO_RETRY, node_restart=restarts(1))) as driver:
        driver.send("in", 1, 2, 3, 4, 5)
        assert values(driver) == [1, 2, 3, 4, 5]
    assert script.calls == [1, 2, 3, 3, 4, 5]


@pytest.mark.parametrize(("plan", "calls"), [("T", 6), ("P", 2)])
def test_case_8_a_restart_gives_a_fresh_retry_budget(plan, calls):
    script = Script(plan)
    app = one_node(script, item_retry=ItemRetry(max_retries=2), node_restart=NodeRestart(max_restarts=1))
    assert isinstance(cause_of_failure(app, 1), RetryExhausted)
    assert len(script.calls) == calls


def test_case_9_enough_outputs_reset_the_restart_count():
    app = one_node(Script({1: "PS", 4: "PS"}), node_restart=restarts(1, reset_after_items=3))
    with Driver(app) as driver:
        driver.send("in", 1, 2, 3, 4, 5)
        assert values(driver) == [1, 2, 3, 4, 5]


def test_case_9_too_few_outputs_do_not():
    app = one_node(Script({1: "PS", 3: "PS"}), node_restart=restarts(1, reset_after_items=3))
    assert isinstance(cause_of_failure(app, 1, 2, 3, 4, 5), RetryExhausted)


@pytest.mark.parametrize(("stuck", "finish"), [({0}, 99), ({0, 1, 2, 3}, 0)])
def test_case_10_the_replay_window_is_backpressure(stuck, finish):
    started, go = [], threading.Event()

    def work(number):
        started.append(number)
        if number in stuck:
            go.wait()
        return number

    app = one_node(work, concurrency=10, node_restart=NodeRestart(max_replay_window=4))
    with Driver(app, patience=0.5, when_stuck="ignore") as driver:
        driver.send("in", *keyed(range(100)))
        assert len(values(driver)) == finish
        assert len(started) == finish + len(stuck)
        go.set()
        driver.advance()
        assert sorted(values(driver)) == list(range(100))


def app_with_resource(open_resource, script=None, **options):
    app = Topology("t", **options)
    resource = app.resource(open_resource)
    script = script or Script("S")
    app.topic("in").transform("work", lambda value, ctx: ctx[resource] and script(value)).to_topic("out")
    return app


def test_case_11_node_retry_repeats_a_failed_setup():
    setup = Script("T")
    app = app_with_resource(contextmanager(lambda: (yield setup(1))), node_retry=NodeRetry(max_retries=2))
    assert isinstance(cause_of_failure(app, 1), RetryExhausted)
    assert len(setup.calls) == 3


def test_case_11_node_retry_never_follows_consumed_input():
    setup = Script("S")
    options = {"node_retry": NodeRetry(max_retries=2), "item_retry": NO_RETRY}
    app = app_with_resource(contextmanager(lambda: (yield setup(1))), Script("ST"), **options)
    assert isinstance(cause_of_failure(app, 1, 2), Transient)
    assert len(setup.calls) == 1


def test_case_12_item_retry_on_a_sink_is_an_error_only_when_set_there(tmp_path):
    retry = ItemRetry(max_retries=2)
    inherited = Topology("t", item_retry=retry)
    inherited.topic("in").to_jsonl("file", tmp_path / "out.jsonl")
    inherited.check()
    direct = Topology("t")
    direct.topic("in").to_jsonl("file", tmp_path / "out.jsonl", item_retry=retry)
    with pytest.raises(DefinitionError, match='node "file": item_retry= is for transform'):
        direct.check()


def test_case_13_a_whole_stream_function_cannot_restart():
    async def double(stream):
        async for number in stream:
            yield number * 2

    with pytest.raises(DefinitionError, match="NP0425"):
        one_node(whole_stream(double), node_restart=NodeRestart(max_restarts=1)).check()


@pytest.mark.parametrize("first", range(5))
def test_case_14_the_nearest_policy_decides(first):
    asked = []

    def policy(name):
        class Named(Policy):
            def on_item_failure(self, failure):
                asked.append(name)
                return "skip"

        return Named

    node = {"policy": policy("node")()} if first == 0 else {}
    topology = {"policy": policy("instance")() if first <= 1 else policy("type")} if first <= 2 else {}
    context = RunContext(policy=policy("context")() if first <= 3 else None)
    app = one_node(Script("P"), topology=topology, on_item_failure="dead_letter", **node)
    with Driver(app, context=context) as driver:
        driver.send("in", 1)
        assert outcomes(driver) == {"dead_lettered" if first == 4 else "skipped": 1}
    assert asked == ["node", "instance", "type", "context"][first : first + 1]


@pytest.mark.parametrize(("action", "outcome"), [("dead_letter", "dead_lettered"), ("skip", "skipped")])
def test_case_28_retry_without_retries_is_an_error(action, outcome):
    script = Script("P")
    app = one_node(step(script, on_error="retry"), item_retry=NO_RETRY, on_item_failure=action)
    with Driver(app) as driver:
        driver.send("in", 1)
        assert outcomes(driver) == {outcome: 1}
    assert len(script.calls) == 1


def test_case_29_retries_keep_to_their_backoff():
    clock = FakeClock()
    script = Script("P", clock)
    retry = ItemRetry(max_retries=2, backoff=Backoff.constant(5))
    app = one_node(step(script, on_error="retry"), item_retry=retry, on_item_failure="dead_letter")
    with Driver(app, clock=clock) as driver:
        driver.send("in", 1)
        driver.advance(60)
        assert len(driver.dead_letters("work")) == 1
    assert script.times == [0, 5, 10]


def test_a_policy_may_exceed_the_options():
    class Stubborn(Policy):
        def on_item_failure(self, failure):
            return "retry" if failure.attempt < 200 else "skip"

    script = Script("P")
    with Driver(one_node(script, policy=Stubborn, item_retry=ItemRetry(backoff=NO_WAIT))) as driver:
        driver.send("in", 1)
    assert len(script.calls) == 200


def test_a_policy_can_go_on_without_a_node():
    class Dispensable(Policy):
        def on_node_failure(self, failure):
            return "continue"

    app = Topology("t")
    source = app.topic("in")
    source.deliver("audit", Script("P"), policy=Dispensable)
    source.transform("work").to_topic("out")
    with Driver(app) as driver:
        driver.send("in", 1)
        driver.send("in", 2)
        assert values(driver) == [1, 2]
        assert outcomes(driver, "audit") == {}


def test_a_policy_that_answers_nonsense_fails_the_node():
    class Confused(Policy):
        def on_item_failure(self, failure):
            return "ignore"

    with pytest.raises(NodeFailed, match="its policy returned 'ignore'"):
        Driver(one_node(Script("P"), policy=Confused)).send("in", 1)


def test_retry_after_lengthens_the_wait():
    clock, times = FakeClock(), []

    def work(value):
        times.append(clock.now())
        if len(times) == 1:
            raise Transient(retry_after=90)
        return value

    with Driver(one_node(work), clock=clock) as driver:
        driver.send("in", 1)
        driver.advance(600)
    assert times == [0, 90]


def test_a_retry_repeats_only_the_failed_step_and_discards_its_partial_outputs():
    first, attempts = Script("S"), []

    def fan_out(value, ctx: Context):
        attempts.append((ctx.attempt, ctx.idempotency_key))
        yield value
        if ctx.attempt < 3:
            raise Transient
        yield value + 1

    with Driver(one_node(first, fan_out)) as driver:
        driver.send("in", 1)
        driver.advance(60)
        assert values(driver) == [1, 2]
    assert first.calls == [1]
    assert [attempt for attempt, _ in attempts] == [1, 2, 3]
    assert len({key for _, key in attempts}) == 1


def test_a_waiting_key_holds_back_only_itself():
    with Driver(one_node(Script({"a1": "TTS"}), item_retry=ItemRetry(backoff=Backoff.constant(5)))) as driver:
        driver.send("in", *(Record(value, key=value[0]) for value in ["a1", "a2", "b1", "a3", "b2"]))
        assert values(driver) == ["b1", "b2"]
        driver.advance(10)
        assert values(driver) == ["b1", "b2", "a1", "a2", "a3"]


@pytest.mark.parametrize(("order", "early"), [("partition", []), ("none", ["a2", "b1"])])
def test_the_other_orders(order, early):
    app = one_node(Script({"a1": "TS"}), order=order, item_retry=ItemRetry(backoff=Backoff.constant(5)))
    with Driver(app) as driver:
        driver.send("in", *(Record(value, key=value[0]) for value in ["a1", "a2", "b1"]))
        assert values(driver) == early
        driver.advance(5)
        assert values(driver) == [*early, *(value for value in ["a1", "a2", "b1"] if value not in early)]


def test_a_crash_neither_repeats_settled_items_nor_starts_retries_afresh():
    script = Script({0: "T"})
    retry = ItemRetry(max_retries=3, backoff=Backoff.constant(5))
    with Driver(one_node(script, item_retry=retry, on_item_failure="dead_letter")) as driver:
        driver.send("in", *keyed(range(4)))
        driver.advance(5)
        driver.crash()
        driver.advance(60)
        assert outcomes(driver) == {"processed": 3, "dead_lettered": 1}
        assert values(driver) == [1, 2, 3]
    assert sorted(script.calls) == [0, 0, 0, 0, 1, 2, 3]


def test_failures_in_flight_together_cost_one_restart_which_reopens_resources():
    events, together = [], threading.Barrier(3)

    @contextmanager
    def connection():
        events.append("open")
        yield
        events.append("close")

    def work(value, ctx):
        if events == ["open"]:
            together.wait(10)
            raise ValueError("stale connection")
        return value

    app = Topology("t", concurrency=3, node_restart=restarts(1))
    app.resource(connection)
    app.topic("in").transform("work", work).to_topic("out")
    with Driver(app) as driver:
        driver.send("in", *keyed(range(3)))
        assert sorted(values(driver)) == [0, 1, 2]
    assert events == ["open", "close", "open", "close"]


def test_an_async_resource_is_opened_on_the_loop_that_runs_the_steps():
    import asyncio

    @asynccontextmanager
    async def loop():
        yield asyncio.get_running_loop()

    app = Topology("t")
    opened_on = app.resource(loop)

    async def work(value, ctx):
        return ctx[opened_on] is asyncio.get_running_loop()

    app.topic("in").transform("work", work).to_topic("out")
    with Driver(app) as driver:
        driver.send("in", 1)
        assert values(driver) == [True]


@pytest.mark.parametrize("where", ["topology", "context"])
def test_a_sink_of_the_users_gets_the_dead_letters(where):
    letters = []

    async def sink(letter):
        letters.append(letter)

    given = {"dead_letters": sink if where == "topology" else letters.append}
    app = one_node(
        Script({2: "P"}), topology=given if where == "topology" else {}, on_item_failure="dead_letter"
    )
    with Driver(app, context=RunContext(**given if where == "context" else {})) as driver:
        driver.send("in", 1, 2, 3)
        assert outcomes(driver) == {"processed": 2, "dead_lettered": 1}
    assert [(letter.value, type(letter.error)) for letter in letters] == [(b"2", ValueError)]


def test_a_sink_that_raises_fails_the_node_and_loses_nothing():
    def full(letter):
        raise OSError("disk full")

    driver = Driver(one_node(Script("P"), topology={"dead_letters": full}, on_item_failure="dead_letter"))
    with pytest.raises(NodeFailed, match=r"disk full.*dead-letter sink"):
        driver.send("in", 1)
    assert outcomes(driver) == {}
