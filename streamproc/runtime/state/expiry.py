"""Deletes the state of keys that has outlived its time to live. Until then, reading hides it."""

from collections.abc import Callable
from itertools import islice
from typing import Final

from streamproc.runtime.core.context import NodeContext
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.core.seams import CommitHook
from streamproc.runtime.state.manager import StateManager
from streamproc.runtime.state.store import Store
from streamproc.windows.keyed import KeyedState
from streamproc.windows.layout import EXPIRIES_END, EXPIRY, Changes, pack_time

_SLICE: Final = 5000  # The keys to expire in one `run_once`.
_FIRST: Final = EXPIRY + pack_time(0)


class Expiry(CommitHook):
    """It goes by the clock, unless `event_time` says how far each partition number has come."""

    def __init__(
        self,
        node: NodeContext,
        manager: StateManager,
        logic: KeyedState,
        event_time: Callable[[int], int] | None = None,
    ) -> None:
        self._node = node
        self._manager = manager
        self._logic = logic
        self._event_time = event_time
        # For each partition that has anything to expire. Before these lie only deletions, slow to pass over.
        self._cursors: dict[int, bytes] = {}
        self._unfinished = False

    def assigned(self, partition: PartitionState) -> None:
        if self._logic.ttl is not None:
            self._cursors[partition.id.number] = _FIRST

    def dropped(self, partition: PartitionState, *, clean: bool) -> None:
        self._cursors.pop(partition.id.number, None)

    def written(self, number: int, changes: Changes) -> None:
        for entry in changes if self._logic.ttl is not None else ():
            if EXPIRY < entry < self._cursors.get(number, EXPIRIES_END):
                self._cursors[number] = entry

    def next_at(self) -> float | None:
        if self._event_time:
            return self._node.clock.now() if self._unfinished else None
        ready = (entry for number, entry in self._cursors.items() if number in self._manager.stores)
        return min((self._logic.due_at(entry) / 1000 for entry in ready), default=None)

    def tick(self, now: float, *, suspended: bool) -> None:
        self._unfinished = False
        for number, entry in list(self._cursors.items()):
            time = self._event_time(number) if self._event_time else round(now * 1000)
            if self._logic.due_at(entry) <= time and (store := self._manager.stores.get(number)):
                self._expire(number, store, time)
                if store.changed:
                    self._manager.partitions_of(number)[-1].request_commit()

    def _expire(self, number: int, store: Store, now: int) -> None:
        entries = store.scan(self._cursors.pop(number), EXPIRIES_END)
        for count, (entry, _) in enumerate(islice(entries, _SLICE + 1)):
            if self._logic.due_at(entry) > now or count == _SLICE:
                self._cursors[number] = entry
                self._unfinished |= count == _SLICE
                return
            self._logic.expire(entry, store, now)
