"""Chains on Kafka: kills, stops, manual retries, and turning one on and off."""

import json
import time
from collections import Counter
from pathlib import Path

import pytest

from tests.support.waiting import wait_until

FILE = Path(__file__).with_name("chained.py")
SAME_WORKER = "--instance-id", "one"
STAGES = "split", "check", "store"
START = int(time.time()) // 50 * 50 - 3600  # Recent, or Kafka would delete the records at once.
KEYS = 20


@pytest.fixture(autouse=True)
def _input(site):
    site.topics.create(site.topic("in"), 2)
    (site.folder / "calls.jsonl").touch()


def send(site, ids, bad=()):
    items = [{"id": n, "key": f"k{n % KEYS}", "time": START + n, "bad": n in bad} for n in ids]
    site.topics.produce(site.topic("in"), items, key=lambda item: item["key"])


def calls(site, node):
    lines = (site.folder / "calls.jsonl").read_text().split("\n")[:-1]
    return [call for call in map(json.loads, lines) if call["node"] == node]


def assert_outputs_in_key_order(site, ids, but=None):
    outputs = site.topics.values(site.topic("out"))
    assert sorted(each["id"] for each in outputs) == list(ids)
    for key in {each["key"] for each in outputs}:
        of_key = [each["id"] for each in outputs if each["key"] == key and each["id"] != but]
        assert of_key == sorted(of_key)


def processed(rows):
    return [rows[node]["processed"] for node in ("fetch", *STAGES)]


def test_a_kill_in_mid_chain_loses_and_doubles_nothing(site):
    bad = range(0, 600, 50)
    send(site, range(600), bad)
    worker = site.start(FILE, *SAME_WORKER, params={"chain": "on", "store_seconds": 0.01})
    site.topics.wait_for(site.topic("out"), 50)
    worker.kill()
    assert len(site.topics.values(site.topic("out"))) < 1000
    site.finish(FILE, *SAME_WORKER, params={"chain": "on"})

    letters = [2 * n for n in bad]
    assert_outputs_in_key_order(site, [n for n in range(1200) if n not in letters])
    assert sorted(each["id"] for each in site.topics.values(f"{site.name}.check.dlq")) == letters
    assert len({(call["id"], call["key"]) for call in calls(site, "check")}) == 1200
    assert len({call["key"] for call in calls(site, "check")}) == 1200
    assert not any(any(site.topics.ends(f"{site.name}.{node}.in").values()) for node in STAGES)
    status = site.status()
    assert processed(status) == [600, 600, 1188, 1188]
    assert status["check"]["dead_lettered"] == 12
    assert [status[node]["chained_to"] for node in ("fetch", *STAGES)] == [None, "fetch", "fetch", "fetch"]


def test_a_chain_is_turned_on_over_a_backlog_and_off_again(site):
    send(site, range(200))
    slow = site.start(FILE, params={"chain": "off", "window": 1, "store_seconds": 0.1})
    wait_until(lambda: len(calls(site, "store")) > 2 and len(calls(site, "fetch")) == 200, 60)
    assert slow.stop() == 0
    assert site.topics.lag(f"{site.name}.store", f"{site.name}.store.in") > 0

    first_hop = site.topics.ends(f"{site.name}.split.in")
    send(site, range(200, 400))
    assert processed(site.finish(FILE, params={"chain": "on", "window": 1})) == [400, 400, 800, 800]
    assert site.topics.ends(f"{site.name}.split.in") == first_hop

    send(site, range(400, 500))
    rows = site.finish(FILE, "--flush", params={"chain": "off", "window": 1})
    assert processed(rows) == [500, 500, 1000, 1000]
    assert_outputs_in_key_order(site, range(1000))
    windows = sorted((each["start"], each["value"]) for each in site.topics.values(site.topic("counts")))
    assert windows == [(START + start, 100) for start in range(0, 500, 50)]


def test_a_stage_s_dead_letter_is_retried_through_the_later_stages_under_its_idempotency_key(site):
    send(site, range(3), bad=[1])
    assert processed(site.finish(FILE, params={"chain": "on"})) == [3, 3, 5, 5]
    site.cli("dlq", "retry", "--topology", site.name, "--all")
    assert processed(site.finish(FILE, params={"chain": "on"})) == [3, 3, 6, 6]

    assert_outputs_in_key_order(site, range(6), but=2)
    first, again = (call["key"] for call in calls(site, "check") if call["id"] == 2)
    assert first == again
    assert len(calls(site, "fetch")) == 3
    assert len({call["key"] for call in calls(site, "store")}) == len(calls(site, "store")) == 6


def test_sigterm_repeats_no_call_that_the_head_has_finished(site):
    send(site, range(300))
    worker = site.start(FILE, params={"chain": "on", "store_seconds": 0.02})
    wait_until(lambda: len(calls(site, "store")) > 10, 60)
    assert worker.stop() == 0
    assert len(calls(site, "fetch")) < 300
    site.finish(FILE, params={"chain": "on"})

    assert Counter(call["id"] for call in calls(site, "fetch")) == Counter(range(300))
    assert_outputs_in_key_order(site, range(600))
