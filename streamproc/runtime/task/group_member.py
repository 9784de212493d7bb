"""A node's place in its consumer group: the lanes that it holds, and the one commit routine."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Final

from streamproc.broker.interface import BrokerUnavailable, Fetched, WriteFailed
from streamproc.model.records import Partition
from streamproc.progress.checkpoint import Checkpoint
from streamproc.runtime.core.context import Host
from streamproc.runtime.core.partition import Lane, Track
from streamproc.runtime.task import positions

_FIRST_PAUSE: Final = 0.05
_LONGEST_PAUSE: Final = 5.0


class Session:
    """`drain` lets calls for lanes that are about to go finish, and `forget` gives up on a lane's items."""

    def __init__(
        self, host: Host, *, drain: Callable[[Collection[Lane]], None], forget: Callable[[Lane], None]
    ) -> None:
        shared, layout = host.shared, host.plan.layout
        self._host = host
        self._drain = drain
        self._forget = forget
        self._tracks: defaultdict[Hashable, Track] = defaultdict(Track)
        self._owned: set[Partition] = set()  # They all have lanes, unless the session is broken.
        self._committed_at = 0.0
        self._mend_at = 0.0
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
        return self._host.outbox.uncommitted or any(lane.changed for lane in self._host.lanes.values())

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
        for participant in host.participants:
            participant.prepare()
        self.flush()
        # Offsets go into every transaction, because they are what fences a worker that was put out.
        lanes = [lane for lane in host.lanes.values() if lane.changed] or list(host.lanes.values())[:1]
        offsets = {lane.partition: lane.to_commit() for lane in lanes}
        self._producer.commit(self.consumer, offsets)
        host.outbox.clear()
        first = any(lane.committed is None for lane in lanes)
        if not first:
            self._pause = _FIRST_PAUSE
        for lane in lanes:
            lane.committed, lane.changed = offsets[lane.partition], False
            if lane.own:
                self.read_for_good[lane.partition] = lane.committed.offset
        for participant in host.participants:
            participant.committed()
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
        """Forget everything since the last commit. `mend` will read it again."""
        self._host.log.warning(
            'node "%s" goes back to its checkpoint, and loses nothing: %s', self._host.name, error
        )
        self.discard(str(error))
        self.consumer.pause(self._owned)
        self._mend_at = time.monotonic() + self._pause
        self._pause = min(self._pause * 2, _LONGEST_PAUSE)

    def discard(self, reason: str) -> None:
        self.broken = reason
        self._host.outbox.clear()
        self._drop(list(self._host.lanes), clean=False)
        for participant in self._host.participants:
            participant.rolled_back()

    def mend(self, *, at_once: bool = False) -> None:
        """Raises `BrokerUnavailable`, and can then be called again."""
        if self.broken and (at_once or time.monotonic() >= self._mend_at):
            self._producer.reset()
            owned = sorted(self._owned)
            found = positions.load_checkpoints(self._host, self.consumer, owned)
            self.broken = None
            for partition in owned:
                self._open_lane(partition, found[partition], new_start=False)
                self.consumer.seek(partition, found[partition].offset)
            self.consumer.resume(owned)

    def skip_lost_range(self, partition: Partition) -> None:
        if (lane := self._host.lanes.get(partition)) is None:
            return
        self.consumer.seek(partition, lane.end)  # So that it is reported again if the broker fails us now.
        earliest = positions.position_after_loss(self._host, lane)
        if earliest > lane.end:
            lane.receive(Fetched(partition, [], earliest, caught_up=False))
        else:
            self.commit()
            self._drop([partition], clean=True)
            self._open_lane(
                partition, Checkpoint(earliest, counts=lane.counts, extra=lane.extra), new_start=False
            )
        self.consumer.seek(partition, earliest)

    def assigned(self, partitions: Sequence[Partition]) -> Mapping[Partition, int]:
        self.mend(at_once=True)
        found = positions.load_checkpoints(self._host, self.consumer, partitions)
        for partition in partitions:
            self._open_lane(partition, found[partition], new_start=True)
        self._owned.update(partitions)
        return {partition: found[partition].offset for partition in partitions}

    def revoked(self, partitions: Sequence[Partition]) -> None:
        lanes = [lane for partition in partitions if (lane := self._host.lanes.get(partition))]
        try:
            if lanes:
                self._drain(lanes)
                self.end_cleanly(lanes)
        except WriteFailed as error:
            self.roll_back(error)
        finally:
            self._owned.difference_update(partitions)
        self._drop(partitions, clean=True)

    def lost(self, partitions: Sequence[Partition]) -> None:
        self._owned.difference_update(partitions)
        if any(partition in self._host.lanes for partition in partitions):
            self.roll_back(WriteFailed("the group has put this worker out, and it will join again"))

    def end_cleanly(self, lanes: Collection[Lane]) -> None:
        for lane in lanes:
            before = lane.guard.suspicion
            lane.guard.end_cleanly()
            lane.changed |= lane.guard.suspicion != before
        if self.uncommitted:
            self.commit()

    def close(self) -> None:
        """Leaves the group, and commits nothing."""
        self._drop(list(self._host.lanes), clean=not self.uncommitted)
        self.broken = "closed"
        self._producer.close()
        with suppress(BrokerUnavailable):
            self.consumer.close()

    def _open_lane(self, partition: Partition, checkpoint: Checkpoint, *, new_start: bool) -> None:
        host = self._host
        host.lanes[partition] = lane = Lane(
            partition,
            checkpoint,
            self._tracks[partition.number if host.plan.layout.stateful else partition],
            own=partition.topic == host.plan.layout.in_topic,
            window_limit=host.plan.resilience.node_restart.max_replay_window,
            new_start=new_start,
        )
        host.outbox.urgent = True
        for participant in host.participants:
            participant.assigned(lane)

    def _drop(self, partitions: Sequence[Partition], *, clean: bool) -> None:
        for partition in partitions:
            if lane := self._host.lanes.pop(partition, None):
                lane.dropped = True
                self._forget(lane)
                for participant in self._host.participants:
                    participant.dropped(lane, clean=clean)
