"""A node's local state: the copies of all its partitions, in one RocksDB.

A database for each partition would cost seven file descriptors and 2 MB each. In this one, a key begins
with its partition's number.
"""

import logging
import shutil
from collections.abc import Collection, Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Final

from streamproc.windows.layout import LOCAL_POSITION, Changes
from streamproc.windows.values import StateError

if TYPE_CHECKING:
    from streamproc.runtime.state.disk import Disk

log = logging.getLogger("streamproc.state")

FOLDER: Final = "v2"  # Version 1 had a database for each partition, in a folder named for its number.
KEPT_SECONDS = 3600.0  # How long a partition's copy waits for it to come back.

_NUMBER_BYTES: Final = 4
_AFTER_ALL: Final = b"\xff" * _NUMBER_BYTES
_CONVERTED_AT_ONCE: Final = 2000


class LocalState:
    """Only the task's loop calls it. Raises `StateError`. The database is made by the first write."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._disk: Disk | None = None
        self._away_since: dict[int, float] = {}
        self.numbers: set[int] = set()  # The partitions that have a copy.

    @classmethod
    def empty(cls, directory: Path) -> "LocalState":
        shutil.rmtree(directory, ignore_errors=True)
        return cls(directory)

    @property
    def disk(self) -> "Disk":
        self._disk = self._disk or _open(self._directory / FOLDER)
        return self._disk

    def open(self) -> Iterator[None]:
        """Finds the copies that are there, and converts those of version 1. Each step is brief."""
        if (self._directory / FOLDER).exists():
            try:
                start = _prefix(0)
                while found := self.disk.scan(start, _AFTER_ALL, 1):
                    self.numbers.add(number := int.from_bytes(found[0][0][:_NUMBER_BYTES], "big"))
                    start = _prefix(number + 1)
            except StateError as error:
                _give_up_on_damage(error)
                self.close()
                shutil.rmtree(self._directory / FOLDER)
        for folder in sorted(self._directory.glob("[0-9]*")):
            yield from self._convert(folder)

    def remove(self, number: int) -> None:
        if number in self.numbers:
            self.disk.delete(_prefix(number), _prefix(number + 1))
            self.numbers.remove(number)

    def remove_unused(self, owned: Collection[int], now: float) -> list[int]:
        """Removes and returns the copies of partitions that no call for `KEPT_SECONDS` has found owned."""
        self._away_since = {n: self._away_since.get(n, now) for n in self.numbers if n not in owned}
        unused = sorted(n for n, since in self._away_since.items() if now - since >= KEPT_SECONDS)
        for number in unused:
            self.remove(number)
        if unused:
            self.disk.flush()  # Compaction frees the space only of deletions that have reached a file.
        return unused

    def close(self) -> None:
        disk, self._disk, self.numbers = self._disk, None, set()
        if disk:
            disk.close()

    def _convert(self, folder: Path) -> Iterator[None]:
        copy, start = LocalCopy(self, int(folder.name)), b""
        copy.clear()
        try:
            with closing(_open(folder)) as old:
                while page := dict(old.scan(start, _AFTER_ALL, _CONVERTED_AT_ONCE)):
                    start = next(reversed(page)) + b"\0"
                    page.pop(LOCAL_POSITION, None)
                    copy.write(page)
                    yield
                # Last, because a copy that a crash has cut short must not pass for a whole one.
                copy.write({LOCAL_POSITION: old.get(LOCAL_POSITION)})
            self.disk.flush()
        except StateError as error:
            _give_up_on_damage(error)
        shutil.rmtree(folder)


class LocalCopy:
    """One partition's entries. Any thread may `get`, even after `close`: a step may outlive its partition."""

    def __init__(self, state: LocalState, number: int) -> None:
        self._state = state
        self._number = number
        self._prefix = _prefix(number)
        self._disk = state.disk if self.exists else None

    @property
    def exists(self) -> bool:
        return self._number in self._state.numbers

    def get(self, key: bytes) -> bytes:
        if (disk := self._disk) is None:
            raise StateError(f"the local state of partition {self._number} has been closed")
        return disk.get(self._prefix + key)

    def scan(self, start: bytes, stop: bytes, limit: int) -> list[tuple[bytes, bytes]]:
        found = self._state.disk.scan(self._prefix + start, self._prefix + stop, limit)
        return [(key[_NUMBER_BYTES:], value) for key, value in found]

    def write(self, changes: Changes) -> None:
        self._disk = self._state.disk
        self._state.numbers.add(self._number)
        self._disk.write(changes, self._prefix)

    def clear(self) -> None:
        self._state.remove(self._number)

    def close(self) -> None:
        self._disk = None


def _prefix(number: int) -> bytes:
    return number.to_bytes(_NUMBER_BYTES, "big")


def _open(directory: Path) -> "Disk":
    from streamproc.runtime.state.disk import Disk

    return Disk(directory)


def _give_up_on_damage(error: StateError) -> None:
    """Raises it again if the machine is short of something, and the files may well be sound."""
    from streamproc.runtime.state.disk import Shortage

    if isinstance(error, Shortage):
        raise error
    log.warning("restoring from the changelog, because %s", error)
