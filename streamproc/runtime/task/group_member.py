"""A node's place in its consumer group: the partitions that it holds, and the one commit routine."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Final

from streamproc.broker.interface import BrokerUnavailable, Fetched, WriteFailed
from streamproc.model.records import Partition
from streamproc.progress.checkpoint import Checkpoint
from streamproc.runtime.core.context import Host
from streamproc.runtime.core.partition import KeyQueues, PartitionState
from streamproc.runtime.task import positions

_FIRST_PAUSE: Final = 0.05
_LONGEST_PAUSE: Final = 5.0


class GroupMember:
    """`drain` lets calls for partitions that are about to go finish, and `forget` gives up on a partition's items."""

    def __init__(
        self,
        host: Host,
        *,
        drain: Callable[[Collection[PartitionState]], None],
        forget: Callable[[PartitionState], None],
    ) -> None:
        shared, layout = host.shared, host.plan.layout
        self._host = host
        self._drain = drain
        self._forget = forget
        self._key_queues: defaultdict[Hashable, KeyQueues] = defaultdict(KeyQueues)
        self._owned: set[Partition] = set()  # They all have partitions, unless the session is broken.
        self._committed_at = 0.0
        self._recover_at = 0.0
        self._pause = _FIRST_PAUSE
        # Why the last commit failed, until the node is back at its checkpoints.
        self.broken: str | None = None
        self.read_for_good: dict[Partition, int] = {}  # Our own topics may be purged up to here.
        self.commits = 0
        self.commit_seconds = 0.0
        member = f"{layout.group}.{shared.worker_id}.{shared.settings.process}"
        self.consumer = shared.broker.consumer(
            layout.group,
            layout.topics,
            self,
            client_id=member,
            instance_id=member if shared.settings.instance_id else None,
            together=layout.stateful,
        )
        try:
            # Taking the id aborts what this worker's last life left open, before any checkpoint is read.
            self._producer = shared.broker.producer(
                member if shared.plan.graph.guarantee == "exactly_once" else None
            )
        except BaseException:
            self.consumer.close()
            raise

    @property
    def uncommitted(self) -> bool:
        return self._host.outbox.uncommitted or any(
            partition.changed for partition in self._host.partitions.values()
        )

    def commit_due_in(self) -> float | None:
        """Real seconds, or `None` with nothing to commit."""
        if self._host.outbox.urgent:
            return 0
        if not self.uncommitted:
            return None
        return max(self._committed_at + self._host.shared.plan.graph.commit_interval - time.monotonic(), 0)

    def flush(self) -> None:
        if not self.broken:
            self._host.outbox.flush(self._producer)

    def commit(self) -> None:
        """Outputs, error rows, dead letters, state and checkpoints: all of them, or none."""
        if self.broken:
            return
        host, began = self._host, time.monotonic()
        for hook in host.hooks:
            hook.prepare()
        self.flush()
        # Offsets go into every transaction, because they are what fences a worker that was put out.
        partitions = [partition for partition in host.partitions.values() if partition.changed] or list(
            host.partitions.values()
        )[:1]
        offsets = {partition.id: partition.to_commit() for partition in partitions}
        self._producer.commit(self.consumer, offsets)
        host.outbox.clear()
        first = any(partition.committed is None for partition in partitions)
        if not first:
            self._pause = _FIRST_PAUSE
        for partition in partitions:
            partition.committed, partition.changed = offsets[partition.id], False
            if partition.own:
                self.read_for_good[partition.id] = partition.committed.offset
        for hook in host.hooks:
            hook.committed()
        if first:
            positions.note_first_commits(host)
            host.wake.set()
        self._committed_at = time.monotonic()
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
        self._host.log.warning(
            'node "%s" goes back to its checkpoint, and loses nothing: %s', self._host.name, error
        )
        self.discard(str(error))
        self.consumer.pause(self._owned)
        self._recover_at = time.monotonic() + self._pause
        self._pause = min(self._pause * 2, _LONGEST_PAUSE)

    def discard(self, reason: str) -> None:
        self.broken = reason
        self._host.outbox.clear()
        self._drop(list(self._host.partitions), clean=False)
        for hook in self._host.hooks:
            hook.rolled_back()

    def recover(self, *, at_once: bool = False) -> None:
        """Raises `BrokerUnavailable`, and can then be called again."""
        if self.broken and (at_once or time.monotonic() >= self._recover_at):
            self._producer.reset()
            owned = sorted(self._owned)
            found = positions.load_checkpoints(self._host, self.consumer, owned)
            self.broken = None
            for partition in owned:
                self._open_partition(partition, found[partition], new_start=False)
                self.consumer.seek(partition, found[partition].offset)
            self.consumer.resume(owned)

    def skip_lost_range(self, topic_partition: Partition) -> None:
        if (partition := self._host.partitions.get(topic_partition)) is None:
            return
        self.consumer.seek(
            topic_partition, partition.end
        )  # So that it is reported again if the broker fails us now.
        earliest = positions.position_after_loss(self._host, partition)
        if earliest > partition.end:
            partition.receive(Fetched(topic_partition, [], earliest, caught_up=False))
        else:
            self.commit()
            self._drop([topic_partition], clean=True)
            self._open_partition(
                topic_partition,
                Checkpoint(earliest, counts=partition.counts, extra=partition.extra),
                new_start=False,
            )
        self.consumer.seek(topic_partition, earliest)

    def assigned(self, partitions: Sequence[Partition]) -> Mapping[Partition, int]:
        self.recover(at_once=True)
        found = positions.load_checkpoints(self._host, self.consumer, partitions)
        for partition in partitions:
            self._open_partition(partition, found[partition], new_start=True)
        self._owned.update(partitions)
        return {partition: found[partition].offset for partition in partitions}

    def revoked(self, topic_partitions: Sequence[Partition]) -> None:
        partitions = [
            partition
            for topic_partition in topic_partitions
            if (partition := self._host.partitions.get(topic_partition))
        ]
        try:
            if partitions:
                self._drain(partitions)
                self.end_cleanly(partitions)
        except WriteFailed as error:
            self.roll_back(error)
        finally:
            self._owned.difference_update(topic_partitions)
        self._drop(topic_partitions, clean=True)

    def lost(self, partitions: Sequence[Partition]) -> None:
        self._owned.difference_update(partitions)
        if any(partition in self._host.partitions for partition in partitions):
            self.roll_back(WriteFailed("the group has put this worker out, and it will join again"))

    def end_cleanly(self, partitions: Collection[PartitionState]) -> None:
        for partition in partitions:
            before = partition.detector.suspicion
            partition.detector.end_cleanly()
            partition.changed |= partition.detector.suspicion != before
        if self.uncommitted:
            self.commit()

    def close(self) -> None:
        """Leaves the group, and commits nothing."""
        self._drop(list(self._host.partitions), clean=not self.uncommitted)
        self.broken = "closed"
        self._producer.close()
        with suppress(BrokerUnavailable):
            self.consumer.close()

    def _open_partition(self, topic_partition: Partition, checkpoint: Checkpoint, *, new_start: bool) -> None:
        host = self._host
        host.partitions[topic_partition] = partition = PartitionState(
            topic_partition,
            checkpoint,
            self._key_queues[topic_partition.number if host.plan.layout.stateful else topic_partition],
            own=topic_partition.topic == host.plan.layout.in_topic,
            window_limit=host.plan.resilience.node_restart.max_replay_window,
            new_start=new_start,
        )
        host.outbox.urgent = True
        for hook in host.hooks:
            hook.assigned(partition)

    def _drop(self, partitions: Sequence[Partition], *, clean: bool) -> None:
        for topic_partition in partitions:
            if partition := self._host.partitions.pop(topic_partition, None):
                partition.dropped = True
                self._forget(partition)
                for hook in self._host.hooks:
                    hook.dropped(partition, clean=clean)
