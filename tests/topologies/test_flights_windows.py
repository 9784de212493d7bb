"""The flights' daily delays and their join with the weather. The figures were counted with csv alone."""

from datetime import UTC, datetime

import orjson
import pytest

from tests.support.waiting import wait_until
from tests.support.workers import ROOT

FLIGHTS = ROOT / "topologies" / "flights.py"
NODES = "read validate daily_delays delays read_weather conditions departures add_weather weather"
ONLY_WINDOWS = [f"--node={node}" for node in NODES.split()]
# Cancelled flights come in runs, so the first rows of one partition may be over 5 % bad. No 200,000 are.
PARAMS = {"out": "out", "partitions": 2, "min_rows": 200_000}
FULL_SIZE = 68_000_000  # About that of weather.jsonl.
PATIENCE = 600

pytestmark = pytest.mark.timeout(PATIENCE)


def lines(site, name):
    with (site.folder / "out" / name).open("rb") as file:
        yield from map(orjson.loads, file)


def finish_and_check(site):
    counts = site.finish(FLIGHTS, *ONLY_WINDOWS, params=PARAMS, timeout=PATIENCE)
    assert (counts["daily_delays"]["processed"], counts["daily_delays"]["late"]) == (327_346, 0)
    assert (counts["add_weather"]["processed"], counts["add_weather"]["late"]) == (336_776 + 26_115, 0)

    rows = list(lines(site, "delays.jsonl"))
    days = {(row["key"], f"{datetime.fromtimestamp(row['start'], UTC):%F}"): row["value"] for row in rows}
    assert len(rows) == len(days) == 1_098
    assert days["EWR", "2013-01-01"] == {"flights": 252, "arr_delay": 5_275}
    assert [sum(day[name] for day in days.values()) for name in ("flights", "arr_delay")] == [
        327_346,
        2_257_174,
    ]

    pairs = [hash(tuple(pair["left"].values())) for pair in lines(site, "weather.jsonl")]
    assert len(pairs) == len(set(pairs)) == 335_220


def wait_for_share(site, share, workers):
    path = site.folder / "out" / "weather.jsonl"

    def reached():
        assert all(worker.returncode is None for worker in workers)
        return path.exists() and path.stat().st_size > share * FULL_SIZE

    wait_until(reached, PATIENCE, f"{share:.0%} of the join")


def test_the_figures_are_right_on_the_embedded_log_after_a_kill(embedded_site):
    worker = embedded_site.start(FLIGHTS, *ONLY_WINDOWS, params=PARAMS)
    wait_for_share(embedded_site, 0.3, [worker])
    worker.kill()
    finish_and_check(embedded_site)


def test_the_figures_are_right_on_kafka_through_kills_and_rebalances(site):
    workers = [site.start(FLIGHTS, *ONLY_WINDOWS, params=PARAMS)]
    for share in (0.1, 0.4, 0.7):
        workers.append(site.start(FLIGHTS, *ONLY_WINDOWS, params=PARAMS))
        wait_for_share(site, share, workers)
        workers.pop(0).kill()
    assert workers[0].stop() == 0
    finish_and_check(site)
