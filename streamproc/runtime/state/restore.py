"""Bringing stores up to their checkpoints, a little at a time, so that the node goes on polling."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Final

from streamproc.broker.interface import Broker, Fetched, OffsetOutOfRange, Reader
from streamproc.metadata import chunks
from streamproc.metadata.changelog_position import Position
from streamproc.model.records import Partition
from streamproc.model.side_thread import SideThread
from streamproc.runtime.state.changelog import local_position, write_back
from streamproc.runtime.state.store import Store

_RECORDS_PER_POLL: Final = 16


class Restoration:
    """One partition on its way from what the disk has to what the checkpoint says."""

    def __init__(self, partition: Partition, store: Store, checkpoint: Position | None) -> None:
        self.partition = partition
        self.position = checkpoint or Position.fresh()
        self.store = store
        self._reached = _reuse_or_clear(store, self.position)
        self.offset: int | None = None  # The next to read, once the log's bounds are known.
        self.problem: str | None = None
        self.damaged = False  # The disk has everything, but the log no longer does.
        self.done = False
        self._start = self._reached
        self.end = 0

    @property
    def records(self) -> int:
        """How many have been read into the store."""
        return self._reached - self._start

    @property
    def share(self) -> float:
        return self.records / max(self.position.last - self._start, 1)

    def begin(self, earliest: int, end: int) -> None:
        self.offset, self.end = earliest, end
        if self.position.last and self._reached == self.position.last:
            self.damaged = not earliest <= self.position.first_offset < end or end - earliest < self._length()
            self.done = True
        elif earliest == end:
            self._ended()

    def read(self, fetched: Fetched) -> None:
        for message in fetched.messages:
            record = message.value()
            if not record or not (head := chunks.head_of(record)):
                continue
            if not self.position.last:
                self.problem = "holds state, but the checkpoint that goes with it is gone"
                return
            if head.history != self.position.history or head.number <= self._reached:
                continue
            if head.number > self._reached + 1:
                self._report_gap(head.number - 1)
                return
            self.store.load(chunks.unpack(record))
            self._reached = head.number
            if self._reached == self.position.last:
                self.done = True
                return
        self.offset = fetched.end
        # Not `caught_up`: a dead worker's open transaction can hide records that are committed.
        if fetched.end >= self.end:
            self._ended()

    def write_back(self) -> None:
        if self.records:
            write_back(self.store, chunks.Head(self.position.history, self._reached))

    def _length(self) -> int:
        return self.position.last - self.position.first + 1

    def _ended(self) -> None:
        if self.position.last:
            self._report_gap(self.position.last)
        else:
            self.done = True

    def _report_gap(self, until: int) -> None:
        self.problem = (
            f"has a gap: records {self._reached + 1} to {until} of {self.position.last} are missing,"
            " so the state cannot be restored"
        )


def _reuse_or_clear(store: Store, checkpoint: Position) -> int:
    """Empties the store unless the log leads on from there. Returns the last record that it need not read."""
    local = local_position(store)
    if (
        local
        and local.history == checkpoint.history
        and checkpoint.first - 1 <= local.number <= checkpoint.last
    ):
        return local.number
    store.clear()
    return checkpoint.first - 1


class Restorer:
    """Feeds all of a node's restorations from one reader. It asks for the logs' bounds on `admin`."""

    def __init__(self, broker: Broker, admin: SideThread) -> None:
        self.pending: dict[Partition, Restoration] = {}
        self._broker = broker
        self._admin = admin
        self._reader: Reader | None = None
        self._bounds: Future[list[tuple[Restoration, int, int]]] | None = None

    @property
    def waiting(self) -> bool:
        """Whether `advance` can do nothing until the broker has answered."""
        return self._bounds is not None and not self._bounds.done()

    def add(self, restoration: Restoration) -> None:
        self.pending[restoration.partition] = restoration
        self._close_reader()

    def cancel(self, partition: Partition) -> None:
        if restoration := self.pending.pop(partition, None):
            self._close_reader()
            restoration.store.close()

    def advance(self) -> Iterator[Restoration]:
        """Read a little, and give up those that are done or have a problem. Raises `BrokerUnavailable`."""
        if self._bounds is not None:
            if self._bounds.done():
                answer, self._bounds = self._bounds, None
                for restoration, earliest, end in answer.result():
                    restoration.begin(earliest, end)
        elif new := [each for each in self.pending.values() if each.offset is None]:
            self._bounds = self._admin.submit(partial(self._find_bounds, new))
        elif self.pending:
            self._read()
        for restoration in [each for each in self.pending.values() if each.done or each.problem]:
            del self.pending[restoration.partition]
            if not self.pending:
                self._close_reader()
            yield restoration

    def _find_bounds(self, restorations: Sequence[Restoration]) -> list[tuple[Restoration, int, int]]:
        """By restoration, as a partition that went and came back meanwhile may have a later end."""
        partitions = [each.partition for each in restorations]
        earliest, end = self._broker.offsets(partitions, "earliest"), self._broker.offsets(partitions, "end")
        return [(each, earliest[each.partition], end[each.partition]) for each in restorations]

    def _read(self) -> None:
        if self._reader is None:
            positions = {partition: each.offset or 0 for partition, each in self.pending.items()}
            self._reader = self._broker.reader(positions)
        try:
            for fetched in self._reader.poll(_RECORDS_PER_POLL, 0.005):
                restoration = self.pending.get(fetched.partition)
                if restoration and not restoration.done and not restoration.problem:
                    restoration.read(fetched)
        except OffsetOutOfRange as error:  # Purged under us. The numbers will tell whether it mattered.
            if error.partition in self.pending:
                self.pending[error.partition].offset = None
            self._close_reader()

    def _close_reader(self) -> None:
        if self._reader:
            self._reader.close()
            self._reader = None
