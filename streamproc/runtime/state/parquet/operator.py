"""The operator of `to_parquet`. An item settles once its row is in the state, in a chunk with its neighbours.

The executor makes the chunks and never looks at the state. The loop adds them to files as they settle.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Final, cast

import pyarrow as pa

from streamproc.connectors.codecs import JSON
from streamproc.connectors.encoded import unreadable_error
from streamproc.connectors.parquet.chunks import Chunk, packed, taken
from streamproc.connectors.parquet.flat_json import FlatJson
from streamproc.connectors.parquet.rows import Rows
from streamproc.connectors.typed import for_values, is_typed
from streamproc.model.envelope import ENVELOPE, is_watermark
from streamproc.model.errors import CodecUnavailable
from streamproc.model.identity import Due, place_of
from streamproc.model.records import Message
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.items import FILTERED, PROCESSED, UNCOUNTED, Continuation, Item, Result
from streamproc.runtime.core.jobs import RecordBatch
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.core.seams import Operator
from streamproc.runtime.event_time import routes
from streamproc.runtime.event_time.stamps import present, stampers_of
from streamproc.runtime.state.manager import StateManager
from streamproc.runtime.state.parquet.publisher import Publisher
from streamproc.runtime.state.store import Store
from streamproc.runtime.state.timekeeping import KeepsTime, Timekeeper
from streamproc.topology.state_specs import ParquetSpec
from streamproc.windows.layout import Changes, time_of
from streamproc.windows.watermarks import Mover

_LONGEST: Final = 1 << 20
_CHUNKS_IN_A_FILE: Final = 8  # At least, so that a file comes close to `max_bytes` without passing it.


@dataclass
class _Decoded:
    """Some records, as far as the first watermark."""

    count: int
    places: Sequence[int]  # Of those that have a value...
    values: list[Any]
    times: list[int]  # ...and its event time.
    failures: dict[int, tuple[BaseException, str]] = field(default_factory=dict)  # By place.
    rows: pa.RecordBatch | None = None  # In place of `values`, if all fit.


class ParquetOperator(Operator, KeepsTime):
    flushes_alarms = True

    def __init__(self, node: NodeContext, task: TaskState) -> None:
        timing = node.plan.node.timing
        assert timing
        self._node = node
        self._spec: ParquetSpec = node.spec
        self._rows = Rows(self._spec.schema)
        inlets = node.inlets
        self._decoders = inlets.passing_decoders() if self._rows.needs_digits else inlets.decoders(Any)
        self._own_time = routes.own_time(node.plan)
        self._stampers = stampers_of(node, timing.item_type)
        # An `event_time=` gets the stream's type, though the rows are made of plain values.
        extracts = any(each.rules.extractor for each in self._stampers.values())
        self._typed = (
            inlets.decoders_beside(timing.item_type) if extracts and is_typed(timing.item_type) else {}
        )
        is_json = all(each.codec is JSON for each in node.plan.inlets.values())
        flat = is_json and not extracts and FlatJson.suits(self._spec.schema)
        self._flat = FlatJson(self._spec.schema) if flat else None
        self._length = _LONGEST  # Of the next batch. What follows a failure that ends one was done in vain.
        manager = StateManager(node, task)
        self._timekeeper = Timekeeper(node, task, manager, self)
        self._publisher = Publisher(node, task, manager, self._timekeeper)
        self.hooks = [manager, self._timekeeper, self._publisher]

    def due(self, store: Store, entry: bytes, stored: bytes, *, wary: bool) -> Due:
        return Due(entry, (b"{}", None, time_of(entry) or 1, None))

    def given_up(self, store: Store, due: Due) -> Changes:
        for files in self._publisher.files.values():
            if files.store is store:
                files.fell_due(due.entry)
        return {}

    def process(self, continuation: Continuation) -> None:
        partition, message = continuation.item.partition, continuation.item.message
        if type(message) is Due:
            continuation.result = self._closing(partition, message)
            return
        decoded, rows = self._convert(partition, [message])
        if decoded.failures:
            self._fail(continuation, decoded, 0)
        else:
            (continuation.result,) = self._results(partition, [message], decoded, rows, {})

    def process_batch(self, batch: RecordBatch, messages: Sequence[Message]) -> None:
        partition = batch.partition
        if messages and type(messages[0]) is Due:
            batch.extend([self._closing(partition, due) for due in cast("Sequence[Due]", messages)])
            return
        decoded, rows = self._convert(partition, messages[: self._length])
        settled, failure = {}, None
        for place in sorted(decoded.failures):
            self._fail(continuation := Continuation(Item(partition, messages[place])), decoded, place)
            loop_decides = batch.follower or len(batch.results) + place in batch.sampled
            if loop_decides or not batch.dispositions.settle_at_once(continuation):
                decoded.count, failure = place, continuation
                break
            settled[place] = cast("Result", continuation.result)
        self._length = 2 * decoded.count + 16 if failure else min(2 * self._length, _LONGEST)
        batch.extend(self._results(partition, messages, decoded, rows, settled))
        batch.failure = failure

    def _closing(self, partition: PartitionState, due: Due) -> Result:
        return UNCOUNTED._replace(
            apply=lambda: self._publisher.files[partition.id.number].fell_due(due.entry)
        )

    def _convert(
        self, partition: PartitionState, messages: Sequence[Message]
    ) -> tuple[_Decoded, pa.RecordBatch]:
        decoded = self._decode_all(partition, messages) or self._decode_each(partition, messages)
        if decoded.rows is not None:
            return decoded, decoded.rows
        rows, errors = self._rows.batch(decoded.values)
        for index, error in errors.items():
            decoded.failures[decoded.places[index]] = error, "write"
        return decoded, rows

    def _decode_all(self, partition: PartitionState, messages: Sequence[Message]) -> _Decoded | None:
        """`None` at anything unusual."""
        kind, topic = type(messages[0]), partition.id.topic
        if self._typed or (
            partition.own and any(each and each[0][0] == ENVELOPE for each in map(kind.headers, messages))
        ):
            return None
        stamper, datas = self._stampers[topic], cast("list[bytes]", list(map(kind.value, messages)))
        with suppress(BaseException):  # It is met again, with its record.
            if all(datas):
                values, rows = [], self._flat.batch(datas) if self._flat else None
                if rows is None:
                    decode = for_values(self._decoders[topic], datas if self._rows.takes_rounded else ())
                    values = list(map(decode, datas))
                times = [stamp[1] for stamp in map(kind.timestamp, messages)]
                if stamper.rules.extractor:
                    times = list(map(stamper.time_of, values, datas, times))
                stamper.check(min(times))
                stamper.check(max(times))
                return _Decoded(len(messages), range(len(messages)), values, times, rows=rows)
        return None

    def _decode_each(self, partition: PartitionState, messages: Sequence[Message]) -> _Decoded:
        places: list[int] = []
        decoded = _Decoded(len(messages), places, [], [])
        for place, message in enumerate(messages):
            topic, data, stage = partition.id.topic, message.value(), "decode"
            try:
                if partition.own and message.headers():
                    item = Item(partition, message)
                    if is_watermark(item.envelope):
                        decoded.count = place
                        break
                    if "unreadable" in item.envelope:
                        raise unreadable_error(item.envelope)
                    topic, data = self._node.inlets.of(item).topic, None if "due" in item.envelope else data
                if data is None:
                    continue
                value = self._decoders[topic](data)
                typed, stage = self._typed[topic](data) if self._typed else value, "event_time"
                decoded.times.append(self._stampers[topic].time_of(typed, data, message.timestamp()[1]))
                decoded.values.append(value)
                places.append(place)
            except BaseException as error:
                decoded.failures[place] = error, stage
                if isinstance(error, CodecUnavailable):
                    decoded.count = place + 1
                    break
        return decoded

    def _fail(self, continuation: Continuation, decoded: _Decoded, place: int) -> None:
        error, stage = decoded.failures[place]
        if stage == "write":  # An error row keeps the item's event time.
            continuation.timestamp = decoded.times[decoded.places.index(place)]
        continuation.fail(error, stage)

    def _results(
        self,
        partition: PartitionState,
        messages: Sequence[Message],
        decoded: _Decoded,
        rows: pa.RecordBatch,
        settled: dict[int, Result],
    ) -> list[Result]:
        """For the first `count` records. The last one has the effect of all."""
        count, places, times = decoded.count, decoded.places, decoded.times
        if len(places) == count and not decoded.failures:
            results = [PROCESSED] * count
        else:
            good = [index for index, place in enumerate(places) if place < count and place not in settled]
            places, times = [places[index] for index in good], [times[index] for index in good]
            rows, results = taken(rows, good), [FILTERED] * count
            for place, result in (dict.fromkeys(places, PROCESSED) | settled).items():
                results[place] = result
        if times:
            mover, top = None, messages[places[times.index(latest := max(times))]]
            if rules := self._own_time:
                where, offset, _ = place_of(partition.id, top)
                mover = Mover.of(where, offset, top.key(), latest, rules, present(self._node.clock))
            chunks, first = self._chunks(rows, times), place_of(partition.id, messages[places[0]]).offset
            apply = partial(self._apply, partition.id.number, chunks, first, mover)
            results[places[-1]] = PROCESSED._replace(apply=apply)
        return results

    def _chunks(self, rows: pa.RecordBatch, times: list[int]) -> list[tuple[int, Chunk]]:
        """Each with its window's start."""
        size, most = self._spec.window.size_ms, self._spec.max_bytes // _CHUNKS_IN_A_FILE
        if (first := min(times) // size) == max(times) // size:
            return [(first * size, chunk) for chunk in packed(rows, most)]
        windows: defaultdict[int, list[int]] = defaultdict(list)
        for index, time in enumerate(times):
            windows[time - time % size].append(index)
        return [
            (start, chunk) for start, each in windows.items() for chunk in packed(taken(rows, each), most)
        ]

    def _apply(self, number: int, chunks: list[tuple[int, Chunk]], offset: int, mover: Mover | None) -> None:
        files, now = self._publisher.files[number], int(self._node.clock.now() * 1000)
        for start, chunk in chunks:
            files.add(start, chunk, offset, now)
        if mover:
            self._timekeeper.timelines[number].watermark.passed(mover)
