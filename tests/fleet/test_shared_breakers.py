import subprocess
import sys
import time

import pybreaker
import pytest
import redis

from streamproc.model.errors import NewerFormat
from streamproc.resilience.evidence import Success, next_mark
from tests.fleet.support import breaker, fail, probe, reach, succeed, wait_for_syncs
from tests.support.waiting import wait_until


def test_a_trip_and_a_recovery_reach_every_worker(join, place, unique):
    one, other = (breaker(join(*place), unique, open_duration=0.2) for _ in range(2))
    fail(one)
    reach("open", other)
    other.succeeded(probe(other), time.time())
    reach("closed", one, other)


def test_a_new_run_finds_the_breaker_open_before_its_first_call(join, place, unique):
    fleet = join(*place)
    fail(breaker(fleet, unique))
    fleet.close()
    assert breaker(join(*place), unique).admit(time.time()) is None


def test_an_operators_open_allows_no_probe_until_it_is_closed(join, place, unique):
    circuit, operator = breaker(join(*place), unique, open_duration=0.01), join(*place).store
    operator.force_breaker(unique, opened=True)
    reach("open", circuit)
    for _ in range(3):
        assert circuit.admit(time.time() + 3600) is None
        wait_for_syncs(circuit, 1)
    assert operator.breakers()[unique].forced
    operator.force_breaker(unique, opened=False)
    reach("closed", circuit)


def test_failures_add_up_across_workers_to_a_streak(join, redis_url, unique):
    workers = [breaker(join(redis_url), unique, consecutive_failures=3) for _ in range(3)]
    for report, worker in zip((fail, fail, succeed, fail, fail), workers * 2, strict=False):
        report(worker)
        wait_for_syncs(worker)
    assert {worker.state for worker in workers} == {"closed"}
    fail(workers[2])
    reach("open", *workers)


def test_calls_add_up_across_workers_to_a_rate(join, redis_url, unique):
    rate = {"consecutive_failures": None, "failure_rate": 0.5, "minimum_calls": 4, "window": 600}
    one, other = (breaker(join(redis_url), unique, **rate) for _ in range(2))
    succeed(one), succeed(one), fail(one)
    wait_for_syncs(one)
    assert one.state == "closed"
    fail(other)
    reach("open", one, other)


def test_probes_are_limited_and_their_successes_added_up_across_workers(join, redis_url, unique):
    workers = [
        breaker(join(redis_url), unique, open_duration=0.1, half_open_probes=2, probe_successes=2)
        for _ in range(3)
    ]
    fail(workers[0])
    reach("open", *workers)
    tickets = [probe(worker) for worker in workers[:2]]
    for _ in range(5):
        assert workers[2].admit(time.time()) is None
        wait_for_syncs(workers[2], 1)
    for worker, ticket in zip(workers, tickets, strict=False):
        worker.succeeded(ticket, time.time())
    reach("closed", *workers)


PROBER = """
import sys
from streamproc.fleet import open_fleet
from tests.fleet.support import breaker, probe
probe(breaker(open_fleet(sys.argv[1], None), sys.argv[2], open_duration=0.1))
print("probing", flush=True)
sys.stdin.read()
"""


def test_a_prober_that_is_killed_frees_its_slot(join, redis_url, unique, pytestconfig):
    survivor = breaker(join(redis_url), unique, open_duration=0.1)
    fail(survivor)
    wait_for_syncs(survivor)
    command = [sys.executable, "-c", PROBER, redis_url, unique]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=pytestconfig.rootpath, **pipes) as prober:
        assert prober.stdout.readline() == b"probing\n"
        for _ in range(3):
            assert survivor.admit(time.time()) is None
            wait_for_syncs(survivor, 1)
        prober.kill()
    assert probe(survivor).probe


def test_another_workers_success_is_evidence_in_its_step_and_from_when_it_began(join, redis_url, unique):
    idle, busy = (breaker(join(redis_url), unique) for _ in range(2))
    begun_earlier, failure = next_mark(), next_mark()
    wait_for_syncs(idle), wait_for_syncs(busy)
    busy.witness("call", Success(begun_earlier, next_mark(), time.time()))
    busy.witness("parse", Success(next_mark(), next_mark(), time.time()))
    wait_until(lambda: idle.last_success_in("parse").began > failure)
    assert idle.last_success_in("call").ended < failure
    busy.witness("call", Success(next_mark(), next_mark(), time.time()))
    wait_until(lambda: idle.last_success_in("call").began > failure)


def test_workers_tell_an_operators_close_from_a_probes_and_from_an_old_one(join, place, unique):
    operator = join(*place).store
    operator.force_breaker(unique, opened=False)
    one, other = (breaker(join(*place), unique, open_duration=0.2) for _ in range(2))
    fail(one)
    reach("open", other)
    other.succeeded(probe(other), time.time())
    reach("closed", one, other)
    wait_for_syncs(one)
    assert not one.closed_by_operator and not other.closed_by_operator
    operator.force_breaker(unique, opened=False)
    wait_until(lambda: one.closed_by_operator and other.closed_by_operator)


@pytest.fixture
def plain(redis_url, unique):
    with redis.Redis.from_url(redis_url) as client:
        storage = pybreaker.CircuitRedisStorage("closed", client, namespace=unique)
        yield pybreaker.CircuitBreaker(fail_max=1, reset_timeout=600, state_storage=storage)


def test_a_plain_pybreaker_opens_and_closes_with_us(join, redis_url, unique, plain):
    ours = breaker(join(redis_url), unique, open_duration=0.1)
    fail(ours)
    wait_until(lambda: plain.current_state == "open")
    with pytest.raises(pybreaker.CircuitBreakerError):
        plain.call(print)
    ours.succeeded(probe(ours), time.time())
    wait_until(lambda: plain.current_state == "closed")


def test_we_open_and_close_with_a_plain_pybreaker(join, redis_url, unique, plain):
    ours = breaker(join(redis_url), unique)
    with pytest.raises(pybreaker.CircuitBreakerError):
        plain.call(lambda: 1 / 0)
    reach("open", ours)
    assert ours.admit(time.time()) is None
    plain.reset_timeout = 0
    assert plain.call(lambda: "probed") == "probed"
    reach("closed", ours)


def test_a_plain_pybreaker_cannot_close_what_an_operator_opened(join, redis_url, unique, plain):
    ours = breaker(join(redis_url), unique)
    join(redis_url).store.force_breaker(unique, opened=True)
    plain.close()
    wait_until(lambda: plain.current_state == "open")
    reach("open", ours)


def test_a_breaker_stored_by_a_newer_release_is_refused(join, private_redis):
    with redis.Redis.from_url(private_redis.url) as client:
        client.set("streamproc:breaker:crm", '{"format": 2}')
    with pytest.raises(NewerFormat):
        breaker(join(private_redis.url), "crm")
