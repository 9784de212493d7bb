"""The index of a join's items, and what an item costs."""

from random import Random

import pytest

from streamproc import Within
from streamproc.windows import time_index
from streamproc.windows.intervals import IntervalDraft, IntervalJoin


class Entries:
    def __init__(self):
        self.stored, self.reads = {}, 0

    def get(self, key):
        self.reads += 1
        return self.stored.get(key, b"")

    def put(self, key, value):
        self.stored[key] = value
        if not value:
            del self.stored[key]


@pytest.mark.parametrize("seed", range(20))
def test_the_index_finds_what_a_sorted_list_would_and_leaves_nothing(seed, monkeypatch):
    monkeypatch.setattr(time_index, "_FULL", 1 + 3 * time_index.PLACE.size)
    chance, entries, places, floor = Random(seed), Entries(), [], 0
    for _ in range(12):
        cursor = time_index.Cursor(entries, b"j")
        for _ in range(chance.randrange(60)):
            time = floor + chance.randrange(chance.choice([2, 50]))
            place = cursor.add(time)
            assert time_index.time_in(place) == time
            assert place not in places
            places.append(place)
            first, last = sorted(chance.randrange(floor + 60) for _ in "ab")
            expected = sorted(each for each in places if first <= time_index.time_in(each) <= last)
            if chance.random() < 0.5:  # A search saves the cursor, which must not be needed.
                assert list(cursor.between(first, last)) == expected
        cursor.save()
        assert list(time_index.between(entries, b"j", 0, 10**6)) == sorted(places)
        floor += chance.randrange(30)
        for place in chance.sample(places, len(places)):
            if time_index.time_in(place) < floor and chance.random() < 0.9:
                time_index.remove(entries, b"j", place)
                places.remove(place)
    for place in chance.sample(places, len(places)):
        time_index.remove(entries, b"j", place)
    assert entries.stored == {}


@pytest.mark.parametrize("step", [1, 0, -1], ids=["in order", "at one time", "backwards"])
def test_a_hot_key_costs_a_few_reads_of_small_entries_beyond_its_pairs(step):
    join, entries, count = IntervalJoin(Within(0, 3600), "outer"), Entries(), 20_000

    def add(side, time):
        draft, before = IntervalDraft(join, entries, 0), entries.reads
        matches = list(draft.add(side, b"hot", time, b"{}"))
        for change in draft.changes().items():
            entries.put(*change)
        assert entries.reads - before <= 16 + 2 * len(matches)
        return len(matches)

    times = [100_000 + step * number for number in range(count)]
    assert not any(add(0, time) for time in times)
    assert not any(add(1, min(times) - 1) for _ in range(200))
    assert add(1, min(times) + 9) == (10 if step else count)
    assert add(1, max(times)) == count
    assert max(map(len, entries.stored.values())) < 1000
