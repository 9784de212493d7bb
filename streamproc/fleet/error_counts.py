"""One node's counts of rows and errors, for each of its partitions, whichever worker holds it."""

import threading
from collections.abc import Mapping
from typing import Any

import orjson

from streamproc.fleet.store import FORMAT, FleetStore
from streamproc.model.errors import NewerFormat

Count = Mapping[str, Any]  # As it is kept in the partition's checkpoint.


class ErrorCounts:
    """A partition's owner stores its totals, never increments, so a repeated or lost write does no harm."""

    def __init__(self, key: str, store: FleetStore | None) -> None:
        self._key = key
        self._store = store
        self._lock = threading.Lock()
        self._own: dict[str, Count] = {}
        self._leaving: set[str] = set()  # Still in `_own`, until their last count is stored.
        self._stored: dict[str, Count] = {}  # Only syncs touch it, and the fleet makes one at a time.
        # By partition. It is replaced and never changed, so the node's loop reads it without the lock.
        self.known: Mapping[str, Count] = {}

    def publish(self, partition: str, count: Count) -> None:
        """Only for committed rows: any others may be read again."""
        with self._lock:
            self._own[partition] = count
            self._leaving.discard(partition)
            self.known = {**self.known, partition: count}

    def leave(self, partition: str) -> None:
        """The partition's next owner speaks for it from now on."""
        with self._lock:
            self._leaving.add(partition)

    def sync(self) -> None:
        assert self._store
        with self._lock:
            news = {name: count for name, count in self._own.items() if count != self._stored.get(name)}
        encoded = {name: orjson.dumps({"format": FORMAT, **count}) for name, count in news.items()}
        answer = self._store.exchange_counts(self._key, encoded)
        self._stored = {name: self._decode(count) for name, count in answer.items()}
        with self._lock:
            self._own = {
                name: count
                for name, count in self._own.items()
                if name not in self._leaving or count != self._stored.get(name)
            }
            if (known := {**self.known, **self._stored, **self._own}) != self.known:
                self.known = known

    def go_alone(self) -> None:
        """The other partitions' counts stay as they were last seen."""

    def _decode(self, stored: bytes) -> Count:
        count: dict[str, Any] = orjson.loads(stored)
        if (found := count.pop("format")) > FORMAT:
            raise NewerFormat(f"the error count {self._key}", found, FORMAT)
        return count
