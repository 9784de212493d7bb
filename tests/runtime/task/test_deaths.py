"""Only processes that died, and in quick succession, make an item `killed`."""

import threading
import time
from contextlib import closing

import pytest

from streamproc.metadata import control
from streamproc.testing import Driver
from tests.support.driving import one_node, outcomes
from tests.support.waiting import wait_until


@pytest.fixture
def may_end():
    return threading.Event()


@pytest.fixture
def driver(may_end):
    """Its one item stays in its call."""
    app = one_node(lambda value: may_end.wait(), on_item_failure="dead_letter", concurrency=20)
    with Driver(app, patience=0.02, when_stuck="ignore") as driver:
        driver.send("in", 1)
        await_call(driver)
        yield driver
        may_end.set()


def await_call(driver):
    """On a busy machine, so short a patience can run out before the call has begun."""
    wait_until(lambda: driver.advance() or driver._tasks[0].dispatcher.jobs or outcomes(driver))


def crash(driver):
    driver.crash()
    await_call(driver)


def test_deaths_in_quick_succession_convict(driver):
    for _ in range(6):
        driver.advance(60)
        crash(driver)
    assert outcomes(driver) == {"dead_lettered": 1}


def test_deaths_far_apart_do_not(driver):
    for _ in range(8):
        driver.advance(300)
        crash(driver)
    assert outcomes(driver) == {}


def test_nor_do_processes_that_are_heard_from_again(driver):
    for number in range(8):
        life = driver._services.poison_pills.life
        crash(driver)
        row = control.control_row(f"worker-{number}", {"time": time.time() + 5, "life": life})
        with closing(driver._broker.producer(None)) as producer:
            producer.write("t.control", [row], control.WORKERS)
            producer.commit()
    assert outcomes(driver) == {}


def test_nor_do_the_lost_sessions_of_one_process(driver):
    (task,) = driver._tasks
    for _ in range(8):
        task.member.lost(partitions := list(task.state.partitions))
        for partition, offset in task.member.assigned(partitions).items():
            task.member.consumer.seek(partition, offset)
        task.member.consumer.resume(partitions)
        driver.advance()
        assert [each.detector.suspicion.starts for each in task.state.partitions.values() if each.items] == [
            1
        ]
    assert outcomes(driver) == {}


def test_after_deaths_that_were_no_items_doing_a_backlog_is_not_taken_one_by_one(driver, may_end):
    for _ in range(3):
        crash(driver)
    driver.send("in", *range(400))
    crash(driver)
    (task,) = driver._tasks
    assert 1 in [each.detector.stride for each in task.state.partitions.values()]
    may_end.set()
    wait_until(lambda: driver.advance() or outcomes(driver) == {"processed": 401})
    assert task.member.commits < 400
