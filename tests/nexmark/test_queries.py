"""Every query against DuckDB, on three partitions of Kafka, with a worker that is killed on the way."""

from collections import Counter

import duckdb
import orjson
import pytest

from benchmarks.nexmark.generator import side_table
from benchmarks.nexmark.queries import QUERIES
from benchmarks.nexmark.topology import build
from streamproc.testing import Driver
from tests.nexmark.conftest import RATE
from tests.support.waiting import wait_until

TOPOLOGY = "benchmarks.nexmark.topology"
PARTITIONS = 3
# Queries share a worker, because starting one costs more than these few events do.
JOBS = [
    "q0,q1,q2,q3,q10,q13,q14,q18,q19,q20,q21,q22",
    "q5,q7,q8,q11,q15,q16,q17",
    "q4,q6,q9",
]


def send(site, events):
    records = ({"value": orjson.dumps(each), "partition": n % PARTITIONS} for n, each in enumerate(events))
    site.topics.produce_raw(site.topic("events"), records)


def outputs(site, query):
    if query != "q10":
        return site.topics.values(site.topic(query))
    files = [str(path) for path in (site.folder / site.topic(query)).rglob("*.parquet")]
    filed = "FROM read_parquet(?, hive_partitioning = true, hive_types_autocast = false)"
    rows = duckdb.sql(filed, params=[files]).to_arrow_table().to_pylist() if files else []
    assert all(row["minute"].startswith(f"{row['hour']}:") for row in rows)
    return rows


def crash_on_the_way(site, arrivals, queries, is_under_way):
    """The kill comes with state committed, more input just sent, and the last quarter still to come."""
    quarter = len(arrivals) // 4
    site.topics.create(site.topic("events"), PARTITIONS)
    send(site, arrivals[: 2 * quarter])
    worker = site.start(TOPOLOGY, params={"queries": queries})

    def ready():
        assert worker.returncode is None
        return is_under_way()

    wait_until(ready, 120, "every query to commit something")
    send(site, arrivals[2 * quarter : 3 * quarter])
    worker.kill()
    send(site, arrivals[3 * quarter :])


def test_no_query_is_left_out():
    tested = [*",".join(JOBS).split(","), "q12"]
    assert sorted(tested) == sorted(QUERIES) == sorted(f"q{number}" for number in range(23))


@pytest.mark.parametrize("queries", JOBS)
def test_queries_give_the_rows_of_their_sql_through_a_kill(site, arrivals, answers, queries):
    site.topics.create(site.topic("events-side"))
    notes = ({"key": str(key), "value": orjson.dumps(note)} for key, note in side_table().items())
    site.topics.produce_raw(site.topic("events-side"), notes)
    silent = queries.split(",")

    def all_have_written():
        while silent and outputs(site, silent[-1]):
            silent.pop()
        return not silent

    crash_on_the_way(site, arrivals, queries, all_have_written)
    counts = site.finish(TOPOLOGY, "--flush", params={"queries": queries})

    assert {node: row["late"] for node, row in counts.items() if row["late"]} == {}
    expected = [answers.to(query) for query in queries.split(",")]
    assert all(answer.rows for answer in expected)
    differences = [answer.difference(outputs(site, answer.query)) for answer in expected]
    assert [each for each in differences if each] == []


def test_q12_counts_each_bid_once_through_a_kill(site, arrivals, answers):
    """Which window a bid falls in is up to the real clock here, so the bidders' totals are compared."""
    expected = Counter()
    for bidder, bids, _ in answers.to("q12").rows.elements():
        expected[bidder] += bids

    def has_state():
        return any(site.topics.read(f"{site.name}.q12.changelog"))

    crash_on_the_way(site, arrivals, "q12", has_state)
    site.start(TOPOLOGY, params={"queries": "q12"})

    def all_reported():
        rows = site.topics.values(site.topic("q12"))
        return sum(row["bids"] for row in rows) >= expected.total() and rows

    rows = wait_until(all_reported, 120, "the last window to end")
    found = Counter()
    for row in rows:
        found[row["bidder"]] += row["bids"]
    assert found == expected
    assert len({(row["bidder"], row["since_ms"]) for row in rows}) == len(rows)


def test_q12_gives_the_windows_of_its_sql_on_a_clock_that_follows_the_input(arrivals, answers):
    with Driver(build({"queries": "q12"}), partitions=PARTITIONS) as driver:
        for second, first in enumerate(range(0, len(arrivals), RATE)):
            driver.send("nexmark-events", *arrivals[first : first + RATE])
            if second == 105:
                driver.crash()
            driver.advance(1)
        driver.advance(10)
        assert answers.to("q12").difference(record.value for record in driver.read("nexmark-q12")) is None
