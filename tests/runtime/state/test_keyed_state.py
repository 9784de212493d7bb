import pytest

from streamproc import ItemRetry, Record, State, Transient
from streamproc.runtime.state.manager import StateManager
from streamproc.testing import Driver
from streamproc.windows.layout import DATA_END, DATA_START
from tests.support.driving import NO_WAIT, one_node, outcomes, values


def running_total(number, ctx):
    ctx.state["total"] = ctx.state.get("total", 0) + number
    return ctx.state["total"]


async def async_total(number, ctx):
    return running_total(number, ctx)


def stored(driver):
    (manager,) = (each for each in driver._tasks[0].state.hooks if isinstance(each, StateManager))
    return list(manager.stores[0].scan(DATA_START, DATA_END))


@pytest.mark.parametrize(("step", "concurrency"), [(running_total, 1), (running_total, 4), (async_total, 4)])
def test_each_key_has_its_own_state_which_survives_a_crash(step, concurrency):
    with Driver(one_node(step, state=True, concurrency=concurrency), partitions=2) as driver:
        for _ in range(2):
            driver.send("in", *(Record(1, key=key) for key in "abc" * 20))
            driver.crash()
        for key in "abc":
            assert [each.value for each in driver.read("out") if each.key == key] == list(range(1, 41))


def test_a_failed_attempts_changes_are_discarded_and_an_earlier_steps_are_kept_once():
    def flaky(_, ctx):
        ctx.state.setdefault("attempts", []).append(ctx.attempt)
        if ctx.attempt < 3:
            raise Transient
        return dict(ctx.state)

    app = one_node(running_total, flaky, state=True, item_retry=ItemRetry(max_retries=3, backoff=NO_WAIT))
    with Driver(app) as driver:
        driver.send("in", 5, 2, key="k")
        assert values(driver) == [{"total": 5, "attempts": [3]}, {"total": 7, "attempts": [3, 3]}]


@pytest.mark.parametrize(
    "spoil", [lambda _: 1 / 0, lambda s: s.update(x=object()), lambda s: s.update(x="x" * 2**21)]
)
def test_an_item_that_fails_for_good_leaves_nothing_of_any_step(spoil):
    def second(total, ctx):
        if total > 100:
            spoil(ctx.state)
        return total

    with Driver(one_node(running_total, second, state=True, on_item_failure="skip")) as driver:
        driver.send("in", 1, 500, 2, key="k")
        assert values(driver) == [1, 3]


def test_state_is_forgotten_and_deleted_once_unchanged_for_its_time_to_live():
    with Driver(one_node(running_total, state=State(ttl=100))) as driver:
        for pause in (99, 99, 100, 50):
            driver.send("in", 1, key="k")
            driver.advance(pause)
        assert values(driver) == [1, 2, 3, 1]
        driver.crash()
        assert stored(driver)
        driver.advance(75)
        driver.crash()
        assert stored(driver) == []


def test_cleared_state_is_deleted():
    def step(number, ctx):
        return running_total(number, ctx) if number else ctx.state.clear()

    with Driver(one_node(step, state=True)) as driver:
        driver.send("in", 1, 0, key="k")
        assert stored(driver) == []


def test_a_record_without_a_key_fails_and_a_tombstone_passes():
    with Driver(one_node(running_total, state=True, on_item_failure="dead_letter")) as driver:
        driver.send("in", 1, Record(None, key="k"))
        assert "has no key" in driver.dead_letters("work")[0].error_message
        assert (values(driver), outcomes(driver)) == ([None], {"processed": 1, "dead_lettered": 1})
