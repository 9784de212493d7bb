"""Telling the nodes downstream how far one partition's event time has come."""

from collections.abc import Mapping
from typing import Final

from streamproc.model.envelope import seal
from streamproc.model.records import Partition
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.event_time import routes
from streamproc.windows.watermarks import Ends, Mover, Progress, Watermark

# Keys of a checkpoint's `extra`.
TIME: Final = "time"  # The `Progress` of a partition whose watermark starts in this node.
WATERMARKS: Final = "marks"  # The latest watermarks that the partition has read.


class WatermarkEmitter:
    """What a partition has last said to each reader. A watermark goes to all of that reader's partitions."""

    def __init__(
        self,
        node: NodeContext,
        task: TaskState,
        readers: Mapping[str, Ends],
        partition: Partition,
        said: Progress,
    ) -> None:
        self._node = node
        self._task = task
        self._readers = readers
        self._partition = partition
        self._said = dict.fromkeys(readers, said)

    def emit(self, progress: Progress, mover: Mover | None) -> bool:
        """Returns whether it was news to anyone."""
        news = [
            topic
            for topic, said in self._said.items()
            if said.idle != progress.idle or self._readers[topic].crossed(said.time, progress.time)
        ]
        if not news:
            return False
        node, (read, number) = self._node, self._partition
        counts = node.services.partition_counts
        watermark = Watermark(routes.writer_name(node.plan, read), number, counts[read], progress, mover)
        rows = [(None, None, 0, seal(watermark.to_envelope()))]
        for topic in news:
            self._said[topic] = progress
            for place in range(counts[topic]):
                self._task.outbox.extend(topic, rows, place)
        return True

    def owes_watermark_before(self, time: int, watermark: int) -> bool:
        """Whether an item at `time` belongs to a window that has closed without its reader knowing."""
        return any(
            self._readers[topic].close_on(time, said.time, watermark) for topic, said in self._said.items()
        )


def watermark_readers(node: NodeContext) -> dict[str, Ends]:
    """The topics that the node sends watermarks to, each with the windows that wait for them."""
    plan = node.services.plan
    return {
        reader.layout.in_topic: Ends(windows)
        for reader in routes.readers_with_a_hop(plan, node.plan)
        if (windows := routes.windows_closed_by(plan, reader))
    }
