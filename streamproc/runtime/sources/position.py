"""A source's position. Its latest entries are in the checkpoint, and the rest in a compacted topic."""

import json
from collections.abc import Mapping
from contextlib import closing
from typing import Any, Final

from streamproc.broker.interface import BrokerUnavailable
from streamproc.connectors.values.numbers import decode_json
from streamproc.connectors.values.writing import encode_plain
from streamproc.model.errors import NewerFormat, NodeFailed, RecordsGone
from streamproc.model.records import Partition, Row
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.outputs import check_size
from streamproc.runtime.core.partition import PartitionState

POSITION: Final = "source"  # The key in a checkpoint's `extra`.
VERSION: Final = 1
_ROOM: Final = 450  # Characters of the checkpoint.
_PATIENCE_SECONDS: Final = 30


def encode_entries(node: NodeContext, entries: Mapping[str, Any]) -> dict[str, bytes]:
    """A copy that the source cannot change any more. Raises if an entry cannot be stored."""
    topic = node.layout.changelog_topic
    try:
        encoded = {name: encode_plain(value) for name, value in entries.items()}
        for name, value in encoded.items():
            check_size(_row(name, value), node.services.record_limits[topic], topic)
    except Exception as error:
        raise NodeFailed(node.name, f"a position maps text to JSON values of up to 1 MB: {error}") from None
    return encoded


class StoredPosition:
    """For one partition. `load` runs first, on the source's thread, and the rest on the loop."""

    def __init__(self, node: NodeContext, task: TaskState, partition: PartitionState) -> None:
        stored = partition.extra.get(POSITION, {"v": VERSION, "recent": {}, "logged": 0})
        if stored["v"] > VERSION:
            raise NewerFormat(f'the position of source "{node.name}"', stored["v"], VERSION)
        self._node = node
        self._task = task
        self._partition = partition
        self._recent: dict[str, Any] = dict(stored["recent"])
        self._expected: int = stored["logged"]
        self._logged: set[str] = set()
        self._waiting: list[Row] = []
        self._atomic = node.services.plan.graph.guarantee == "exactly_once"

    def load(self) -> dict[str, Any]:
        """Raises `BrokerUnavailable`, and can then be called again."""
        node, logged = self._node, self._read_log()
        self._logged = set(logged)
        if self._atomic and len(logged) < self._expected and not node.services.settings.accept_data_loss:
            raise RecordsGone(
                node.name,
                f'topic "{node.layout.changelog_topic}" has lost {self._expected - len(logged):,} '
                "entries of its position; run once with --accept-data-loss to read that input again",
            )
        entries = logged | decode_json(encode_plain(self._recent))
        return {name: value for name, value in entries.items() if value is not None}

    def update(self, entries: Mapping[str, bytes]) -> None:
        recent = self._recent
        for name, value in entries.items():
            recent.pop(name, None)  # So that it counts as the newest.
            recent[name] = decode_json(value)
        sizes = {name: len(json.dumps([name, value])) for name, value in recent.items()}
        size = sum(sizes.values())
        for name in sizes:
            if size > _ROOM:
                size -= sizes[name]
                self._log(name, recent.pop(name))
        self._partition.save(POSITION, {"v": VERSION, "recent": dict(recent), "logged": len(self._logged)})
        if self._atomic:
            self.flush()

    def flush(self) -> None:
        """Without transactions, call it only once the rows that the entries speak for are committed."""
        if self._waiting:
            self._task.outbox.extend(self._node.layout.changelog_topic, self._waiting, 0)
            self._waiting = []

    def _log(self, name: str, value: Any) -> None:
        if value is None:
            self._logged.discard(name)
            self._waiting.append((None, name.encode(), 0, None))
        else:
            self._logged.add(name)
            self._waiting.append(_row(name, encode_plain(value)))

    def _read_log(self) -> dict[str, Any]:
        broker, partition = self._node.services.broker, Partition(self._node.layout.changelog_topic, 0)
        offset = broker.offsets([partition], "earliest")[partition]
        end = broker.offsets([partition], "end")[partition]
        entries: dict[str, Any] = {}
        if offset == end:
            return entries
        with closing(broker.reader({partition: offset})) as reader:
            moved_at = self._node.monotonic()
            # Not `caught_up`: a dead worker's open transaction can hide records that are committed.
            while offset < end:
                for fetched in reader.poll(10_000, 0.1):
                    offset, moved_at = fetched.end, self._node.monotonic()
                    for message in fetched.messages:
                        entries[(message.key() or b"").decode()] = _value(message.value(), partition)
                if self._node.monotonic() - moved_at > _PATIENCE_SECONDS or self._partition.dropped:
                    raise BrokerUnavailable(f"could not read {partition} to its end")
        return {name: value for name, value in entries.items() if value is not None}


def _row(name: str, value: bytes) -> Row:
    return b'{"v":%d,"value":%b}' % (VERSION, value), name.encode(), 0, None


def _value(record: bytes | None, partition: Partition) -> Any:
    if record is None:
        return None
    stored = decode_json(record)
    if stored["v"] > VERSION:
        raise NewerFormat(f"topic {partition.topic}", stored["v"], VERSION)
    return stored["value"]
