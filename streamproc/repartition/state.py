"""Reading a generation's state out of its changelog, and writing it to the next one's by key."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Final

from streamproc.broker.interface import Broker, Producer
from streamproc.broker.sqlite.placement import partition_of
from streamproc.metadata import chunks
from streamproc.metadata.changelog_position import Position
from streamproc.model.errors import DefinitionError
from streamproc.model.records import Partition
from streamproc.ops.reading import read_between
from streamproc.repartition.scratch import BUFFER_BYTES, Entries, Scratch
from streamproc.repartition.standing import Standing
from streamproc.runtime.state.local import LocalCopy
from streamproc.runtime.state.restore import Restoration
from streamproc.runtime.state.store import ENTRY_OVERHEAD, Store, size_of
from streamproc.topology.entry_keys import FAILED_ROW, FAILED_ROWS, is_tally, key_reader
from streamproc.topology.node_plan import NodePlan
from streamproc.windows.layout import DATA_END, DATA_START, Changes

OnProgress = Callable[[str, int], object]  # What is being done, and to how many so far.

_POLL_RECORDS: Final = 16


def place_of(key: bytes | None, partitions: int) -> int:
    """As a worker's outbox has it."""
    return 0 if key is None else partition_of(key, partitions)


def restored(
    broker: Broker, old: Standing, scratch: Scratch, on_loss: Callable[[str], None], on_progress: OnProgress
) -> list[LocalCopy]:
    """A shelf for each partition. `on_loss` raises, or else that partition's state is left out."""
    partitions = [Partition(old.node.changelog_topic, number) for number in range(old.width)]
    earliest, ends = broker.offsets(partitions, "earliest"), broker.offsets(partitions, "end")
    shelves = [scratch.shelf() for _ in partitions]
    pending = {
        partition: Restoration(partition, Store(shelf), old.position(partition.number))
        for partition, shelf in zip(partitions, shelves, strict=True)
    }
    for partition, restoration in pending.items():
        restoration.begin(earliest[partition], ends[partition])
    with closing(read_between(broker, earliest, ends, _POLL_RECORDS)) as fetches:
        for fetched in fetches:
            if not ((restoration := pending[fetched.partition]).done or restoration.problem):
                restoration.read(fetched)
            if sum(each.store.cached_bytes for each in pending.values()) > BUFFER_BYTES:
                for each in pending.values():
                    each.store.write_back()
            on_progress("changelog records read", sum(each.records for each in pending.values()))
    for partition, restoration in pending.items():
        if restoration.problem:
            on_loss(f"{partition} {restoration.problem}")
            restoration.store.clear()
        restoration.store.write_back()
    return shelves


def merged(node: NodePlan, sources: Sequence[Entries]) -> Iterator[tuple[bytes, bytes]]:
    """Each source is in order. Raises `DefinitionError` if two have one entry, as either would be lost."""
    last = None
    for pair in heapq.merge(*sources):
        if pair[0] == last and not is_tally(node, last):
            key = key_reader(node)(last)
            whose = (
                "records without a key have"
                if key is None
                else f"key {key.decode(errors='replace')!r:.80} has"
            )
            raise DefinitionError(
                f'node "{node.name}": {whose} state in two partitions, which we cannot add up; '
                "run `streamproc state export`, make one line of the two, and import that"
            )
        last = pair[0]
        yield pair


def entries_on(scratch: Scratch, shelf: LocalCopy) -> Entries:
    return scratch.read(shelf, DATA_START, DATA_END)


class ChangelogWriter:
    """Fills a new changelog. `positions` are what its partitions' checkpoints have to say."""

    def __init__(self, producer: Producer, node: NodePlan, partitions: int, record_limit: int) -> None:
        self._producer = producer
        self._node = node
        self._record_limit = record_limit
        self._buffered: list[Changes] = [{} for _ in range(partitions)]
        self.positions = [Position.fresh() for _ in range(partitions)]
        self.entries = 0

    def write(self, entries: Entries, on_progress: OnProgress) -> None:
        key_of, buffered, size = key_reader(self._node), self._buffered, 0
        is_join, largest = self._node.node.kind == "join", self._record_limit - chunks.OVERHEAD
        failed_rows: Counter[int] = Counter()
        for entry, value in entries:
            if is_join and entry == FAILED_ROWS:
                continue
            number = place_of(key_of(entry), len(buffered))
            buffered[number][entry] = value
            if is_join and entry.startswith(FAILED_ROW):
                failed_rows[number] += 1
            if (length := len(entry) + len(value)) > largest:
                raise DefinitionError(
                    f'node "{self._node.name}": key {key_of(entry)!r:.80} has {length:,} bytes of state, '
                    f"and the limit is {largest:,}"
                )
            if (size := size + length + ENTRY_OVERHEAD) > BUFFER_BYTES:
                self._flush(on_progress)
                size = 0
        for number, count in failed_rows.items():
            buffered[number][FAILED_ROWS] = count.to_bytes(8)
        self._flush(on_progress)

    def _flush(self, on_progress: OnProgress) -> None:
        for number, (changes, position) in enumerate(zip(self._buffered, self.positions, strict=True)):
            head = chunks.Head(position.history, position.last + 1)
            rows = [(record, None, 0, None) for record in chunks.pack(changes, head, self._record_limit)]
            self._producer.write(self._node.layout.changelog_topic, rows, number)
            position.last += len(rows)
            position.live_bytes += size_of(changes)
            self.entries += len(changes)
            changes.clear()
        self._producer.commit()
        on_progress("entries of state written", self.entries)
