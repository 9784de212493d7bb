"""Turning a chain on: what a partition has sent through the stages' topics goes first.

A checkpoint says which chain wrote it, and how many items it had counted then. A worker without the chain
keeps that note but moves the count. So each partition is safe on its own, whatever workers run beside it.
"""

import zlib
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Final

from streamproc.broker.interface import BrokerError
from streamproc.metadata.provision import partitions_of, read_checkpoints
from streamproc.model.side_thread import SideThread
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.core.seams import CommitHook
from streamproc.topology.layout import NodeLayout

CHAINED: Final = "chained"  # The key in a checkpoint's `extra`.
_LOOK_SECONDS: Final = 0.2


class Cutover(CommitHook):
    def __init__(self, node: NodeContext, task: TaskState, stages: Sequence[NodeLayout]) -> None:
        self._node = node
        self._task = task
        self._stages = stages
        self._chain = zlib.crc32(" ".join(sorted(each.stored_name for each in stages)).encode())
        self._thread = SideThread(f"{node.name}-cutover", task.wake.set)
        self._waiting: dict[PartitionState, None] = {}
        self._drain = _Drain(node, stages)
        self._look: Future[bool] | None = None
        self._look_at = 0.0

    def assigned(self, partition: PartitionState) -> None:
        if partition.extra.get(CHAINED) != self._note(partition):
            self._waiting[partition] = None
            # Its last owner may have written after the ends that an earlier look has found.
            self._drain, self._look, self._look_at = _Drain(self._node, self._stages), None, 0.0

    def dropped(self, partition: PartitionState, *, clean: bool) -> None:
        self._waiting.pop(partition, None)

    def ready(self, partition: PartitionState) -> bool:
        return partition not in self._waiting

    @property
    def busy(self) -> bool:
        return self._look is not None and not self._node.stopping

    def tick(self, now: float, *, suspended: bool) -> None:
        if self._look is None:
            if self._waiting and self._node.monotonic() >= self._look_at:
                self._look = self._thread.submit(self._drain.is_over)
        elif self._look.done():
            look, self._look, self._look_at = self._look, None, self._node.monotonic() + _LOOK_SECONDS
            with suppress(BrokerError):
                while look.result() and self._waiting:
                    self._waiting.popitem()[0].request_commit()

    def prepare(self) -> None:
        for partition in self._task.partitions.values():
            if partition.changed and self.ready(partition):
                partition.save(CHAINED, self._note(partition))

    def report(self) -> Mapping[str, Any]:
        if not (self._waiting and (behind := self._drain.behind)):
            return {}
        return {"note": f'its chain begins once node "{behind}" has finished what its topic still holds'}

    def close(self, seconds: float) -> None:
        self._thread.close(seconds)

    def _note(self, partition: PartitionState) -> list[int]:
        return [self._chain, sum(partition.counts.values())]


class _Drain:
    """Stage by stage, as one may still write to the next. One look at a time, on the side thread."""

    def __init__(self, node: NodeContext, stages: Sequence[NodeLayout]) -> None:
        self._services = node.services
        self._left = list(stages)
        self._ends: Mapping[Any, int] | None = None
        self.behind: str | None = None  # No lock: the loop only shows it.

    def is_over(self) -> bool:
        broker, sizes = self._services.broker, self._services.partition_counts
        if not any(
            broker.offsets(partitions_of([each.in_topic for each in self._left], sizes), "end").values()
        ):
            return True
        while self._left:
            stage = self._left[0]
            partitions = partitions_of([stage.in_topic], sizes)
            self._ends = self._ends or broker.offsets(partitions, "end")
            done = {at: each.offset for at, each in read_checkpoints(broker, stage, partitions).items()}
            if any(done.get(at, 0) < end for at, end in self._ends.items()):
                self.behind = stage.name
                return False
            del self._left[0]
            self._ends = None
        return True
