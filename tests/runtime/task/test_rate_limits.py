"""Rate limits in a running node, on the fake clock."""

import pytest

from streamproc import ItemRetry, RateLimit, Topology, batch
from streamproc.testing import Driver, FakeClock
from tests.support.driving import NO_WAIT, Script, keyed, one_node, outcomes


@pytest.mark.parametrize("concurrency", [1, 8])
def test_calls_take_the_burst_and_then_keep_to_the_rate(concurrency):
    script = Script("S", clock := FakeClock())
    limit = RateLimit("api", calls=2, per=10, burst=3)
    with Driver(one_node(script, rate_limit=limit, concurrency=concurrency), clock=clock) as driver:
        driver.send("in", *keyed(range(6)))
        driver.advance(60)
    assert script.times == pytest.approx([0, 0, 0, 5, 10, 15])


def test_a_retry_takes_a_token_and_waiting_for_one_is_no_failure():
    script = Script("TS", clock := FakeClock())
    options = {"item_retry": ItemRetry(max_retries=1, backoff=NO_WAIT), "timeout": 1}
    app = one_node(script, rate_limit=RateLimit("api", calls=1, per=3600), **options)
    with Driver(app, clock=clock) as driver:
        driver.send("in", 1, 2)
        driver.advance(7200)
        assert outcomes(driver) == {"processed": 2}
    assert script.times == pytest.approx([0, 3600, 7200])


def test_a_batch_takes_one_token():
    app = one_node(batch(list, max_size=10, max_wait=0), rate_limit=RateLimit("api", calls=2, per=60))
    with Driver(app) as driver:
        driver.send("in", *keyed(range(50)))
        assert outcomes(driver) == {"processed": 20}


def test_nodes_that_name_one_limit_share_it():
    app, script = Topology("t", rate_limit=RateLimit("api", calls=4)), Script("S")
    app.topic("a").deliver("first", script)
    app.topic("b").deliver("second", script)
    with Driver(app) as driver:
        driver.send("a", *range(10))
        driver.send("b", *range(10))
        driver.advance(1)
        assert len(script.calls) == 8
        driver.advance(3)
        assert len(script.calls) == 20
