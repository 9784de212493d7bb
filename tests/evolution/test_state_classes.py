"""What `plan` and a start make of state whose classes or version have changed."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, make_dataclass
from enum import Enum
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import pytest
from pydantic import BaseModel, create_model

from streamproc import DefinitionError, RunContext, State, Topology, Tumbling
from streamproc.metadata import control
from streamproc.metadata.deployment import fingerprint
from streamproc.metadata.state_classes import StateClasses
from streamproc.testing import Driver
from streamproc.topology.plan import make_plan
from streamproc.windows.values import StateCodec
from tests.evolution import accounts
from tests.ops.shop import finish, invoke
from tests.support.waiting import wait_until

FILE = Path(accounts.__file__)
RENAMED = {"field": "cents"}
MIGRATED = {"field": "cents", "version": 2}


def holding(*types, **options):
    def step(_, ctx):
        ctx.state["n"] = ctx.state.get("n", 0) + 1
        return ctx.state["n"]

    app = Topology("t")
    app.topic("in").transform("keep", step, state=State(types=types, **options)).to_topic("out")
    return app


def box(*fields, name="Box"):
    return make_dataclass(name, fields)


def pair(*fields):
    return NamedTuple("Pair", [(name, int) for name in fields])


def sets_a(self):
    self.a = 0


def sets_b(self):
    self.b = 0


def planned(app):
    return make_plan(app._graph, RunContext())


def recorded(app):
    entries = StateClasses(plan := planned(app)).entries({}, plan.nodes)
    return [name for entry in entries.values() for name in entry["classes"]]


@pytest.mark.parametrize(
    ("old", "new", "gone"),
    [
        (box("a"), box("b"), "field Box.a"),
        (box("a"), box("a", name="Crate"), "class Box"),
        (box(("in_", list[box("a", name="Part")])), box(("in_", list[box(name="Part")])), "field Part.a"),
        (create_model("Box", a=(int, 0)), create_model("Box", b=(int, 0)), "field Box.a"),
        (type("Box", (), {"__init__": sets_a}), type("Box", (), {"__init__": sets_b}), "field Box.a"),
        (pair("a", "b"), pair("b", "a"), "field Pair.a at index 0, field Pair.b at index 1"),
        (Enum("Tier", "GOLD IRON"), Enum("Tier", "GOLD TIN IRON"), "member Tier.IRON=2"),
        (pair("a"), box("a", name="Pair"), "the named tuple Pair"),
    ],
)
def test_what_has_gone_is_refused_until_the_version_rises(old, new, gone):
    with Driver(holding(old)) as driver:
        driver.send("in", 0, key="k")
        with pytest.raises(DefinitionError, match=f'node "keep" has state with {gone}, which .* version=2'):
            driver.deploy(holding(new))
        driver.send("in", 0, key="k")
        driver.deploy(holding(new, version=2, migrate=lambda old, _: old))
        driver.send("in", 0, key="k")
        assert [each.value for each in driver.read("out")] == [1, 2, 3]


def test_a_field_may_be_added_and_is_then_recorded_too():
    with Driver(holding(box("a"))) as driver:
        driver.send("in", 0, key="k")
        driver.deploy(holding(box("a", ("b", int, 0))))
        with pytest.raises(DefinitionError, match=r"field Box\.b"):
            driver.deploy(holding(box("a")))


def test_a_version_neither_falls_nor_rises_without_migrate():
    with Driver(holding()) as driver:
        driver.send("in", 0, key="k")
        with pytest.raises(DefinitionError, match="has version 2 and no migrate="):
            driver.deploy(holding(version=2))
        driver.deploy(holding(version=2, migrate=lambda old, _: old))
        with pytest.raises(DefinitionError, match=r"state of version 2, and this code has version 1; .*=3"):
            driver.deploy(holding())


def test_anything_may_change_while_there_is_no_state():
    with Driver(holding(box("a"), version=3)) as driver:
        driver.deploy(holding(box("b")))
        driver.send("in", 0, key="k")
        driver.crash()
        assert driver.state("keep", "k") == {"n": 1}


def test_classes_and_versions_leave_the_fingerprint_alone():
    apps = holding(), holding(box("a")), holding(box("b"), version=2)
    assert len({fingerprint(planned(app).layout) for app in apps}) == 1
    assert StateClasses(planned(holding())).entries({}, ["keep"]) == {}


def test_only_the_users_classes_that_state_can_hold_are_recorded():
    @dataclass
    class Sale:
        cents: int

    class Total(BaseModel):
        seen: Sequence[int] | None = None

    def summed(total: Total, sale: Sale) -> Total: ...
    def counted(count, sale: Sale): ...
    def listed(sales: list, sale: Sale) -> list: ...

    def classes(initial, fold):
        app = Topology("t")
        app.topic("in").aggregate("sum", window=Tumbling(1), initial=initial, fold=fold).to_topic("out")
        return recorded(app)

    assert classes(Total, summed) == ["Total"]
    assert classes(int, counted) == []
    assert classes(list, listed) == classes(lambda: None, counted) == ["Sale"]


def test_only_the_later_of_two_workers_that_start_together_writes_its_entry_again():
    old, new = (StateClasses(planned(app)) for app in (holding(box("a")), holding(box("a", "b"))))
    of_old, of_new = old.entries({}, ["keep"]), new.entries({}, ["keep"])
    assert new.overwritten(of_old, ["keep"]) == of_new
    assert old.overwritten(of_new, ["keep"]) == new.overwritten(of_new, ["keep"]) == {}


def test_a_stray_field_of_a_class_that_was_never_recorded_is_warned_of_once(caplog):
    with Driver(accounts.build({"name": "t"})) as driver:
        for key in "abc":
            driver.send("t-in", 100, key=key)
        rows = [control.control_row(f"classes/{node}", None) for node in ("balance", "sum")]
        driver._producer.write("t.control", rows, control.STEERING)
        driver.deploy(accounts.build({"name": "t", **RENAMED}))
        for key in "abc":
            driver.send("t-in", 100, key=key)
    warnings = [each.getMessage() for each in caplog.records if each.levelno == logging.WARNING]
    assert sorted(each.partition(", which")[0] for each in warnings) == [
        f'node "{node}": stored state has the field Account.total' for node in ("balance", "sum")
    ]


def test_attributes_that_a_class_sets_itself_are_no_strays(caplog):
    @dataclass(frozen=True)
    class Price:
        net: int

        def __post_init__(self):
            object.__setattr__(self, "tax", self.net // 5)

        @cached_property
        def gross(self):
            return self.net + self.tax

    class Basket(BaseModel):
        size: int = 0
        _seen: int = 0

    codec, price = StateCodec([Price, Basket]), Price(100)
    assert price.gross == 120
    assert codec.decode(codec.encode([price, Basket()])) == [price, Basket()]
    assert caplog.records == []


def test_plan_refuses_a_renamed_field_shows_a_migration_and_forgets_a_dropped_node(embedded_site):
    def plan(status, **params):
        options = (f"--param={name}={value}" for name, value in {"name": "t", **params}.items())
        return invoke(embedded_site, "plan", accounts.__name__, *options, status=status).output

    options = "--param=name=t", "--key", "k", "--value-field", "v"
    invoke(embedded_site, "produce", accounts.__name__, "t-in", *options, stdin='{"k": "a", "v": 100}\n')
    finish(embedded_site, accounts.build({"name": "t"}))
    assert plan(0).count("unchanged") == 2
    assert plan(2, **RENAMED).count("has state with field Account.total") == 2
    assert "state version: 1 -> 2; class Account: (total) -> (cents)" in plan(0, **MIGRATED)
    invoke(embedded_site, "node", "drop", "--topology", "t", "--node", "sum", "--yes")
    assert plan(2, **RENAMED).count("Account") == 2  # The other node's row, and its refusal.


def test_a_rollout_of_a_new_version_keeps_every_total_through_kills(site):
    keys = [f"k{n}" for n in range(12)]
    site.topics.create(site.topic("in"), partitions=4)
    producer, rounds = site.topics.producer(), 0

    def send_round():
        nonlocal rounds
        rounds += 1
        for key in keys:
            producer.produce(site.topic("in"), b"1", key)
        assert producer.flush(60) == 0

    def balances():
        return site.topics.values(site.topic("balances"))

    def migrated_under_traffic():
        send_round()
        return any(version == 2 for version, _ in balances())

    send_round()
    old = site.start(FILE)
    for topic in ("balances", "sums"):
        site.topics.wait_for(site.topic(topic), len(keys))
    new = site.start(FILE, params=MIGRATED)
    old.wait_for_log('node "balance" is left to the new workers, as its state now has version 2')
    wait_until(migrated_under_traffic, 90, "an output of version 2")
    send_round()
    new.kill()
    old.kill()
    assert "has state of version 2" in site.cli("run", FILE, params={}, status=2).stderr
    send_round()
    site.finish(FILE, params=MIGRATED)
    expected = sorted(list(range(1, rounds + 1)) * len(keys))
    # A killed worker's open transaction hides later outputs until it has timed out.
    steps, sums = (site.topics.wait_for(site.topic(name), len(expected)) for name in ("balances", "sums"))
    assert sorted(total for _, total in steps) == sorted(each["value"] for each in sums) == expected
