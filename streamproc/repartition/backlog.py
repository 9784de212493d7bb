"""Copying a node's unread items to where their keys now lie.

After a topic has grown, a key's earlier items lie in one partition and its later ones in another. Nothing
but their timestamps tells which, so the partitions are merged by those, and each keeps its own order.
"""

import struct
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Final

import orjson

from streamproc.broker.interface import Broker, Producer, record_size
from streamproc.connectors.typed import decoder
from streamproc.model.envelope import is_watermark, seal, unseal
from streamproc.model.errors import CodecUnavailable
from streamproc.model.identity import first_appearance
from streamproc.model.latin1 import from_text, headers_from_texts, headers_to_texts, to_text
from streamproc.model.records import Message, Partition, Row
from streamproc.model.weights import ROW_BYTES
from streamproc.ops.reading import read_between
from streamproc.repartition.scratch import BUFFER_BYTES, Scratch
from streamproc.repartition.standing import Standing
from streamproc.repartition.state import OnProgress, place_of
from streamproc.runtime.event_time.routes import rules_of
from streamproc.runtime.event_time.stamps import Stamper
from streamproc.topology.layout import TABLE_JOIN
from streamproc.topology.node_plan import NodePlan
from streamproc.windows.watermarks import NEVER

# The highest timestamp so far in the partition; whether that is the user's; its number; the offset.
_ORDER: Final = struct.Struct(">Q?IQ")
_AFTER_ALL: Final = b"\xff"


class Backlog:
    """`node` is the plan in the new generation."""

    def __init__(self, broker: Broker, old: Standing, node: NodePlan, scratch: Scratch) -> None:
        self._broker = broker
        self._old = old
        self._node = node
        self._scratch = scratch
        self._watermark_of = _Watermarks(node) if old.node.user_topics else None
        self.items = 0
        self.watermarks: dict[Partition, int] = {}  # Where these items take the user's partitions.

    def copy(self, producer: Producer, partitions: int, limit: int, on_progress: OnProgress) -> None:
        shelf, topic = self._scratch.shelf(self._unread(on_progress)), self._node.layout.in_topic
        buffered: defaultdict[int, list[Row]] = defaultdict(list)
        size = 0

        def flush() -> None:
            for number, rows in buffered.items():
                producer.write(topic, rows, number)
            producer.commit()
            self.items += sum(map(len, buffered.values()))
            buffered.clear()
            on_progress("unread items written", self.items)

        for _, packed in self._scratch.read(shelf, b"", _AFTER_ALL):
            row = _unpacked(packed)
            if len(packed) > limit // 2 and record_size(row) > limit:
                self._broker.takes_compressed(topic, row, limit)  # If not, the write says why.
            buffered[place_of(row[1], partitions)].append(row)
            if (size := size + len(packed) + ROW_BYTES) > BUFFER_BYTES // 2:
                flush()
                size = 0
        flush()

    def _unread(self, on_progress: OnProgress) -> Iterator[tuple[bytes, bytes]]:
        checkpoints = {partition: self._old.unread_from(partition) for partition in self._old.ends}
        starts = {partition: checkpoint.offset for partition, checkpoint in checkpoints.items()}
        highest, count = dict.fromkeys(starts, 0), 0
        for partition, messages, _, _ in read_between(self._broker, starts, self._old.ends):
            checkpoint, is_users = checkpoints[partition], partition.topic != self._old.node.in_topic
            beyond, still_open = checkpoint.offset + checkpoint.span, set(checkpoint.unsettled)
            for message in messages:
                if is_users and self._watermark_of:
                    reached = self.watermarks.get(partition, NEVER)
                    self.watermarks[partition] = max(reached, self._watermark_of(message))
                settled = message.offset() < beyond and message.offset() not in still_open
                if not settled and (row := self._moved(partition, message, is_users)):
                    time = highest[partition] = max(highest[partition], row[2])
                    yield _ORDER.pack(time, is_users, partition.number, message.offset()), _packed(row)
                    count += 1
            on_progress("unread items read", count)

    def _moved(self, partition: Partition, message: Message, is_users: bool) -> Row | None:
        """Watermarks stay behind. Their writers say them anew as they start."""
        envelope, headers = ({}, message.headers()) if is_users else unseal(message.headers())
        if is_watermark(envelope):
            return None
        # A table join knows a dead letter by the offset at which it has read the item.
        if "retry" not in envelope and TABLE_JOIN not in self._node.layout.details:
            envelope["moved"] = first_appearance(partition, message, envelope)._asdict()
        return message.value(), message.key(), max(message.timestamp()[1], 1), seal(envelope, headers)


class _Watermarks:
    """The watermark that a record of the user's topic stands for."""

    def __init__(self, node: NodePlan) -> None:
        inlet = next(each for each in node.inlets.values() if each.user_topic)
        assert inlet.user_topic
        self._rules = rules_of(inlet.user_topic)
        steps = node.node.steps
        item_type = steps[0].input_type if steps else getattr(node.node.spec, "item_type", Any)
        self._decode = decoder(inlet.codec, item_type) if self._rules.extractor else lambda _: None
        self._stamper = Stamper(self._rules, node.resilience.clock, inlet.codec, item_type)

    def __call__(self, message: Message) -> int:
        if (data := message.value()) is None:
            return NEVER
        try:
            time = self._stamper.time_of(self._decode(data), data, message.timestamp()[1])
        except CodecUnavailable:
            raise
        except Exception:  # The node will fail the item.
            return NEVER
        return time - self._rules.out_of_orderness_ms


def _packed(row: Row) -> bytes:
    value, key, timestamp, headers = row
    head = orjson.dumps((to_text(key), timestamp, headers_to_texts(headers)))
    return head if value is None else b"%b\n%b" % (head, value)


def _unpacked(packed: bytes) -> Row:
    head, has_value, value = packed.partition(b"\n")
    key, timestamp, texts = orjson.loads(head)
    return value if has_value else None, from_text(key), timestamp, headers_from_texts(texts)
