"""What a node has to write, until the end of `run_once`."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from streamproc.broker.interface import Producer
from streamproc.model.records import Row
from streamproc.runtime.core.items import Write


class Outbox:
    def __init__(self) -> None:
        self._rows: defaultdict[tuple[str, int | None], list[Row]] = defaultdict(list)
        self._fenced: list[dict[tuple[str, int | None], list[Row]]] = []
        self._written = False
        self.urgent = False  # Set it to have the next commit made now.
        # The topics whose rows without a key all go to one partition. Only the assembly sets it.
        self.gathered: Collection[str] = ()

    @property
    def uncommitted(self) -> bool:
        return self._written or bool(self._rows or self._fenced)

    def add(self, writes: Iterable[Write]) -> None:
        for topic, row in writes:
            self._rows[topic, None].append(row)

    def extend(self, topic: str, rows: Iterable[Row], partition: int | None = None) -> None:
        self._rows[topic, partition] += rows

    def fence(self) -> None:
        """What is added from now on is written after all that is here."""
        if self._rows:
            self._fenced.append(self._rows)
            self._rows = defaultdict(list)

    def flush(self, producer: Producer) -> None:
        """Between fences, rows placed by key go first, so that a watermark follows its records."""
        self.fence()
        parts, self._fenced = self._fenced, []
        for rows in parts:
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
        self._written = self.urgent = False


def _keyless(rows: list[Row]) -> list[Row]:
    return [row for row in rows if row[1] is None]
