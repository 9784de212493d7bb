"""Writing a partition's changes to its changelog, and keeping that log short.

The topic is not compacted: compaction leaves gaps, and then a loss could not be told from one of those.
Instead, once the log is much larger than the state, a sweep copies the live entries forward, some with
each commit. When it has passed the last key, everything before its start is redundant and is purged.
"""

import logging
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Final

from streamproc.broker.interface import Broker, BrokerError
from streamproc.metadata import chunks
from streamproc.metadata.changelog_position import Position
from streamproc.model.errors import NewerFormat
from streamproc.model.records import Partition, Row
from streamproc.model.side_thread import SideThread
from streamproc.runtime.state.store import Store, size_of
from streamproc.windows.layout import ABSENT, DATA_END, DATA_START, LOCAL_POSITION, SWEEP_CURSOR, Changes

log = logging.getLogger("streamproc.state")

SWEEP_AFTER_BYTES: Final = 16 << 20
SWEEP_SLICE_BYTES: Final = 256 << 10


class Changelog:
    """Its calls to the broker go to `admin`: one may take 30 s, and a transaction times out after 10."""

    def __init__(
        self,
        broker: Broker,
        admin: SideThread,
        partition: Partition,
        store: Store,
        position: Position,
        max_record_bytes: int,
    ) -> None:
        self.partition = partition
        self.store = store
        self.position = position
        self._broker = broker
        self._admin = admin
        self._end: Future[dict[Partition, int]] | None = None  # Asked for once a sweep is due.
        self._changed_while_due = 0  # Bytes, which the sweep's first slice makes up for.
        self._max_record_bytes = max_record_bytes
        self._committed = replace(position)
        self._damaged = False

    @property
    def behind(self) -> bool:
        """Whether there is something to write. A sweep that is due begins even if the input goes quiet."""
        return self.store.changed or self._damaged or self._end is not None

    def rewrite(self, end: int) -> None:
        """The log, which ends at that offset, has lost records that the store has: copy all forward."""
        self._begin_sweep(end)
        self._damaged = True

    def rows(self) -> list[Row]:
        """To be written in the transaction that commits `position`."""
        if not self.behind:
            return []
        position, changes = self.position, self.store.take_changes()
        changed_bytes = size_of(changes)
        position.logged_bytes += changed_bytes
        if not position.sweep_first and position.logged_bytes > SWEEP_AFTER_BYTES + 2 * position.live_bytes:
            changed_bytes = self._changed_while_due = self._changed_while_due + changed_bytes
            self._sweep_when_end_is_known()
        if position.sweep_first:
            # Twice as fast as the state can grow, so that the sweep ends.
            changes |= self._sweep(SWEEP_SLICE_BYTES + 2 * changed_bytes)
        head = chunks.Head(position.history, position.last + 1)
        records = list(chunks.pack(changes, head, self._max_record_bytes))
        position.last += len(records)
        return [(record, None, 0, None) for record in records]

    def committed(self) -> None:
        swept = self.position.first != self._committed.first
        self._committed = replace(self.position)
        if swept:
            self._admin.submit(partial(self._purge, self.position.first_offset))

    def write_back(self) -> None:
        """Move the cache to the disk, unless it holds something that is not known to be committed."""
        if self.position == self._committed and not self.store.changed and self.store.cached_bytes:
            write_back(self.store, chunks.Head(self.position.history, self.position.last))

    def _purge(self, before: int) -> None:
        try:
            self._broker.purge({self.partition: before})
        except BrokerError as error:
            log.warning("%s was not purged, and grows until the next try: %s", self.partition, error)

    def _sweep_when_end_is_known(self) -> None:
        """The answer is some commits old by then, which only leaves a few more records unpurged."""
        if self._end is None:
            self._end = self._admin.submit(partial(self._broker.offsets, [self.partition], "end"))
        elif self._end.done():
            answer, self._end, self._changed_while_due = self._end, None, 0
            with suppress(BrokerError):  # The next commit asks again.
                self._begin_sweep(answer.result()[self.partition])

    def _begin_sweep(self, offset: int) -> None:
        position = self.position
        position.sweep_first, position.sweep_offset = position.last + 1, offset
        position.logged_bytes = position.live_bytes = 0
        self.store.load({SWEEP_CURSOR: ABSENT})

    def _sweep(self, budget: int) -> Changes:
        copied: Changes = {}
        cursor, size = ABSENT, 0
        for key, value in self.store.scan(self.store.get(SWEEP_CURSOR) or DATA_START, DATA_END):
            if size >= budget:
                cursor = key
                break
            copied[key] = value
            size += len(key) + len(value)
        position = self.position
        position.live_bytes += size
        if not cursor:
            position.first, position.first_offset = position.sweep_first, position.sweep_offset
            position.sweep_first = position.sweep_offset = 0
            self._damaged = False
        self.store.load({SWEEP_CURSOR: cursor})
        return copied | {SWEEP_CURSOR: cursor}


def write_back(store: Store, reached: chunks.Head) -> None:
    store.load({LOCAL_POSITION: b"%d %d %d" % (chunks.VERSION, *reached)})
    store.write_back()


def local_position(store: Store) -> chunks.Head | None:
    """The last changelog record whose changes the disk has."""
    if not (stored := store.get(LOCAL_POSITION)):
        return None
    version, *reached = map(int, stored.split())
    if version > chunks.VERSION:
        raise NewerFormat("the local state", version, chunks.VERSION)
    return chunks.Head(*reached)
