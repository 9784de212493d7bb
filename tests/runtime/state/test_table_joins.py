"""`join_table`: what it emits, what it keeps, and how its items fail."""

from dataclasses import dataclass
from decimal import Decimal
from unittest.mock import patch

import pytest

from streamproc import DefinitionError, Joined, Lineage, NodeFailed, Record, RunContext, Topology, Tumbling
from streamproc.metadata.obstacles import _state_shape
from streamproc.runtime.state.joins.tables.foreign_key import Matching
from streamproc.runtime.state.manager import StateManager
from streamproc.testing import Driver
from streamproc.topology.plan import make_plan
from streamproc.topology.value_types import typed_readers
from tests.runtime.state.support import count
from tests.support.driving import outcomes, values

GONE = Record(None)


def customer_of(order):
    return order["c"]


def joining(foreign_key=customer_of, *, topology=None, right=None, **options):
    """Topics "orders" and "customers", through "view", to "out"."""
    app = Topology("t", **(topology or {}))
    customers = app.topic("customers", **(right or {}))
    view = app.topic("orders").join_table("view", customers, foreign_key=foreign_key, **options)
    view.to_topic("out")
    return app, view


def changes(driver):
    return [(r.key, r.value and (r.value["left"], r.value["right"])) for r in driver.read("out")]


def table(driver):
    return {key: pair for key, pair in dict(changes(driver)).items() if pair}


def entries(driver):
    hooks = (hook for task in driver._tasks for hook in task.state.hooks if isinstance(hook, StateManager))
    return [entry for hook in hooks for store in hook.stores.values() for entry, _ in store.scan(b"a", b"{")]


def retry(driver, node, letter, corrected=None):
    driver._producer.write(f"t.{node}.in", [letter.retry_row(corrected)], letter.origin.partition)
    driver._producer.commit()
    driver.advance()


def steps_of(size):
    return patch("streamproc.windows.table_join.MOST_ANSWERS", size)


def orders(number, customer="a"):
    return [Record({"c": customer}, key=f"o{each}") for each in range(number)]


@pytest.mark.parametrize("how", ["inner", "left"])
def test_each_change_of_either_table_updates_the_rows_that_it_concerns(how):
    a, b, none = {"c": "a"}, {"c": "b"}, {"c": None}
    script = [  # The change, and then what an inner and a left join emit.
        ("orders", "o", a, [], [(a, None)]),
        ("customers", "a", "Ann", [(a, "Ann")], [(a, "Ann")]),
        ("customers", "a", "Anna", [(a, "Anna")], [(a, "Anna")]),
        ("customers", "b", "Bob", [], []),
        ("orders", "o", b, [(b, "Bob")], [(b, "Bob")]),
        ("customers", "a", "Anne", [], []),
        ("customers", "b", GONE, [None], [(b, None)]),
        ("customers", "b", GONE, [], []),
        ("orders", "o", a, [(a, "Anne")], [(a, "Anne")]),
        ("customers", "None", "Nobody", [], []),
        ("orders", "o", none, [None], [(none, None)]),
        ("orders", "o", GONE, [], [None]),
        ("orders", "o", GONE, [], []),
    ]
    with Driver(joining(how=how)[0]) as driver:
        expected = []
        for topic, key, value, inner, left in script:
            driver.send(topic, value, key=key)
            expected += [("o", pair) for pair in (inner if how == "inner" else left)]
            assert changes(driver) == expected


def test_without_a_foreign_key_rows_of_one_key_are_joined_in_one_node():
    with Driver(joining(None)[0]) as driver:
        driver.send("orders", 1, key="k")
        driver.send("customers", "x", "y", key="k")
        assert driver.state("view", "k") == {"left": 1, "right": "y"}
        driver.send("customers", GONE, key="k")
        driver.send("orders", GONE, key="k")
        assert values(driver)[0] == {"key": "k", "left": 1, "right": "x"}
        assert changes(driver) == [("k", (1, "x")), ("k", (1, "y")), ("k", None)]
        assert entries(driver) == []


def test_the_driver_shows_what_each_node_keeps():
    with Driver(joining()[0], partitions=2) as driver:
        driver.send("customers", "Ann", key="a")
        driver.send("orders", {"c": "a"}, key="o")
        assert driver.state("view-subscribe", "o") == {"foreign_key": "a"}
        assert driver.state("view-match", "a") == {"left": {"o": {"c": "a"}}, "right": "Ann"}
        assert (driver.state("view", "o"), driver.state("view", "other")) == ({"in_result": True}, {})


@pytest.mark.parametrize("foreign", [7, 7.0, Decimal("7.00"), "7"])
def test_a_foreign_key_meets_a_text_key_however_it_is_spelled(foreign):
    with Driver(joining(lambda _: foreign)[0], partitions=3) as driver:
        driver.send("customers", "Ann", key="7")
        driver.send("orders", 1, key="o")
        assert changes(driver) == [("o", (1, "Ann"))]


def test_a_foreign_key_is_written_in_the_codec_of_the_right_topics_keys():
    with Driver(joining(right={"key_codec": "json"})[0], partitions=3) as driver:
        driver.send("customers", Record("Ann", key=b'{"b": 2.0, "a": 1}'), Record("Bob", key="b"))
        driver.send("orders", Record({"c": {"a": 1, "b": 2}}, key="o1"), Record({"c": "b"}, key="o2"))
        assert {key: pair[1] for key, pair in table(driver).items()} == {"o1": "Ann", "o2": "Bob"}


def test_rows_pass_through_with_every_digit():
    with Driver(joining()[0]) as driver:
        driver.send("customers", b"0.10000000000000000001", key="a")
        driver.send("orders", b'{"c": "a"}', key="o")
        (message,) = driver._topics.messages("out")
        assert message.value() == b'{"key":"o","left":{"c": "a"},"right":0.10000000000000000001}'


def test_rows_may_be_in_another_codec():
    app = Topology("t")
    lefts, rights = app.topic("orders", codec="text"), app.topic("customers", codec="text")
    lefts.join_table("view", rights, foreign_key=str.lower, how="left", codec="text").to_topic("out")
    with Driver(app) as driver:
        driver.send("orders", "A", key="o")
        driver.send("customers", "Ann", "", key="a")
        assert changes(driver) == [("o", ("A", None)), ("o", ("A", "Ann")), ("o", ("A", ""))]


@dataclass
class Order:
    c: int


@dataclass
class Customer:
    name: str


def test_the_foreign_key_and_the_next_step_get_declared_types():
    def parse(order) -> Order:
        return Order(int(order))

    def describe(pair: Joined[Order, Customer]) -> str:
        return f"{pair.left.c} {pair.right.name}"

    app = Topology("t")
    parsed = app.topic("orders").transform("parse", parse)
    view = parsed.join_table("view", app.topic("customers"), foreign_key=lambda order: order.c)
    view.transform("describe", describe).to_topic("out")
    for name, side, readers in (
        ("view-subscribe", 0, [("view-subscribe", Order), ("describe", Order)]),
        ("view-match", 1, [("describe", Customer)]),
    ):
        node = app._graph.node(name)
        assert list(typed_readers(app._graph, node, node.inputs[side])) == readers
    with Driver(app) as driver:
        driver.send("customers", {"name": "Ann"}, key=7)
        driver.send("orders", "7", key="o")
        assert values(driver) == ["7 Ann"]


def test_a_table_joins_itself_and_a_join_feeds_another():
    app = Topology("t")
    staff = app.topic("staff").transform("staff")
    bosses = staff.join_table("bosses", staff, foreign_key=lambda person: person["boss"])
    bosses.join_table("sites", app.topic("sites"), foreign_key=lambda pair: pair.right["site"]).to_topic(
        "out"
    )
    with Driver(app, partitions=2) as driver:
        driver.send("sites", "Oslo", key="s")
        driver.send(
            "staff", Record({"boss": None, "site": "s"}, key="ann"), Record({"boss": "ann"}, key="bob")
        )
        assert {key: site for key, (_, site) in table(driver).items()} == {"bob": "Oslo"}
        driver.send("staff", GONE, key="ann")
        assert changes(driver)[-1] == ("bob", None)


def test_a_fan_out_goes_on_over_many_commits_and_reaches_each_row_once():
    with steps_of(10), Driver(joining()[0]) as driver:
        driver.send("orders", *orders(95))
        task = next(task for task in driver._tasks if task.node.name == "view-match")
        before = task.member.commits
        driver.send("customers", "Ann", key="a")
        assert task.member.commits - before >= 5
        assert sorted(key for key, _ in changes(driver)) == sorted(f"o{each}" for each in range(95))
        driver.send("orders", *(Record(None, key=each.key) for each in orders(95)))
        driver.send("customers", GONE, key="a")
        assert (table(driver), entries(driver)) == ({}, [])


def test_status_notes_a_fan_out_while_it_lasts_and_counts_each_output_once():
    with steps_of(1), Driver(joining()[0]) as driver:
        driver.send("orders", *orders(20))
        task, notes = next(task for task in driver._tasks if task.node.name == "view-match"), set()
        with patch.object(driver, "_check", lambda _: notes.update(task.describe()["notes"])):
            driver.send("customers", "Ann", key="a")
        assert "joining changed right rows to their left rows in partition 0" in notes
        assert not task.describe()["notes"]
        assert outcomes(driver, "view") == {"processed": 20, "filtered": 20}


def test_a_window_behind_waits_for_a_fan_out_that_the_watermark_has_passed():
    app = Topology("t")
    lefts, rights = (app.topic(name, max_out_of_orderness=0) for name in ("orders", "customers"))
    view = lefts.join_table("view", rights, foreign_key=customer_of)
    view.aggregate("count", key=lambda _: "all", window=Tumbling(10), initial=int, fold=count).to_topic("out")
    with steps_of(2), Driver(app) as driver:
        driver.send("orders", *orders(40), Record({"c": None}, key="last", timestamp=100))
        driver.send("customers", Record("Ann", key="a", timestamp=15), Record("Bob", key="b", timestamp=100))
        assert [(row["start"], row["value"]) for row in values(driver)] == [(10, 40)]
        assert driver.counts("count")["late"] == 0


def test_a_foreign_key_that_raises_fails_its_item_and_leaves_the_row_as_it_was():
    with Driver(joining(how="left", on_item_failure="skip")[0]) as driver:
        driver.send("orders", {"c": "a"}, {}, key="o")
        driver.send("orders", {"c": "a"})  # It has no key.
        driver.send("customers", "Ann", key="a")
        assert table(driver) == {"o": ({"c": "a"}, "Ann")}
        assert outcomes(driver, "view-subscribe") == {"processed": 1, "skipped": 2}
    with pytest.raises(NodeFailed, match=r"view-subscribe.*foreign_key"):
        Driver(joining(on_item_failure="fail")[0]).send("orders", {}, key="o")


def test_the_failures_of_all_its_nodes_reach_one_error_hop():
    app, view = joining()
    view.errors().to_topic("errors")
    with Driver(app) as driver:
        driver.send("orders", {"id": 1}, b"{left", key="o")
        driver.send("customers", b"{right", key="a")
        driver.send("customers", {"id": 2})
        rows = {row.get("id") or row["raw"]: row["error_description"] for row in values(driver, "errors")}
        assert rows.keys() == {1, 2, "{left", "{right"}
        assert "'c'" in rows[1]
        assert "needs a key" in rows[2]


@pytest.mark.parametrize("later", [None, {"c": "a", "later": True}, GONE])
@pytest.mark.parametrize(
    ("foreign_key", "topic", "bad", "node"),
    [
        (customer_of, "orders", {}, "view-subscribe"),
        (customer_of, "orders", b"{", "view-subscribe"),
        (customer_of, "customers", b"{", "view-match"),
        (None, "orders", b"{", "view"),
        (None, "customers", b"{", "view"),
    ],
)
def test_a_retried_change_counts_only_if_its_row_has_had_no_other(foreign_key, topic, bad, node, later):
    with Driver(joining(foreign_key, on_item_failure="dead_letter")[0]) as driver:
        driver.send("customers" if topic == "orders" else "orders", {"c": "a"}, key="a")
        driver.send(topic, bad, key="a")
        if later:
            driver.send(topic, later, key="a")
        driver.crash()
        retry(driver, node, driver.dead_letters(node)[0], b'{"c": "a", "mended": true}')
        rows = [pair[topic == "customers"] for pair in table(driver).values()]
        assert rows == ([] if later is GONE else [later or {"c": "a", "mended": True}])
        assert not [entry for entry in entries(driver) if entry.startswith(b"f")]


class Picky:
    """JSON, but for the pairs of one left row, until it is mended."""

    refuses = "o3"

    def encode(self, pair):
        if pair.key == self.refuses and pair.right == "Ann":
            raise ValueError("not that one")
        return pair.right.encode()

    def decode(self, data):
        return data.decode()


@pytest.mark.parametrize("later", [None, "Anna"])
def test_one_bad_pair_fails_alone_and_its_retry_overwrites_nothing_newer(later):
    app, codec = Topology("t", on_item_failure="dead_letter"), Picky()
    view = app.topic("orders").join_table("view", app.topic("customers"), foreign_key=customer_of)
    view.to_topic("out", codec=codec)
    with Driver(app) as driver:
        driver.send("orders", *orders(6))
        driver.send("customers", "Ann", key="a")
        assert len(driver.read("out")) == 5
        (letter,) = driver.dead_letters("view")
        assert (letter.key, letter.value) == (b"o3", b'{"left":{"c":"a"},"right":"Ann"}')
        if later:
            driver.send("customers", later, key="a")
        codec.refuses = None
        retry(driver, "view", letter)
        assert [each.value for each in driver.read("out") if each.key == "o3"] == [later or "Ann"]


def test_a_pair_that_is_too_large_for_a_topic_fails_alone():
    with Driver(joining(on_item_failure="dead_letter")[0]) as driver:
        driver.send("orders", *orders(2), Record({"c": "a", "note": "x" * 700_000}, key="large"))
        driver.send("customers", "y" * 700_000, key="a")
        assert table(driver).keys() == {"o0", "o1"}
        (letter,) = driver.dead_letters("view")
        assert letter.key == b"large"
        driver.send("customers", "Ann", key="a")
        assert table(driver)["large"][1] == "Ann"


def test_the_retry_of_a_step_of_a_fan_out_starts_it_again():
    with steps_of(4), Driver(joining(on_item_failure="dead_letter")[0]) as driver:
        driver.send("orders", *orders(8))
        with patch.object(Matching, "emit", side_effect=MemoryError):
            driver.send("customers", "Ann", key="a")
        assert len(table(driver)) == 4
        retry(driver, "view-match", *driver.dead_letters("view-match"))
        assert len(table(driver)) == 8


def test_a_chain_behind_it_gives_what_a_hop_does():
    def run(chain):
        app, view = joining(topology={"chain": chain})
        named = view.transform("name", lambda pair: 1 / pair["right"], on_item_failure="skip")
        named.to_topic("names")
        with steps_of(2), Driver(app) as driver:
            assert bool(driver._plan.layout.node("name").chained_to) == chain
            driver.send("orders", *orders(5))
            for right in (2, 0, GONE, 4):
                driver.send("customers", right, key="a")
            return [(each.key, each.value) for each in driver.read("names")], driver.counts("name")

    assert (chained := run(True)) == run(False)
    assert len(chained[0]) == 15


def test_an_items_trail_goes_through_all_the_nodes():
    app, _ = joining(topology={"lineage": Lineage(sample_every=1)})
    with steps_of(1), Driver(app) as driver:
        driver.send("orders", *orders(3))
        driver.send("customers", "Ann", key="a")
        driver.send("orders", {"c": "a"}, key="new")
        written = [row["id"] for row in values(driver, "t.lineage") if row.get("written_to") == ["out"]]
        assert [id.split(":")[0] for id in written] == ["customers", "orders"]
        assert len(table(driver)) == 4


def test_each_kind_of_table_join_has_a_shape_of_its_own():
    apps = [joining(key, how=how)[0] for key in (None, customer_of) for how in ("inner", "left")]
    assert len({_state_shape(make_plan(app._graph, RunContext()).layout.node("view")) for app in apps}) == 4
    with Driver(apps[2]) as driver:
        driver.send("orders", {"c": "a"}, key="o")
        driver._plan = make_plan(apps[3]._graph, RunContext())
        with pytest.raises(DefinitionError, match=r'holds the state of a table join .* how="inner"'):
            driver.crash()


def test_a_rename_keeps_the_topics_of_all_its_nodes():
    groups = [
        node.group for node in make_plan(joining(renamed_from="old")[0]._graph, RunContext()).layout.nodes
    ]
    assert groups == ["t.old-left", "t.old-right", "t.old-subscribe", "t.old-match", "t.old"]


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"how": "outer"}, "how must be"),
        ({"foreign_key": "c"}, r"foreign_key must be a function of \(value\)"),
        ({"foreign_key": None, "right": {"key_codec": "json"}}, "left keys are text and its right keys json"),
        ({"concurrency": 2}, "concurrency= is for transform and deliver"),
        ({"partitions": 0}, "partitions"),
        ({"chain": True}, "chain=True cannot be had"),
        ({"topology": {"guarantee": "at_least_once"}}, "needs guarantee"),
    ],
)
def test_what_cannot_work_is_refused_at_build(options, problem):
    with pytest.raises(DefinitionError, match=f'node "view": .*{problem}'):
        make_plan(joining(**options)[0]._graph, RunContext())


def test_it_takes_no_look_up_table_and_has_no_late_items():
    app, view = joining()
    with pytest.raises(DefinitionError, match=r"give app.topic"):
        view.join_table("other", app.table("planes"))
    with pytest.raises(DefinitionError, match="late"):
        view.late()
