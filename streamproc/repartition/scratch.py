"""Sorted entries on disk, so that a move takes the same memory whatever it moves."""

import shutil
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Final

from streamproc.runtime.state.local import LocalCopy, LocalState
from streamproc.runtime.state.store import ENTRY_OVERHEAD
from streamproc.windows.layout import Changes

Entries = Iterable[tuple[bytes, bytes]]

BUFFER_BYTES: Final = 16 << 20
_LONGEST_PAGE: Final = 2000


class Scratch:
    """Numbered shelves of entries. What a killed command has left in the folder is thrown away."""

    def __init__(self, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        self._folder = folder / uuid.uuid4().hex  # A command that was fenced may yet remove its own.
        self._state = LocalState(self._folder)
        self._shelves = 0

    def shelf(self, entries: Entries = ()) -> LocalCopy:
        shelf, self._shelves = LocalCopy(self._state, self._shelves), self._shelves + 1
        buffered: Changes = {}
        size = 0
        for key, value in entries:
            buffered[key] = value
            if (size := size + len(key) + len(value) + ENTRY_OVERHEAD) > BUFFER_BYTES:
                shelf.write(buffered)
                buffered, size = {}, 0
        if buffered:
            shelf.write(buffered)
        return shelf

    def read(self, shelf: LocalCopy, start: bytes, stop: bytes) -> Iterator[tuple[bytes, bytes]]:
        """In order. All shelves may be read side by side, so each takes only its share of the memory."""
        limit = 1
        while shelf.exists and (page := shelf.scan(start, stop, limit)):
            yield from page
            start = page[-1][0] + b"\0"
            size = sum([len(key) + len(value) for key, value in page]) / len(page) + ENTRY_OVERHEAD
            limit = max(min(2 * limit, _LONGEST_PAGE, int(BUFFER_BYTES / self._shelves / size)), 1)

    def close(self) -> None:
        try:
            self._state.close()
        finally:
            shutil.rmtree(self._folder, ignore_errors=True)
