"""What the test driver itself promises."""

import threading

import pytest

from streamproc import Context, DefinitionError, Topology
from streamproc.testing import Driver
from tests.support.driving import one_node, values


def test_a_crash_before_the_commit_repeats_the_call_but_not_its_state_or_output():
    keys = []

    def add(number, ctx: Context):
        keys.append(ctx.idempotency_key)
        ctx.state["sum"] = ctx.state.get("sum", 0) + number
        return ctx.state["sum"]

    with Driver(one_node(add, state=True)) as driver:
        driver.send("in", 1, key="a")
        with driver.crash_before_commit():
            driver.send("in", 2, key="a")
            assert (len(keys), values(driver), driver.counts("work")["read"]) == (2, [1], 1)
        assert (len(keys), values(driver), driver.counts("work")["read"]) == (3, [1, 3], 2)
        assert keys[1] == keys[2]


def test_one_node_can_lose_its_commit_while_those_before_it_keep_theirs():
    first, second, app = [], [], Topology("t")
    app.topic("in").transform("first", lambda n: first.append(n) or n).deliver("second", second.append)
    with Driver(app) as driver:
        with driver.crash_before_commit(node="second"):
            driver.send("in", 7)
        assert (first, second) == ([7], [7, 7])
        with pytest.raises(DefinitionError, match="third"), driver.crash_before_commit(node="third"):
            pass


@pytest.mark.parametrize(
    ("when_stuck", "expect", "kind"),
    [("warn", pytest.warns, RuntimeWarning), ("raise", pytest.raises, TimeoutError)],
)
def test_patience_does_not_run_out_silently(when_stuck, expect, kind):
    release = threading.Event()
    with Driver(one_node(lambda _: release.wait()), patience=0.5, when_stuck=when_stuck) as driver:
        with expect(kind, match='node "work" is still at work after patience=0.5 s'):
            driver.send("in", 1)
        release.set()
