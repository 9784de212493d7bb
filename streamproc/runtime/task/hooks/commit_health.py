"""For how long a node has been unable to commit, for `/readyz` and the metrics."""

from concurrent.futures import Future
from functools import partial
from typing import Any, Final, NamedTuple

from streamproc.model.records import Partition
from streamproc.model.side_thread import SideThread
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.core.seams import CommitHook

_FORGOTTEN_SECONDS: Final = 300.0


class CommitTrouble(NamedTuple):
    """Its times are on the worker's monotonic clock."""

    reason: str
    since: float
    until: float | None = None  # The last failure, if commits have worked since, but without the lost work.

    def seconds(self, now: float) -> float:
        return (now if self.until is None else self.until) - self.since


class CommitHealth(CommitHook):
    """Not every commit ends the trouble.

    After a roll-back a node commits its unchanged checkpoints, and that works even if a topic refuses its
    next output every time. So the partitions that lost work have to get on too. And a node that the group
    has put out has nothing to commit, so it asks whether the group's coordinator answers.
    """

    def __init__(self, node: NodeContext, task: TaskState) -> None:
        self._node = node
        self._task = task
        self._committed: dict[Partition, tuple[int, int]] = {}
        self._set_back: set[Partition] = set()
        self._failed_at = 0.0
        self._thread = SideThread(f"{node.name}-health")
        self._probe: Future[Any] | None = None
        self.trouble: CommitTrouble | None = None

    def failed(self, reason: str) -> None:
        self._failed_at = self._node.monotonic()
        self.trouble = CommitTrouble(reason, self.trouble.since if self.trouble else self._failed_at)

    def assigned(self, partition: PartitionState) -> None:
        self._committed[partition.id] = _progress(partition)

    def dropped(self, partition: PartitionState, *, clean: bool) -> None:
        if self._committed.pop(partition.id) != _progress(partition):
            self._set_back.add(partition.id)

    def tick(self, now: float, *, suspended: bool) -> None:
        node, probe = self._node, self._probe
        # A failure within the last second may be one of a row.
        idle = self.trouble and not self._task.partitions and node.monotonic() - self._failed_at > 1
        if probe and probe.done():
            self._probe = None
            if idle:
                probe.result()
                self.trouble = None
        elif idle and not probe:
            asked = [Partition(node.layout.in_topic, 0)]
            self._probe = self._thread.submit(
                partial(node.services.broker.committed, node.layout.group, asked)
            )

    def committed(self) -> None:
        before, self._committed = (
            self._committed,
            {id: _progress(p) for id, p in self._task.partitions.items()},
        )
        self._set_back = {id for id in self._set_back if id in before and before[id] == self._committed[id]}
        if self.trouble and self._set_back and self._node.monotonic() - self._failed_at < _FORGOTTEN_SECONDS:
            self.trouble = self.trouble._replace(until=self._failed_at)
        else:
            self.trouble = None
            self._set_back.clear()

    def close(self, seconds: float) -> None:
        self._thread.close(0)  # Nobody needs its answer now.


def _progress(partition: PartitionState) -> tuple[int, int]:
    return partition.window.offset, sum(partition.counts.values())
