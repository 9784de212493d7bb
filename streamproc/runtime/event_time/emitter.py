"""Telling the nodes downstream how far one partition's event time has come."""

from collections.abc import Mapping
from typing import Final

from streamproc.model.envelope import seal
from streamproc.model.records import Partition
from streamproc.runtime.core.context import Host
from streamproc.runtime.event_time import routes
from streamproc.windows.watermarks import Ends, Progress, Watermark

# Keys of a checkpoint's `extra`.
TIME: Final = "time"  # The `Progress` of a partition whose watermark starts in this node.
WATERMARKS: Final = "marks"  # The latest watermarks that the partition has read.


class WatermarkEmitter:
    """What a partition has last said to each reader. A watermark goes to all of that reader's partitions."""

    def __init__(self, host: Host, readers: Mapping[str, Ends], partition: Partition, said: Progress) -> None:
        self._host = host
        self._readers = readers
        self._partition = partition
        self._said = dict.fromkeys(readers, said)

    def emit(self, progress: Progress) -> bool:
        """Returns whether it was news to anyone."""
        news = [
            topic
            for topic, said in self._said.items()
            if said.idle != progress.idle or self._readers[topic].crossed(said.time, progress.time)
        ]
        if not news:
            return False
        host, (read, number) = self._host, self._partition
        counts = host.shared.partition_counts
        watermark = Watermark(routes.writer_name(host.plan, read), number, counts[read], progress)
        rows = [(None, None, 0, seal({"mark": watermark.to_json()}))]
        for topic in news:
            self._said[topic] = progress
            for place in range(counts[topic]):
                host.outbox.extend(topic, rows, place)
        return True

    def owes_watermark_before(self, time: int, watermark: int) -> bool:
        """Whether an item at `time` belongs to a window that has closed without its reader knowing."""
        return any(
            self._readers[topic].close_on(time, said.time, watermark) for topic, said in self._said.items()
        )


def watermark_readers(host: Host) -> dict[str, Ends]:
    """The topics that the node sends watermarks to, each with the windows that wait for them."""
    plan = host.shared.plan
    return {
        reader.layout.in_topic: Ends(windows)
        for reader in routes.readers_of(plan, host.plan)
        if (windows := routes.windows_closed_by(plan, reader))
    }
