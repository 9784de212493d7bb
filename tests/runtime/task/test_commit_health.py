from types import SimpleNamespace

import pytest

from streamproc.broker.interface import BrokerUnavailable
from streamproc.model.records import Outcome, Partition
from streamproc.runtime.core.context import TaskState
from streamproc.runtime.task.hooks.commit_health import CommitHealth
from tests.support.waiting import wait_until


class Node:
    name = "work"
    layout = SimpleNamespace(group="t.work", in_topic="t.work.in")

    def __init__(self):
        self.now, self.coordinator_answers = 0, False
        self.services = SimpleNamespace(broker=self)
        self.task = TaskState()
        self.health = CommitHealth(self, self.task)

    def monotonic(self):
        return self.now

    def committed(self, group, partitions):
        if not self.coordinator_answers:
            raise BrokerUnavailable("silent")

    def open(self):
        partition = SimpleNamespace(id=Partition("in", 0), window=SimpleNamespace(offset=0), counts={})
        self.task.partitions[partition.id] = partition
        self.health.assigned(partition)
        self.health.committed()
        return partition

    def fail(self, at, partition):
        self.now = at
        self.health.dropped(self.task.partitions.pop(partition.id), clean=False)
        self.health.failed("refused")

    def seconds(self, at):
        return self.health.trouble.seconds(at) if self.health.trouble else None


def test_commits_between_refusals_hide_nothing_and_add_no_time():
    node = Node()
    partition = node.open()
    for at in 10, 110:
        partition.counts[Outcome.PROCESSED] = 1
        node.fail(at, partition)
        assert node.seconds(at + 5) == at - 5
        partition = node.open()
        assert node.seconds(at + 50) == at - 10
    partition.window.offset = 1
    node.health.committed()
    assert node.seconds(200) is None


def test_any_commit_ends_trouble_that_cost_no_work():
    node = Node()
    node.fail(10, node.open())
    node.open()
    assert node.seconds(20) is None


def test_a_node_without_partitions_is_in_trouble_until_its_coordinator_answers():
    node = Node()
    node.fail(10, node.open())
    node.now = 100
    with pytest.raises(BrokerUnavailable):
        wait_until(lambda: node.health.tick(0, suspended=False))
    assert node.seconds(100) == 90
    node.coordinator_answers = True
    wait_until(lambda: node.health.tick(0, suspended=False) or node.seconds(100) is None)
    node.health.close(0)
