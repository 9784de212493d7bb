"""A partitioned sink's writers, from opening to closing. All of this runs on the sink's thread."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Final

from streamproc.connectors.partitioned import Fenced, PartitionWriter, RowRefused, SinkBatch, SinkPartition
from streamproc.model.errors import NodeFailed, StreamprocError, describe
from streamproc.model.records import Message
from streamproc.resilience.classifier import is_transient
from streamproc.runtime.core.context import NodeContext
from streamproc.runtime.core.items import Item, Result
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.sinks.rows import RowReader
from streamproc.runtime.sinks.write_log import WriteLog

_LOST: Final = (
    'node "%s": its store has lost rows of %s[%d] that it had confirmed, as after a failover to a replica '
    "that was behind; they are not written again"
)


@dataclass(eq=False)
class Slot:
    """One partition's writer. The loop only reads it, but for `WriteLog.committed`."""

    write_log: WriteLog
    writer: PartitionWriter | None = None
    trouble: BaseException | None = None  # Why a write has closed it.


@dataclass
class Written:
    """What became of some records. With neither results nor an error, they have to wait."""

    results: list[Result] = field(default_factory=list)  # Of the first ones.
    number: int = 0  # Of the write that has stored those.
    error: BaseException | None = None  # Of the next one, or with `among`, of one of that many.
    step: str = "write"
    among: int = 1
    named: bool = False  # The writer has said that it is the last of them.
    interrupted: bool = False  # The write has met an outage.


class Writers:
    def __init__(self, node: NodeContext) -> None:
        self._node = node
        self._reader = RowReader(node)
        self._open: list[Slot] = []

    def open(self, slot: Slot, partition: SinkPartition, gone: tuple[str, int] | None) -> None:
        """The items of that origin before that offset are `gone` for good."""
        writer = self._node.spec.open_partition(partition)
        try:
            if not slot.write_log.load(writer.position):
                self._node.log.warning(_LOST, self._node.name, partition.topic, partition.number)
        except BaseException:
            self._close(writer)
            raise
        if gone:
            slot.write_log.forget_before(*gone)
        slot.writer, slot.trouble = writer, None
        self._open.append(slot)

    def write(self, slot: Slot, partition: PartitionState, items: Sequence[Message] | Item) -> Written:
        """Raises `NodeFailed` if the sink itself is at fault."""
        if slot.writer is None or partition.dropped:
            return Written()
        rows = self._reader.read(partition, items, slot.write_log.unclaimed)
        if not rows.offsets:
            return Written(rows.results, error=rows.error, step="decode")

        def item_at(index: int) -> Item:
            return items if isinstance(items, Item) else Item(partition, items[rows.places[index]])

        position = slot.write_log.position_after(rows.offsets)
        batch = SinkBatch(rows.values, position, lambda n: self._reader.record(item_at(n), rows.values[n]))
        try:
            slot.writer.write(batch)
        except Exception as error:
            if isinstance(error, Fenced) or self.is_outage(error):
                self._interrupt(slot, error)
                return Written(interrupted=True)
            if isinstance(error, OSError | StreamprocError) or not rows.values:
                raise NodeFailed(self._node.name, f"cannot write: {describe(error)}") from error
            if isinstance(error, RowRefused) and error.index in range(len(rows.values)):
                return Written(error=error, among=rows.places[error.index] + 1, named=True)
            return Written(error=error, among=rows.places[-1] + 1)
        return Written(rows.results, slot.write_log.stored(rows.offsets), rows.error, "decode")

    def is_outage(self, error: BaseException) -> bool:
        return is_transient(error, self._node.plan.resilience.node_retry.transient)

    def close(self, slot: Slot) -> None:
        if (writer := slot.writer) is not None:
            slot.writer = None
            self._open.remove(slot)
            self._close(writer)

    def _interrupt(self, slot: Slot, error: BaseException) -> None:
        """An outage closes them all, as they may share a connection."""
        for each in [slot] if isinstance(error, Fenced) else list(self._open):
            each.trouble = error
            self.close(each)

    def _close(self, writer: PartitionWriter) -> None:
        try:
            writer.close()
        except Exception as error:
            self._node.log.warning('node "%s" could not close: %s', self._node.name, describe(error))
