"""What one store has that falls due: by the watermark, or by the clock."""

from bisect import bisect_left
from typing import Final

from streamproc.runtime.state.store import Store
from streamproc.windows.layout import ALARM, DEADLINE, WINDOW, Changes, pack_time, time_of

NO_TIME: Final = 2**64 - 1  # After every entry's.


class Agenda:
    """An index is all entries that begin with one letter and then a time. Only the task's loop calls it."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.taken: set[bytes] = set()  # These are on their way as items.
        # Before an index's cursor lie only those, and deletions, which are slow to pass over.
        self._cursors = {index[0]: index for index in (WINDOW, DEADLINE, ALARM)}
        for index in WINDOW, DEADLINE, ALARM:
            self.take(index, -1, 0, 0)

    def apply(self, changes: Changes) -> None:
        """Every change that may add an entry to an index has to come this way."""
        self.store.update(changes)
        cursors = self._cursors
        for entry, value in changes.items():
            if value and entry < cursors.get(entry[0], b""):
                cursors[entry[0]] = entry

    def next_time(self, index: bytes) -> int:
        """Nothing is to be taken before this time. The entry that had it may have gone since."""
        return time_of(self._cursors[index[0]])

    def first_unsettled(self, index: bytes) -> int:
        taken = min((entry for entry in self.taken if entry[0] == index[0]), default=None)
        return self.next_time(index) if taken is None else min(time_of(taken), self.next_time(index))

    def last_time(self, index: bytes) -> int:
        """Or -1. The store cannot be read backwards, so this halves the span."""
        first, stop = self.next_time(index), index + pack_time(NO_TIME)
        if first == NO_TIME or not any(self.store.scan(index + pack_time(first), stop)):
            return -1
        beyond = bisect_left(
            range(first, 2**62),
            True,
            key=lambda time: not any(self.store.scan(index + pack_time(time), stop)),
        )
        return first + beyond - 1

    def take(self, index: bytes, until: int, most: int, most_bytes: int) -> list[tuple[bytes, bytes]]:
        """The next entries that are due by that time, with their values."""
        found: list[tuple[bytes, bytes]] = []
        stop, not_due, weight = index + pack_time(NO_TIME), index + pack_time(until + 1), 0
        for entry, stored in self.store.scan(self._cursors[index[0]], stop):
            if entry >= not_due or len(found) >= most or weight > most_bytes:
                stop = entry
                break
            if entry not in self.taken:
                self.taken.add(entry)
                found.append((entry, stored))
                weight += len(entry) + len(stored)
        self._cursors[index[0]] = stop
        return found
