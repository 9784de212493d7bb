"""Keeps a node's input between its topics' `start=` and `end=` times."""

from collections.abc import Callable, Mapping

from streamproc.broker.interface import Fetched
from streamproc.metadata.extra import ENDED, STARTING
from streamproc.runtime.core.context import NodeContext
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.core.seams import CommitHook
from streamproc.topology.layout import END_TIMES


class InputBounds(CommitHook):
    """A partition that has reached its end is paused for good, with `pause`."""

    def __init__(self, node: NodeContext, pause: Callable[[PartitionState], None]) -> None:
        self._end_times: Mapping[str, int] = node.layout.details.get(END_TIMES, {})
        self._pause = pause

    def fetched(self, partition: PartitionState, fetched: Fetched) -> Fetched:
        if (end := self._end_times.get(partition.id.topic)) is not None:
            fetched = self._up_to(end, partition, fetched)
        return _from_the_start(partition, fetched) if STARTING in partition.extra else fetched

    def _up_to(self, end: int, partition: PartitionState, fetched: Fetched) -> Fetched:
        """The checkpoint stops at that record, so whoever reads the partition next meets it again."""
        for place, message in enumerate(fetched.messages):
            # What the checkpoint has in hand is finished, even if `end` has been moved to before it.
            if message.timestamp()[1] >= end and not partition.window.is_inherited(message.offset()):
                partition.save(ENDED, [end, message.offset()])
                partition.paused = partition.ended = True
                self._pause(partition)
                return Fetched(partition.id, fetched.messages[:place], message.offset(), caught_up=True)
        if fetched.end > partition.extra.get(ENDED, (end, fetched.end))[1]:
            partition.save(ENDED, None)
        return fetched


def _from_the_start(partition: PartitionState, fetched: Fetched) -> Fetched:
    """Leaves out all before the first record stamped at or after `start=`, which is what `end=` takes."""
    time, latest = partition.extra[STARTING]
    if partition.window.offset >= latest:  # Until then, a restart would read those records again.
        partition.save(STARTING, None)
        return fetched
    for place, message in enumerate(fetched.messages):
        if message.offset() >= latest or message.timestamp()[1] >= time:
            partition.save(STARTING, [time, min(latest, message.offset())])
            return Fetched(partition.id, fetched.messages[place:], fetched.end, fetched.caught_up)
    return Fetched(partition.id, [], fetched.end, fetched.caught_up)
