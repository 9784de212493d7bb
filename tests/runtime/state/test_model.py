"""The promise: a record within max_out_of_orderness where it entered is never late, whatever comes after."""

import operator
import random
import time
from collections import defaultdict
from contextlib import suppress
from itertools import product

import orjson
import pytest

from streamproc import Backoff, ItemRetry, Record, Session, Sliding, Topology, Transient, Tumbling
from streamproc.runtime.core.seams import CommitHook
from streamproc.runtime.state import changelog, store, windowing
from streamproc.testing import Driver
from tests.runtime.state.support import results, timed
from tests.support.driving import values

PARTITIONS, ALLOWED = 3, 7
LAST = 1000  # Later than any partition gets by chance.
WINDOWS = [Tumbling(10), Sliding(12, 4), Session(3)]


class Brake(CommitHook):
    def __init__(self):
        self.held = set()

    def ready(self, partition):
        return partition.id not in self.held


class Unruly(Driver):
    """Its nodes and partitions advance at random, and it crashes in the middle of its work."""

    orderly = False

    def _settle(self):
        if self.orderly:
            super()._settle()

    def _start(self):
        super()._start()
        self.brake = Brake()
        for task in self._tasks:
            task.state.hooks.append(self.brake)

    def feed(self, topic, partition, events):
        self._producer.write(topic, [(orjson.dumps(e), e["k"].encode(), 1, None) for e in events], partition)
        self._producer.commit()

    def stumble(self, chance):
        held = sorted(partition for task in self._tasks for partition in task.state.partitions)
        if chance.random() < 0.3:
            self.brake.held = {partition for partition in held if chance.random() < 0.25}
        self.clock.time += chance.choice([0, 0, 1])
        for _ in range(chance.randrange(30)):
            task = chance.choice(self._tasks)
            task.run_once(0)
            self._check(task)
            time.sleep(0)
        if chance.random() < 0.05:
            self.crash()

    def catch_up(self):
        self.orderly, self.brake.held = True, set()
        self.advance(1000)


def unreliable(event, ctx):
    if ctx.attempt <= event["fails"]:
        raise Transient
    return Record(event, key=f"other{event['id'] % 5}")


def topology(window, how):
    app = Topology("t")
    retry = ItemRetry(max_retries=5, backoff=Backoff.constant(2))
    left = timed(app, "left", ALLOWED).transform("first", unreliable, item_retry=retry)
    left = left.transform("second", unreliable, item_retry=retry, partitions=2, concurrency=3)
    right = timed(app, "right", ALLOWED)
    left.merge("both", right).aggregate(
        "ids",
        key=lambda e: e["k"],
        window=window,
        initial=list,
        fold=lambda ids, e: sorted([*ids, e["id"]]),
        merge=lambda *parts: sorted(operator.add(*parts)),
    ).to_topic("out")
    left.join("join", right, key=lambda e: e["k"], window=Tumbling(10), how=how).to_topic("pairs")
    return app


def arrivals(chance):
    """Batches for one partition each. The partitions run at very different paces."""
    places = [(topic, number) for topic in ("left", "right") for number in range(PARTITIONS)]
    highest, paces = dict.fromkeys(places, 20), {place: chance.choice([1, 2, 6]) for place in places}
    ids = iter(range(10**6))
    for place in chance.choices(places, k=45):
        events = []
        for _ in range(chance.randint(1, 7)):
            moment = highest[place] + chance.choice(
                [-ALLOWED, -chance.randint(0, ALLOWED), *[paces[place]] * 2]
            )
            highest[place] = max(highest[place], moment)
            fails = chance.choice([0] * 8 + [1, 2])
            events.append({"id": next(ids), "k": chance.choice("abcd"), "t": moment, "fails": fails})
        yield *place, events


def model_windows(window, events):
    found = defaultdict(list)
    for event in sorted(events, key=lambda e: (e["k"], e["t"])):
        key, moment, ids = event["k"], event["t"], []
        if isinstance(window, Session):
            start = moment
            with suppress(StopIteration):
                last = next(each for each in found if each[0] == key and each[2] > moment)
                start, ids = last[1], found.pop(last)
            found[key, start, moment + window.gap] = [*ids, event["id"]]
            continue
        size, slide = window.size_ms // 1000, window.slide_ms // 1000
        for start in range(0, moment + 1, slide):
            if moment < start + size:
                found[key, start, start + size].append(event["id"])
    return sorted((*place, sorted(ids)) for place, ids in found.items())


def model_pairs(left, right, how):
    pairs = [
        (a["id"], b["id"]) for a in left for b in right if (a["k"], a["t"] // 10) == (b["k"], b["t"] // 10)
    ]
    lefts, rights = {a for a, _ in pairs}, {b for _, b in pairs}
    if how in ("left", "outer"):
        pairs += [(a["id"], -1) for a in left if a["id"] not in lefts]
    if how in ("right", "outer"):
        pairs += [(-1, b["id"]) for b in right if b["id"] not in rights]
    return sorted(pairs)


@pytest.mark.parametrize("seed", range(12))
def test_results_equal_a_plain_model_through_rekeying_retries_crashes_and_uneven_catch_up(seed, monkeypatch):
    monkeypatch.setattr(windowing, "_SLICE", 5)
    monkeypatch.setattr(store, "CACHE_BYTES", 2000)
    monkeypatch.setattr(changelog, "SWEEP_AFTER_BYTES", 500)
    chance, sent = random.Random(seed), {"left": [], "right": []}
    window, how = WINDOWS[seed % 3], ["inner", "left", "right", "outer"][seed % 4]
    with Unruly(topology(window, how), partitions=PARTITIONS) as driver:
        for topic, partition, events in list(arrivals(chance)):
            sent[topic] += events
            driver.feed(topic, partition, events)
            driver.stumble(chance)
        driver.catch_up()
        for topic, partition in product(sent, range(PARTITIONS)):
            sent[topic].append(
                {"id": 10**6 + len(sent[topic]), "k": topic, "t": LAST + partition, "fails": 0}
            )
            driver.feed(topic, partition, sent[topic][-1:])
        driver.catch_up()
        events = sent["left"] + sent["right"]
        expected = model_windows(window, events)
        assert results(driver) == [row for row in expected if row[2] <= LAST - ALLOWED]
        driver.flush()
        for node in ("ids", "join"):
            assert (driver.counts(node)["processed"], driver.counts(node)["late"]) == (len(events), 0)
        assert results(driver) == expected
        pairs = [
            [(row[side] or {"id": -1})["id"] for side in ("left", "right")] for row in values(driver, "pairs")
        ]
        assert sorted(map(tuple, pairs)) == model_pairs(sent["left"], sent["right"], how)
