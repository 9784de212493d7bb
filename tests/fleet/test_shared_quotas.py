"""Costs, debts and stops between workers, on a real Redis."""

import json
import subprocess
import time

import pytest
import redis

from streamproc.fleet.quota import Quota
from streamproc.model.clock import SystemClock
from streamproc.resilience.settings import RateLimitSettings
from tests.hazards.test_joining import RELEASE
from tests.support.waiting import wait_until
from tests.support.workers import ROOT

RATE, BURST = 1000, 300


def quota(fleet, name, calls=RATE, burst=BURST):
    return Quota([fleet.limiter(RateLimitSettings(name=name, calls=calls, burst=burst), SystemClock())])


def take(quota, tokens):
    return quota.take({"item": dict.fromkeys(quota.limiters, tokens)})


def lease_as_the_release_does(client, name):
    """With its own script. Returns the seconds until the token is due."""
    script = subprocess.check_output(["git", "-C", ROOT, "show", f"{RELEASE}:streamproc/fleet/rate.lua"])
    request = {
        "format": 1,
        "worker": "old",
        "lease": 3,
        "interval": 1 / RATE,
        "wanted": 1,
        "batch": 1,
        "oldest": 0,
    }
    keys = f"streamproc:rate:{name}", f"streamproc:rate-workers:{name}"
    return json.loads(client.eval(script, len(keys), *keys, json.dumps(request)))["first_in"]


@pytest.mark.parametrize("redis_is_up", [True, False])
def test_a_call_that_costs_a_whole_burst_starts_among_greedy_workers(join, private_redis, redis_is_up):
    fleets = [join(private_redis.url) for _ in range(3)]
    costs = dict(zip((quota(fleet, "api") for fleet in fleets), (BURST, 7, 1), strict=True))
    costs[quota(fleets[0], "api")] = 1
    began, taken = time.time(), dict.fromkeys(costs, 0)
    if not redis_is_up:
        wait_until(lambda: all(each.limiters["api"]._workers == 3 for each in costs))
        private_redis.kill()
        wait_until(lambda: not any(fleet.connected for fleet in fleets))

    def all_served():
        for each, cost in costs.items():
            while take(each, cost):
                taken[each] += 1
        return min(taken.values()) >= 2

    wait_until(all_served, 60)
    assert sum(costs[each] * taken[each] for each in costs) <= BURST + RATE * (time.time() - began)


def test_a_call_gets_two_contended_limits_whose_tokens_lapse_at_once(join, redis_url, unique):
    names, own = (f"{unique}-a", f"{unique}-b"), join(redis_url)
    both = Quota([quota(own, name, burst=20).limiters[name] for name in names])
    rivals = [quota(join(redis_url), name, burst=20) for name in names]
    wait_until(lambda: [take(each, 20) for each in (*rivals, both)][-1])


def test_what_one_worker_has_spent_beyond_its_estimate_delays_the_others(join, redis_url, unique):
    one, other = (quota(join(redis_url), unique) for _ in range(2))
    began = time.time()
    wait_until(lambda: take(one, 1)).spent(unique, BURST + RATE, ["item"])
    with redis.Redis.from_url(redis_url) as client:
        wait_until(lambda: float(client.hget(f"streamproc:rate:{unique}", "next")) > began + 0.99)
    wait_until(lambda: take(other, 1))
    assert time.time() > began + 0.99


def test_a_surplus_can_be_used_at_once_and_only_once(join, redis_url, unique):
    one = quota(join(redis_url), unique, calls=1, burst=1000)
    wait_until(lambda: take(one, 1000)).spent(unique, 400, ["item"])
    assert [bool(take(one, tokens)) for tokens in (600, 300)] == [True, False]


def test_a_stop_reaches_every_worker_old_or_new_and_outlasts_a_restart_of_redis(join, private_redis):
    one, other = (quota(join(private_redis.url), "api") for _ in range(2))
    wait_until(lambda: take(other, 1))
    until = time.time() + 600
    one.limiters["api"].stop(600)
    assert not take(one, 0)
    wait_until(lambda: other.limiters["api"].stopped_until > until - 1)
    assert not take(other, 1)
    private_redis.restart()
    with redis.Redis.from_url(private_redis.url) as client:
        wait_until(lambda: client.hget("streamproc:rate:api", "stopped"))
        assert lease_as_the_release_does(client, "api") + time.time() >= until
        assert client.ttl("streamproc:rate:api") > 600
    newcomer = quota(join(private_redis.url), "api")
    assert newcomer.limiters["api"].stopped_until == pytest.approx(until, abs=5)


def test_calls_go_on_after_a_stop(join, redis_url, unique):
    one = quota(join(redis_url), unique)
    until = time.time() + 0.3
    one.limiters[unique].stop(0.3)
    wait_until(lambda: take(one, 10))
    assert time.time() >= until


def test_redis_is_asked_by_the_clock_and_not_for_each_call(join, private_redis):
    one = quota(join(private_redis.url), "api", calls=10**6, burst=10**6)
    began = time.time()
    for _ in range(500):
        wait_until(lambda: take(one, 5)).spent("api", 4, ["item"])
    with redis.Redis.from_url(private_redis.url) as client:
        assert client.info("commandstats")["cmdstat_evalsha"]["calls"] <= 4 + 20 * (time.time() - began)
