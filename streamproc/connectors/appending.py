"""A file that one worker at a time appends to, and that can be cut back to what was committed."""

import fcntl
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from streamproc.model.errors import StreamprocError, Transient


class Locked(Transient):
    """Another process has the file."""


class AppendedFile:
    def __init__(self, path: Path) -> None:
        """Open and lock it. Raises `Locked`."""
        self._path = path.resolve()
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._file = _locked(self._path)
        self.length = os.fstat(self._file.fileno()).st_size
        _sync_folder(self._path)

    def lines(self) -> Iterator[bytes]:
        with self._path.open("rb") as file:
            yield from file

    def cut(self, length: int) -> None:
        if self.length < length:
            found = f"has {self.length:,} bytes" if self.length else "is missing or empty"
            raise self._not_ours(f"{found}, and {length:,} bytes were committed")
        if length and os.pread(self._file.fileno(), 1, length - 1) != b"\n":
            raise self._not_ours("has been edited: no row ends where the last committed one did")
        self._file.truncate(length)
        self.length = length

    def append(self, data: bytes) -> None:
        self._check_untouched()
        self._file.write(data)
        _sync(self._file)
        self.length += len(data)

    def replace(self, content: Iterable[bytes]) -> None:
        """Swap in new content, all of it or none, and hold the lock throughout."""
        self._check_untouched()
        draft = self._path.with_name(f".{self._path.name}.new")
        old, self._file = self._file, _locked(draft)
        with old:
            self._file.truncate(0)
            self._file.writelines(content)
            _sync(self._file)
            shutil.copymode(self._path, draft)
            draft.replace(self._path)
            _sync_folder(self._path)
        self.length = os.fstat(self._file.fileno()).st_size

    def close(self) -> None:
        self._file.close()

    def _check_untouched(self) -> None:
        """Writes to a deleted file succeed, and would be counted as stored."""
        opened = os.fstat(self._file.fileno())
        in_place = self._path.exists() and os.path.samestat(opened, self._path.stat())
        if not in_place or opened.st_size != self.length:
            raise self._not_ours("was moved, deleted or changed while the sink had it open")

    def _not_ours(self, finding: str) -> StreamprocError:
        return StreamprocError(
            f"{self._path} {finding}; put it back as it was (every worker has to see the same file), "
            "or move it away and run once with --accept-data-loss, which begins a new one"
        )


def _locked(path: Path) -> BinaryIO:
    file = path.open("a+b")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # Its holder may have replaced the file between our opening it and locking it.
        if os.path.samestat(os.fstat(file.fileno()), path.stat()):
            return file
    except BlockingIOError:
        pass
    file.close()
    raise Locked(f"{path} is locked by another sink or worker")


def _sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def _sync_folder(path: Path) -> None:
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
