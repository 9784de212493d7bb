"""`Driver.read` gives what any stream has carried, and changes nothing by looking."""

import threading
from contextlib import nullcontext
from dataclasses import dataclass

import pytest

from streamproc import Chunk, DefinitionError, Files, Lineage, Record, RunContext, Topology, Tumbling
from streamproc.testing import Driver
from tests.support.driving import outcomes, values, without_taps

chained_or_not = pytest.mark.parametrize("chain", [False, True])


@dataclass
class Order:
    id: int


def pairs(driver, stream):
    return [(record.key, record.value) for record in driver.read(stream)]


def count(stream, name="count", **options):
    return stream.aggregate(name, window=Tumbling(10), initial=int, fold=lambda n, _: n + 1, **options)


@chained_or_not
def test_every_stream_of_a_pipeline_gives_its_records(chain):
    app = Topology("t", chain=chain)
    read = app.topic("in")
    doubled = read.transform("double", lambda n: n * 2)
    orders = doubled.transform("order", lambda n: Order(n))
    with Driver(app) as driver:
        driver.send("in", Record(1, headers={"h": "v"}, timestamp=5), Record(None, timestamp=6), key="a")
        for stream, value in (read, 1), (doubled, 2), (orders, {"id": 2}):
            assert driver.read(stream) == [
                Record(value, key="a", headers=[("h", b"v")], timestamp=5),
                Record(None, key="a", headers=[], timestamp=6),
            ]
        assert driver._plan.layout.node("order").chained_to == ("double" if chain else None)


@chained_or_not
def test_branches_and_error_hops_that_meet_again_are_told_apart(chain):
    app = Topology("t", chain=chain)
    parsed = app.topic("in").transform("parse", int)
    refused = parsed.errors()
    size = parsed.route("size", {"large": lambda n: n > 9, "small": lambda n: n > 0}, otherwise="rest")
    merged = size["large"].merge("both", size["small"])
    size["rest"].to_topic("out")
    refused.to_topic("out")
    with Driver(app) as driver:
        driver.send("in", "10", "1", "x", "0", key="k")
        assert [values(driver, size[name]) for name in ("large", "small", "rest")] == [[10], [1], [0]]
        assert sorted(values(driver, merged)) == [1, 10]
        assert [row["value"] for row in values(driver, refused)] == ["x"]
        assert len(driver.read("out")) == 2


def test_a_stream_keeps_its_own_keys_and_shows_no_watermark_before_a_window():
    app = Topology("t")
    plain = app.topic("in", max_out_of_orderness=0).transform("plain", lambda n: n)
    rekeyed = plain.transform("again", lambda n: n)
    by_key, by_parity = count(plain), count(rekeyed, "parity", key=lambda n: n % 2)
    with Driver(app) as driver:
        for at in 1, 12, 3:
            driver.send("in", Record(at, key="a", timestamp=at))
        assert pairs(driver, plain) == pairs(driver, rekeyed) == [("a", 1), ("a", 12), ("a", 3)]
        assert pairs(driver, by_key) == [("a", {"key": "a", "start": 0, "end": 10, "value": 1})]
        assert pairs(driver, by_parity.late()) == [("1", 3)]


def test_the_sides_of_a_join_and_its_pairs_are_streams():
    app = Topology("t")
    left, right = app.topic("l").transform("a", lambda n: n), app.topic("r").transform("b", lambda n: -n)
    joined = left.join("j", right, window=Tumbling(10))
    with Driver(app, partitions=3) as driver:
        driver.send("l", 1, key="k")
        driver.send("r", 2, key="k")
        assert (pairs(driver, left), pairs(driver, right)) == ([("k", 1)], [("k", -2)])
        assert driver.read(left)[0].headers == []
        assert values(driver, joined) == [{"key": "k", "left": 1, "right": -2}]


def test_what_no_codec_could_write_fails_no_item_where_nothing_reads_it():
    app, lock, large = Topology("t"), threading.Lock(), "x" * 3_000_000
    made = {1: Record(b"\xff", key=(1, 2)), 2: lock, 3: large}
    stream = app.topic("in").transform("make", lambda n: made[n])
    with Driver(app) as driver:
        driver.send("in", 1, 2, 3, key=b"\xfe")
        assert pairs(driver, stream) == [((1, 2), b"\xff"), (b"\xfe", lock), (b"\xfe", large)]
        assert outcomes(driver, "make") == {"processed": 3}


def test_a_value_is_given_as_it_was_when_it_left_its_node():
    app, seen = Topology("t"), []
    stream = app.topic("in").transform("collect", lambda n: seen.append(n) or seen)
    with Driver(app) as driver:
        driver.send("in", 1, 2)
        assert values(driver, stream) == [[1], [1, 2]]


def test_keys_and_values_come_in_the_codecs_of_the_streams_reader():
    app = Topology("t", chain=True)
    first = app.topic("in", key_codec="json").transform("first", lambda n: n + 1)
    first.transform("second", len, codec="text", key_codec="json")
    with Driver(app) as driver:
        driver.send("in", 9, key=[1, "a"])
        assert pairs(driver, first) == [([1, "a"], "10")]


@chained_or_not
def test_only_what_is_committed_is_read_and_a_crash_repeats_nothing(chain):
    app = Topology("t", chain=chain)
    first = app.topic("in").transform("first", lambda n: n)
    second = first.transform("second", lambda n: -n)
    with Driver(app) as driver:
        driver.send("in", 1)
        with driver.crash_before_commit():
            driver.send("in", 2)
            assert (values(driver, first), values(driver, second)) == ([1], [-1])
    assert (values(driver, first), values(driver, second)) == ([1, 2], [-1, -2])


@pytest.mark.parametrize("merged", [False, True])
def test_a_source_is_a_stream_without_its_unreadable_rows(tmp_path, caplog, merged):
    (tmp_path / "rows.csv").write_text("a,b\n1,2\n3,4,5\n")
    app = Topology("t", on_item_failure="skip")
    rows = app.source("rows", Files(tmp_path / "rows.csv"))
    if merged:
        rows.merge("all", app.topic("more"))
    with Driver(app) as driver:
        assert values(driver, rows) == [{"a": "1", "b": "2"}]
    assert "left out" not in caplog.text


class Numbers:
    finite = True

    def read(self, position, context):
        if not position:
            yield Chunk([Record(n, key="k", timestamp=n) for n in (1, 2, 3)], {"done": True})


def test_lineage_and_counts_are_those_of_the_topology_as_written():
    def run():
        app, records = Topology("t", chain=True, lineage=Lineage(sample_every=1)), []
        source = app.source("numbers", Numbers())
        source.merge("all", app.topic("more"))
        head = source.transform("head", lambda n: n)
        count(head.transform("stage", lambda n: n), key=lambda n: n % 2)
        head.transform("unread", lambda n: n)
        with Driver(app, context=RunContext(lineage_sink=records.append)) as driver:
            driver.flush()
            counts = [driver.counts(node.name) for node in driver._plan.layout.nodes]
        return counts, sorted((each.node, each.outcome, each.terminal, each.outputs) for each in records)

    seen = []
    for taps in nullcontext(), without_taps():
        with taps:
            seen.append(run())
    assert seen[0] == seen[1]
    assert ("unread", "consumed", True) in [each[:3] for each in seen[0][1]]


def test_what_cannot_be_read_is_refused_with_the_way_out():
    app = Topology("t")
    stream = app.topic("in").transform("work", int)
    routes, other = stream.route("pick", {"odd": bool}), Topology("t").topic("in")
    with Driver(app) as driver:
        assert driver.read(stream.errors(enabled=False)) == []
        for wrong, problem in [
            (routes, 'such as a route\'s branch or errors.*<Routes of node "pick"'),
            (other, "is not of the Topology object that this driver runs"),
            (app.topic("unread"), 'neither reads nor writes "unread"'),
            (stream.transform("later"), 'node "later".* was added after the driver was made'),
            (stream.errors(), 'the errors of node "work".* was added after the driver was made'),
        ]:
            with pytest.raises(DefinitionError, match=problem):
                driver.read(wrong)
