import threading
from types import SimpleNamespace

import pytest

from streamproc.model.records import Partition
from streamproc.runtime.core.context import TaskState
from streamproc.runtime.task.hooks.topic_watch import TopicWatch
from tests.support.waiting import wait_until


class Node:
    name, stopping = "work", False
    layout = SimpleNamespace(topics=["in"], table_topic=None)

    def __init__(self):
        self.services = SimpleNamespace(broker=self)
        self.may_answer, self.asked_on = threading.Event(), []

    def monotonic(self):
        return 0

    def topic_ids(self, topics):
        self.asked_on.append(threading.current_thread())
        self.may_answer.wait(10)
        return {"in": "id"}


@pytest.mark.parametrize("in_doubt", [False, True])
def test_an_answer_wakes_the_loop_only_if_a_partition_waits_for_it(in_doubt):
    node, task = Node(), TaskState()
    watch = TopicWatch(node, task, start_over=pytest.fail)
    watch.tick(0, suspended=False)
    if in_doubt:
        watch.assigned(SimpleNamespace(id=Partition("in", 0), topic_id=None))
        task.wake.clear()
    node.may_answer.set()
    watch.close(0)
    wait_until(lambda: node.asked_on and not node.asked_on[0].is_alive())
    assert task.wake.is_set() == in_doubt
