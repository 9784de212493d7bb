"""Files in memory, in place of RocksDB and a sink's file. They can fill up, and forget the last writes."""

import errno
from dataclasses import dataclass, field
from pathlib import Path

from simulator.world.process import Process
from streamproc.connectors.appending import Locked
from streamproc.runtime.state.disk import Shortage
from streamproc.windows.layout import Changes
from streamproc.windows.values import StateError


@dataclass
class Disks:
    """What outlasts the workers' processes."""

    # For each store, its content after each write since it was last closed. A damaged one has none.
    stores: dict[Path, list[Changes]] = field(default_factory=dict)
    files: dict[Path, bytearray] = field(default_factory=dict)
    locks: dict[Path, Process] = field(default_factory=dict)


class StateDisk:
    """Only its folder is real, since the engine looks for that and deletes it."""

    def __init__(self, disks: Disks, process: Process, folder: Path) -> None:
        process.step("opening state")
        if not folder.exists():
            folder.mkdir(parents=True)
            disks.stores[folder] = [{}]
        self._process = process
        self._versions = disks.stores[folder]
        self._closed = False
        if not self._versions:
            raise StateError("local state is damaged")
        process.at_death.append(self._forget_some)

    def get(self, key: bytes) -> bytes:
        return self._content.get(key, b"")

    def scan(self, start: bytes, stop: bytes, limit: int) -> list[tuple[bytes, bytes]]:
        return sorted(entry for entry in self._content.items() if start <= entry[0] < stop)[:limit]

    def write(self, changes: Changes, prefix: bytes) -> None:
        self._process.step("writing state")
        if self._process.disk_full:
            raise Shortage("local state failed: No space left on device")
        content = self._content | {prefix + key: value for key, value in changes.items()}
        self._versions.append({key: value for key, value in content.items() if value})

    def delete(self, start: bytes, stop: bytes) -> None:
        self.write({key: b"" for key in self._content if start <= key < stop}, b"")

    def flush(self) -> None:
        self._versions[:] = [self._content]

    def close(self) -> None:
        if not self._closed:
            self.flush()
        self._closed = True

    @property
    def _content(self) -> Changes:
        if self._closed or not self._process.alive:
            raise StateError("local state is closed")
        return self._versions[-1]

    def _forget_some(self) -> None:
        if not self._closed:
            self._versions[:] = [self._process.scheduler.chance.choice(self._versions)]


class SinkFile:
    """Every worker sees the same one. Its lock ends with the process."""

    def __init__(self, disks: Disks, process: Process, path: Path) -> None:
        process.step("locking the file")
        if (holder := disks.locks.get(path)) and holder.alive:
            raise Locked(f"{holder.name} has {path}")
        disks.locks[path] = self._process = process
        self._disks = disks
        self._path = path
        self._content = disks.files.setdefault(path, bytearray())

    @property
    def length(self) -> int:
        return len(self._content)

    def cut(self, length: int) -> None:
        self._process.step("cutting the file")
        assert length <= self.length, f"{self._path} has lost what was committed"
        del self._content[length:]

    def append(self, data: bytes) -> None:
        self._content += data[: len(data) // 2] if self._process.alive else b""
        self._process.step("writing the file")
        if data and self._process.disk_full:
            raise OSError(errno.ENOSPC, "No space left on device")
        self._content += data[len(data) // 2 :]

    def close(self) -> None:
        if self._process.alive:
            del self._disks.locks[self._path]
