import asyncio
import time
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from fractions import Fraction

import pytest

from streamproc import (
    Backoff,
    DefinitionError,
    Files,
    ItemRetry,
    NodeFailed,
    Record,
    Session,
    Sliding,
    Topology,
    Tumbling,
    WindowResult,
)
from streamproc.runtime.state import timekeeping
from streamproc.testing import Driver
from tests.runtime.state.support import count, counting, event, results, timed
from tests.support.driving import outcomes, values

ROUTES = {
    "direct": {},
    "re-keyed": {"key": lambda e: e["k"]},
    "after two transforms": {"before": lambda s: s.transform("a", lambda e: e).transform("b", lambda e: e)},
}


@pytest.mark.parametrize("route", ROUTES)
def test_case_32_a_window_closes_on_the_item_that_moves_the_watermark_to_its_end(route):
    with Driver(counting(topic={"allowed": 5}, **ROUTES[route])) as driver:
        driver.send("in", event(1), event(14), event(9), key="k")
        assert results(driver) == []
        driver.send("in", event(15), key="k")
        assert results(driver) == [("k", 0, 10, 2)]
        driver.send("in", event(9), key="k")
        driver.flush()
        assert results(driver) == [("k", 0, 10, 2), ("k", 10, 20, 2)]
        assert values(driver, "late") == [event(9)]
        assert outcomes(driver, "count") == {"processed": 4, "late": 1}


@pytest.mark.parametrize("route", ROUTES)
def test_case_32_holds_when_all_items_come_in_one_batch(route):
    with Driver(counting(topic={"allowed": 5}, **ROUTES[route])) as driver:
        driver.send("in", *map(event, [1, 14, 9, 15, 9]), key="k")
        driver.flush()
        assert results(driver) == [("k", 0, 10, 2), ("k", 10, 20, 2)]
        assert values(driver, "late") == [event(9)]


@pytest.mark.parametrize("route", ROUTES)
def test_case_33_an_item_counts_in_those_of_its_windows_that_are_open(route):
    with Driver(counting(Sliding(10, 5), **ROUTES[route])) as driver:
        driver.send("in", Record(event(15, "other"), key="other"), Record(event(12), key="k"))
        driver.flush()
        assert [row for row in results(driver) if row[0] == "k"] == [("k", 10, 20, 1)]
        assert outcomes(driver, "count") == {"processed": 2}


@pytest.mark.parametrize("route", ROUTES)
def test_sessions_merge_and_close_a_gap_after_their_last_item(route):
    with Driver(counting(Session(10), topic={"allowed": 20}, **ROUTES[route])) as driver:
        driver.send("in", event(1), event(19), event(10), event(48), key="k")
        assert results(driver) == []
        driver.send("in", event(49), key="k")
        assert results(driver) == [("k", 1, 29, 3)]


def test_without_an_extractor_the_time_is_the_records_and_a_result_is_stamped_inside_its_window():
    app = Topology("t")
    app.topic("in").aggregate("count", window=Tumbling(10), initial=int, fold=count).to_topic("out")
    with Driver(app) as driver:
        driver.send("in", Record("a", timestamp=3), Record("b", timestamp=309.999), key="k")
        assert driver.read("out") == []
        driver.send("in", Record("c", timestamp=310), key="k")
        (record,) = driver.read("out")
        assert (record.key, record.timestamp, record.value["value"]) == ("k", 9.999, 1)


def test_a_flush_moves_time_only_to_the_end_of_the_last_window_that_it_closes():
    with Driver(counting(topic={"allowed": 100})) as driver:
        driver.send("in", event(12), key="k")
        driver.flush()
        driver.crash()
        driver.send("in", event(19), event(20), key="k")
        driver.flush()
        assert results(driver) == [("k", 10, 20, 1), ("k", 20, 30, 1)]
        assert values(driver, "late") == [event(19)]


def test_windows_of_windows_close_without_a_flush():
    def add(total, result: WindowResult[int]):
        return total + result.value

    app = Topology("t")
    small = timed(app).aggregate("small", window=Tumbling(10), initial=int, fold=count)
    small.aggregate("large", key=lambda _: "all", window=Tumbling(30), initial=int, fold=add).to_topic("out")
    with Driver(app) as driver:
        driver.send("in", *(Record(event(t), key=f"k{t % 3}") for t in range(31)))
        assert results(driver) == [("all", 0, 30, 30)]


def test_an_aggregates_own_event_time_starts_a_new_watermark():
    options = {"event_time": lambda e: e["own"], "max_out_of_orderness": 0, "key": lambda e: e["k"]}
    with Driver(counting(**options)) as driver:
        driver.send("in", event(500, own=1), event(900, own=2), event(1, own=10), event(999, own=3))
        assert results(driver) == [("k", 0, 10, 2)]
        assert outcomes(driver, "count") == {"processed": 3, "late": 1}


@dataclass
class Sale:
    at: datetime
    cents: int


@dataclass
class Takings:
    cents: int
    by_hour: Counter


def test_types_decode_and_an_accumulator_keeps_its_class_through_a_crash():
    def add(takings: Takings, sale: Sale):
        takings.cents += sale.cents
        takings.by_hour[sale.at.hour] += 1
        return takings

    app = Topology("t")
    app.topic("in", event_time=lambda sale: sale.at).aggregate(
        "day", window=Tumbling(86400), initial=lambda: Takings(0, Counter()), fold=add
    ).to_topic("out")
    with Driver(app) as driver:
        for _ in range(2):
            driver.send("in", {"at": "2024-05-01T09:00:00Z", "cents": "250"}, key="shop")
            driver.crash()
        driver.flush()
        day = datetime(2024, 5, 1, tzinfo=UTC).timestamp()
        assert results(driver) == [("shop", day, day + 86400, {"cents": 500, "by_hour": {"9": 2}})]


def test_an_extractor_gets_the_type_that_it_names_whatever_the_node_reads():
    def sold_at(sale: Sale):
        return sale.at

    app = Topology("t")
    cents = app.topic("in", event_time=sold_at).transform("cents", lambda row: row["cents"])
    cents.aggregate("sum", window=Tumbling(60), initial=int, fold=lambda a, b: a + b).to_topic("out")
    with Driver(app) as driver:
        driver.send("in", {"at": "1970-01-01T00:01:30Z", "cents": 7}, key="k")
        driver.flush()
        assert results(driver) == [("k", 60, 120, 7)]


def collect(seen, item):
    seen.append(item["t"])
    if item.get("bad") == "raise":
        raise ValueError("after the change")
    if item.get("bad") == "unstorable":
        seen.append(object())
    if item.get("bad") == "large":
        seen.append("x" * 2_000_000)
    return seen


@pytest.mark.parametrize(
    ("bad", "says"), [("raise", "after the change"), ("unstorable", "cannot hold"), ("large", "would take")]
)
def test_a_fold_that_fails_leaves_state_and_watermark_untouched(bad, says):
    app = counting(Sliding(10, 5), initial=list, fold=collect, on_item_failure="dead_letter")
    with Driver(app) as driver:
        driver.send("in", event(6), event(9, bad=bad), event(7), event(99, bad=bad), event(8), key="k")
        driver.flush()
        assert results(driver) == [("k", 0, 10, [6, 7, 8]), ("k", 5, 15, [6, 7, 8])]
        assert [says in letter.error_message for letter in driver.dead_letters("count")] == [True, True]
        assert outcomes(driver, "count") == {"processed": 3, "dead_lettered": 2}


def test_a_failed_fold_stops_the_node_by_default_and_names_the_item():
    with Driver(counting(initial=list, fold=collect)) as driver:
        with pytest.raises(NodeFailed, match=r'after the change \(at in\[0\] offset 1, in "fold"\)'):
            driver.send("in", event(1), event(2, bad="raise"), key="k")
        assert outcomes(driver, "count") == {"processed": 1}


def test_a_failing_key_function_or_extractor_fails_the_item_in_the_node_that_reads_it():
    with Driver(counting(key=lambda e: e["k"], on_item_failure="dead_letter")) as driver:
        driver.send("in", {"t": 1}, {"k": "k"}, {"t": "noon", "k": "k"}, event(2))
        driver.flush()
        assert results(driver) == [("k", 0, 10, 1)]
        assert outcomes(driver, "count-rekey") == {"processed": 1, "dead_lettered": 3}


@pytest.mark.parametrize("route", ["direct", "re-keyed"])
def test_a_failed_item_can_take_the_aggregates_error_hop(route):
    app = Topology("t")
    counts = timed(app).aggregate("count", window=Tumbling(10), initial=int, fold=count, **ROUTES[route])
    counts.errors().to_topic("bad")
    with Driver(app) as driver:
        driver.send("in", {"no": "time"}, b"{", Record(None), key="k")
        assert [row.get("no") for row in values(driver, "bad")] == ["time", None]
        assert outcomes(driver, "count") == {"error_rows": 2, "filtered": 1}


@pytest.mark.parametrize("route", ["direct", "re-keyed"])
@pytest.mark.parametrize("absurd", [1_800_000_000_000, -5, float("nan"), 1e40])
def test_one_absurd_time_fails_its_item_and_makes_nothing_late(route, absurd):
    with Driver(counting(on_item_failure="dead_letter", **ROUTES[route])) as driver:
        driver.send("in", event(1), event(absurd), event(2), key="k")
        driver.flush()
        assert results(driver) == [("k", 0, 10, 2)]
        (letter,) = driver.dead_letters("count" if route == "direct" else "count-rekey")
        assert "event" in letter.error_message


def test_an_absurd_time_that_a_step_sets_is_refused_by_the_aggregate():
    def before(stream):
        return stream.transform("move", lambda e: Record(e, timestamp=e["to"]))

    with Driver(counting(before=before, on_item_failure="dead_letter")) as driver:
        driver.send("in", event(1, to=time.time() * 1000), key="k")
        assert "max_ahead" in driver.dead_letters("count")[0].error_message


def test_max_ahead_lets_in_times_that_are_rightly_in_the_future():
    with Driver(counting(topic={"max_ahead": 2 * 86400}, key=lambda e: e["k"])) as driver:
        driver.send("in", event(time.time() + 86400))
        assert outcomes(driver, "count") == {"processed": 1}


def test_a_watermark_waits_for_an_item_that_is_being_retried():
    def slow_start(e, ctx):
        if e["t"] == 1 and ctx.attempt == 1:
            raise TimeoutError
        return e

    retry = ItemRetry(max_retries=1, backoff=Backoff.constant(60))
    with Driver(counting(before=lambda s: s.transform("work", slow_start, item_retry=retry))) as driver:
        driver.send("in", Record(event(1), key="a"), Record(event(2), key="b"), Record(event(50), key="b"))
        assert (results(driver), outcomes(driver, "count")) == ([], {"processed": 2})
        driver.advance(60)
        assert results(driver) == [("a", 0, 10, 1), ("b", 0, 10, 1)]


def test_many_windows_close_over_several_commits(monkeypatch):
    monkeypatch.setattr(timekeeping, "_MOST_WAITING", 7)
    with Driver(counting()) as driver:
        driver.send("in", *(Record(event(t), key=f"k{n}") for t in (1, 11) for n in range(50)))
        assert len(results(driver)) == 50
        driver.flush()
        assert len(set(results(driver))) == len(results(driver)) == 100


def test_a_result_that_cannot_be_encoded_stops_the_node_unless_it_may_be_skipped():
    with Driver(counting(initial=Fraction)) as driver, pytest.raises(NodeFailed, match='window of key "k"'):
        driver.send("in", event(1), event(10), key="k")
    with Driver(counting(initial=Fraction, on_item_failure="skip")) as driver:
        driver.send("in", event(1), event(10), key="k")
        assert outcomes(driver, "count") == {"processed": 2}


def test_a_key_that_is_no_text_keeps_its_bytes():
    app = Topology("t")
    counts = timed(app).aggregate("count", window=Tumbling(10), initial=int, fold=count)
    counts.to_topic("out", key_codec="bytes")
    with Driver(app) as driver:
        driver.send("in", event(1), event(10), key=b"\xff")
        assert [(each.key, each.value["key"]) for each in driver.read("out")] == [(b"\xff", "\\xff")]


@pytest.mark.parametrize(
    ("build", "says"),
    [
        (lambda: Tumbling(0), "Tumbling size must be positive"),
        (lambda: Sliding(10, -1), "Sliding slide must be positive"),
        (lambda: counting(topic={"allowed": -1}), "max_out_of_orderness must be zero or more"),
        (lambda: counting(Session(5), merge=None), "give merge="),
        (lambda: counting(fold=lambda total: total), r"fold must be a function of \(accumulator, item\)"),
        (lambda: counting(item_retry=ItemRetry(max_retries=1)).check(), "is for transform and deliver"),
    ],
)
def test_a_bad_definition_is_refused_with_the_way_out(build, says):
    with pytest.raises(DefinitionError, match=says):
        build()


def test_case_32_holds_for_the_rows_of_one_file(tmp_path):
    (tmp_path / "in.csv").write_text("t,k\n" + "".join(f"{t},k\n" for t in [1, 14, 9, 15, 9, "soon"]))
    app = Topology("t", on_item_failure="dead_letter")
    rows = app.source(
        "read", Files(tmp_path / "in.csv"), event_time=lambda r: int(r["t"]), max_out_of_orderness=5
    )
    rows.aggregate("count", key=lambda r: r["k"], window=Tumbling(10), initial=int, fold=count).to_topic(
        "out"
    )
    with Driver(app) as driver:
        assert results(driver) == [("k", 0, 10, 2)]
        driver.flush()
        assert results(driver) == [("k", 0, 10, 2), ("k", 10, 20, 2)]
        assert outcomes(driver, "count") == {"processed": 4, "late": 1}
        assert "line 7" in driver.dead_letters("count-rekey")[0].error_message


def test_a_straggler_is_no_error_row_of_a_rekeyed_aggregate():
    app = Topology("t")
    events = app.topic("in", event_time=lambda e: e["t"], max_out_of_orderness=0)
    sums = events.aggregate(
        "sums", key=lambda e: e["k"], window=Sliding(10, 5), initial=lambda: 0, fold=lambda n, e: n + 1
    )
    sums.errors().to_topic("bad")
    with Driver(app) as driver:
        driver.send("in", *({"k": "a", "t": t} for t in (101, 116, 112, 101)))
        assert outcomes(driver, "sums") == {"processed": 3, "late": 1}


def test_the_error_row_of_a_timeout_keeps_its_event_time():
    async def hangs(value):
        driver.clock.time += 5000
        await asyncio.Event().wait()

    app = Topology("t")
    events = app.topic("in", event_time=lambda e: e["t"])
    work = events.transform("work", hangs, timeout=1, item_retry=ItemRetry(max_retries=0))
    bad = work.errors().aggregate("bad", window=Tumbling(10), initial=lambda: 0, fold=lambda n, e: n + 1)
    bad.to_topic("out")
    with Driver(app) as driver:
        driver.send("in", {"t": 101})
        driver.flush()
        assert [result["start"] for result in values(driver)] == [100]
