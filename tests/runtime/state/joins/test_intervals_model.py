"""Joins with `Within` or no window, against a model that compares every item with every other."""

import math
from random import Random

import pytest

from streamproc import Backoff, ItemRetry, Lineage, Record, Transient, Within
from streamproc.broker.sqlite.placement import partition_of
from streamproc.testing import Driver
from streamproc.windows import time_index
from tests.runtime.state.joins.interval_support import entries, joining, pairs
from tests.support.driving import values

SIDES = ("left", "right")
ALLOWED = 4
PARTITIONS = 2
RECORD_KEYS = ["a", "b", "c", "d", "e"]


class Model:
    def __init__(self, window, how, ttl):
        self.window, self.how, self.ttl = window, how, ttl
        self.highest = {(side, number): -math.inf for side in SIDES for number in range(PARTITIONS)}
        self.items = {side: [] for side in SIDES}
        self.pairs, self.late = [], []

    @property
    def watermark(self):
        return min(self.highest.values()) - ALLOWED

    def take(self, side, number, item):
        if self.window and item["t"] < self.watermark:
            self.late.append(item["id"])
        else:
            for other in self.items["right" if side == "left" else "left"]:
                left, right = (item, other) if side == "left" else (other, item)
                if self._match(left, right) and other["t"] + (self.ttl or math.inf) > self.watermark:
                    self.pairs.append((left["id"], right["id"]))
            self.items[side].append(item)
        self.highest[side, number] = max(self.highest[side, number], item["t"])

    def results(self, watermark):
        found = list(self.pairs)
        for place, side in enumerate(SIDES):
            if self.how in (side, "outer"):
                reach = self.window.before if place else self.window.after
                matched = {pair[place] for pair in self.pairs}
                for item in self.items[side]:
                    if item["id"] not in matched and (item["k"] is None or item["t"] + reach < watermark):
                        found.append((-1, item["id"]) if place else (item["id"], -1))
        return sorted(found)

    def _match(self, left, right):
        if left["k"] is None or left["k"] != right["k"]:
            return False
        if self.window:
            return left["t"] - self.window.before <= right["t"] <= left["t"] + self.window.after
        return abs(left["t"] - right["t"]) < (self.ttl or math.inf)


def draw_batch(chance, model, side, ids):
    """Either one straggler, or items within the bound, whose order among the partitions does not matter."""
    records, straggles = [], chance.random() < 0.25
    for _ in range(1 if straggles else chance.randint(1, 12)):
        number = partition_of((key := chance.choice(RECORD_KEYS)).encode(), PARTITIONS)
        if chance.random() < 0.1:
            records.append(Record(None, key=key))
            continue
        behind = chance.randint(ALLOWED, 15) if straggles else chance.choice([ALLOWED, 2, 0, 0, -1, -3])
        time = max(model.highest[side, number], 20) - behind
        item = {"id": next(ids), "t": time, "k": chance.choice(["x", "x", "y", "z", None])}
        model.take(side, number, item)
        records.append(Record(item, key=key))
    return records


@pytest.mark.parametrize("seed", range(12))
def test_results_are_the_models_with_disorder_tombstones_crashes_and_a_chain_behind(seed, monkeypatch):
    monkeypatch.setattr(time_index, "_FULL", 1 + 3 * time_index.PLACE.size)
    chance, ids = Random(seed), iter(range(10**6))
    before = chance.randint(-4, 6)
    window, how, ttl = Within(before, chance.randint(0, 6) - before), "inner", None
    if seed % 6 < 4:
        how = ["inner", "left", "right", "outer"][seed % 6]
    else:
        window, ttl = None, [None, 6][seed % 2]

    def flaky(pair, ctx):
        if ctx.attempt == 1 and (pair["left"] or pair["right"])["id"] % 23 == 0:
            raise Transient("once")
        return pair

    topology = {"lineage": chance.choice([None, Lineage(sample_every=2)]), "chain": seed // 6 % 2 == 1}
    app, joined = joining(window, how, ttl=ttl, allowed=ALLOWED, topology=topology)
    joined.transform("behind", flaky, item_retry=ItemRetry(backoff=Backoff.none())).to_topic("passed")
    model = Model(window, how, ttl)
    with Driver(app, partitions=PARTITIONS) as driver:
        assert driver._plan.layout.node("behind").chained_to == ("join" if topology["chain"] else None)
        for _ in range(16):
            records = draw_batch(chance, model, side := chance.choice(SIDES), ids)
            if chance.random() < 0.15:
                with driver.crash_before_commit(node="join"):
                    driver.send(side, *records)
            else:
                driver.send(side, *records)
        assert pairs(driver, "id") == model.results(model.watermark)
        driver.flush()
        assert pairs(driver, "id") == pairs(driver, "id", "passed") == model.results(math.inf)
        if window:
            assert sorted(item["id"] for item in values(driver, "late")) == model.late
        if window or ttl:
            for side in SIDES:
                driver.send(side, *(Record({"id": 0, "t": 999, "k": None}, key=key) for key in RECORD_KEYS))
            assert entries(driver) == []
