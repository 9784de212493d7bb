"""Where a node's lineage records go: the lineage topic, or a function of the user's."""

from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial
from inspect import iscoroutine
from typing import Any, Final

from streamproc.model.errors import describe
from streamproc.model.side_thread import SideThread
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.seams import CommitHook
from streamproc.telemetry.lineage import Lineage, LineageRecord, encode_record

MOST_WAITING: Final = 50_000


WriteRecord = Callable[[Mapping[str, Any]], None]


def destination(node: NodeContext, task: TaskState, options: Lineage) -> tuple[WriteRecord, list[CommitHook]]:
    """What takes a record on the loop, and the hooks that it needs."""
    plan = node.services.plan
    if sink := options.sink or plan.context.lineage_sink:
        feeder = SinkFeeder(node, task, sink)
        return feeder.add, [feeder]
    topic, extend = str(plan.layout.lineage_topic), task.outbox.extend
    return lambda facts: extend(topic, [(encode_record(facts), facts["id"].encode(), 0, None)]), []


class SinkFeeder(CommitHook):
    """The sink hears only of what is committed, so a crash may cost it records but never repeats one."""

    def __init__(self, node: NodeContext, task: TaskState, sink: Callable[[LineageRecord], object]) -> None:
        self._node = node
        self._task = task
        self._sink = sink
        self._thread = SideThread(f"{node.name}-lineage", task.wake.set)
        self._uncommitted: list[Mapping[str, Any]] = []
        self._handed: deque[tuple[Future[None], int]] = deque()
        self._waiting = 0

    def add(self, facts: Mapping[str, Any]) -> None:
        self._uncommitted.append(facts)

    def committed(self) -> None:
        if self._uncommitted:
            records, self._uncommitted = self._uncommitted, []
            self._handed.append((self._thread.submit(partial(self._feed, records)), len(records)))
            self._waiting += len(records)

    def rolled_back(self) -> None:
        self._uncommitted = []

    def tick(self, now: float, *, suspended: bool) -> None:
        if self._uncommitted and not any(partition.changed for partition in self._task.partitions.values()):
            self._task.outbox.urgent = True  # A refused request changes no checkpoint.
        while self._handed and self._handed[0][0].done():
            self._waiting -= self._handed.popleft()[1]

    @property
    def busy(self) -> bool:
        return bool(self._handed)

    @property
    def blocked(self) -> str | None:
        return "the lineage sink is behind" if self._waiting > MOST_WAITING else None

    def close(self, seconds: float) -> None:
        self._thread.close(seconds)

    def _feed(self, records: list[Mapping[str, Any]]) -> None:
        for facts in records:
            try:
                if iscoroutine(returned := self._sink(LineageRecord(**facts))):
                    import asyncio

                    asyncio.run(returned)
            except Exception as error:
                self._node.log.warning(
                    'node "%s": the lineage sink lost a record: %s', self._node.name, describe(error)
                )
