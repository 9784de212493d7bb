"""What a worker tells `status` and the console, through the control topic."""

import os
import resource
import shutil
import socket
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

from streamproc.metadata.dead_letters import clip
from streamproc.model.errors import describe
from streamproc.runtime.core.items import Item, Status
from streamproc.runtime.core.jobs import Attempt

if TYPE_CHECKING:
    from streamproc.runtime.task.stream_task import StreamTask

_ITEMS_SHOWN: Final = 20
_TEXT_BYTES: Final = 300


def describe_node(task: "StreamTask") -> dict[str, Any]:
    """On the node's own thread."""
    host, member = task.host, task.member
    partitions = host.partitions.values()
    items = [item for partition in partitions for item in partition.items.values()]
    # A retry that is due still waits while a slow call holds its slot.
    queued = {
        continuation.item
        for job in list(task.executor.queue)
        if isinstance(job, Attempt)
        for continuation in job.continuations
    }
    failed = (item for item in items if item.error is not None)
    waiting = [item for item in failed if item.status is not Status.RUNNING or item in queued]
    limit = host.plan.resilience.node_restart.max_replay_window
    full = [
        partition
        for partition in partitions
        if partition.stalled and partition.backlog and len(partition.window)
    ]
    report = {
        "partitions": [str(partition.id) for partition in partitions],
        "blocked": task.supervisor.why_held()
        or (member.broken and f"cannot commit: {member.broken}")
        or task.gate.blocked
        or (f"the replay window of {full[0].id} is full" if full and waiting else None),
        "running": len(task.executor.running),
        "waiting_retry": len(waiting),
        "unsettled": len(items),
        "window_fill": max((len(partition.window) / limit for partition in partitions), default=0),
        "oldest_unsettled": host.clock.now() - min(item.since for item in items) if items else 0,
        "waiting": [_describe_item(item) for item in islice(waiting, _ITEMS_SHOWN)],
        "notes": [],
    }
    for hook in host.hooks:
        facts = dict(hook.report())
        if note := facts.pop("note", None):
            report["notes"] = [*report["notes"], note]  # type: ignore[misc]
        report |= facts
    return report


def describe_worker(nodes: Mapping[str, Mapping[str, Any]], folder: Path) -> dict[str, Any]:
    existing = next(each for each in (folder, *folder.parents) if each.exists())
    return {
        "time": time.time(),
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


def _describe_item(item: Item) -> dict[str, Any]:
    assert item.error is not None
    key = item.message.key()
    return {
        "partition": str(item.partition.id),
        "offset": item.offset,
        "key": None if key is None else key[:_TEXT_BYTES].decode(errors="backslashreplace"),
        "attempts": item.attempts,
        "error": clip(describe(item.error), _TEXT_BYTES),
    }
