"""What a node has to write, until the end of `run_once`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Final, NamedTuple

from streamproc.broker.interface import Producer
from streamproc.model.records import Partition, Row
from streamproc.runtime.core.items import Write
from streamproc.runtime.core.jobs import Way
from streamproc.runtime.core.spool import Writes, count_by_topic

_FULL_BYTES: Final = 8 << 20
_Rows = dict[tuple[str, int | None], list[Row]]  # By topic, and partition if one is named.


class Bulk(NamedTuple):
    """An item with so many outputs that they came from disk."""

    partition: Partition
    offset: int
    rows: int
    weight: int
    topics: list[str]


class Outbox:
    def __init__(self) -> None:
        self._rows: defaultdict[tuple[str, int | None], list[Row]] = defaultdict(list)
        self._fenced: list[_Rows | Writes] = []
        self.bulks: list[Bulk] = []  # Since the last commit.
        self._written = False
        self.urgent = False  # Set it to have the next commit made now.
        # The topics whose rows without a key all go to one partition. Only the assembly sets it.
        self.gathered: set[str] = set()

    @property
    def uncommitted(self) -> bool:
        return self._written or bool(self._rows or self._fenced)

    @property
    def full(self) -> bool:
        """It holds as many bulk outputs as one transaction should be asked to take."""
        return bool(self.bulks) and sum(bulk.weight for bulk in self.bulks) >= _FULL_BYTES

    def add(self, writes: Iterable[Write]) -> None:
        if type(writes) is Writes:
            self.fence()
            self._fenced.append(writes)
            topics = list(count_by_topic(writes))
            self.bulks.append(Bulk(writes.partition, writes.offset, len(writes), writes.weight, topics))
            return
        for topic, row in writes:
            self._rows[topic, None].append(row)

    def extend(self, topic: str, rows: Iterable[Row], partition: int | None = None) -> None:
        self._rows[topic, partition] += rows

    def rows_for(self, ways: Iterable[Way | None]) -> dict[Way, list[Row]]:
        """The lists to which their rows may be appended, until the next fence."""
        return {way: self._rows[way.topic, None] if way.topic else [] for way in ways if way}

    def fence(self) -> None:
        """What is added from now on is written after all that is here."""
        if self._rows:
            self._fenced.append(self._rows)
            self._rows = defaultdict(list)

    def flush(self, producer: Producer) -> None:
        """Between fences, rows placed by key go first, so that a watermark follows its records."""
        self.fence()
        parts, self._fenced = self._fenced, []
        for rows in _in_memory(parts):
            self._written = True
            for topic, partition in sorted(rows, key=lambda place: place[1] is not None):
                placed = rows[topic, partition]
                if partition is None and topic in self.gathered and (keyless := _keyless(placed)):
                    producer.write(topic, keyless, 0)
                    placed = [row for row in placed if row[1] is not None]
                producer.write(topic, placed, partition)

    def clear(self) -> None:
        self._rows.clear()
        self._fenced.clear()
        self.bulks = []
        self._written = self.urgent = False


def _in_memory(parts: list[_Rows | Writes]) -> Iterator[_Rows]:
    for part in parts:
        if isinstance(part, dict):
            yield part
            continue
        for chunk in part.chunks():
            rows: defaultdict[tuple[str, int | None], list[Row]] = defaultdict(list)
            for topic, row in chunk:
                rows[topic, None].append(row)
            yield rows


def _keyless(rows: list[Row]) -> list[Row]:
    return [row for row in rows if row[1] is None]
