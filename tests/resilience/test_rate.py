from hypothesis import given, settings
from hypothesis import strategies as st

from streamproc.resilience.rate import Lease, LeasedTokens, TokenBucket


def test_a_bucket_gives_its_burst_and_then_its_rate():
    start = 1_700_000_000.0
    bucket = TokenBucket(rate=10, burst=3, now=start)
    assert bucket.take(100, start) == 3
    assert bucket.take(100, start + 0.05) == 0
    assert bucket.take(100, bucket.next_at()) == 1
    assert bucket.take(100, start + 60) == 3


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.floats(0, 0.7), st.integers(0, 2), st.integers(1, 9)), max_size=40))
def test_workers_that_save_up_leased_tokens_never_pass_the_rate_by_more_than_the_burst(requests):
    rate, burst, batch = 8, 4, 5
    workers = [LeasedTokens(rate) for _ in range(3)]
    for turn in range(60):
        due = turn * batch / rate
        workers[turn % 3].add(Lease(batch, due, due + burst / rate))
    now, calls = 0.0, []
    for pause, worker, wanted in requests:
        now += pause
        calls += [now] * workers[worker].take(wanted, now)
    for first, began in enumerate(calls):
        for last in range(first, len(calls)):
            assert last - first < (calls[last] - began) * rate + burst + 1e-6


def test_a_leased_token_can_be_used_from_when_it_is_due_until_it_lapses():
    tokens = LeasedTokens(rate=1)
    tokens.add(Lease(5, first_due=10, first_lapses=12))
    assert [tokens.take(9, now) for now in (9, 10, 13.5, 99)] == [0, 1, 2, 0]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.integers(1, 9), st.integers(0, 30)), max_size=5), st.integers(0, 40))
def test_the_level_of_leased_tokens_is_what_can_be_taken_whatever_is_still_to_come(leases, now):
    tokens = LeasedTokens(rate=1)
    for count, due in leases:
        tokens.add(Lease(count, due, due + 10))
    usable = sum(due + each <= now < due + each + 10 for count, due in leases for each in range(count))
    assert (tokens.level(now), tokens.take(99, now), tokens.level(now)) == (usable, usable, 0)
