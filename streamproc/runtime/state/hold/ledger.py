"""The held keys and parked items of one store. Only the task's loop calls it."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Final

from streamproc.metadata.held_keys import Figures
from streamproc.model.envelope import seal, unseal
from streamproc.model.identity import Release, Released
from streamproc.runtime.state.store import Store, size_of
from streamproc.windows.held_keys import HOLDS, HOLDS_END, Hold, ParkedItem, parked_entry, parts_of
from streamproc.windows.layout import ABSENT, Changes

_MOST_KNOWN = 2000  # Keys whose holds are kept in memory. With more, each item costs a look into the store.
_KNOWN_KEY_BYTES: Final = 1000
_SURVEY_SLICE: Final = 20_000


class Ledger:
    """The store has it all. Memory has the figures, some of the holds, and some keys that can go on."""

    def __init__(self, store: Store, entry_limit: int) -> None:
        self._store = store
        self._entry_limit = entry_limit
        self._survey_from: bytes | None = HOLDS
        self._search_from = HOLDS
        self._free = 0  # Keys that wait for nothing, and have parked items.
        self._idle = 0  # Those of them that have none on their way.
        self._releases: dict[bytes, Release] = {}  # Those whose items are on their way.
        self._next: dict[bytes, None] = {}  # Some that have yet to be, in turn.
        self.known: dict[bytes, Hold] = {}
        self.retrying: dict[bytes, None] = {}  # The replay window bounds these.
        self.keys = self.held_keys = self.parked = 0
        self.uncommitted_bytes = 0  # Of the items that were parked since the last commit.

    @property
    def figures(self) -> Figures:
        return Figures(self.held_keys, self.parked, self._free + len(self.retrying))

    @property
    def surveyed(self) -> bool:
        return self._survey_from is None

    @property
    def knows_all(self) -> bool:
        return len(self.known) == self.keys

    @property
    def can_release(self) -> bool:
        return self._idle > 0

    def survey(self) -> None:
        """Count the next slice of the holds that the store came with."""
        assert self._survey_from is not None
        found = list(islice(self._store.scan(self._survey_from, HOLDS_END), _SURVEY_SLICE))
        for entry, stored in found:
            self._enter(entry[len(HOLDS) :], Hold.unpack(stored))
        self._survey_from = found[-1][0] + b"\0" if len(found) == _SURVEY_SLICE else None

    def hold_of(self, key: bytes | None) -> Hold | None:
        if key is None:
            return None
        if (hold := self.known.get(key)) or self.knows_all:
            return hold
        stored = self._store.get(HOLDS + key)
        return Hold.unpack(stored) if stored else None

    def park(self, key: bytes, items: list[ParkedItem]) -> None:
        hold = self._leave(key)
        changes: Changes = {}
        for number, item in enumerate(items, hold.end):
            changes |= item.entries(number, self._entry_limit)
        self._store.update(changes)
        self.uncommitted_bytes += size_of(changes)
        hold.end += len(items)
        hold.parked += len(items)
        self._write(key, hold)

    def wait_for(self, key: bytes, item: str, *, letter: bool) -> None:
        """What was being released goes back to waiting."""
        hold = self._leave(key)
        if not letter:
            hold.retrying = hold.retrying or item
        elif item not in hold.letters:
            hold.letters.append(item)
        if letter and hold.retrying == item:
            hold.retrying = None
        self.withdraw(key)
        self._write(key, hold)

    def stop_waiting_for(self, key: bytes, item: str) -> None:
        hold = self._leave(key)
        hold.letters = [each for each in hold.letters if each != item]
        if hold.retrying == item:
            hold.retrying = None
        self._write(key, hold)

    def withdraw(self, key: bytes) -> None:
        """The key's released items that have yet to start stay parked, and will be taken again."""
        if release := self._releases.get(key):
            release.withdrawn = True

    def take(self, most: int, most_bytes: int) -> list[Released]:
        """The first items of keys that wait for nothing. A key gets no more until those have come back."""
        if not self._next:
            self._search()
        taken: list[Released] = []
        share = max(most // max(len(self._next), 1), 1)
        for key in list(self._next):
            if len(taken) >= most or most_bytes <= 0:
                break
            del self._next[key]
            self._idle -= 1
            release = self._releases[key] = Release()
            for message in islice(self._parked(key, release), share):
                taken.append(message)
                release.left += 1
                if (most_bytes := most_bytes - message.weight) <= 0:
                    break
        return taken

    def come_back(self, messages: Sequence[Released], *, settled: bool) -> None:
        """Of one key. Unless they have settled, they stay parked."""
        key, release = messages[0].held_key, messages[0].release
        hold = self._leave(key)
        release.left -= len(messages)
        if not release.left:
            del self._releases[key]
        if settled:
            self._store.update({entry: ABSENT for message in messages for entry in message.entries})
            hold.parked -= len(messages)
            while hold.first < hold.end and not self._store.get(parked_entry(key, hold.first)):
                hold.first += 1
        self._write(key, hold)

    def _parked(self, key: bytes, release: Release) -> Iterator[Released]:
        hold = self.hold_of(key)
        assert hold
        for number in range(hold.first, hold.end):
            if parts := dict(parts_of(self._store, key, number)):
                (value, _, timestamp, headers), origin = ParkedItem.of(key, parts)
                envelope, headers = unseal(headers)
                row = value, key, timestamp, seal(envelope | {"moved": origin._asdict()}, headers)
                yield Released(key, row, origin, release, list(parts), sum(map(len, parts.values())))

    def _search(self) -> None:
        """For keys that memory had no room for. It goes round the store, a slice at a time."""
        start, self._search_from = self._search_from, HOLDS
        for count, (entry, stored) in enumerate(self._store.scan(start, HOLDS_END)):
            if count == _SURVEY_SLICE or len(self._next) >= _MOST_KNOWN:
                self._search_from = entry
                return
            if not Hold.unpack(stored).waits and (key := entry[len(HOLDS) :]) not in self._releases:
                self._next[key] = None

    def _leave(self, key: bytes) -> Hold:
        """Take the key out of the figures, for a change that ends with `_write`."""
        if (hold := self.hold_of(key)) is None:
            return Hold()
        self.keys -= 1
        self.parked -= hold.parked
        self.held_keys -= bool(hold.letters)
        self._free -= not hold.waits
        self._idle -= not (hold.waits or key in self._releases)
        return hold

    def _write(self, key: bytes, hold: Hold) -> None:
        self._store.put(HOLDS + key, stored := hold.pack())
        if stored:
            return self._enter(key, hold)
        for each in self.known, self.retrying, self._next:
            each.pop(key, None)
        return None

    def _enter(self, key: bytes, hold: Hold) -> None:
        self.keys += 1
        self.parked += hold.parked
        self.held_keys += bool(hold.letters)
        if len(self.known) < _MOST_KNOWN and len(key) <= _KNOWN_KEY_BYTES:
            self.known[key] = hold
        if hold.retrying and not hold.letters:
            self.retrying[key] = None
        else:
            self.retrying.pop(key, None)
        if hold.waits:
            self._next.pop(key, None)
        else:
            self._free += 1
            self._idle += key not in self._releases
            if key not in self._releases and len(self._next) < _MOST_KNOWN:
                self._next[key] = None
