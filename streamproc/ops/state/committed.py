"""Reads a node's changelog up to the positions in its checkpoints, while workers may be writing both."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import groupby
from operator import itemgetter
from typing import Final

from streamproc.broker.interface import Broker, BrokerUnavailable, Fetched, OffsetOutOfRange
from streamproc.metadata import chunks
from streamproc.metadata.changelog_position import POSITION, Position
from streamproc.metadata.provision import partitions_of, read_checkpoints
from streamproc.model.errors import StreamprocError
from streamproc.model.records import Partition
from streamproc.ops.reading import read_between
from streamproc.ops.state.sorter import Sorted, Sorter
from streamproc.topology.layout import NodeLayout

_RECORDS_PER_POLL: Final = 16  # Each may have a megabyte.
_PATIENCE_SECONDS: Final = 40  # Longer than Kafka takes to abort the transaction of a killed writer.
MARKER_SECONDS = 3.0  # A commit may show in the changelog a moment before it shows in the group.

KeyOf = Callable[[bytes], bytes | None]
Progress = Callable[[float, float, str], None]


def read_committed(
    broker: Broker, node: NodeLayout, key_of: KeyOf, into: Sorter, progress: Progress | None = None
) -> None:
    """Adds each change to an entry for which `key_of` has a key. Of those to one entry, the last counts."""
    wanted = _positions(broker, node)
    while wanted:
        broken = _Reading(broker, node, wanted, key_of, into).run(progress)
        # A worker may have copied the entries forward and purged behind them, and then the position is new.
        latest = _positions(broker, node) if broken else {}
        for number in broken:
            into.forget(number)
            before, after = wanted[number], latest.get(number)
            if after and (after.history, after.first) == (before.history, before.first):
                raise StreamprocError(
                    f"{Partition(node.changelog_topic, number)} has a gap, so its state cannot be read; "
                    "a worker that still has the local copy writes the changelog anew when it starts"
                )
        wanted = {number: latest[number] for number in broken if number in latest}


def live(changes: Iterable[Sorted]) -> Iterator[Sorted]:
    """Each entry's last change, unless that deletes it."""
    for _, group in groupby(changes, itemgetter(0, 1, 2)):
        for change in group:
            last = change
        if last[4]:
            yield last


def _positions(broker: Broker, node: NodeLayout) -> dict[int, Position]:
    """Of the partitions that have state. One whose checkpoint has expired must not pass for empty."""
    counts = broker.partition_counts([node.in_topic, node.changelog_topic])
    deadline, written = time.monotonic() + MARKER_SECONDS, None
    while True:
        homes = partitions_of([node.in_topic], counts)
        checkpoints = read_checkpoints(broker, node, homes) if homes else {}
        saved = {
            at.number: each.extra[POSITION] for at, each in checkpoints.items() if each.extra.get(POSITION)
        }
        if written is None:
            others = [at for at in partitions_of([node.changelog_topic], counts) if at.number not in saved]
            written = list(_with_records(broker, others))
        if not (lost := [at for at in written if at.number not in saved]):
            positions = {number: Position.from_json(fields) for number, fields in saved.items()}
            return {number: each for number, each in positions.items() if each.last}
        if time.monotonic() > deadline:
            raise StreamprocError(f"{lost[0]} holds state, but the checkpoint that goes with it is gone")
        time.sleep(0.1)


def _with_records(broker: Broker, partitions: list[Partition]) -> Iterator[Partition]:
    if not partitions:
        return
    starts, ends = broker.offsets(partitions, "earliest"), broker.offsets(partitions, "stable")
    for partition in partitions:
        with closing(read_between(broker, starts, {partition: ends[partition]}, 1)) as fetches:
            if any(chunks.head_of(message.value()) for each in fetches for message in each.messages):
                yield partition


class _Reading:
    def __init__(
        self, broker: Broker, node: NodeLayout, positions: dict[int, Position], key_of: KeyOf, into: Sorter
    ) -> None:
        self._broker, self._positions, self._key_of, self._into = broker, positions, key_of, into
        self._next = {Partition(node.changelog_topic, n): each.first for n, each in positions.items()}
        self._ends = broker.offsets(list(self._next), "end")
        self._broken: list[int] = []
        self._records = 0

    def run(self, progress: Progress | None) -> list[int]:
        """Returns the partitions in which a record was missing."""
        broker, total = self._broker, sum(each.last - each.first + 1 for each in self._positions.values())
        starts = broker.offsets(list(self._next), "earliest")
        for partition in [each for each, start in starts.items() if start >= self._ends[each]]:
            self._give_up(partition)
        with closing(broker.reader(starts)) as reader:
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while self._next:
                try:
                    for fetched in reader.poll(_RECORDS_PER_POLL, 0.05):
                        if fetched.partition in self._next:
                            self._take(fetched)
                        if fetched.messages:
                            deadline = time.monotonic() + _PATIENCE_SECONDS
                except OffsetOutOfRange as error:  # The numbers will tell whether it mattered.
                    reader.seek(
                        error.partition, broker.offsets([error.partition], "earliest")[error.partition]
                    )
                if progress:
                    progress(self._records, total, "reading the changelog")
                if self._next and time.monotonic() > deadline:
                    where = f"{min(self._next)} at {broker.location}"
                    raise BrokerUnavailable(f"could not read {where} in {_PATIENCE_SECONDS} s")
        return self._broken

    def _take(self, fetched: Fetched) -> None:
        partition, key_of = fetched.partition, self._key_of
        number, position = partition.number, self._positions[partition.number]
        for message in fetched.messages:
            head = chunks.head_of(record := message.value() or b"")
            if not head or head.history != position.history or head.number < self._next[partition]:
                continue
            if head.number > self._next[partition]:
                return self._give_up(partition)
            self._into.add(
                (key, number, entry, head.number, value)
                for entry, value in chunks.unpack(record).items()
                if (key := key_of(entry)) is not None
            )
            self._records += 1
            self._next[partition] += 1
            if head.number == position.last:
                del self._next[partition]
                return None
        return self._give_up(partition) if fetched.end >= self._ends[partition] else None

    def _give_up(self, partition: Partition) -> None:
        del self._next[partition]
        self._broken.append(partition.number)
