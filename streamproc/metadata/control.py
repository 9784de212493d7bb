"""The control topic: what a topology's workers and operators tell each other."""

import time
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, Final

import orjson

from streamproc.broker.interface import Broker, BrokerUnavailable
from streamproc.model.errors import NewerFormat
from streamproc.model.records import Partition, Row
from streamproc.topology.layout import control_topic

VERSION: Final = 1

# Its partitions. Workers read only the first, however many dead letters have been resolved.
STEERING: Final = 0
RESOLUTIONS: Final = 1
WORKERS: Final = 2  # Keyed by worker id: each worker's latest report.
PARTITIONS: Final = 3

# The keys in STEERING.
LAYOUT: Final = "layout"
HALT: Final = "halt"  # {"node", "reason", "time"}
RESUMED: Final = "resumed"  # {"time", "by"}. A new time starts the error counts afresh.
GENERATION_PREFIX: Final = "generation/"
# Of those entries alone. It makes a release refuse to run that would still use a node's first topics.
_GENERATION_VERSION: Final = 2

Entry = dict[str, Any]

_CATCH_UP_SECONDS: Final = 40


def pause_key(node: str | None = None) -> str:
    """{"time", "by"}, for one node or the whole topology."""
    return "pause" if node is None else f"pause/{node}"


def ran_key(node: str, topic: str) -> str:
    """The start of the keys that say which partitions of the topic the node has a checkpoint in."""
    return f"ran/{node}/{topic}/"


def late_key(node: str) -> str:
    """The node's last report of late items."""
    return f"late/{node}"


def generation_key(node: str) -> str:
    """{"number", "partitions", "declared"}, of a node whose state has been moved."""
    return GENERATION_PREFIX + node


def move_key(node: str) -> str:
    """{"number", "unused"}: the last generation that was begun, and those whose topics may be left over."""
    return f"move/{node}"


def control_row(key: str, entry: Mapping[str, Any] | None) -> Row:
    """`None` deletes the key."""
    return None if entry is None else orjson.dumps({"v": _version_of(key), **entry}), key.encode(), 0, None


def decode_entry(topic: str, value: bytes | None, key: str = "") -> Entry | None:
    if value is None:
        return None
    entry: Entry = orjson.loads(value)
    if (version := entry.pop("v")) > _version_of(key):
        raise NewerFormat(f"topic {topic}", version, _version_of(key))
    return entry


def _version_of(key: str) -> int:
    return _GENERATION_VERSION if key.startswith(GENERATION_PREFIX) else VERSION


class ControlView:
    """The latest entry for each key of one partition. One thread refreshes it; any may read it."""

    def __init__(self, broker: Broker, topology: str, number: int = STEERING) -> None:
        self._partition = Partition(control_topic(topology), number)
        starts = broker.offsets([self._partition], "earliest")
        self._position = starts[self._partition]
        self._end_now = partial(broker.offsets, [self._partition], "end")
        self._reader = broker.reader(starts)
        self.entries: dict[str, Entry] = {}

    def catch_up(self) -> None:
        """Read all that is there, waiting out open transactions, behind which a halt could hide."""
        end = self._end_now()[self._partition]
        deadline = time.monotonic() + _CATCH_UP_SECONDS
        while self._position < end:
            self.refresh(0.1)
            if time.monotonic() > deadline:
                raise BrokerUnavailable(f"could not read {self._partition} in {_CATCH_UP_SECONDS} s")

    def refresh(self, timeout: float = 0) -> None:
        for fetched in self._reader.poll(10_000, timeout):
            self._position = fetched.end
            for message in fetched.messages:
                key = (message.key() or b"").decode()
                self.apply(key, decode_entry(self._partition.topic, message.value(), key))

    def apply(self, key: str, entry: Entry | None) -> None:
        if entry is None:
            self.entries.pop(key, None)
        else:
            self.entries[key] = entry

    def keys_under(self, prefix: str) -> Iterator[str]:
        return (key.removeprefix(prefix) for key in list(self.entries) if key.startswith(prefix))

    def why_suspended(self, node: str) -> str | None:
        """Why the node must not consume, if a halt or an operator says so."""
        if halt := self.entries.get(HALT):
            return f"halted: {halt['reason']}"
        pause = self.entries.get(pause_key()) or self.entries.get(pause_key(node))
        return f"paused by {pause['by']}" if pause else None

    def close(self) -> None:
        self._reader.close()
