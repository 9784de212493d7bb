"""How many items a node has yet to settle. Offsets also count markers, aborted records and watermarks."""

import time
from array import array
from bisect import bisect_left
from collections.abc import Mapping
from contextlib import closing, suppress
from typing import Final, NamedTuple

from streamproc.broker.interface import Broker, BrokerError, Fetched
from streamproc.metadata.held_keys import RELEASE
from streamproc.model.envelope import Envelope, is_watermark, unseal
from streamproc.model.records import Partition
from streamproc.ops.reading import poll

# What one reading may spend. The next goes on from there, so a backlog that stands is read only once.
_MOST_RECORDS: Final = 10_000
_MOST_SECONDS: Final = 2.0
_MOST_KEPT: Final = 100_000  # Offsets for each partition, of 8 bytes each.


class Unsettled(NamedTuple):
    """Of one partition: `behind` items before `start`, and whatever lies from there to `end`."""

    behind: int
    start: int
    end: int
    own: bool  # Only our own topics hold watermarks, and the records that release a held key.

    @property
    def offsets(self) -> int:
        return max(0, self.behind + self.end - self.start)


class Backlog(NamedTuple):
    items: int
    exact: bool  # If not, what was not read is taken to be like what was.


def _is_item(envelope: Envelope) -> bool:
    return not is_watermark(envelope) and RELEASE not in envelope


class _Count:
    """The offsets of one partition's items, from a node's checkpoint to as far as has been read."""

    def __init__(self) -> None:
        self._offsets = array("q")
        self._density = 1.0
        self._left = Unsettled(0, 0, 0, own=False)
        self._caught_up = False
        self.position = 0

    def move_to(self, left: Unsettled) -> None:
        if left.start < self._left.start or not left.start <= self.position <= left.end:
            self._offsets, self.position = array("q"), left.start
        del self._offsets[: bisect_left(self._offsets, left.start)]
        self._left, self._caught_up = left, False

    @property
    def unread(self) -> int:
        """Offsets. Those of a transaction that is still open are no items yet."""
        return 0 if self._caught_up else max(self._left.end - self.position, 0)

    @property
    def wants_more(self) -> bool:
        return self.unread > 0 and len(self._offsets) < _MOST_KEPT

    def add(self, fetched: Fetched) -> None:
        left = self._left
        self._offsets.extend(
            each.offset()
            for each in fetched.messages
            if each.offset() < left.end and (not left.own or _is_item(unseal(each.headers())[0]))
        )
        self.position, self._caught_up = min(fetched.end, left.end), fetched.caught_up
        if self.position > left.start:
            self._density = len(self._offsets) / (self.position - left.start)

    @property
    def items(self) -> int:
        return self._left.behind + len(self._offsets) + round(self.unread * self._density)


class BacklogCounter:
    """It reads the records. One thread at a time."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._counts: dict[tuple[str, Partition], _Count] = {}

    def count(self, nodes: Mapping[str, Mapping[Partition, Unsettled]]) -> dict[str, Backlog]:
        for node, partitions in nodes.items():
            for partition, left in partitions.items():
                self._counts.setdefault((node, partition), _Count()).move_to(left)
        with suppress(BrokerError):  # Without the right to read a topic, its offsets have to do.
            self._read()
        counts = {
            node: [self._counts[node, each] for each in partitions] for node, partitions in nodes.items()
        }
        return {
            node: Backlog(sum(each.items for each in own), not any(each.unread for each in own))
            for node, own in counts.items()
        }

    def _read(self) -> None:
        records, deadline = _MOST_RECORDS, time.monotonic() + _MOST_SECONDS
        while records > 0 and time.monotonic() < deadline and (turn := self._next_turn()):
            with closing(self._broker.reader({at: each.position for at, each in turn.items()})) as reader:
                while turn and records > 0 and time.monotonic() < deadline:
                    for fetched in poll(self._broker, reader):
                        records -= len(fetched.messages)
                        if count := turn.get(fetched.partition):
                            count.add(fetched)
                            if not count.wants_more:
                                del turn[fetched.partition]

    def _next_turn(self) -> dict[Partition, _Count]:
        """Short backlogs first, or a long one would starve them. A reader has each partition once."""
        wanting = [(at, count) for (_, at), count in self._counts.items() if count.wants_more]
        short = [(at, count) for at, count in wanting if count.unread <= _MOST_RECORDS]
        return dict(short or wanting)
