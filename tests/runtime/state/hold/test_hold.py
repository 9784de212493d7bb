"""A held key: its later items wait on disk, and come out in order."""

from unittest.mock import patch

import pytest

from streamproc import (
    Backoff,
    Breaker,
    Context,
    DefinitionError,
    ErrorLimits,
    ItemError,
    ItemRetry,
    Lineage,
    NodeFailed,
    NodeRestart,
    Policy,
    Record,
    State,
    Topology,
    Tumbling,
    batch,
)
from streamproc.metadata.held_keys import Figures
from streamproc.model.errors import NewerFormat
from streamproc.progress.replay_window import ReplayWindow
from streamproc.testing import Driver
from streamproc.windows.held_keys import Hold
from tests.runtime.state.hold.support import KINDS, Rows, build, positive, under
from tests.support.driving import Script, one_node, outcomes, values

NOTHING = {"held_keys": 0, "parked": 0}


def last_letter(driver):
    return driver.dead_letters("work")[-1]


@pytest.mark.parametrize("kind", KINDS)
def test_later_items_of_the_key_wait_for_the_operator_and_other_keys_do_not(kind):
    app, outputs = build(kind)
    with Driver(app) as driver:
        driver.send("in", *under("a", 1, -2, 3), *under("b", 10), *under("a", -4, 5), *under("b", 11))
        assert sorted(outputs(driver)) == [1, 10, 11]
        driver.crash()
        driver.send("in", 6, key="a")
        assert driver.held("work") == {"held_keys": 1, "parked": 4}
        assert outcomes(driver) == {"processed": 3, "dead_lettered": 1}

        driver.retry(last_letter(driver))
        assert driver.held("work") == {"held_keys": 1, "parked": 4}
        driver.retry(last_letter(driver), value=2)
        assert outputs(driver)[3:] == [2, 3]
        assert driver.held("work") == {"held_keys": 1, "parked": 2}
        driver.cancel(last_letter(driver))
        driver.send("in", 7, key="a")
        driver.crash()
        assert outputs(driver)[3:] == [2, 3, 5, 6, 7]
        assert driver.held("work") == NOTHING
        assert outcomes(driver) == {"processed": 8, "dead_lettered": 3}


def test_a_released_item_is_the_item_that_was_read():
    def seen(options):
        calls = []

        def note(record: Record, ctx: Context):
            if record.value == "bad":
                raise ItemError("no")
            calls.append((record, ctx.idempotency_key, ctx.logger.extra))

        with Driver(one_node(note, **options)) as driver:
            headers = [("__streamproc", b'{"v":1,"release":"x"}'), ("h", b"\xff"), ("h", None)]
            odd = Record("a\nb", headers=headers, timestamp=77), Record(None), b"null", "x" * 1_000_000
            driver.send("in", "bad", *odd, key="k")
            driver.cancel(last_letter(driver))
        return calls

    assert len(held := seen({"on_item_failure": "hold"})) == 4
    assert held == seen({"on_item_failure": "dead_letter"})


def test_the_dead_letter_of_a_released_item_names_where_it_was_first_read():
    with Driver(build("plain")[0]) as driver:
        driver.send("in", -1, 2, -3, key="a")
        driver.cancel(last_letter(driver))
        assert last_letter(driver).origin[:3] == ("in", 0, 2)


def test_an_item_larger_than_an_entry_is_parked_in_parts():
    headers = [("h", b"\x01" * 900_000)]  # Six times as long in JSON.
    with Driver(build("plain")[0]) as driver:
        driver.send("in", -1, Record(2, headers=headers), key="a")
        driver.crash()
        driver.cancel(last_letter(driver))
        assert [(each.value, each.headers) for each in driver.read("out")] == [(2, headers)]


def test_a_keyless_item_is_a_plain_dead_letter_and_a_letter_is_resolved_once():
    with Driver(build("plain")[0]) as driver:
        driver.send("in", -1, 2)
        assert (values(driver), driver.held("work")) == ([2], NOTHING)
        driver.cancel(last_letter(driver))
        with pytest.raises(DefinitionError, match="no longer waiting"):
            driver.retry(last_letter(driver))


def test_a_long_release_takes_turns_with_other_keys_over_many_commits(monkeypatch):
    monkeypatch.setattr("streamproc.runtime.state.hold.manager._MOST_RELEASED", 10)
    with Driver(build("plain")[0]) as driver:
        driver.send("in", -1, *range(100), key="a")
        monkeypatch.setattr(driver, "_settle", lambda: None)
        driver.cancel(last_letter(driver))
        driver.send("in", *under("b", 1000), *under("a", 100))
        monkeypatch.delattr(driver, "_settle")
        driver.advance()
        assert values(driver).index(1000) < 50
        assert [each for each in values(driver) if each != 1000] == list(range(101))


@pytest.mark.parametrize("concurrency", [1, 3])
@pytest.mark.parametrize("ending", ["S", "P"])
def test_what_queues_behind_a_retrying_key_is_parked_before_it_fills_the_window(concurrency, ending):
    step = Script({0: "TT" + ending})
    options = {"item_retry": ItemRetry(backoff=Backoff.constant(10)), "concurrency": concurrency}
    app = one_node(step, on_item_failure="hold", node_restart=NodeRestart(max_replay_window=8), **options)
    with Driver(app) as driver:
        driver.send("in", *under("a", *range(50)), *under("b", 100))
        assert (values(driver), driver.held("work")) == ([100], {"held_keys": 0, "parked": 49})
        driver.crash()
        driver.send("in", 50, key="a")
        assert values(driver) == [100]
        driver.advance(10)
        if ending == "P":
            assert driver.held("work") == {"held_keys": 1, "parked": 50}
            driver.cancel(last_letter(driver))
        assert values(driver) == [100, *range(ending == "P", 51)]
        assert driver.held("work") == NOTHING


@pytest.mark.parametrize("failure", ["hold", "dead_letter"])
def test_in_a_node_with_state_other_keys_pass_the_watermarks_behind_a_retrying_item(failure):
    app, retry = Topology("t"), ItemRetry(backoff=Backoff.constant(100))
    first = app.topic("in", max_out_of_orderness=0).transform("first", lambda value: value)
    work = first.transform("work", Script({0: "TS"}), state=True, on_item_failure=failure, item_retry=retry)
    work.to_topic("out")
    work.aggregate("count", window=Tumbling(1), initial=int, fold=lambda n, _: n + 1).to_topic("counts")
    with Driver(app) as driver:
        for n, key in enumerate("abbab"):
            driver.send("in", Record(n, key=key, timestamp=1000 + 5 * n))
        assert (values(driver), driver.read("counts")) == ([1, 2, 4], [])
        driver.advance(100)
        assert (values(driver), len(driver.read("counts"))) == ([1, 2, 4, 0, 3], 4)
        assert driver.counts("count")["late"] == 0


def test_in_a_batch_an_item_fails_only_in_its_turn():
    step = Script({1: "TP"})
    retry = ItemRetry(backoff=Backoff.constant(1))

    def many(numbers: list[int]):
        return list(map(step, numbers))

    with Driver(one_node(batch(many, max_wait=0), on_item_failure="hold", item_retry=retry)) as driver:
        driver.send("in", 1, "no number", 3, key="a")
        assert driver.dead_letters("work") == []
        driver.advance(1)
        assert [each.value for each in driver.dead_letters("work")] == [b"1"]
        assert driver.held("work") == {"held_keys": 1, "parked": 2}


def test_in_order_of_time_items_are_parked_as_they_fall_due():
    app = Topology("t")
    stream = app.topic("in", event_time=abs, max_out_of_orderness=10)
    options = {"state": True, "order": "event_time", "on_item_failure": "hold"}
    stream.transform("work", lambda value: positive(value), **options).to_topic("out")
    with Driver(app) as driver:
        driver.send("in", 5, -2, 4, 1, 3, key="a")
        driver.send("in", 6, 100, key="b")
        driver.crash()
        assert (values(driver), driver.held("work")) == ([1, 6], {"held_keys": 1, "parked": 3})
        driver.retry(last_letter(driver), value=2)
        driver.flush()
        assert values(driver) == [1, 6, 2, 3, 4, 5, 100]
        assert outcomes(driver) == {"processed": 7, "dead_lettered": 1}


def test_a_timer_fires_though_its_key_is_held_and_the_key_waits_for_both_letters():
    def remind(value, ctx: Context):
        ctx.clock_timers["soon"] = ctx.now() + 5
        return positive(value)

    def ring(timer, ctx: Context):
        raise ItemError("it does not ring")

    with Driver(one_node(remind, state=State(on_timer=ring), on_item_failure="hold")) as driver:
        driver.send("in", 1, -2, 3, key="a")
        driver.advance(5)
        item, timer = driver.dead_letters("work")
        driver.cancel(item)
        assert values(driver) == [1]
        driver.cancel(timer)
        assert values(driver) == [1, 3]


def test_the_watermark_does_not_wait_for_parked_items():
    app = Topology("t")
    checked = app.topic("in", event_time=abs).transform("work", lambda n: positive(n), on_item_failure="hold")
    checked.aggregate("sum", window=Tumbling(10), initial=int, fold=lambda a, b: a + b).to_topic("out")
    with Driver(app) as driver:
        driver.send("in", *under("a", 1, -2, 3), *under("b", 500))
        assert [each["value"] for each in values(driver)] == [1]
        driver.cancel(last_letter(driver))
        assert driver.counts("sum")["late"] == 1


@pytest.mark.parametrize("kind", ["plain", "batch", "hop", "state"])
def test_a_parked_item_has_the_lineage_of_one_that_was_not(kind):
    def trails(choice):
        with Driver(
            build(kind, topology={"lineage": Lineage(sample_every=1)}, on_item_failure=choice)[0]
        ) as driver:
            driver.send("in", -1, 2, 3, key="a")
            driver.cancel(last_letter(driver))
            records = values(driver, "t.lineage")
        return sorted((each["id"], each["hop"], each["outcome"]) for each in records)

    assert len(trails("hold")) >= 3
    assert trails("hold") == trails("dead_letter")


def test_a_policy_may_let_the_key_go_on_but_holds_only_where_the_node_does():
    class Choosing(Policy):
        def on_item_failure(self, failure):
            return "hold" if failure.context.key == "a" else "dead_letter"

    with Driver(build("plain", policy=Choosing)[0]) as driver:
        driver.send("in", *under("a", -1, 2), *under("b", -3, 4))
        assert values(driver) == [4]
    with pytest.raises(NodeFailed, match='its policy chose "hold"'):
        Driver(build("plain", policy=Choosing, on_item_failure="skip")[0]).send("in", -1, key="a")


@pytest.mark.parametrize(
    ("topology", "options", "problem"),
    [
        ({"guarantee": "at_least_once"}, {}, 'needs guarantee="exactly_once"'),
        ({"dead_letters": print}, {}, "needs dead letters in a topic"),
        ({"dead_letters": None}, {}, "needs a dead-letter sink"),
        ({}, {"order": "none"}, 'order="none" does not'),
        ({}, {"chain": True}, "it holds keys"),
    ],
)
def test_what_hold_cannot_go_with_is_refused(topology, options, problem):
    with pytest.raises(DefinitionError, match=problem):
        Driver(build("hop", topology=topology, **options)[0])


def test_an_aggregate_refuses_hold_and_inherits_it_as_dead_letters():
    def summing(topology, node):
        app = Topology("t", **topology)
        app.topic("in").aggregate("work", window=Tumbling(9), initial=int, fold=lambda a, b: a + b, **node)
        return app

    with pytest.raises(DefinitionError, match="not for this aggregate"):
        Driver(summing({}, {"on_item_failure": "hold"}))
    with Driver(summing({"on_item_failure": "hold"}, {})) as driver:
        driver.send("in", "x", 1, key="a")
        assert outcomes(driver) == {"processed": 1, "dead_lettered": 1}


@pytest.mark.parametrize("kind", ["plain", "hop", "state", "sink"])
def test_a_deployed_node_takes_hold_on_and_gives_it_up_once_nothing_is_held(kind):
    with Driver(build(kind, on_item_failure="dead_letter")[0], partitions=3) as driver:
        driver.send("in", -1, key="a")
        app, outputs = build(kind)
        driver.deploy(app)
        driver.retry(last_letter(driver))  # A letter from before holds its key once it fails again.
        driver.send("in", 2, key="a")
        with pytest.raises(DefinitionError, match="has 1 held key and 1 parked item"):
            driver.deploy(build(kind, on_item_failure="skip")[0])
        driver.retry(last_letter(driver), value=1)
        assert outputs(driver) == [1, 2]
        driver.deploy(build(kind, on_item_failure="skip")[0])
        driver.send("in", -3, 4, key="a")
        assert outcomes(driver) == {"processed": 3, "skipped": 1, "dead_lettered": 2}


def test_newer_formats_are_refused():
    with pytest.raises(NewerFormat):
        Hold.unpack(b"[2]")
    with pytest.raises(NewerFormat):
        Figures.of({"hold": [2]})


def test_a_route_holds_a_key():
    app = Topology("t")
    routed = app.topic("in").route("work", {"all": lambda value: positive(value)}, on_item_failure="hold")
    routed["all"].to_topic("out")
    with Driver(app) as driver:
        driver.send("in", 1, -2, 3, key="a")
        driver.retry(last_letter(driver), value=2)
        assert values(driver) == [1, 2, 3]


def test_a_sink_that_reads_a_topic_keeps_order_past_a_record_that_cannot_be_decoded():
    app = Topology("t")
    app.topic("in").to_sink("work", sink := Rows(positive), on_item_failure="hold")
    with Driver(app, partitions=2) as driver:
        driver.send("in", 1, b"{", 3, -4, 5, key="a")
        (letter,) = driver.dead_letters("work-gather") + driver.dead_letters("work")
        driver.retry(letter, value=2)
        driver.crash()
        assert sink.rows == [1, 2, 3]
        driver.retry(last_letter(driver), value=4)
        driver.crash()
        assert sink.rows == [1, 2, 3, 4, 5]


def test_behind_a_breaker_a_key_is_held_only_once_its_item_is_known_to_be_bad():
    breaker = Breaker("service", when_open="pause", max_pause=None)
    app = one_node(
        Script({1: "T"}), on_item_failure="hold", breaker=breaker, item_retry=ItemRetry(max_retries=0)
    )
    with Driver(app) as driver:
        driver.send("in", 1, 2, key="a")
        assert (driver.suspects("work"), driver.held("work")) == (1, NOTHING)
        driver.send("in", 3, key="b")
        driver.send("in", 4, key="b")
        assert driver.held("work") == {"held_keys": 1, "parked": 1}
        driver.cancel(last_letter(driver))
        assert values(driver) == [3, 4, 2]


def test_error_limits_count_a_parked_item_once_and_as_it_ends():
    with Driver(build("plain", error_limits=ErrorLimits(max_errors=1))[0]) as driver:
        driver.send("in", -1, 2, 3, -4, key="a")
        assert driver.halted is None
        driver.cancel(last_letter(driver))
        assert values(driver) == [2, 3]
        assert driver.halted


def test_a_key_goes_on_if_the_item_that_it_was_retrying_has_gone_from_the_topic():
    options = {"item_retry": ItemRetry(backoff=Backoff.constant(10)), "on_item_failure": "hold"}
    with Driver(
        one_node(Script({0: "T"}), node_restart=NodeRestart(max_replay_window=4), **options)
    ) as driver:
        driver.send("in", *range(6), key="a")
        with patch.object(ReplayWindow, "sift", autospec=True, side_effect=without_offset_0):
            driver.crash()
        assert (values(driver), driver.held("work")) == ([1, 2, 3, 4, 5], NOTHING)


def without_offset_0(window, messages, end, sift=ReplayWindow.sift):
    """As compaction leaves it."""
    return sift(window, [message for message in messages if message.offset()], end)
