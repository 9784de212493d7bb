"""`join_table` against the SQL join of two dicts."""

from collections import defaultdict
from contextlib import nullcontext
from random import Random

import pytest

from streamproc import Record
from streamproc.runtime.state.store import Store
from streamproc.testing import Driver
from streamproc.windows.layout import ALARM, Overlay, pack_time
from streamproc.windows.table_join import Matches
from tests.runtime.state.test_table_joins import changes, customer_of, entries, joining, steps_of, table


@pytest.mark.parametrize("seed", range(8))
def test_the_last_output_of_each_key_is_the_join_and_none_goes_back(seed):
    chance, how, by_key = Random(seed), ("inner", "left")[seed % 2], seed >= 6
    keys = {"orders": [str(n) for n in range(14)], "customers": [str(n) for n in range(14 if by_key else 3)]}
    tables, numbers = {"orders": {}, "customers": {}}, iter(range(10**6))
    nodes = ["view"] if by_key else ["view-subscribe", "view-match", "view"]

    def send(driver):
        topic, records = chance.choice(list(tables)), []
        for key in chance.choices(keys[topic], k=chance.randint(1, 12)):
            row = {"n": next(numbers), "id": key, "c": chance.choice([None, 0, 0, 0, 1, 1, 2, 9])}
            tables[topic][key] = row = None if chance.random() < 0.2 else row
            records.append(Record(row, key=key))
        driver.send(topic, *records)

    def model():
        lefts = {key: row for key, row in tables["orders"].items() if row}
        rights = {
            key: tables["customers"].get(key if by_key else str(row["c"])) for key, row in lefts.items()
        }
        return {key: (row, rights[key]) for key, row in lefts.items() if rights[key] or how == "left"}

    with steps_of(2), Driver(joining(None if by_key else customer_of, how=how)[0], partitions=3) as driver:
        for _ in range(10):
            # A node that does not commit lets work pile up before it, which then comes in any order.
            crashes = chance.random() < 0.5
            with driver.crash_before_commit(node=chance.choice(nodes)) if crashes else nullcontext():
                for _ in range(3):
                    send(driver)
            assert table(driver) == model()
        latest, in_result = defaultdict(int), set()
        for key, pair in changes(driver):
            assert pair or key in in_result
            (in_result.add if pair else in_result.remove)(key)
            for side, row in enumerate(pair or ()):
                name = key, side, row and row["id"]
                assert not row or row["n"] >= latest[name]
                latest[name] = row and row["n"]
        for topic in tables:
            driver.send(topic, *(Record(None, key=key) for key in keys[topic]))
        assert (table(driver), entries(driver)) == ({}, [])


@pytest.mark.parametrize("seed", range(50))
def test_a_fan_out_reaches_each_row_once_whoever_comes_and_goes(seed):
    chance, store = Random(seed), Overlay(Store(None))
    matches, due = Matches(store), ALARM + pack_time(0) + b"k"
    keys = [b"%d" % number for number in range(30)]
    for key in keys[:20]:
        matches.subscribe(b"k", key, 1, b"row")
    owed = set(keys[:20])
    with steps_of(2):
        answers = matches.change(b"k", b"right", 5, 0)
        while True:
            for each in answers.subscribers:
                owed.remove(each.key)
            if chance.random() < 0.5:
                matches.subscribe(b"k", chance.choice(keys), 1, b"row")
            matches.unsubscribe(b"k", gone := chance.choice(keys))
            owed.discard(gone)
            if not store.get(due):
                break
            answers = matches.go_on(due)
    assert not owed
    for key in keys:
        matches.unsubscribe(b"k", key)
    assert [entry for entry, value in store.changes.items() if value] == [b"rk"]
