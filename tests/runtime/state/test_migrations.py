"""`version=` and `migrate=`, wherever an entry is read."""

from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum
from typing import NamedTuple

import pytest
from pydantic import BaseModel

from streamproc import (
    DefinitionError,
    NodeFailed,
    Policy,
    Record,
    Session,
    Sliding,
    State,
    Topology,
    Tumbling,
)
from streamproc.metadata import control
from streamproc.testing import Driver
from streamproc.windows.migration import VersionedCodec
from streamproc.windows.values import StateCodec, StateError


class Migration:
    """Version 1 counts in units and version 2 in hundredths."""

    def __init__(self):
        self.calls, self.broken = [], False

    def __call__(self, old, version):
        self.calls.append((old, version))
        if self.broken:
            raise KeyError("total")
        return {"n": old["n"] * 100} if isinstance(old, dict) else old * 100


def count(value, ctx):
    if value == "timer":
        ctx.clock_timers["later"] = 60
    if value != "look":
        ctx.state["n"] = ctx.state.get("n", 0) + 1
    return ctx.state.get("n", 0)


async def count_async(value, ctx):
    return count(value, ctx)


def fired(_, ctx):
    return ["fired", ctx.state.get("n")]


def steps(step=count, **state):
    app = Topology("t", on_item_failure="dead_letter")
    app.topic("in").transform("work", step, state=State(**state)).to_topic("out")
    return app


def windows(window, **options):
    app = Topology("t", on_item_failure="dead_letter")
    app.topic("in", max_out_of_orderness=100).aggregate(
        "work", window=window, initial=int, fold=int.__add__, merge=int.__add__, **options
    ).to_topic("out")
    return app


def at(time, key="k"):
    return Record(1, key=key, timestamp=time)


def values(driver):
    return [each.value for each in driver.read("out")]


def totals(driver):
    return [each["value"] for each in values(driver)]


def stored(driver):
    (manager,) = (hook for hook in driver._tasks[0].state.hooks if hasattr(hook, "stores"))
    return dict(manager.stores[0].scan(b"a", b"{"))


def retry_letters(driver):
    driver._producer.write("t.work.in", [letter.retry_row() for letter in driver.dead_letters("work")])
    driver._producer.commit()
    driver.advance()


@pytest.fixture
def migrate():
    return Migration()


@pytest.mark.parametrize("step", [count, count_async])
def test_a_keys_state_is_migrated_once_when_it_is_next_read(step, migrate):
    with Driver(steps(step)) as driver:
        driver.send("in", Record(0, key="a"), Record(0, key="b"))
        driver.deploy(steps(step, version=2, migrate=migrate))
        driver.send("in", "look", "look", key="a")
        driver.crash()
        driver.send("in", Record(0, key="a"), Record("look", key="new"))
        assert values(driver) == [1, 1, 100, 100, 101, 0]
        assert migrate.calls == [({"n": 1}, 1)]
        assert {key: value[8:] for key, value in stored(driver).items()} == {
            b"k:a": b'["v",2,{"n":101}]',
            b"k:b": b'{"n":1}',
        }
        driver.deploy(steps(step, version=3, migrate=lambda old, version: {"n": version * 10}))
        assert (driver.state("work", "a"), driver.state("work", "b")) == ({"n": 20}, {"n": 10})


@pytest.mark.parametrize("step", [count, count_async])
@pytest.mark.parametrize("state", [{}, {"on_timer": fired}])
def test_a_migrate_that_raises_fails_its_item_alone_and_leaves_the_entry(step, state, migrate):
    with Driver(steps(step, **state)) as driver:
        driver.send("in", 0, key="a")
        before, migrate.broken = stored(driver)[b"k:a"], True
        driver.deploy(steps(step, version=2, migrate=migrate, **state))
        driver.send("in", Record(0, key="b"), Record(0, key="a"), Record(0, key="b"))
        assert (values(driver), stored(driver)[b"k:a"]) == ([1, 1, 2], before)
        (letter,) = driver.dead_letters("work")
        assert "migrate from version 1 to 2 raised KeyError: 'total'" in str(letter)
        migrate.broken = False
        retry_letters(driver)
        assert values(driver)[-1] == 101


@pytest.mark.parametrize(
    ("returned", "problem"),
    [(None, "returned None"), ([], "returned a list"), ({"n": object()}, "state cannot hold")],
)
def test_a_migrate_that_returns_no_state_fails_its_item(returned, problem):
    with Driver(steps()) as driver:
        driver.send("in", 0, key="a")
        driver.deploy(steps(version=2, migrate=lambda *_: returned))
        driver.send("in", 0, key="a")
        assert problem in str(driver.dead_letters("work")[0])


def test_a_failed_migration_is_retried_if_the_policy_says_so_and_reaches_the_error_hop(migrate):
    class Twice(Policy):
        def on_item_failure(self, failure):
            return "retry" if failure.attempt == 1 else "error_hop"

    def build(**state):
        app = Topology("t")
        work = app.topic("in").transform("work", count, state=State(**state), policy=Twice())
        work.to_topic("out")
        work.errors().to_topic("errors")
        return app

    with Driver(build()) as driver:
        driver.send("in", Record(0, key="a"), Record(0, key="b"))
        driver.deploy(build(version=2, migrate=migrate))
        migrate.broken = True
        driver.send("in", 0, key="a")
        driver.advance(60)
        (row,) = driver.read("errors")
        assert row.value["error_codes"] == "migrate"
        driver.send("in", 0, key="a")
        migrate.broken = False
        driver.advance(60)
        assert (values(driver), len(migrate.calls)) == ([1, 1, 101], 4)


def test_state_that_is_migrated_to_nothing_is_deleted():
    with Driver(steps()) as driver:
        driver.send("in", 0, key="a")
        driver.deploy(steps(version=2, migrate=lambda *_: {}))
        driver.send("in", "look", key="a")
        assert stored(driver) == {}


def test_a_migration_does_not_renew_the_time_to_live(migrate):
    with Driver(steps(ttl=100)) as driver:
        driver.send("in", 0, key="a")
        driver.advance(60)
        driver.deploy(steps(ttl=100, version=2, migrate=migrate))
        driver.send("in", "look", key="a")
        driver.advance(60)
        driver.send("in", "look", key="a")
        assert values(driver) == [1, 100, 0]


@pytest.mark.parametrize("broken", [False, True])
@pytest.mark.parametrize("read_first", [False, True])
def test_a_timer_outlasts_a_migration_and_sees_the_new_state(broken, read_first, migrate):
    with Driver(steps(on_timer=fired)) as driver:
        driver.send("in", "timer", key="a")
        migrate.broken = broken
        driver.deploy(steps(on_timer=fired, version=2, migrate=migrate))
        if read_first:
            driver.send("in", "look", key="a")
        driver.advance(60)
        assert len(driver.dead_letters("work")) == broken * (1 + read_first)
        migrate.broken = False
        retry_letters(driver)
        assert values(driver) == [1, *[100] * read_first, ["fired", 100]]


@pytest.mark.parametrize(
    ("window", "expected"),
    [(Tumbling(60), [100, 201]), (Sliding(120, 60), [100, 100, 201, 201]), (Session(10), [100, 201])],
)
def test_accumulators_are_migrated_for_an_item_a_merge_and_a_close(window, expected, migrate):
    with Driver(windows(window)) as driver:
        driver.send("in", at(1), at(15), at(1, "idle"))
        driver.deploy(windows(window, version=2, migrate=migrate))
        driver.send("in", at(8))
        driver.crash()
        driver.flush()
        assert sorted(totals(driver)) == expected


@pytest.mark.parametrize("emit", ["updates", 5])
def test_a_running_total_is_migrated_also_for_an_update_that_waited(emit, migrate):
    with Driver(windows(None, emit=emit)) as driver:
        driver.send("in", at(1))
        driver.deploy(windows(None, emit=emit, version=2, migrate=migrate))
        driver.advance(5)
        driver.send("in", at(2))
        driver.advance(5)
        assert totals(driver) == [1 if emit == "updates" else 100, 101]


def test_an_expired_total_is_not_migrated(migrate):
    with Driver(windows(None, emit="updates", ttl=10)) as driver:
        driver.send("in", at(1))
        driver.deploy(windows(None, emit="updates", ttl=10, version=2, migrate=migrate))
        driver.send("in", at(20))
        assert (totals(driver), migrate.calls) == ([1, 1], [])


@pytest.mark.parametrize("window", [Tumbling(60), Session(10), None])
def test_a_migrate_that_raises_leaves_the_accumulator(window, migrate):
    with Driver(windows(window, emit="updates")) as driver:
        driver.send("in", at(1))
        before, migrate.broken = stored(driver), True
        driver.deploy(windows(window, emit="updates", version=2, migrate=migrate))
        driver.send("in", at(2, "other"), at(2), at(3, "other"))
        assert totals(driver) == [1, 1, 2]
        assert before.items() <= stored(driver).items()
        migrate.broken = False
        retry_letters(driver)
        assert totals(driver)[-1] == 101


def test_a_windows_dead_letter_keeps_its_accumulators_version(migrate):
    with Driver(windows(Tumbling(60), version=2)) as driver:
        driver.send("in", at(1))
        migrate.broken = True
        driver.deploy(windows(Tumbling(60), version=3, migrate=migrate))
        driver.flush()
        migrate.broken = False
        driver.deploy(windows(Tumbling(60), version=4, migrate=migrate))
        retry_letters(driver)
        assert (totals(driver), migrate.calls[-1]) == ([100], (1, 2))


@pytest.mark.parametrize("build", [steps, lambda **options: windows(Tumbling(60), **options)])
@pytest.mark.parametrize("older", [{}, {"version": 2, "migrate": Migration()}])
def test_a_worker_that_has_not_heard_of_a_newer_version_fails_at_its_entry(build, older):
    with Driver(build(version=3)) as driver:
        driver.send("in", at(1))
        driver._producer.write("t.control", [control.control_row("classes/work", None)], control.STEERING)
        driver.deploy(build(**older))
        with pytest.raises(NodeFailed, match="stored state has version 3, and this code reads up to"):
            driver.send("in", at(2))


def test_an_earlier_entry_fails_the_node_once_migrate_has_been_removed(migrate):
    with Driver(steps()) as driver:
        driver.send("in", 0, key="a")
        driver.deploy(steps(version=2, migrate=migrate))
        driver.deploy(steps(version=2))
        with pytest.raises(NodeFailed, match="put migrate= back"):
            driver.send("in", 0, key="a")


def test_migrate_gets_the_users_classes_as_plain_data():
    class Tier(Enum):
        GOLD = "gold"

    class Place(NamedTuple):
        x: int
        y: int

    @dataclass(frozen=True, slots=True)
    class Card:
        tier: Tier

    class Account(BaseModel):
        balance: Decimal

    def keep(_, ctx):
        card = Card(Tier.GOLD)
        ctx.state.update(
            account=Account(balance=Decimal("1.10")), way=[Place(1, 2)], cards={card}, uses=Counter([card])
        )

    seen = []
    with Driver(steps(keep, types=[Place, Card, Account])) as driver:
        driver.send("in", 0, key="a")
        driver.deploy(steps(version=2, migrate=lambda old, _: seen.append(old) or {}))
        driver.send("in", 0, key="a")
    (old,) = seen
    assert (old["account"], old["way"]) == ({"balance": Decimal("1.10")}, [{"x": 1, "y": 2}])
    assert list(old["cards"]) == list(old["uses"]) == [{"tier": "gold"}]


def test_a_value_that_looks_like_a_stamp_is_a_value():
    value, later = ["v", 2, 1], VersionedCodec([], "work", 2, lambda old, _: old, keyed=False)
    assert later.decode(StateCodec().encode(value)) == later.decode(later.encode(value)) == value
    with pytest.raises(StateError, match="has version 2"):
        StateCodec().decode(later.encode(value))


@pytest.mark.parametrize("build", [steps, lambda **options: windows(Tumbling(60), **options)])
@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"version": 0}, "version must be a whole number"),
        ({"version": "2"}, "version must be a whole number"),
        ({"version": True}, "version must be a whole number"),
        ({"migrate": Migration()}, "give version=2"),
        ({"version": 2, "migrate": 1}, "must be a function of"),
        ({"version": 2, "migrate": lambda old: old}, "must be a function of"),
        ({"version": 2, "migrate": count_async}, "cannot be async"),
    ],
)
def test_bad_options_are_refused(build, options, problem):
    with pytest.raises(DefinitionError, match=f'node "work": .*{problem}'):
        build(**options)


def test_a_deploy_keeps_what_a_stream_has_carried_and_checks_the_graph():
    def build(node):
        app = Topology("t")
        return app, app.topic("in").transform(node, count, state=True)

    (old, _), (new, counts) = build("work"), build("work")
    counts.to_topic("out")
    with Driver(old) as driver:
        driver.send("in", 0, key="a")
        driver.deploy(new)
        with pytest.raises(DefinitionError, match='node "work" is not in this code, but has state'):
            driver.deploy(build("other")[0])
        with pytest.raises(DefinitionError, match='other code for topology "t", not "u"'):
            driver.deploy(Topology("u"))
        driver.send("in", 0, key="a")
        assert [each.value for each in driver.read(counts)] == [1, 2]
