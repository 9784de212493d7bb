"""A node's place in its consumer group: the partitions that it holds, and the one commit routine."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Final

from streamproc.broker.interface import BrokerUnavailable, Fetched, TransactionExpired, WriteFailed
from streamproc.metadata.counts import STAGES
from streamproc.metadata.deployment import read_reports
from streamproc.metadata.held_keys import FIGURES, Figures, refusal_to_end_hold
from streamproc.model.errors import NodeFailed
from streamproc.model.records import Partition
from streamproc.progress.checkpoint import EXTRA_LIMIT, SMALL_EXTRA, Checkpoint, Suspicion
from streamproc.progress.poison_pills import has_survivor
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.items import Item
from streamproc.runtime.core.outbox import Bulk
from streamproc.runtime.core.partition import KeyQueues, PartitionState
from streamproc.runtime.task import positions

_FIRST_PAUSE: Final = 0.05
_LONGEST_PAUSE: Final = 5.0
# Under the consumer group protocol, an empty group's offsets expire by their own age, and not by how long it
# has been empty. So unchanged ones are committed again, well within the shortest retention: a minute.
_RENEW_SECONDS = 30.0


class GroupMember:
    """`drain` lets the calls for departing partitions finish, and `forget` gives up a partition's items.

    `expired` hears what bulk outputs a transaction had that has run out of time.
    """

    def __init__(
        self,
        node: NodeContext,
        task: TaskState,
        *,
        drain: Callable[[Collection[PartitionState]], None],
        forget: Callable[[PartitionState], None],
        expired: Callable[[Sequence[Bulk]], None],
    ) -> None:
        services, layout = node.services, node.layout
        self._node = node
        self._task = task
        self._drain = drain
        self._forget = forget
        self._expired = expired
        self._key_queues: defaultdict[Hashable, KeyQueues[Item]] = defaultdict(KeyQueues)
        self._owned: set[Partition] = set()  # They are all open, unless it is `broken`.
        self._committed_at = 0.0
        self._renewed_at = node.monotonic()
        self._recover_at = 0.0
        self._pause = _FIRST_PAUSE
        # Why the last commit failed, until the node is back at its checkpoints.
        self.broken: str | None = None
        self.read_for_good: dict[Partition, int] = {}  # Our own topics may be purged up to here.
        self.commits = 0
        self.commit_seconds = 0.0
        member = f"{layout.group}.{services.worker_id}.{services.settings.process}"
        self.consumer = services.broker.consumer(
            layout.group,
            layout.topics,
            self,
            client_id=member,
            instance_id=member if services.settings.instance_id else None,
            together=layout.stateful,
        )
        try:
            # Taking the id aborts what this worker's last life left open, before any checkpoint is read.
            self._producer = services.broker.producer(
                member if services.plan.graph.guarantee == "exactly_once" else None
            )
        except BaseException:
            self.consumer.close()
            raise

    @property
    def uncommitted(self) -> bool:
        return self._task.outbox.uncommitted or any(each.changed for each in self._task.partitions.values())

    @property
    def _renewal_is_due(self) -> bool:
        return self._node.monotonic() - self._renewed_at >= _RENEW_SECONDS

    def commit_due_in(self) -> float | None:
        """Real seconds, or `None` with nothing to commit."""
        if self._task.outbox.urgent:
            return 0
        if not self.uncommitted:
            return 0 if self._task.partitions and self._renewal_is_due else None
        interval = self._node.services.plan.graph.commit_interval
        return max(self._committed_at + interval - self._node.monotonic(), 0)

    def flush(self) -> None:
        if not self.broken:
            self._task.outbox.flush(self._producer)

    def commit(self) -> None:
        """Outputs, error rows, dead letters, state and checkpoints: all of them, or none."""
        if self.broken:
            return
        node, began = self._node, self._node.monotonic()
        for hook in self._task.hooks:
            hook.prepare()
        self.flush()
        # Offsets go into every transaction, because they are what fences a worker that was put out.
        owned = list(self._task.partitions.values())
        renewing = self._renewal_is_due
        partitions = [partition for partition in owned if renewing or partition.changed] or owned[:1]
        offsets = {partition.id: partition.to_commit() for partition in partitions}
        self._producer.commit(self.consumer, offsets)
        self._task.outbox.clear()
        if renewing:
            self._renewed_at = began
        first = any(partition.committed is None for partition in partitions)
        if not first:
            self._pause = _FIRST_PAUSE
        for partition in partitions:
            partition.on_committed(offsets[partition.id])
            if partition.own:
                self.read_for_good[partition.id] = offsets[partition.id].offset
        for hook in self._task.hooks:
            hook.committed()
        if first:
            positions.note_first_commits(node, self._task)
            self._task.wake.set()
        self._committed_at = self._node.monotonic()
        self.commits += 1
        self.commit_seconds += self._committed_at - began

    def proves_ownership(self) -> bool:
        """By a commit, which the group refuses a worker that it has put out. If so, this rolls back."""
        try:
            self.commit()
        except WriteFailed as error:
            self.roll_back(error)
        return not self.broken

    def roll_back(self, error: Exception) -> None:
        """Forget everything since the last commit. `recover` will read it again."""
        self._node.log.warning(
            'node "%s" goes back to its checkpoint, and loses nothing: %s', self._node.name, error
        )
        if isinstance(error, TransactionExpired):
            self._expired(self._task.outbox.bulks)
        self.discard(str(error))
        self.consumer.pause(self._owned)
        self._recover_at = self._node.monotonic() + self._pause
        self._pause = min(self._pause * 2, _LONGEST_PAUSE)

    def discard(self, reason: str) -> None:
        self.broken = reason
        self._task.outbox.clear()
        self._drop(list(self._task.partitions), clean=False)
        for hook in self._task.hooks:
            hook.rolled_back()

    def recover(self, *, at_once: bool = False) -> None:
        """Raises `BrokerUnavailable`, and can then be called again."""
        if self.broken and (at_once or self._node.monotonic() >= self._recover_at):
            self._producer.reset()
            owned = sorted(self._owned)
            found = positions.load_checkpoints(self._node, self.consumer, owned)
            self.broken = None
            for partition in owned:
                self._open_partition(partition, found[partition], new_start=False)
                self.consumer.seek(partition, found[partition].offset)
            self.consumer.resume(owned)

    def skip_lost_range(self, id: Partition) -> None:
        if (partition := self._task.partitions.get(id)) is None:
            return
        self.consumer.seek(id, partition.end)  # So that it is reported again if the broker fails us now.
        earliest = positions.position_after_loss(self._node, partition)
        if earliest > partition.end:
            partition.receive(Fetched(id, [], earliest, caught_up=False))
            self.consumer.seek(id, earliest)
        else:
            self.start_over(id, earliest)

    def start_over(self, id: Partition, offset: int = 0) -> None:
        """The log is not the one that was read. What the node has counted and kept stays."""
        partition = self._task.partitions[id]
        self.commit()
        self._drop([id], clean=True)
        rewound = Checkpoint(offset, counts=partition.counts, extra=partition.extra)
        self._open_partition(id, rewound, new_start=False)
        self.consumer.seek(id, offset)
        self.consumer.resume([id])

    def assigned(self, partitions: Sequence[Partition]) -> Mapping[Partition, int]:
        self.recover(at_once=True)
        found = positions.load_checkpoints(self._node, self.consumer, partitions)
        services, last_heard = self._node.services, cache(self._last_heard)
        for partition in partitions:
            if has_survivor(found[partition].suspicion, services.poison_pills.life, last_heard):
                found[partition] = replace(found[partition], suspicion=Suspicion())
        for partition in partitions:
            self._open_partition(partition, found[partition], new_start=True)
            self._task.partitions[partition].detector.started_by(
                services.poison_pills.life, services.clock.now()
            )
        self._owned.update(partitions)
        return {partition: found[partition].offset for partition in partitions}

    def revoked(self, partitions: Sequence[Partition]) -> None:
        try:
            if owned := [each for id in partitions if (each := self._task.partitions.get(id))]:
                self._drain(owned)
                self.end_cleanly(owned)
        except WriteFailed as error:
            self.roll_back(error)
        finally:
            self._owned.difference_update(partitions)
        self._drop(partitions, clean=True)

    def lost(self, partitions: Sequence[Partition]) -> None:
        self._owned.difference_update(partitions)
        if any(partition in self._task.partitions for partition in partitions):
            self.roll_back(WriteFailed("the group has put this worker out, and it will join again"))

    def end_cleanly(self, partitions: Collection[PartitionState]) -> None:
        for partition in partitions:
            partition.detector.end_cleanly()
        if self.uncommitted:
            self.commit()

    def close(self) -> None:
        """Leaves the group, and commits nothing."""
        self._drop(list(self._task.partitions), clean=not self.uncommitted)
        self.broken = "closed"
        self._producer.close()
        with suppress(BrokerUnavailable):
            self.consumer.close()

    def _last_heard(self) -> dict[str, float]:
        reports = read_reports(self._node.services.broker, self._node.scope.topology).values()
        return {report["life"]: report["time"] for report in reports if "life" in report}

    def _open_partition(self, id: Partition, checkpoint: Checkpoint, *, new_start: bool) -> None:
        node = self._node
        if FIGURES in checkpoint.extra and not node.layout.holds:
            raise NodeFailed(node.name, f"{id} {refusal_to_end_hold(Figures.of(checkpoint.extra))}")
        saves_much = STAGES in checkpoint.extra or any(hook.saves_much for hook in self._task.hooks)
        self._task.partitions[id] = partition = PartitionState(
            id,
            checkpoint,
            self._key_queues[id.number if node.layout.stateful else id],
            own=id.topic == node.layout.in_topic,
            window_limit=node.plan.resilience.node_restart.max_replay_window,
            extra_room=EXTRA_LIMIT if saves_much else SMALL_EXTRA,
            new_start=new_start,
        )
        self._task.outbox.urgent = True
        for hook in self._task.hooks:
            hook.assigned(partition)

    def _drop(self, partitions: Sequence[Partition], *, clean: bool) -> None:
        for id in partitions:
            if partition := self._task.partitions.pop(id, None):
                partition.dropped = True
                self._forget(partition)
                from_the_store = self._task.due.pop(id.number, None), self._task.released.pop(id.number, None)
                for due in filter(None, from_the_store):
                    due.dropped = True
                    self._forget(due)
                    if self._task.relay:
                        self._task.relay.dropped(due)
                for hook in self._task.hooks:
                    hook.dropped(partition, clean=clean)
