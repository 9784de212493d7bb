"""The system log: warnings before memory, disk or file descriptors run out, and taking all of the last."""

import errno
import logging
import os
import resource
import shutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Final, NamedTuple

from streamproc.telemetry.logs import SYSTEM

log = logging.getLogger(SYSTEM)

LOW_SHARE: Final = 0.1
AMPLE_BYTES: Final = 2 << 30  # With this much left, nothing is low, however large the whole.
MORE_DESCRIPTORS: Final = (
    "raise its limit on open files (ulimit -n, LimitNOFILE= or docker's --ulimit nofile)"
)
_REMIND_SECONDS: Final = 300
# Some programs walk over every possible descriptor as they start, and a step's children inherit the limit.
_DESCRIPTOR_LIMITS: Final = 65_536, 10_240  # The second is the most that macOS always grants.


class Room(NamedTuple):
    free: int
    total: int

    @property
    def is_low(self) -> bool:
        return self.free < min(self.total * LOW_SHARE, AMPLE_BYTES)

    def __str__(self) -> str:
        return f"{self.free / 2**20:,.1f} MiB of {self.total / 2**20:,.1f} MiB"


def disk_room(folder: Path) -> Room:
    """Of the disk that the folder is on, or will be."""
    usage = shutil.disk_usage(next(each for each in (folder, *folder.parents) if each.exists()))
    return Room(usage.free, usage.total)


def memory_room(root: Path = Path("/")) -> Room | None:
    """The tighter of the container's limit and the machine's memory. Only Linux tells."""
    rooms = []
    with suppress(OSError):
        machine = _figures(root / "proc/meminfo")
        rooms.append(Room(machine["MemAvailable:"] * 1024, machine["MemTotal:"] * 1024))
    with suppress(OSError, ValueError):  # With no limit the file says "max".
        group = root / "sys/fs/cgroup"
        limit, used = (int((group / name).read_text()) for name in ("memory.max", "memory.current"))
        rooms.append(Room(limit - used + _figures(group / "memory.stat")["inactive_file"], limit))
    return min(rooms, default=None)


def raise_descriptor_limit() -> None:
    """The soft limit is often 1,024, and each Kafka client takes several descriptors for each broker."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in _DESCRIPTOR_LIMITS:
        with suppress(OSError, ValueError):
            if 0 <= soft < (limit := wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)):
                resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
            return


def descriptor_room() -> Room | None:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    try:
        return Room(limit - len(os.listdir("/dev/fd")), limit) if limit > 0 else None
    except OSError as error:  # Counting takes one.
        return Room(0, limit) if error.errno == errno.EMFILE else None


class Shortages:
    """Warns when one begins, and again every few minutes while it lasts."""

    def __init__(self, folders: Collection[Path], root: Path = Path("/")) -> None:
        self._folders = folders
        self._root = root
        self._warned_at: dict[str, float] = {}

    def check(self, now: float) -> None:
        low = dict(self._find())
        for what in self._warned_at.keys() - low.keys():
            del self._warned_at[what]
            log.info("%s is no longer low", what)
        for what, advice in low.items():
            if what not in self._warned_at or now - self._warned_at[what] >= _REMIND_SECONDS:
                self._warned_at[what] = now
                log.warning("%s is low: %s", what, advice)

    def _find(self) -> Iterator[tuple[str, str]]:
        if (memory := memory_room(self._root)) and memory.is_low:
            yield "memory", f"{memory} left; give the worker more, or lower max_buffer_bytes and concurrency"
        if (descriptors := descriptor_room()) and descriptors.is_low:
            left = f"{descriptors.free} of {descriptors.total} left"
            yield "the number of file descriptors", f"{left}, and connections need them; {MORE_DESCRIPTORS}"
        for folder in self._folders:
            with suppress(OSError):
                if (disk := disk_room(folder)).is_low:
                    yield f"disk space for {folder}", f"{disk} left; the worker stops when it is full"


def _figures(path: Path) -> dict[str, int]:
    return {name: int(figure) for name, figure, *_ in map(str.split, path.read_text().splitlines())}
