"""An operator's `breaker open` pauses a node, whatever the breaker's options."""

import pytest

from streamproc import Breaker, NodeRestart
from streamproc.testing import Driver
from tests.support.driving import one_node, values


@pytest.mark.parametrize("when_open", ["fail", "pause"])
def test_a_hold_outlasts_max_pause_and_fails_no_node(when_open):
    breaker = Breaker("crm", when_open=when_open, max_pause=5)
    with Driver(one_node(str, breaker=breaker, node_restart=NodeRestart(max_restarts=0))) as driver:
        circuit = driver._tasks[0].gate.circuit
        circuit._move("open", 0)
        circuit.forced = True
        driver.send("in", 1, 2)
        driver.advance(3600)
        assert values(driver) == []
        driver.close_breaker("crm")
        assert values(driver) == ["1", "2"]
