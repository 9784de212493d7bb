"""From a partition's records to what its writer gets."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

import orjson

from streamproc.connectors.codecs import JSON
from streamproc.connectors.values.numbers import decode_verbatim, has_long_number
from streamproc.model.envelope import ENVELOPE, is_watermark
from streamproc.model.errors import ItemError
from streamproc.model.identity import Due, first_appearance
from streamproc.model.records import Message, Partition, Record
from streamproc.runtime.core.context import NodeContext
from streamproc.runtime.core.items import FILTERED, PROCESSED, Continuation, Item, Result
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.sinks.write_log import Offsets


@dataclass
class Rows:
    """The first of some records, up to a watermark or to one that cannot be decoded."""

    results: list[Result] = field(default_factory=list)  # One for each, should the write go well.
    offsets: Offsets = field(default_factory=dict)
    values: list[Any] = field(default_factory=list)  # Without what is filtered, or stored already.
    places: Sequence[int] = ()  # Of each value among the records.
    error: BaseException | None = None  # Of the record after them.


def origin_of(partition: Partition) -> str:
    return f"{partition.topic}:{partition.number}"


class RowReader:
    def __init__(self, node: NodeContext) -> None:
        self._inlets = node.inlets
        self._takes_tombstones = getattr(node.spec, "takes_tombstones", True)
        self._decoders = node.inlets.decoders(Any)
        self._in_json = {topic for topic, inlet in node.plan.inlets.items() if inlet.codec is JSON}
        self._decoders |= dict.fromkeys(self._in_json, decode_verbatim)

    def read(
        self, partition: PartitionState, items: Sequence[Message] | Item, stored: Mapping[str, Set[int]]
    ) -> Rows:
        """The records in `stored` get a result, and are not even decoded."""
        if isinstance(items, Item):
            return self._read_each([items], stored)
        if not stored and (rows := self._read_plain(partition, items)):
            return rows
        return self._read_each([Item(partition, message) for message in items], stored)

    def record(self, item: Item, value: Any) -> Record[Any]:
        key = item.message.key()
        return Record(
            value,
            key=None if key is None else self._inlets.of(item).key_codec.decode(key),
            headers=list(item.headers or ()),
            timestamp=max(item.message.timestamp()[1], 0) / 1000,
        )

    def _read_plain(self, partition: PartitionState, messages: Sequence[Message]) -> Rows | None:
        """With no object for each record. It gives up at anything unusual."""
        kind, count = type(messages[0]), len(messages)
        if issubclass(kind, Due) or partition.home is not partition or self._inlets.stamp:
            return None
        try:
            if partition.own and any(each and each[0][0] == ENVELOPE for each in map(kind.headers, messages)):
                return None
            data, decode = list(map(kind.value, messages)), self._decoders[partition.id.topic]
            if decode is decode_verbatim and not has_long_number(b" ".join(filter(None, data))):
                decode = orjson.loads
            values = [None if each is None else decode(each) for each in data]
        except Exception:
            return None
        if values.count(None) != (data.count(None) if self._takes_tombstones else 0):
            return None
        offsets: Sequence[int] = range(messages[0].offset(), messages[-1].offset() + 1)
        if len(offsets) != count:
            offsets = list(map(kind.offset, messages))
        return Rows([PROCESSED] * count, {origin_of(partition.id): offsets}, values, range(count))

    def _read_each(self, items: Sequence[Item], stored: Mapping[str, Set[int]]) -> Rows:
        offsets: dict[str, list[int]] = {}
        places: list[int] = []
        rows = Rows(offsets=offsets, places=places)
        for place, item in enumerate(items):
            if is_watermark(item.envelope):
                break
            topic, number, offset, _ = first_appearance(item.partition.id, item.message, item.envelope)
            origin = origin_of(Partition(topic, number))
            if item.message.value() is None and not (self._takes_tombstones or "unreadable" in item.envelope):
                rows.results.append(FILTERED)
                continue
            if offset not in stored.get(origin, ()):
                try:
                    rows.values.append(self._decode(item))
                except Exception as error:
                    rows.error = error
                    break
                places.append(place)
            offsets.setdefault(origin, []).append(offset)
            rows.results.append(PROCESSED)
        return rows

    def _decode(self, item: Item) -> Any:
        value = self._inlets.decode(Continuation(item), self._decoders)
        if value is None and item.message.value() is not None:
            raise ItemError("the value is null, which is neither a row nor a tombstone", code="null")
        return value
