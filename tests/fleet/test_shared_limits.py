import time
from collections import Counter

from streamproc.fleet.quota import Quota
from streamproc.model.clock import SystemClock
from streamproc.resilience.settings import RateLimitSettings
from tests.support.waiting import wait_until

RATE, BURST = 200, 20


def limiter(fleet, name, **settings):
    settings = {"calls": RATE, "burst": BURST, **settings}
    return Quota([fleet.limiter(RateLimitSettings(name=name, **settings), SystemClock())])


def take_greedily(limiters, each):
    """Until every limiter has given `each` tokens. Returns the times just before and after each token."""
    calls, taken = [], Counter()

    def all_served():
        for one in limiters:
            before = time.time()
            while one.take({}):
                calls.append((before, time.time()))
                taken[one] += 1
        return min(taken[one] for one in limiters) >= each

    wait_until(all_served, timeout=60)
    return calls


def greatest_excess(calls):
    return max(
        last - first + 1 - (calls[last][1] - calls[first][0]) * RATE
        for first in range(len(calls))
        for last in range(first, len(calls))
    )


def test_three_workers_all_get_tokens_and_stay_within_one_limit(join, redis_url, unique):
    calls = take_greedily([limiter(join(redis_url), unique) for _ in range(3)], each=80)
    assert greatest_excess(calls) < BURST + 1


def test_without_redis_each_worker_keeps_to_its_share(join, private_redis):
    fleets = [join(private_redis.url) for _ in range(2)]
    limiters = [limiter(fleet, "api") for fleet in fleets]
    take_greedily(limiters, each=1)
    private_redis.kill()
    wait_until(lambda: not any(fleet.connected for fleet in fleets))
    assert greatest_excess(take_greedily(limiters, each=80)) < BURST + 1


def test_nodes_of_one_process_share_a_limit_without_any_store(join):
    fleet = join()
    nodes = [limiter(fleet, "api", calls=2, per=3600, burst=2) for _ in range(3)]
    assert [bool(each.take({})) for each in nodes] == [True, True, False]


def test_each_partitions_error_count_comes_from_its_latest_owner(join, place, unique):
    ended = join(*place)
    ended.error_counts(unique).publish("in[0]", {"rows": 10})
    ended.close()
    one, other = (join(*place).error_counts(unique) for _ in range(2))
    assert one.known == {"in[0]": {"rows": 10}}
    one.publish("in[1]", {"rows": 1})
    one.leave("in[1]")
    wait_until(lambda: "in[1]" in other.known)
    other.publish("in[1]", {"rows": 2})
    wait_until(lambda: one.known == {"in[0]": {"rows": 10}, "in[1]": {"rows": 2}})


def test_owners_put_their_error_counts_back_into_a_redis_that_lost_them(join, private_redis):
    join(private_redis.url).error_counts("node").publish("in[0]", {"rows": 10})
    private_redis.restart()
    newcomer = join(private_redis.url).error_counts("node")
    wait_until(lambda: newcomer.known == {"in[0]": {"rows": 10}})


def test_a_token_that_is_given_back_can_be_taken_again_once(join, redis_url, unique):
    one = limiter(join(redis_url), unique, calls=1, per=600, burst=1)
    wait_until(lambda: one.take({})).spared([], whole_call=True)
    assert [bool(one.take({})) for _ in range(2)] == [True, False]
