"""After repeated deaths, a node commits before every few items, until it has found the one that kills."""

from collections.abc import Callable, Sequence

from streamproc.metadata.extra import ALARM_AT, BUSY
from streamproc.metadata.held_keys import Figures
from streamproc.model.identity import lasting_offset
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.jobs import Attempt, Job, RecordBatch
from streamproc.runtime.core.partition import PartitionState


class Isolation:
    def __init__(self, node: NodeContext, task: TaskState, commit: Callable[[], None]) -> None:
        self._node = node
        self._task = task
        self._commit = commit
        self._striding: set[PartitionState] = set()  # The partitions of the stride that is under way.
        self._locked = False
        self._pills_seen = 0  # Those in this process that the node has heard of.

    def allowance(self, *, busy: bool) -> int | None:
        """How many items may start now, if there is a limit."""
        if self._striding and not busy:
            self._end_stride()
        if self._pills_seen != self._node.services.poison_pills.found:
            self._clear_partitions()
        strides = []
        now = self._node.clock.now()
        for partition in self._task.all_partitions():
            partition.detector.still_alive(now)
            if partition.detector.suspicion.starts and not self._striding:
                _acquit(partition.home)
            if partition.detector.stride and (partition.backlog or partition.items):
                strides.append(partition.detector.stride)
        if not strides:
            return 0 if self._striding else None
        if busy:
            return 0
        # One suspect at a time in the whole process, or another node's poison pill would frame this one.
        if min(strides) == 1 and not self._locked:
            self._locked = self._node.services.poison_pills.alone.acquire(blocking=False)
            return int(self._locked)
        return min(strides)

    def begin_stride(self, jobs: Sequence[Job]) -> None:
        """Commit what is about to run. The jobs must not start if this raises."""
        for job in jobs:
            if isinstance(job, RecordBatch):
                self._enter_stride(job.partition, lasting_offset(job.messages[-1]))
            elif isinstance(job, Attempt):
                for continuation in job.continuations:
                    self._enter_stride(continuation.item.partition, lasting_offset(continuation.item.message))
        if jobs:
            self._commit()
        elif not self._striding:
            self.unlock()

    def pill_found(self) -> None:
        """That explains the deaths that were counted against other partitions and nodes too."""
        self._node.services.poison_pills.found += 1
        self._clear_partitions()

    def unlock(self) -> None:
        if self._locked:
            self._locked = False
            self._node.services.poison_pills.alone.release()

    def _clear_partitions(self) -> None:
        self._pills_seen = self._node.services.poison_pills.found
        for partition in self._task.partitions.values():
            partition.detector.clear()

    def _enter_stride(self, partition: PartitionState, offset: int) -> None:
        self._striding.add(partition)
        if partition.detector.stride:
            partition.detector.begin_stride(offset)

    def _end_stride(self) -> None:
        for partition in self._striding:
            if partition.detector.stride:
                partition.detector.survived_stride()
        self._striding.clear()
        try:
            self._commit()
        finally:
            self.unlock()


def _acquit(partition: PartitionState) -> None:
    """Between strides, when the last commit has said what is due."""
    extra = partition.extra
    if partition.caught_up:
        partition.detector.caught_up(partition.end)
    has_other_work = bool(extra.get(BUSY) or ALARM_AT in extra or Figures.of(extra).moving)
    partition.detector.acquit(partition.window.offset, has_other_work=has_other_work)
