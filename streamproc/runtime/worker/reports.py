"""What a worker tells `status` and the console, through the control topic."""

import os
import resource
import shutil
import socket
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any


def describe_worker(nodes: Mapping[str, Mapping[str, Any]], folder: Path, now: float) -> dict[str, Any]:
    existing = next(each for each in (folder, *folder.parents) if each.exists())
    return {
        "time": now,
        "host": socket.gethostname(),
        "pid": os.getpid(),
        "memory_bytes": memory_bytes(),
        "disk_free_bytes": shutil.disk_usage(existing).free,
        "nodes": nodes,
    }


def memory_bytes() -> int:
    """Resident now, or where there is no /proc, at its peak."""
    with suppress(OSError):
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
