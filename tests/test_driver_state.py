"""`Driver.state` gives what a node holds for a key, and `send` fills a table in its own formats."""

from dataclasses import dataclass, replace
from operator import add

import pytest

from streamproc import DefinitionError, Record, Session, Sliding, State, Topology, Tumbling
from streamproc.ops.state.decoding import Kept, StateReader
from streamproc.runtime.state.store import Store
from streamproc.testing import Driver
from streamproc.windows.layout import KEYED, pack_key, pack_time
from tests.support.driving import one_node, values


@dataclass
class Seen:
    numbers: list[int]


def remember(number, ctx):
    ctx.state.setdefault("seen", Seen([])).numbers.append(number)


def sums(window, **options):
    app = Topology("t")
    numbers = app.topic("in", max_out_of_orderness=5)
    numbers.aggregate("sum", window=window, initial=int, fold=add, merge=add, **options)
    return app


def at_own_times(*numbers):
    return [Record(number, timestamp=number) for number in numbers]


def test_a_steps_state_is_a_copy_with_its_classes_in_whichever_partition():
    with Driver(one_node(remember, state=State(types=[Seen])), partitions=3) as driver:
        for number in range(6):
            driver.send("in", number, number, key=number)
        driver.state("work", 0)["seen"].numbers.clear()
        driver.crash()
        assert [driver.state("work", n) for n in range(6)] == [{"seen": Seen([n, n])} for n in range(6)]
        assert driver.state("work", b"1") == driver.state("work", "1") == {"seen": Seen([1, 1])}
        assert driver.state("work", "nobody") == {}


def test_state_is_gone_the_moment_that_a_step_would_not_see_it():
    with Driver(one_node(remember, state=State(ttl=100, types=[Seen]))) as driver:
        driver.advance(1)
        driver.send("in", 1, key="a")
        driver.advance(99)
        assert driver.state("work", "a") == {"seen": Seen([1])}
        driver.advance(1)
        assert driver.state("work", "a") == {}


@pytest.mark.parametrize(
    ("window", "expected"),
    [
        (Tumbling(10), {(10, 20): 18, (20, 30): 21}),
        (Sliding(20, 10), {(0, 20): 19, (10, 30): 39, (20, 40): 21}),
        (Session(4), {(18, 25): 39}),
    ],
)
def test_an_aggregate_gives_the_accumulators_of_its_open_windows(window, expected):
    with Driver(sums(window)) as driver:
        driver.send("in", *at_own_times(1, 18, 21), key="a")
        driver.send("in", *at_own_times(19), key="aa")
        assert driver.state("sum", "a") == expected
        driver.flush()
        assert driver.state("sum", "a") == {}


def test_a_key_is_found_by_what_the_key_function_gave_or_by_its_equal():
    app = sums(Tumbling(10), key=lambda n: {"odd": n % 2, "by": 2.0} if n < 4 else None, key_codec="json")
    with Driver(app, partitions=3) as driver:
        driver.send("in", *at_own_times(1, 2, 3, 4))
        assert driver.state("sum", {"by": 2, "odd": 1}) == {(0, 10): 4}
        assert driver.state("sum", {"odd": 0, "by": 2.0}) == {(0, 10): 2}
        assert driver.state("sum", None) == {(0, 10): 4}


def test_a_join_gives_the_items_that_it_keeps_by_window_and_side():
    app = Topology("t")
    app.topic("l").join("pair", app.topic("r"), window=Tumbling(10))
    with Driver(app, partitions=2) as driver:
        driver.send("l", *at_own_times(2, 1, 11), key="a")
        driver.send("r", *at_own_times(3), key="a")
        driver.send("r", *at_own_times(4), key="b")
        assert driver.state("pair", "a") == {
            (0, 10): {"left": [2, 1], "right": [3]},
            (10, 20): {"left": [11], "right": []},
        }


def test_timers_after_a_state_and_the_time_before_an_accumulator_are_left_out():
    store = Store(None)
    store.put(KEYED + pack_key(b"timed"), pack_time(0) + b'{"a":1}\n[{"t":5},{}]')
    store.put(KEYED + pack_key(b"only timers"), pack_time(0) + b'{}\n[{"t":5},{}]')
    store.put(KEYED + pack_key(b"sum"), pack_time(10) + b"7")
    with Driver(one_node(remember, state=True)) as steps, Driver(sums(Tumbling(1))) as aggregate:
        reader, plan = StateReader(steps._plan.nodes["work"]), aggregate._plan.nodes["sum"]
    assert reader.kept([store], "timed", 0) == [Kept({"a": 1})]
    assert reader.kept([store], "only timers", 0) == []
    spec = replace(plan.node.spec, logic=replace(plan.node.spec.logic, window=None))
    reader = StateReader(replace(plan, node=replace(plan.node, spec=spec)))
    assert (reader.state([store], "sum", 0), reader.state([store], "nobody", 0)) == (7, None)


def test_state_that_cannot_be_had_is_refused_with_the_reason():
    app = Topology("t")
    app.topic("in").transform("plain").lookup("find", app.table("rows")).deliver("keep", remember, state=True)
    with Driver(app) as driver:
        for node, key, problem in [
            ("nope", "a", 'has no node "nope"; it has plain, find, keep'),
            ("plain", "a", 'node "plain" keeps no state; only aggregates, joins and steps with state= do'),
            ("find", "a", 'node "find" keeps no state of its own; its table is topic "rows"'),
            ("keep", (1, 2), r'node "keep": its key_codec cannot write the key \(1, 2\)'),
        ]:
            with pytest.raises(DefinitionError, match=problem):
                driver.state(node, key)
    with pytest.raises(DefinitionError, match='node "keep" has stopped'):
        driver.state("keep", "a")


@pytest.mark.parametrize("where", ["table", "topology", "table that is also read"])
def test_a_table_is_filled_in_its_own_codecs(where):
    app = Topology("t", **({"key_codec": "json"} if where == "topology" else {}))
    table = app.table("rows", codec="text", key_codec=None if where == "topology" else "json")
    app.topic("in").lookup("find", table, key=lambda key: key).to_topic("out")
    if where == "table that is also read":
        app.topic("rows", codec="text").transform("copy")
    with Driver(app) as driver:
        driver.send("rows", "one", key="a")
        driver.send("rows", Record("two", key=[1, "b"]))
        driver.send("in", "a", [1, "b"])
        assert [pair["right"] for pair in values(driver)] == ["one", "two"]
        if where != "table that is also read":
            assert [(each.key, each.value) for each in driver.read("rows")] == [
                ("a", "one"),
                ([1, "b"], "two"),
            ]
