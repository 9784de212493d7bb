"""What a stream task shows to other threads, and through them to `status`, the console and the metrics."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Final

from streamproc.metadata.dead_letters import clip
from streamproc.model.errors import describe
from streamproc.model.identity import place_of
from streamproc.model.records import Outcome, Partition
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.items import Item, Status
from streamproc.runtime.core.jobs import Attempt
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.executors.executor import Executor
from streamproc.runtime.task.hooks.commit_health import CommitTrouble
from streamproc.runtime.task.suspects import describe_suspects

_ITEMS_SHOWN: Final = 20
_TEXT_BYTES: Final = 300


@dataclass(frozen=True)
class TaskStatus:
    """The loop makes a new one in each `run_once` and never changes it, so readers need no lock."""

    ran_at: float  # On the worker's monotonic clock.
    ready: bool = False
    report: Mapping[str, Any] = field(default_factory=dict)  # From `describe_node`.
    # For each partition: the committed offset, and the next to read.
    positions: Mapping[Partition, tuple[int, int]] = field(default_factory=dict)
    ends: Mapping[Partition, int] = field(default_factory=dict)  # Of those that are read up to `end=`.
    purgeable: Mapping[Partition, int] = field(default_factory=dict)  # Our own topics, up to here.
    counts: Mapping[Outcome, int] = field(default_factory=dict)  # These are of this worker alone.
    retries: int = 0
    restarts: int = 0
    commits: int = 0
    commit_seconds: float = 0.0
    commit_trouble: CommitTrouble | None = None
    breaker_state: str | None = None
    outgrown: str | None = None  # Why it needs a repartition.
    stages: "Mapping[str, TaskStatus]" = field(default_factory=dict)  # Of the nodes that run in it, by name.


def describe_node(
    node: NodeContext, task: TaskState, executor: Executor, blocked: str | None
) -> dict[str, Any]:
    """The node's part of a worker's report. It looks at every unsettled item, so it is made less often."""
    partitions = task.all_partitions()
    items = [item for partition in partitions for item in partition.items.values()]
    # A retry that is due still waits while a slow call holds its slot.
    attempts = [job for job in list(executor.queue) if isinstance(job, Attempt)]
    queued = {each.item for job in attempts for each in job.continuations}
    failed = (item for item in items if item.error is not None)
    waiting = [item for item in failed if item.status is not Status.RUNNING or item in queued]
    suspects = sum(item.is_suspect for item in items)
    full = [each for each in partitions if each.stalled and each.backlog and len(each.window)]
    stuck = full and (waiting or (task.relay and task.relay.awaits_retry))
    report: dict[str, Any] = {
        "partitions": list(map(str, task.partitions)),
        "blocked": blocked or (_why_full(node, task, full[0]) if stuck else None),
        "running": len(executor.running),
        "oldest_call": executor.oldest_call(node.clock.now()),
        "waiting_retry": len(waiting),
        "suspects": suspects,
        "unsettled": len(items),
        "window_fill": max((each.window.fill for each in partitions), default=0),
        "oldest_unsettled": node.clock.now() - min(item.since for item in items) if items else 0,
        "waiting": [_describe_item(item) for item in islice(waiting, _ITEMS_SHOWN)],
        "notes": [describe_suspects(suspects, str(node.layout.breaker))] if suspects else [],
    }
    for hook in task.hooks:
        facts = dict(hook.report())
        if note := facts.pop("note", None):
            report["notes"].append(note)
        report |= facts
    return report


def _why_full(node: NodeContext, task: TaskState, partition: PartitionState) -> str:
    if sum(each.kept_bytes for each in task.all_partitions()) >= node.plan.max_buffer_bytes:
        return f"items that wait in {partition.id} fill max_buffer_bytes ({node.plan.max_buffer_bytes:,})"
    return f"the replay window of {partition.id} is full"


def _describe_item(item: Item) -> dict[str, Any]:
    assert item.error is not None
    key = item.message.key()
    place = place_of(item.partition.id, item.message)
    return {
        "partition": str(place.partition),
        "offset": place.offset,
        "key": None if key is None else key[:_TEXT_BYTES].decode(errors="backslashreplace"),
        "attempts": item.attempts,
        "suspect": item.is_suspect,
        "error": clip(describe(item.error), _TEXT_BYTES),
    }
