import operator
import random

import pytest

from streamproc.model.errors import ItemError
from streamproc.windows.aggregation import Aggregation
from streamproc.windows.assigners import Session, Sliding
from streamproc.windows.values import StateCodec
from tests.windows.support import Memory


def append(seen, item):
    seen.append(item)
    return seen


def collecting(window, fold=append):
    return Aggregation(window, list, fold, operator.add, StateCodec())


def test_sliding_windows_equal_a_plain_model_however_items_are_split_into_drafts():
    for seed in range(100):
        chance = random.Random(seed)
        size = chance.randint(1, 12)
        slide = chance.randint(1, size)
        aggregation, memory, expected = collecting(Sliding(size / 1000, slide / 1000)), Memory(), {}
        draft, watermark = aggregation.draft(memory), -1
        for item in range(80):
            key, time = chance.choice([None, b"", b"a"]), item // 2 + chance.randint(0, 15)
            watermark = max(watermark, time - 6)
            starts = [
                s for s in range(-12 * slide, 99, slide) if s <= time < s + size and s + size > watermark
            ]
            for start in starts:
                expected.setdefault((key, start, start + size), []).append(item)
            assert draft.add(key, time, watermark, item) == bool(starts)
            if chance.random() < 0.1:
                memory.apply(draft)
                draft = aggregation.draft(memory)
        memory.apply(draft)
        assert {closed[:3]: closed[3] for closed in memory.close(aggregation, 999)} == expected


def sessions(times, watermark=-1, memory=None):
    aggregation, memory = collecting(Session(0.01)), Memory() if memory is None else memory
    accepted = []
    for time in times:
        draft = aggregation.draft(memory)
        accepted.append(draft.add(b"k", time, watermark, time))
        memory.apply(draft)
    return aggregation, memory, accepted


def test_an_item_between_two_sessions_merges_them_and_closing_leaves_nothing():
    aggregation, memory, _ = sessions([0, 18, 9, 28])
    assert memory.close(aggregation, 99) == [(b"k", 0, 28, [0, 18, 9]), (b"k", 28, 38, [28])]
    assert memory == {}


def test_an_old_item_is_late_unless_it_reaches_an_open_session():
    _, memory, _ = sessions([0, 25])
    aggregation, memory, accepted = sessions([5, 16], watermark=30, memory=memory)
    assert accepted == [False, True]
    assert memory.close(aggregation, 99) == [(b"k", 0, 10, [0]), (b"k", 16, 35, [25, 16])]


def test_a_fold_that_forgets_to_return_its_list_is_told_so():
    with pytest.raises(ItemError, match="must return the accumulator"):
        collecting(Session(1), list.append).draft(Memory()).add(b"k", 0, -1, "item")
