"""What a worker tells `status` and the console, through the control topic."""

import os
import resource
import shutil
import socket
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from streamproc.runtime.core.services import Services
from streamproc.runtime.task.stream_task import StreamTask


def worker_name(services: Services) -> str:
    return f"{services.worker_id}.{services.settings.process}"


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


def describe_breakers(services: Services, tasks: Collection[StreamTask]) -> dict[str, dict[str, bool]]:
    """Whether an operator's orders reach each breaker here, and whether one holds it."""
    circuits = [each.gate.circuit for task in tasks for each in task.processors if each.gate.circuit]
    has_store = bool(circuits and services.fleet.store)
    shared = has_store and services.fleet.connected
    return {
        each.settings.name: {"has_store": has_store, "shared": shared, "forced": each.forced}
        for each in circuits
    }


def memory_bytes() -> int:
    """Resident now, or where there is no /proc, at its peak."""
    with suppress(OSError):
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
