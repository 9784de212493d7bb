"""A partitioned sink's node. It writes whole record batches, and narrows a refused one to its bad row."""

from collections.abc import Sequence
from typing import Final

from streamproc.model.errors import CodecUnavailable
from streamproc.model.records import Message
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.items import Continuation, Item
from streamproc.runtime.core.jobs import RecordBatch
from streamproc.runtime.core.seams import Operator
from streamproc.runtime.sinks.ownership import WriterManager

_SIZE_AFTER_FAILURE: Final = 32
_LARGEST: Final = 1 << 16


class PartitionedWriting(Operator):
    def __init__(self, node: NodeContext, task: TaskState) -> None:
        self._manager = WriterManager(node, task)
        self.hooks = [self._manager]
        self._size = _LARGEST  # Small after a bad row, or each of many would cost several whole batches.

    def process(self, continuation: Continuation) -> None:
        written = self._manager.write(continuation.item.partition, continuation.item)
        if written.results:
            (continuation.result,) = written.results
        else:
            continuation.fail(written.error or CodecUnavailable("the sink waits for its store"), written.step)

    def process_batch(self, batch: RecordBatch, messages: Sequence[Message]) -> None:
        """It writes nothing past a bad row, as the failure may hold back that row's key."""
        start = doubt = 0  # While `doubt` is ahead, a bad row lies before it...
        named = False  # ...and is the last one there.
        while start < len(messages) and not batch.stopped:
            if start < doubt:
                size = max(doubt - start - 1 if named else (doubt - start) // 2, 1)
            else:
                size, self._size = self._size, min(self._size * 2, _LARGEST)
            written = self._manager.write(batch.partition, part := messages[start : start + size])
            if written.interrupted:  # It may have been too much for the store's time limit.
                self._size = max(len(part) // 2, 1)
            batch.extend(written.results)  # At once: the loop must not take some without the write's number.
            start += len(written.results)
            if written.error is None:
                if not written.results:  # A watermark, or an outage.
                    return
            elif written.among > 1:
                doubt, named = start + written.among, written.named
            else:
                self._size = _SIZE_AFTER_FAILURE
                batch.failure = Continuation(Item(batch.partition, messages[start]))
                batch.failure.fail(written.error, written.step)
                return
