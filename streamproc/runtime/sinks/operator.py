"""A sink's node. An item settles once the sink has stored it, together with the position after it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import orjson

from streamproc.connectors.codecs import JSON, encode_json
from streamproc.connectors.sinks import FileSink, JsonlSink
from streamproc.model.envelope import ENVELOPE, is_watermark
from streamproc.model.records import Message, Record
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.items import FILTERED, PROCESSED, Continuation, Item, Result
from streamproc.runtime.core.jobs import RecordBatch
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.core.seams import Operator
from streamproc.runtime.sinks.manager import SinkManager
from streamproc.runtime.sinks.writing import BadValue


class SinkWriter(Operator):
    def __init__(self, node: NodeContext, task: TaskState) -> None:
        sink = node.spec
        self._node = node
        self._manager = SinkManager(node, task)
        self.hooks = [self._manager]
        self._to_file = isinstance(sink, FileSink)
        self._decoders = node.inlets.passing_decoders() if self._to_file else node.inlets.decoders(Any)
        self._as_lines = isinstance(sink, JsonlSink)
        self._store: Callable[[Sequence[Any]], Any] = sink.write_lines if self._as_lines else sink.write

    def process(self, continuation: Continuation) -> None:
        piece = self._prepare(continuation)
        if continuation.error is None:
            results, error = self._write(continuation.item.partition, [continuation.item.message], [piece])
            if error:
                continuation.fail(error, "write")
            else:
                (continuation.result,) = results

    def process_batch(self, batch: RecordBatch, messages: Sequence[Message]) -> None:
        partition, pieces, failure = batch.partition, [], None
        copies = self._as_lines and self._node.plan.inlets[partition.id.topic].codec is JSON
        for message in messages:
            headers = message.headers()
            if copies and not (headers and headers[0][0] == ENVELOPE) and _is_line(data := message.value()):
                pieces.append(data)
                continue
            continuation = Continuation(Item(partition, message))
            if is_watermark(continuation.item.envelope):
                break
            piece = self._prepare(continuation)
            if continuation.error is not None:
                failure = continuation
                break
            pieces.append(piece)
        results, error = self._write(partition, messages, pieces) if pieces else ([], None)
        if error:
            batch.failure = Continuation(Item(partition, messages[0]))
            batch.failure.fail(error, "write")
        elif len(results) == len(pieces):
            batch.failure = failure
        batch.extend(results)  # At once: the loop must not take some of them without the position.

    def _prepare(self, continuation: Continuation) -> Any:
        """What the sink gets for the item. A file has no place for a tombstone, which gives `None`."""
        item, inlets = continuation.item, self._node.inlets
        try:
            value, data = inlets.decode(continuation, self._decoders), item.message.value()
            if self._to_file and data is None:
                return None
            if self._as_lines:
                return data if inlets.of(item).codec is JSON and _is_line(data) else encode_json(value)
            if self._to_file:
                return Record(value)
            key = item.message.key()
            return Record(
                value,
                key=None if key is None else inlets.of(item).key_codec.decode(key),
                headers=list(item.headers or ()),
                timestamp=max(continuation.timestamp, 0) / 1000,
            )
        except Exception as error:
            return continuation.fail(error, "decode")

    def _write(
        self, partition: PartitionState, messages: Sequence[Message], pieces: list[Any]
    ) -> tuple[list[Result], BaseException | None]:
        """Store as many as can be, from the first on. With none stored, the error is the first one's."""
        while True:
            try:
                given = [piece for piece in pieces if piece is not None]
                keep = self._manager.write(partition, partial(self._store, given))
                break
            except BadValue as bad:
                if len(pieces) == 1 or not bad.permanent:
                    return [], bad.error
                # Made anew, as the sink may have changed them.
                half = [Continuation(Item(partition, each)) for each in messages[: len(pieces) // 2]]
                pieces = [self._prepare(each) for each in half]
                if error := next((each.error for each in half if each.error), None):
                    return [], error
        results = [FILTERED if piece is None else PROCESSED for piece in pieces]
        results[-1] = results[-1]._replace(apply=keep)
        return results, None


def _is_line(data: bytes | None) -> bool:
    try:
        orjson.loads(data or b"")
    except ValueError:
        return False
    return b"\n" not in data and b"\r" not in data  # type: ignore[operator]
