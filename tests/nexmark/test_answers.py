"""The check of outputs finds what it is there to find."""

from collections import Counter

from benchmarks.nexmark.answers import Answer
from benchmarks.nexmark.site import DISORDER

ONE, TWO = {"auction": 1, "price": 5}, {"auction": 2, "price": 7}


def answer(query):
    return Answer(query, ["auction", "price"], Counter([(1, 5), (2, 7)]))


def test_a_lost_a_repeated_and_a_wrong_row_are_differences():
    assert answer("q2").difference([TWO, ONE]) is None
    assert "lacks 1 of 2 rows" in answer("q2").difference([ONE])
    assert "has 1 others" in answer("q2").difference([ONE, TWO, TWO])
    assert "has 1 others [(2, 8)]" in answer("q2").difference([ONE, TWO | {"price": 8}])


def test_of_a_revised_row_the_last_version_counts():
    stale = ONE | {"price": 4}
    assert answer("q9").difference([stale, TWO, ONE]) is None
    assert "has 1 others [(1, 4)]" in answer("q9").difference([ONE, TWO, stale])


def test_events_come_out_of_order_by_nearly_the_bound_and_no_more(arrivals):
    latest, delays = 0, []
    for event in arrivals:
        latest = max(latest, event["ts"])
        delays.append(latest - event["ts"])
    assert 0.9 * DISORDER < max(delays) / 1000 <= DISORDER
