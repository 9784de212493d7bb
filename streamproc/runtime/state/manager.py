"""A node's stores: restored when their partitions come, logged in each commit, and kept when they go."""

from collections.abc import Iterator, Mapping
from typing import Any, Final

from streamproc.metadata import chunks
from streamproc.metadata.changelog_position import POSITION, Position
from streamproc.model.errors import DefinitionError, NodeFailed, RecordsGone
from streamproc.model.records import Partition
from streamproc.model.side_thread import SideThread
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.decisions import refuse_unless_accepted
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.core.seams import CommitHook
from streamproc.runtime.state.changelog import Changelog
from streamproc.runtime.state.local import LocalCopy, LocalState
from streamproc.runtime.state.restore import Restoration, Restorer
from streamproc.runtime.state.store import Store, relieve
from streamproc.topology.layout import can_use_state

SHAPE: Final = "shape"  # In the `extra` of each of its checkpoints: what kind of state it is.

_LOG_SECONDS: Final = 2.0
_TIDY_SECONDS = 60.0
_RENAME: Final = "give the node a new name, which gives up all its state"


class StateManager(CommitHook):
    """Owns a task's state stores, and restores them. The partitions of one number share a store."""

    def __init__(self, node: NodeContext, task: TaskState) -> None:
        self._node = node
        self._task = task
        self._shape = node.layout.shape
        self._topic = node.layout.changelog_topic
        self._record_limit = node.services.record_limits[self._topic]
        self._admin = SideThread(f"{node.name}-changelog", task.wake.set)
        self._restorer = Restorer(node.services.broker, self._admin)
        self._changelogs: dict[int, Changelog] = {}
        self._logged_at = self._tidied_at = self._node.monotonic()
        self._local = LocalState(node.folder) if node.folder else None
        self._opening: Iterator[None] | None = self._local.open() if self._local else None
        # Assigned since the last tick, or while the local state is being opened.
        self._waiting: dict[int, Position | None] = {}
        self.stores: dict[int, Store] = {}  # Those that are ready, by partition number.
        # The executor needs no lock: a job starts once its store is there, and is ignored if it goes.
        self.entry_limit = self._record_limit - chunks.OVERHEAD

    def store_of(self, partition: PartitionState) -> Store:
        return self.stores[partition.id.number]

    def partitions_of(self, number: int) -> list[PartitionState]:
        """The last is that of the `.in` topic."""
        partitions = (
            self._task.partitions.get(Partition(topic, number)) for topic in self._node.layout.topics
        )
        return [partition for partition in partitions if partition]

    def assigned(self, partition: PartitionState) -> None:
        number = partition.id.number
        partitions = self.partitions_of(number)
        added = number >= self._node.services.partition_counts[self._topic]  # The node is about to stop.
        if added or len(partitions) < len(self._node.layout.topics):
            return
        saved = partitions[-1].extra.get(POSITION)
        if saved:
            self._check_unchanged(partitions)
        for each in partitions:
            each.save(SHAPE, self._shape)
        self._waiting[number] = Position.from_json(saved) if saved else None
        self._logged_at = self._node.monotonic()

    def dropped(self, partition: PartitionState, *, clean: bool) -> None:
        number = partition.id.number
        self._waiting.pop(number, None)
        self._restorer.cancel(Partition(self._topic, number))
        if changelog := self._changelogs.pop(number, None):
            del self.stores[number]
            try:
                if clean:
                    changelog.write_back()
            finally:
                changelog.store.close()

    def ready(self, partition: PartitionState) -> bool:
        return partition.id.number in self.stores

    @property
    def busy(self) -> bool:
        return bool(self._waiting or self._restorer.pending) and not self._node.stopping

    def tick(self, now: float, *, suspended: bool) -> None:
        if self.busy:
            if not self._restorer.waiting:
                self._task.wake.set()
            if not self._is_opening():
                self._restore()
        elif not suspended:
            self._remove_unused()

    def prepare(self) -> None:
        for number, changelog in self._changelogs.items():
            if changelog.behind:
                self._task.outbox.extend(self._topic, changelog.rows(), number)
                home = self.partitions_of(number)[-1]
                home.save(POSITION, changelog.position.to_json())

    def committed(self) -> None:
        for number, changelog in self._changelogs.items():
            changelog.committed()
            if changelog.behind:
                self.partitions_of(number)[-1].request_commit()
        self._relieve()

    def report(self) -> Mapping[str, Any]:
        if self._waiting:
            return {"restore_progress": 0.0, "note": "opening its local state"}
        if not (pending := self._restorer.pending.values()):
            return {"restore_progress": 1.0}
        share = sum(each.share for each in pending) / len(pending)
        numbers = ", ".join(str(each.partition.number) for each in pending)
        return {"restore_progress": share, "note": f"restoring the state of partition {numbers}: {share:.0%}"}

    def close(self, seconds: float) -> None:
        self._admin.close(seconds)
        self._opening = None
        if self._local:
            self._local.close()

    def _is_opening(self) -> bool:
        """Takes the next step of it."""
        for _ in self._opening or ():
            return True
        return False

    def _restore(self) -> None:
        for number in list(self._waiting):
            store = Store(LocalCopy(self._local, number) if self._local else None)
            self._restorer.add(Restoration(Partition(self._topic, number), store, self._waiting.pop(number)))
        for restoration in self._restorer.advance():
            self._take_over(restoration)
        self._relieve()
        if self._restorer.pending and self._node.monotonic() - self._logged_at > _LOG_SECONDS:
            self._logged_at = self._node.monotonic()
            self._node.log.info('node "%s" is %s', self._node.name, self.report()["note"])

    def _remove_unused(self) -> None:
        node, now = self._node, self._node.monotonic()
        if self._local and now - self._tidied_at > _TIDY_SECONDS and not self._is_opening():
            self._tidied_at = now
            if unused := self._local.remove_unused(self.stores, now):
                node.log.info('node "%s" removed the local state of partitions %s', node.name, unused)

    def _take_over(self, restoration: Restoration) -> None:
        node, partition = self._node, restoration.partition
        store, position, broker = restoration.store, restoration.position, node.services.broker
        home = self.partitions_of(partition.number)[-1]
        if restoration.problem:
            loss = f"{partition} {restoration.problem}"
            refuse_unless_accepted(node, RecordsGone, loss, "start it with empty state", _RENAME)
            store.clear()
            position = Position.fresh()
            home.save(POSITION, None)
        changelog = Changelog(broker, self._admin, partition, store, position, self._record_limit)
        if restoration.damaged:
            node.log.warning('node "%s" writes %s anew, as it has lost records', node.name, partition)
        if restoration.damaged or restoration.problem:
            changelog.rewrite(restoration.end)
            home.request_commit()
        elif position.last:
            how = f"{restoration.records:,} changelog records" if restoration.records else "its local copy"
            node.log.info('node "%s" restored partition %d from %s', node.name, partition.number, how)
        self._changelogs[partition.number], self.stores[partition.number] = changelog, store

    def _relieve(self) -> None:
        holders: list[Changelog | Restoration] = [
            *self._changelogs.values(),
            *self._restorer.pending.values(),
        ]
        relieve({holder.store: holder.write_back for holder in holders})

    def _check_unchanged(self, partitions: list[PartitionState]) -> None:
        if not can_use_state(self._shape, was := partitions[-1].extra[SHAPE]):
            raise DefinitionError(
                f'node "{self._node.name}" holds the state of {was}, and is now {self._shape}; '
                f"go back to that, or {_RENAME}"
            )
        for partition in partitions:
            if SHAPE not in partition.extra:
                refuse_unless_accepted(
                    self._node,
                    NodeFailed,
                    f"its checkpoint for {partition.id} was reset, but its state was not, so items "
                    "could count twice",
                    "go on with that state",
                    _RENAME,
                )
