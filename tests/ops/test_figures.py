"""The figures behind the overview, where a browser would need an hour or a vast backlog."""

import time
from collections import Counter
from contextlib import closing
from dataclasses import replace

import pytest

from streamproc.broker.interface import TopicSpec
from streamproc.broker.settings import Connection, open_broker
from streamproc.console.attention import concerns
from streamproc.console.charts import chart
from streamproc.model.envelope import seal
from streamproc.model.records import Outcome, Partition
from streamproc.ops.backlog import BacklogCounter, Unsettled
from streamproc.ops.breakers import outsiders
from streamproc.ops.rates import Rates
from streamproc.ops.status import Failure, NodeStatus, Status
from streamproc.ops.totals import count_topology
from streamproc.runtime.worker.stalls import WatermarkStalls
from streamproc.topology.layout import Layout, NodeLayout


def node(name, *feeders, kind="transform", topics=(), outputs=()):
    upstream = [(each.partition(":")[0], each.partition(":")[2] or "main") for each in feeders]
    return NodeLayout(name, kind, f"t.{name}", topics, upstream, outputs, None)


FIRST = node("a", topics=["in"])


@pytest.mark.parametrize(
    ("nodes", "requests", "finished"),
    [
        ([FIRST, node("b", "a")], {"a": (1000, 0), "b": (950, 50)}, 950),
        ([FIRST, node("b", "a"), node("c", "a")], {"a": (100, 5), "b": (90, 10), "c": (70, 30)}, 70),
        ([FIRST, node("b", "a:x"), node("c", "a:y")], {"a": (100, 0), "b": (50, 10), "c": (10, 30)}, 60),
        ([FIRST, node("b", topics=["in"])], {"a": (100, 0), "b": (60, 40)}, 60),
        ([FIRST, node("b", topics=["other"])], {"a": (100, 0), "b": (60, 40)}, 160),
        ([FIRST, node("b", "a:errors")], {"a": (100, 0), "b": (1, 9)}, 100),
        (
            [FIRST, node("w", "a", kind="aggregate"), node("b", "w")],
            {"a": (9, 0), "w": (9, 0), "b": (0, 2)},
            9,
        ),
        (
            [node("a", topics=["in"], outputs=[("main", "mid")]), node("b", topics=["mid"])],
            {"a": (100, 0), "b": (60, 40)},
            60,
        ),
        (
            [FIRST, node("b", "a"), node("c", "a"), node("d", "b", "c")],
            {"a": (100, 0), "b": (100, 0), "c": (100, 0), "d": (180, 20)},
            90,
        ),
    ],
    ids=["row", "fan-out", "route", "one topic", "two topics", "error hop", "window", "own topic", "diamond"],
)
def test_an_input_has_finished_once_every_node_on_its_way_has_finished_it(nodes, requests, finished):
    counts = {name: {"finished": done, "queued": queued} for name, (done, queued) in requests.items()}
    assert count_topology(Layout("t", nodes), counts)["finished"] == finished


def test_an_item_at_work_in_a_stage_is_not_also_queued_in_its_head():
    layout = Layout("t", [FIRST, replace(node("b", "a"), details={"chained_to": "a"})])
    requests = {"a": {"finished": 90, "queued": 10}, "b": {"finished": 90, "waiting_retry": 4}}
    assert +count_topology(layout, requests) == {"finished": 90, "queued": 6, "waiting_retry": 4}


def test_the_history_keeps_an_hour_with_its_gaps_and_a_restart_is_no_failure():
    rates = Rates()
    for second in [*range(0, 5000, 2), *range(5600, 7200, 2)]:
        counts = Counter({Outcome.PROCESSED: 9 * second, Outcome.SKIPPED: second})
        reports = {"w": {"retries": 500 + second} if second < 6000 else {"retries": second - 5999}}
        rates.add(Status(second, [NodeStatus(FIRST, second, counts, None, reports)], {}, {}))
    points = rates.history(["a"])["a"]
    assert (points[0].start, points[-1].end, points[-1].lag) == (3600, 7198, 7198)
    assert {each.rate for each in points} == {10}
    assert {each.failures for each in points} == {
        120,
        108,
    }  # What a worker retried just before it ended is lost.
    assert chart(points, "lag").line.count("M") == 2
    assert len(rates.history(["a"], most=36)["a"]) <= 36


def test_attention_goes_to_the_worst_first_and_names_each_worker_that_a_hold_misses():
    def worker(has_store=True, shared=True, held=False):
        return {
            "time": time.time(),
            "breakers": {"crm": {"has_store": has_store, "shared": shared, "forced": held}},
        }

    def standing(name, failure=None, lag=0, **report):
        reports = {"w": {"blocked": None, **report}} if report else {}
        return NodeStatus(node(name), lag, Counter(), None, reports, failure=failure)

    waits = {"notes": ["windows wait"], "watermark_note": "windows wait", "watermark": 1}
    nodes = [
        standing("well", watermark_stalled=False, **waits),
        *(standing(name, lag=1) for name in ("alone", "too")),
        standing("idle"),
        standing("again", Failure(0, "KeyError", "w", running_again=True), running=1),
        standing("window", watermark_stalled=True, **waits),
        standing("dead", Failure(0, "KeyError", "w", running_again=False)),
    ]
    workers = {"held": worker(held=True), "cut": worker(shared=False), "other": worker()}
    status = Status(time.time(), nodes, {}, workers)
    assert [(each.word, *each.nodes) for each in concerns(status, [], {"well": 2})] == [
        ("failed", "dead"),
        ("stalled", "window"),
        ("restarted", "again"),
        ("no worker", "alone", "too"),
        ("dead letters", "well"),
    ]
    assert (nodes[0].notes, nodes[5].notes) == ([], ["windows wait"])
    assert outsiders("crm", status) == ['worker cut does not share breaker "crm": it cannot reach its Redis']
    assert outsiders("crm", status, held_for=3600)[1].startswith("worker other does not share")


def test_a_backlog_is_estimated_until_it_has_been_read_and_watermarks_are_no_items(tmp_path):
    with closing(open_broker(Connection.resolve(None, None, tmp_path))) as broker:
        broker.create_topics([TopicSpec("own", 1, None, {})])
        with closing(broker.producer(None)) as producer:
            producer.write("own", [(b"1", None, 1, None), (b"", None, 1, seal({"mark": []}))] * 7_500)
            producer.commit()
        counter = BacklogCounter(broker)

        def count(**starts):
            left = {
                name: {Partition("own", 0): Unsettled(3, at, 15_000, True)} for name, at in starts.items()
            }
            return counter.count(left)

        assert count(slow=0, quick=14_990) == {"slow": (7_503, False), "quick": (8, True)}
        assert count(slow=0) == {"slow": (7_503, True)}
        assert count(slow=14_000) == {"slow": (503, True)}
        assert count(slow=13_000) == {"slow": (1_003, True)}  # Its offsets have been reset.


@pytest.mark.parametrize(
    ("readings", "stalled"),
    [
        ([(n, n, n) for n in range(100)], False),
        ([(5, 5, n) for n in range(100)], False),
        ([(5, 5, 0), (5, 6, 500)], False),
        ([(5, n, n) for n in range(31)], True),
        ([*((5, n, n) for n in range(31)), (5, 30, 500), (5, 31, 501)], True),
        ([*((5, n, n) for n in range(31)), (6, 31, 31)], False),
    ],
    ids=["moving", "silent", "first after a silence", "stalled", "and then silent", "freed"],
)
def test_a_watermark_is_stalled_only_if_it_stands_while_items_come(readings, stalled):
    stalls = WatermarkStalls()
    assert [stalls.is_stalled("a", *each) for each in readings][-1] is stalled
