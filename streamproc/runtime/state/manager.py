"""A node's stores: restored when their partitions come, logged in each commit, and kept when they go."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final

from streamproc.model.errors import DefinitionError, NodeFailed, RecordsGone
from streamproc.model.records import Partition
from streamproc.runtime.core.context import Host
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.core.seams import CommitHook
from streamproc.runtime.state import chunks
from streamproc.runtime.state.changelog import Changelog, Position
from streamproc.runtime.state.restore import Restoration, Restorer
from streamproc.runtime.state.store import Store, empty_store, relieve

# Keys of a checkpoint's `extra`. All partitions have the first, and the partition of the `.in` topic the second.
SHAPE: Final = "shape"  # What kind of state it is.
POSITION: Final = "state"

_LOG_SECONDS: Final = 2.0


class StateManager(CommitHook):
    """The partitions of one partition number come and go together, and share a store."""

    def __init__(self, host: Host, shape: str) -> None:
        self._host = host
        self._shape = shape
        self._topic = host.plan.layout.changelog_topic
        self._record_limit = host.shared.record_limits[self._topic]
        self._restorer = Restorer(host.shared.broker)
        self._changelogs: dict[int, Changelog] = {}
        self._logged_at = time.monotonic()
        self.stores: dict[int, Store] = {}  # Those that are ready, by partition number.
        self.entry_limit = self._record_limit - chunks.OVERHEAD
        if host.observer:
            host.observer.store_of = lambda partition: self.stores[partition.id.number]

    def partitions_of(self, number: int) -> list[PartitionState]:
        """The last is that of the `.in` topic."""
        partitions = (
            self._host.partitions.get(Partition(topic, number)) for topic in self._host.plan.layout.topics
        )
        return [partition for partition in partitions if partition]

    def assigned(self, partition: PartitionState) -> None:
        number = partition.id.number
        partitions = self.partitions_of(number)
        if len(partitions) < len(self._host.plan.layout.topics):
            return
        saved = partitions[-1].extra.get(POSITION)
        if saved:
            self._check_unchanged(partitions)
        for each in partitions:
            each.extra[SHAPE], each.changed = self._shape, True
        position = Position.from_json(saved) if saved else None
        self._restorer.add(Restoration(Partition(self._topic, number), self._directory(number), position))
        self._logged_at = time.monotonic()

    def dropped(self, partition: PartitionState, *, clean: bool) -> None:
        number = partition.id.number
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
        return bool(self._restorer.pending) and not self._host.shared.stopping.is_set()

    def tick(self, now: float, *, held: bool) -> None:
        if not self.busy:
            return
        self._host.wake.set()
        for restoration in self._restorer.advance():
            self._take_over(restoration)
        self._relieve()
        if self._restorer.pending and time.monotonic() - self._logged_at > _LOG_SECONDS:
            self._logged_at = time.monotonic()
            self._host.log.info('node "%s" is %s', self._host.name, self.report()["note"])

    def prepare(self) -> None:
        for number, changelog in self._changelogs.items():
            if changelog.behind:
                self._host.outbox.extend(self._topic, changelog.rows(), number)
                home = self.partitions_of(number)[-1]
                home.extra[POSITION], home.changed = changelog.position.to_json(), True

    def committed(self) -> None:
        for number, changelog in self._changelogs.items():
            changelog.committed()
            if changelog.behind:
                self.partitions_of(number)[-1].changed = True
        self._relieve()

    def report(self) -> Mapping[str, Any]:
        if not (pending := self._restorer.pending.values()):
            return {"restore_progress": 1.0}
        share = sum(each.share for each in pending) / len(pending)
        numbers = ", ".join(str(each.partition.number) for each in pending)
        return {"restore_progress": share, "note": f"restoring the state of partition {numbers}: {share:.0%}"}

    def _take_over(self, restoration: Restoration) -> None:
        host, partition = self._host, restoration.partition
        store, position, broker = restoration.store, restoration.position, host.shared.broker
        home = self.partitions_of(partition.number)[-1]
        if restoration.problem:
            store.close()
            loss = f"{partition} {restoration.problem}"
            self._refuse_unless_accepted(RecordsGone, loss, "start it with empty state")
            store, position = empty_store(self._directory(partition.number)), Position.fresh()
            home.extra.pop(POSITION, None)
            home.changed = True
        changelog = Changelog(broker, partition, store, position, self._record_limit)
        if restoration.damaged:
            host.log.warning('node "%s" writes %s anew, as it has lost records', host.name, partition)
        if restoration.damaged or restoration.problem:
            changelog.rewrite()
            home.changed = True
        elif position.last:
            how = f"{restoration.records:,} changelog records" if restoration.records else "its local copy"
            host.log.info('node "%s" restored partition %d from %s', host.name, partition.number, how)
        self._changelogs[partition.number], self.stores[partition.number] = changelog, store

    def _relieve(self) -> None:
        holders: list[Changelog | Restoration] = [
            *self._changelogs.values(),
            *self._restorer.pending.values(),
        ]
        relieve({holder.store: holder.write_back for holder in holders})

    def _check_unchanged(self, partitions: list[PartitionState]) -> None:
        if (was := partitions[-1].extra[SHAPE]) != self._shape:
            raise DefinitionError(
                f'node "{self._host.name}" holds the state of {was}, and is now {self._shape}; '
                "go back to that, or give the node a new name to start afresh"
            )
        for partition in partitions:
            if SHAPE not in partition.extra:
                self._refuse_unless_accepted(
                    NodeFailed,
                    f"its checkpoint for {partition.id} was reset, but its state was not, so items "
                    "could count twice",
                    "go on with that state",
                )

    def _refuse_unless_accepted(self, refusal: type[NodeFailed], loss: str, way_on: str) -> None:
        host = self._host
        if not host.shared.settings.accept_data_loss:
            raise refusal(
                host.name,
                f"{loss}; give the node a new name to start afresh, "
                f"or run once with --accept-data-loss to {way_on}",
            )
        host.log.warning('node "%s": %s; as told, it will %s', host.name, loss, way_on)

    def _directory(self, number: int) -> Path | None:
        root = self._host.shared.state_dir
        return root and root / self._host.plan.layout.stored_name / str(number)
