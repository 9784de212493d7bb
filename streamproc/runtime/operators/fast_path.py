"""The fast path: a batch through a node and its stages in one loop, with nothing kept for a good item.

It decides nothing itself. At anything unusual it hands the item, as far as it has come, to the careful path
of the node that it has reached.
"""

from collections.abc import Sequence
from types import NoneType
from typing import Any, Final

from streamproc.broker.interface import record_size
from streamproc.connectors.typed import for_values
from streamproc.model.envelope import ENVELOPE, is_watermark
from streamproc.model.records import Message, Outcome, Record, Row
from streamproc.runtime.core.items import Continuation, Item, Result, Write
from streamproc.runtime.core.jobs import RecordBatch, Way
from streamproc.runtime.core.outputs import Carried, latest_timestamp
from streamproc.runtime.core.seams import BATCH_BYTES, record_outcome, record_result
from streamproc.runtime.core.spool import weight_of_writes
from streamproc.runtime.operators.calls import UNFINISHED
from streamproc.runtime.operators.following import gathered_result
from streamproc.runtime.operators.links import (
    DECODE,
    ENCODE,
    ROUTE,
    Builder,
    Call,
    Exit,
    Link,
    Linkable,
    Stop,
    passed,
)

SPECIAL: Final = UNFINISHED | {NoneType, Record}


class Unusual(Exception):
    pass


class FastOperator(Linkable):
    def __init__(self) -> None:
        self._links: dict[str, Link | None] = {}  # By topic. Made in the executor, once it knows its stages.

    def process_batch(self, batch: RecordBatch, messages: Sequence[Message]) -> None:
        if not messages:
            return None
        if (topic := batch.partition.id.topic) not in self._links:
            self._links[topic] = self.link(Builder(self, topic))
        # The observers of a chain have to see a sampled item in each of its nodes.
        if (link := self._links[topic]) is None or (self.following and len(batch.results) in batch.sampled):
            return super().process_batch(batch, messages)
        return _run(link, batch, messages)


def _run(first: Link, batch: RecordBatch, messages: Sequence[Message]) -> None:
    partition, node, special = batch.partition, first.operator.node, SPECIAL
    append, append_way = batch.results.append, batch.ways.append
    kind = type(messages[0])  # All are of one class, whose methods `map` calls faster than the loop could.
    values, keys = list(map(kind.value, messages)), map(kind.key, messages)
    decode, stamp = for_values(first.decode, values), node.inlets.stamp
    latest, gated = latest_timestamp(), batch.ticket is not None
    at: Call | str
    made: Any = None
    error: BaseException | None = None
    forked: Sequence[Write]  # What nodes with several outlets have written on the item's way.
    spare = context = exit = None

    for message, data, key, headers in zip(messages, values, keys, map(kind.headers, messages), strict=True):
        if batch.stopped:
            return
        try:
            if data is None or (headers and headers[0][0] == ENVELOPE):
                raise Unusual
            value = decode(data)
            timestamp = message.timestamp()[1] if stamp is None else stamp(partition, message, value)
        except Exception:
            data = None
        if data is None:
            if _take_whole(first, batch, message):
                continue
            return
        beside = record_size((None, key, 0, headers)) if headers else len(key) if key else 0
        link, way, forked = first, None, ()
        try:
            while True:
                for at in link.calls:
                    fn = at.fn
                    if at.simple:
                        made = fn(value)
                    else:
                        spare = link.operator.copy(value) if at.needs_spare else None
                        context = (
                            link.context_of(partition, message, data, timestamp) if at.takes_context else None
                        )
                        made = fn(value, context) if context else fn(value)
                        if gated and context and context._spared and link is first:
                            break
                    if type(made) in special:
                        if made is None:
                            way, row = at.without_output, None
                            if gated and link is first:
                                batch.answers[len(batch.results)] = at.answers_without_output
                        break
                    value = made
                else:
                    if not (exit := link.exit):
                        at = ROUTE
                        exit = link.choose(value, data)  # type: ignore[misc]
                    at, encode = ENCODE, exit.encode
                    if small := exit.small:
                        written = encode(value) if encode else data
                        if exit.address:
                            key, headers = exit.address(value, data, key, headers)
                            beside = record_size((None, key, 0, headers)) if headers else len(key or b"")
                        size = len(written) + beside
                        if timestamp <= latest and (
                            (key and size <= small) or _fits(link, exit, batch, size, key)
                        ):
                            way, row = exit.way, (written, key, timestamp, headers)
                    elif exit.emit:
                        writes = exit.emit(value, Carried(key, timestamp, headers, link.inlet.key_codec))
                        if onward := exit.link:
                            link, data, at = onward, writes.pop(exit.onward)[1][0] or b"", DECODE
                        forked, way, row = [*forked, *writes], exit.way, None
                        if onward:
                            value = onward.decode(data)
                            continue
                    elif onward := exit.link:
                        try:
                            if direct := exit.direct:
                                quick_encode, read = direct
                                written = quick_encode(value)
                            else:
                                written, read = encode(value) if encode else data, onward.decode
                        except TypeError:
                            if not (direct and encode):
                                raise
                            written, read = encode(value), onward.decode
                        if len(written) + beside <= exit.limit:
                            link, data, at = onward, written, DECODE
                            value = read(data)
                            continue
                    else:
                        way, row = exit.way, None
                break
        except BaseException as raised:
            way, made, error = None, None, raised
        if way and not forked:
            append_way(way)
            append(row)
            continue
        if way:
            _record_forked(batch, way, forked, row)
            continue
        if isinstance(at, Call):
            piece, used = spare if at.needs_spare else value, context if at.takes_context else None
            stop = Stop(data, timestamp, at, piece, made, used, error)
        else:
            stop = Stop(data, timestamp, at, value, exit, None, error)
        error = None
        if not _take_over(first, link, batch, message, stop, forked):
            return


def _fits(link: Link, exit: Exit, batch: RecordBatch, size: int, key: bytes | None) -> bool:
    """For a row that is large, or has no key."""
    if size > exit.small:
        _weigh(batch, size)
    refused = key is None and exit.way and exit.way.topic in link.operator.node.services.compacted
    return size <= exit.limit and not refused


def _weigh(batch: RecordBatch, weight: int) -> None:
    batch.weight += weight
    if batch.weight >= BATCH_BYTES:
        batch.stopped = True


def _record_forked(batch: RecordBatch, way: Way, forked: Sequence[Write], row: Row | None) -> None:
    writes = [*forked, (way.topic, row)] if way.topic and row else forked
    batch.ways.append(None)
    batch.results.append(Result(way.outcome, writes, None, way.stages))
    _weigh(batch, weight_of_writes(forked))


def _take_whole(link: Link, batch: RecordBatch, message: Message) -> bool:
    """These two return whether the batch may go on."""
    continuation = Continuation(Item(batch.partition, message))
    if is_watermark(continuation.item.envelope):
        return False
    link.operator.process(continuation)
    return record_outcome(batch, continuation)


def _take_over(
    first: Link, link: Link, batch: RecordBatch, message: Message, stop: Stop, forked: Sequence[Write]
) -> bool:
    data, timestamp = stop.data, stop.timestamp
    if stop.error is not None and type(stop.at) is str and not isinstance(stop.error, Exception):
        raise stop.error
    partition, handed = link.input_of(batch.partition, message, data, timestamp)
    continuation = Continuation(Item(partition, handed))
    continuation.timestamp = timestamp
    link.operator.take_over(continuation, stop)
    if not link.path:
        return record_outcome(batch, continuation)
    inner = RecordBatch(partition, [handed], link.operator.node.dispositions, link.operator.following)
    record_outcome(inner, continuation)
    own = Continuation(Item(batch.partition, message))
    own.timestamp, own.answers = timestamp, first.operator.all_answered
    own.result = Result(Outcome.PROCESSED, (), None, passed(link.path[:-1]))
    return record_result(batch, own, final=gathered_result(own, forked, {link.path[-1]: inner}))
