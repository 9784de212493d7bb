"""Error limits and the halt, on the fake clock."""

import pytest

from streamproc import ErrorLimits, ItemRetry, Record, Topology
from streamproc.broker.interface import WriteFailed
from streamproc.ops import steering
from streamproc.ops.target import Target
from streamproc.testing import Driver
from tests.support.driving import NO_WAIT, Script, keyed, one_node, outcomes, values

GOOD, BAD = "good", "bad"


def check(row):
    if row == BAD:
        raise ValueError("a bad row")
    return row


async def check_async(row):
    return check(row)


def limited(step=check, **limits):
    app = Topology("t")
    work = app.topic("in").transform("work", step, error_limits=ErrorLimits(**limits))
    work.to_topic("out")
    work.errors().to_topic("rejected")
    return app


def resume(driver):
    steering.resume(Target(None, driver._broker, driver._plan.layout), None, "tester")
    driver.advance()


plain_and_async = pytest.mark.parametrize("step", [check, check_async])


@plain_and_async
def test_case_23_the_breaking_row_is_delivered_and_no_later_one(step):
    with Driver(limited(step, max_errors=2)) as driver:
        driver.send("in", *[BAD] * 5)
        assert len(driver.read("rejected")) == 3
        assert driver.halted == 'node "work": max_errors=2 broke at row 3, with 3 errors'


@plain_and_async
def test_case_24_one_row_in_three_is_over_33_percent(step):
    with Driver(limited(step, max_percent=33)) as driver:
        driver.send("in", GOOD, GOOD, BAD, GOOD)
        assert "max_percent=33 broke at row 3" in driver.halted
        assert outcomes(driver) == {"processed": 2, "error_rows": 1}


@plain_and_async
def test_case_25_exactly_the_allowed_share_completes(step):
    with Driver(limited(step, max_percent=10, min_rows=100)) as driver:
        driver.send("in", *[BAD] * 10, *[GOOD] * 190)
        assert driver.halted is None
        assert driver.counts("work")["read"] == 200


@plain_and_async
@pytest.mark.parametrize("good_before", [0, 85])
def test_case_25_one_more_halts_at_row_100(step, good_before):
    with Driver(limited(step, max_percent=10, min_rows=100)) as driver:
        driver.send("in", *[GOOD] * good_before, *[BAD] * 11, *[GOOD] * (189 - good_before))
        assert driver.halted == 'node "work": max_percent=10 broke at row 100, with 11 errors (11 %)'
        assert outcomes(driver) == {"processed": 89, "error_rows": 11}


def test_case_26_the_share_is_not_judged_before_min_rows():
    with Driver(limited(max_percent=10, min_rows=100)) as driver:
        driver.send("in", *[BAD] * 99)
        assert driver.halted is None
        assert outcomes(driver) == {"error_rows": 99}


@pytest.mark.parametrize(("action", "outcome"), [("skip", "skipped"), ("dead_letter", "dead_lettered")])
def test_skips_and_dead_letters_are_errors_but_a_retry_that_succeeds_is_none(action, outcome):
    script, retry = Script({1: "TS", 2: "P"}), ItemRetry(backoff=NO_WAIT)
    app = one_node(script, item_retry=retry, on_item_failure=action, error_limits=ErrorLimits(max_errors=0))
    with Driver(app) as driver:
        driver.send("in", 1, 2, 3, key="k")
        assert outcomes(driver) == {"processed": 1, outcome: 1}
        assert "at row 2" in driver.halted


def test_errors_add_up_over_partitions():
    with Driver(limited(max_errors=9), partitions=4) as driver:
        driver.send("in", *(Record(BAD, key=str(number)) for number in range(40)))
        assert outcomes(driver) == {"error_rows": 10}


def test_a_crash_changes_neither_the_counts_nor_a_halt():
    with Driver(limited(max_errors=2)) as driver:
        driver.send("in", BAD, GOOD, BAD)
        driver.crash()
        driver.send("in", BAD, GOOD)
        driver.crash()
        assert "at row 4" in driver.halted
        assert values(driver) == [GOOD]


def test_resume_starts_the_counts_afresh_also_for_the_next_start():
    with Driver(limited(max_errors=2)) as driver:
        driver.send("in", *[BAD] * 5)
        resume(driver)
        driver.crash()
        assert (driver.halted, outcomes(driver)) == (None, {"error_rows": 5})
        driver.send("in", BAD, BAD)
        assert "at row 3" in driver.halted


def test_a_halt_stops_every_node():
    app = limited(max_errors=0)
    app.topic("other").transform("bystander", check).to_topic("other.out")
    with Driver(app) as driver:
        driver.send("in", BAD)
        driver.send("other", GOOD)
        assert values(driver, "other.out") == []
        resume(driver)
        assert values(driver, "other.out") == [GOOD]


def test_a_window_forgets_old_errors():
    with Driver(limited(max_errors=2, window=60)) as driver:
        for _ in range(30):
            driver.send("in", BAD, BAD)
            driver.advance(61)
        assert driver.halted is None
        driver.send("in", BAD, BAD, BAD)
        assert "at row 3 of the last 60 s" in driver.halted


def test_a_halt_whose_commit_fails_is_taken_back_with_its_row(monkeypatch):
    script = Script({1: "PS"})
    with Driver(one_node(script, on_item_failure="skip", error_limits=ErrorLimits(max_errors=0))) as driver:
        member = driver._tasks[0].member

        def refuse_once(*_):
            monkeypatch.undo()
            raise WriteFailed("refused")

        monkeypatch.setattr(member._producer, "commit", refuse_once)
        driver.send("in", *keyed([1, 2]))
        member.recover(at_once=True)
        driver.advance()
        assert (driver.halted, values(driver)) == (None, [1, 2])


@pytest.mark.parametrize("limits", [{"max_errors": 700}, {"max_percent": 40, "min_rows": 1000}])
def test_the_batches_of_several_partitions_share_what_a_limit_has_to_spare(limits):
    with Driver(limited(**limits), partitions=4) as driver:
        driver.send("in", *[Record(GOOD, key=f"k{n}") for n in range(1050)])
        driver.send("in", *[Record(BAD, key=f"k{n}") for n in range(2000)])
        assert "broke at row 1,751, with 701 errors" in driver.halted
        assert outcomes(driver) == {"processed": 1050, "error_rows": 701}
        assert driver._tasks[0].collector.collected < 40  # Not a job for each.
