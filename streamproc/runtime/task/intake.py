"""Polling, and backpressure: a partition that holds too much is paused until it has worked off half."""

from typing import Final

from streamproc.broker.interface import OffsetOutOfRange
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.task.dispatch import BATCH_RECORDS
from streamproc.runtime.task.group_member import GroupMember

# A pause throws away what the client has fetched ahead. So a node that keeps up is never paused: it
# polls for a full batch only when it is short of work, and otherwise just enough to stay in its group.
_SHORT_OF_WORK: Final = 2 * BATCH_RECORDS
_TRICKLE: Final = 200
_TRICKLE_SECONDS: Final = 0.1
_FULL_BACKLOG: Final = 10_000
_FULL_BACKLOGS: Final = 100_000  # Of all partitions together.


class Intake:
    def __init__(self, node: NodeContext, task: TaskState, member: GroupMember) -> None:
        self._node = node
        self._task = task
        self._member = member
        self._polled_at = 0.0
        self._record_bytes = node.plan.max_buffer_bytes // 64  # As last seen. At first, assume large ones.
        self.fetches = 0
        self.fetched_at = 0.0

    @property
    def hungry(self) -> bool:
        moving = [each for each in self._task.partitions.values() if not each.stalled and not each.paused]
        return sum(len(partition.backlog) for partition in moving) < _SHORT_OF_WORK

    def poll(self, timeout: float) -> None:
        self._pause_or_resume()
        hungry = self.hungry
        if not (hungry or timeout or self._node.monotonic() - self._polled_at > _TRICKLE_SECONDS):
            return None
        fitting = max(self._node.plan.max_buffer_bytes // 4 // max(self._record_bytes, 1), 1)
        try:
            batches = self._member.consumer.poll(min(BATCH_RECORDS if hungry else _TRICKLE, fitting), timeout)
        except OffsetOutOfRange as error:
            return self._member.skip_lost_range(error.partition)
        finally:
            self._polled_at = self._node.monotonic()
        for fetched in batches:
            self.fetches, self.fetched_at = self.fetches + 1, self._polled_at
            if (partition := self._task.partitions.get(fetched.partition)) is None:
                continue
            for hook in self._task.hooks:
                fetched = hook.fetched(partition, fetched)
            before = partition.bytes
            if gone := partition.receive(fetched):
                self._node.log.warning(
                    'node "%s" gives up %d unsettled records that were compacted out of %s, from offset %d',
                    *(self._node.name, len(gone), partition.id, gone[0]),
                )
            if fetched.messages:
                self._record_bytes = (partition.bytes - before) // len(fetched.messages)
        return None

    def _pause_or_resume(self) -> None:
        partitions = [each for each in self._task.partitions.values() if not each.ended]
        loaded = [each for each in partitions if each.backlog or each.items or each.paused]
        for partition in loaded:
            fill = max(
                partition.bytes * len(loaded) / self._node.plan.max_buffer_bytes,
                len(partition.backlog) / min(_FULL_BACKLOG, _FULL_BACKLOGS / len(loaded)),
            )
            if fill >= 1 and not partition.paused:
                partition.paused = True
                self._member.consumer.pause([partition.id])
            elif fill <= 0.5 and partition.paused:
                partition.paused = False
                self._member.consumer.resume([partition.id])
