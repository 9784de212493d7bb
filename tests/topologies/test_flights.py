"""The flights job on the real data. The figures were counted with the csv module alone."""

import csv
import random
import re
from collections import Counter

import orjson
import pytest

from tests.support.waiting import wait_until
from tests.support.workers import ROOT

FLIGHTS = ROOT / "topologies" / "flights.py"
ALL, BAD, ARRIVED = 336_776, 9_430, 327_346
FULL_SIZE = 65_000_000  # About that of arrived.jsonl.
PATIENCE = 600
OUT = {"out": "out", "windows": "no"}
# Cancelled flights come in runs, so the first rows of some partitions may be over 5 % bad. No 200,000 are.
SPREAD = {"partitions": 4, "min_rows": 200_000}

pytestmark = pytest.mark.timeout(PATIENCE)


def finish(site, **params):
    return site.finish(FLIGHTS, params=OUT | params, timeout=PATIENCE)


def check(site, counts, bad_rows="error_rows"):
    assert (counts["read"]["read"], counts["validate"]["read"]) == (ALL, ALL)
    assert (counts["validate"][bad_rows], counts["arrived"]["processed"]) == (BAD, ARRIVED)
    origins, delay, unknown_planes, distinct = Counter(), 0, 0, set()
    with (site.folder / "out" / "arrived.jsonl").open("rb") as file:
        for flight in map(orjson.loads, file):
            origins[flight["origin"]] += 1
            delay += flight["arr_delay"]
            unknown_planes += flight["plane"] is None
            distinct.add(hash((flight["carrier"], flight["flight"], flight["time_hour"])))
    assert origins == {"EWR": 117_127, "JFK": 109_079, "LGA": 101_140}
    assert (delay, unknown_planes, len(distinct)) == (2_257_174, 48_329, ARRIVED)
    if bad_rows == "error_rows":
        fields = Counter(row["error_fields"] for row in rejected(site))
        assert fields == {"dep_delay; arr_delay": 8_255, "arr_delay": BAD - 8_255}


def rejected(site):
    with (site.folder / "out" / "rejected.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def wait_for_share(site, share, workers):
    """Until that much of the output is written."""
    path = site.folder / "out" / "arrived.jsonl"

    def reached():
        assert all(worker.returncode is None for worker in workers)
        return path.exists() and path.stat().st_size > share * FULL_SIZE

    wait_until(reached, PATIENCE, f"{share:.0%} of the output")


def test_the_figures_are_right_and_a_second_run_adds_nothing(embedded_site):
    finish(embedded_site)
    check(embedded_site, finish(embedded_site))


def test_the_figures_are_right_on_kafka_with_bad_rows_as_dead_letters(site):
    check(site, finish(site, bad_rows="dead_letter"), "dead_lettered")
    letters = site.topics.values(f"{site.name}.validate.dlq")
    assert (len(letters), {row["arr_delay"] for row in letters}) == (BAD, {"NA"})


def test_kills_at_random_moments_change_no_figure(any_site):
    moments = random.Random(2013)
    for share in [0, *sorted(moments.uniform(0.05, 0.9) for _ in range(3))]:
        worker = any_site.start(FLIGHTS, params=OUT)
        wait_for_share(any_site, share, [worker])
        worker.kill()
    check(any_site, finish(any_site))


def test_three_workers_that_come_and_go_change_no_figure(site):
    params = OUT | SPREAD
    workers = [site.start(FLIGHTS, params=params) for _ in range(3)]
    for number, share in enumerate((0.1, 0.3, 0.5, 0.7)):
        wait_for_share(site, share, workers)
        leaving = workers.pop(0)
        if number % 2:
            assert leaving.stop() == 0
        else:
            leaving.kill()
        workers.append(site.start(FLIGHTS, params=params))
    check(site, finish(site, **SPREAD))


def test_a_limit_of_two_percent_halts_the_job_and_names_the_row(embedded_site):
    halted = embedded_site.cli("run", FLIGHTS, "--until-done", params=OUT | {"max_percent": 2}, status=1)
    assert re.search(r'"validate": max_percent=2 broke at row 26,937, with 539 errors', halted.stderr)
    assert "Traceback" not in halted.stderr
    counts = embedded_site.status()["validate"]
    assert (counts["read"], counts["error_rows"]) == (26_937, 539)
