"""Notices that a topic has been made anew, or that it now takes only records with a key."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial
from typing import Final

from streamproc.model.errors import NodeFailed, RecordsGone
from streamproc.model.records import Partition
from streamproc.model.side_thread import SideThread
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.decisions import refuse_unless_accepted
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.core.seams import CommitHook
from streamproc.runtime.task.positions import RESET

_IDS_SECONDS = 5.0
_POLICIES_SECONDS: Final = 60.0


class TopicWatch(CommitHook):
    """Holds each checkpoint's topic id against the broker's. `start_over` takes a partition back to offset 0.

    An answer says nothing of a partition that was opened after the question was put: another worker may have
    started it over meanwhile. So a partition in doubt starts no item until the next answer.
    """

    def __init__(self, node: NodeContext, task: TaskState, start_over: Callable[[Partition], None]) -> None:
        self._node = node
        self._task = task
        self._start_over = start_over
        self._table = node.layout.table_topic
        self._thread = SideThread(f"{node.name}-topics", self._answered)
        self._answer: Future[Mapping[str, str]] | None = None
        self._asked_for: list[PartitionState] = []
        self._in_doubt: set[Partition] = set()
        self._ids: Mapping[str, str] = {}
        self._ids_at = node.monotonic()
        self._policies_at = node.monotonic() + _POLICIES_SECONDS

    def assigned(self, partition: PartitionState) -> None:
        if partition.topic_id is None or partition.topic_id != self._ids.get(partition.id.topic):
            self._in_doubt.add(partition.id)
            self._task.wake.set()

    def dropped(self, partition: PartitionState, *, clean: bool) -> None:
        self._in_doubt.discard(partition.id)

    def ready(self, partition: PartitionState) -> bool:
        return partition.id not in self._in_doubt

    @property
    def busy(self) -> bool:
        return bool(self._in_doubt) and not self._node.stopping

    def tick(self, now: float, *, suspended: bool) -> None:
        if self._answer and self._answer.done():
            answer, self._answer = self._answer, None
            self._compare(answer.result())
        moment = self._node.monotonic()
        if not (self._answer or self._node.stopping) and (self._in_doubt or moment >= self._ids_at):
            self._asked_for = list(self._task.partitions.values())
            self._answer = self._thread.submit(partial(self._ask, policies=moment >= self._policies_at))
            self._ids_at = moment + _IDS_SECONDS
            if moment >= self._policies_at:
                self._policies_at = moment + _POLICIES_SECONDS

    def rolled_back(self) -> None:
        self._ids_at = self._policies_at = self._node.monotonic()  # Either may be why.

    def close(self, seconds: float) -> None:
        self._thread.close(0)  # Nobody needs its answer now.

    def _ask(self, *, policies: bool) -> Mapping[str, str]:
        """On the side thread. Returns the ids of the topics that the node reads."""
        services, layout = self._node.services, self._node.layout
        if policies:
            compacted = services.broker.compacted(layout.written_topics)
            services.compacted.update(compacted)
            services.compacted.difference_update(set(layout.written_topics) - compacted)
        return services.broker.topic_ids([*layout.topics, *filter(None, [self._table])])

    def _answered(self) -> None:
        """On the side thread. A routine answer can wait: a wake puts an idle node back to short polls."""
        if self._in_doubt:
            self._task.wake.set()

    def _compare(self, ids: Mapping[str, str]) -> None:
        node, table = self._node, self._table
        if table and table in ids and self._ids.get(table, ids[table]) != ids[table]:
            raise NodeFailed(
                node.name, f'table topic "{table}" was deleted and made anew; run again to load it'
            )
        self._ids = {**self._ids, **ids}
        asked_for, self._asked_for = self._asked_for, []
        for partition in asked_for:
            if partition.dropped:
                continue
            id, current = partition.id, ids.get(partition.id.topic)
            if current and partition.topic_id not in (None, current):
                loss = f'topic "{id.topic}" was deleted and made anew since its checkpoint for {id}'
                refuse_unless_accepted(node, RecordsGone, loss, "read the new one from its start", RESET)
                self._start_over(id)
                continue
            if current:
                partition.set_topic_id(current)
            self._in_doubt.discard(id)
