"""Parks values in temporary files, which have no name and so end with the process.

Only this process can reach them, and it reads back only what it wrote. That is why pickle is safe here.
"""

import io
import os
import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterable
from typing import Any, Final, Generic, TypeVar

from streamproc.model.copies import is_never_copied

T = TypeVar("T")

_FILE_BYTES: Final = 64 << 20


class _File:
    """Many share one, so that descriptors do not run out. It goes when the last of them does."""

    def __init__(self) -> None:
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, file.close)
        self.descriptor = file.fileno()
        self.length = 0


class _Space:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._current: weakref.ref[_File] | None = None

    def reserve(self, length: int) -> tuple[_File, int]:
        with self._lock:
            file = self._current() if self._current else None
            if file is None or file.length >= _FILE_BYTES:
                self._current = weakref.ref(file := _File())
            file.length += length
            return file, file.length - length


_SPACE: Final = _Space()


class Parked(Generic[T]):
    """A value on disk. Handles, classes and the `shared` objects in it stay in memory, and stay themselves.

    Making one raises `OSError` for the disk, and `pickle.PickleError` for a value that cannot come back.
    """

    def __init__(self, value: T, shared: Iterable[object] = (), proven: set[type] | None = None) -> None:
        """`proven` has the classes that have come back before, and gains this value's."""
        pickler = _Pickler(buffer := io.BytesIO(), shared)
        self._kept = pickler.kept
        try:
            pickler.dump(value)
            if not pickler.kinds <= (proven or set()):
                self._unpickle(buffer.getvalue())
        except Exception as error:
            raise pickle.PickleError from error
        if proven is not None:
            proven |= pickler.kinds
        self.length = len(data := buffer.getbuffer())
        self._file, self._start = _SPACE.reserve(self.length)
        written = 0
        while written < self.length:
            written += os.pwrite(self._file.descriptor, data[written:], self._start + written)

    def load(self) -> T:
        """A new copy each time."""
        return self._unpickle(os.pread(self._file.descriptor, self.length, self._start))

    def _unpickle(self, data: bytes) -> T:
        unpickler = _Unpickler(io.BytesIO(data))
        unpickler.kept = self._kept
        value: T = unpickler.load()
        return value


def _kept(number: int) -> None:
    """Stands in a pickle for an object that stays in memory. It is never called."""


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, shared: Iterable[object]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._shared = set(map(id, shared))
        self.kept: list[object] = []
        self.kinds: set[type] = set()

    def reducer_override(self, value: Any) -> Any:
        """Pickle asks this only about what is not of a plain built-in type."""
        if value is _kept:
            return NotImplemented
        if id(value) in self._shared or is_never_copied(value):
            self.kept.append(value)
            return _kept, (len(self.kept) - 1,)
        self.kinds.add(type(value))
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    kept: list[object]

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _kept.__name__):
            return self.kept.__getitem__
        return super().find_class(module, name)
