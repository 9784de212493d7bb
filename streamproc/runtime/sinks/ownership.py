"""Gives each partition of a partitioned sink an epoch and an open writer, and opens it again after an outage.

An epoch is committed with the checkpoint before the store sees it. The group refuses that commit to a worker
which it has put out, so such a worker never gets an epoch as high as its successor's.
"""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from typing import Any, Final

from streamproc.broker.interface import BrokerUnavailable
from streamproc.connectors.partitioned import Fenced, SinkPartition
from streamproc.metadata.provision import partitions_of, read_checkpoints
from streamproc.model.chance import chance
from streamproc.model.errors import NewerFormat, describe
from streamproc.model.records import Message, Partition
from streamproc.model.side_thread import SideThread
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.decisions import delay_of_next_setup, described
from streamproc.runtime.core.items import Item
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.core.seams import CommitHook
from streamproc.runtime.sinks.rows import origin_of
from streamproc.runtime.sinks.write_log import WriteLog
from streamproc.runtime.sinks.writers import Slot, Writers, Written
from streamproc.topology.node_plan import NodePlan

WRITER: Final = "writer"  # The key in a checkpoint's `extra`.
VERSION: Final = 1
_OUTAGE_WAIT: Final = 1.0


class _Stage(Enum):
    PROVING = auto()  # Its epoch waits for a commit.
    CLOSED = auto()
    OPENING = auto()
    OPEN = auto()


@dataclass(eq=False)
class _Ownership:
    home: PartitionState  # Its checkpoint has the epoch.
    slot: Slot
    stage: _Stage = _Stage.PROVING
    opening: Future[None] | None = None
    open_at: float = 0.0
    failures: int = 0
    note: str | None = None
    settled: set[int] = field(default_factory=set)  # Writes that have settled ahead of an earlier one.

    def __getitem__(self, name: str) -> Any:
        return self.home.extra[WRITER][name]

    def save(self, **changes: Any) -> None:
        self.home.save(WRITER, self.home.extra[WRITER] | changes | {"offset": self.home.window.offset})

    def settle(self, number: int) -> None:
        self.settled.add(number)
        while (following := self["write"] + 1) in self.settled:
            self.settled.remove(following)
            self.save(write=following)


class WriterManager(CommitHook):
    saves_much = True

    def __init__(self, node: NodeContext, task: TaskState) -> None:
        self._node = node
        self._task = task
        self._writers = Writers(node)
        self._thread = SideThread(f"{node.name}-sink", task.wake.set)
        self._owned: dict[Partition, _Ownership] = {}
        self._opened_before = False

    def write(self, partition: PartitionState, items: Sequence[Message] | Item) -> Written:
        """In the executor. No lock: if the loop has just ended the ownership, the sink's thread refuses."""
        if (ownership := self._owned.get(self._home_of(partition.id))) is None:
            return Written()
        written = self._thread.submit(partial(self._writers.write, ownership.slot, partition, items)).result()
        if written.number:
            written.results[-1] = written.results[-1]._replace(
                apply=partial(ownership.settle, written.number)
            )
        return written

    def dropped(self, partition: PartitionState, *, clean: bool) -> None:
        if ownership := self._owned.pop(self._home_of(partition.id), None):
            self._thread.submit(partial(self._writers.close, ownership.slot))

    def ready(self, partition: PartitionState) -> bool:
        """Not while items are in the window: all that queued behind them would be written one by one."""
        ownership = self._owned.get(self._home_of(partition.id))
        is_open = ownership and ownership.stage is _Stage.OPEN and ownership.slot.writer is not None
        return bool(is_open) and not partition.items

    def tick(self, now: float, *, suspended: bool) -> None:
        if self._node.stopping:
            return
        for id, partition in self._task.partitions.items():
            if id not in self._owned and id == self._home_of(id) and self._is_known(partition):
                self._own(partition)
        for ownership in self._owned.values():
            if ownership.opening and ownership.opening.done():
                opening, ownership.opening = ownership.opening, None
                self._opened(ownership, opening.exception(), now)
            elif ownership.stage is _Stage.OPEN and (trouble := ownership.slot.trouble):
                self._wait(ownership, trouble, now)
            elif ownership.stage is _Stage.CLOSED and now >= ownership.open_at:
                self._open(ownership)

    def committed(self) -> None:
        for ownership in self._owned.values():
            ownership.slot.write_log.committed = ownership["write"]
            if ownership.stage is _Stage.PROVING:
                ownership.stage = _Stage.CLOSED
                self._task.wake.set()

    def next_at(self) -> float | None:
        waiting = (each.open_at for each in self._owned.values() if each.stage is _Stage.CLOSED)
        return None if self._node.stopping else min(waiting, default=None)

    @property
    def busy(self) -> bool:
        return not self._node.stopping and any(each.opening for each in self._owned.values())

    def report(self) -> Mapping[str, Any]:
        return {"note": next((each.note for each in self._owned.values() if each.note), None)}

    def close(self, seconds: float) -> None:
        self._thread.close(seconds)

    def _has_opened(self) -> bool:
        """In any worker. Until then, a store that cannot be reached may be a wrong address."""
        if not (self._opened_before or any(each["opened"] for each in self._owned.values())):
            broker, layout = self._node.services.broker, self._node.layout
            try:
                partitions = partitions_of(layout.topics, broker.partition_counts(layout.topics))
                checkpoints = read_checkpoints(broker, layout, partitions).values()
            except BrokerUnavailable:
                return True  # The next try asks again.
            if not any(each.extra.get(WRITER, {}).get("opened") for each in checkpoints):
                return False
        self._opened_before = True
        return True

    def _home_of(self, id: Partition) -> Partition:
        """With state, an item can pass from one topic's partition to another's, so they share a writer."""
        layout = self._node.layout
        return Partition(layout.topics[0], id.number) if layout.stateful else id

    def _is_known(self, partition: PartitionState) -> bool:
        """Among other things, whether its topic is still the one that the checkpoint is about."""
        return all(hook.ready(partition) for hook in self._task.hooks if hook is not self)

    def _own(self, home: PartitionState) -> None:
        stored = saved_writer(self._node.name, home.extra, home.window.offset, home.topic_id) or new_writer()
        home.save(WRITER, stored | {"topic": home.topic_id})
        self._owned[home.id] = ownership = _Ownership(home, Slot(WriteLog(stored["write"])))
        self._raise_epoch(ownership)

    def _raise_epoch(self, ownership: _Ownership) -> None:
        ownership.save(epoch=ownership["epoch"] + 1)
        ownership.stage = _Stage.PROVING
        self._task.outbox.urgent = True

    def _open(self, ownership: _Ownership) -> None:
        node, home = self._node, ownership.home
        partition = sink_partition(node.scope.topology, node.plan, home.id, home.extra[WRITER])
        # Elsewhere an item from before the checkpoint can still come: parked, or as a manual retry.
        in_order = home.committed and not (home.own or node.layout.stateful)
        gone = (origin_of(home.id), home.committed.offset) if in_order and home.committed else None
        ownership.stage = _Stage.OPENING
        ownership.opening = self._thread.submit(partial(self._writers.open, ownership.slot, partition, gone))

    def _opened(self, ownership: _Ownership, error: BaseException | None, now: float) -> None:
        if error is None:
            ownership.stage, ownership.note, ownership.failures = _Stage.OPEN, None, 0
            ownership.save(opened=True)
            self._task.wake.set()
        elif isinstance(error, Fenced) or (self._writers.is_outage(error) and self._has_opened()):
            self._wait(ownership, error, now)
        else:
            ownership.failures += 1
            delay = delay_of_next_setup(self._node, error, ownership.failures)
            ownership.stage, ownership.open_at = _Stage.CLOSED, now + delay

    def _wait(self, ownership: _Ownership, error: BaseException, now: float) -> None:
        note = f"waits for its store: {described(error, '')}"
        if all(each.note != note for each in self._owned.values()):
            self._node.log.warning('node "%s" will try again: %s', self._node.name, describe(error))
        ownership.stage, ownership.open_at, ownership.note = _Stage.CLOSED, now + _OUTAGE_WAIT, note
        if isinstance(error, Fenced):  # The commit settles who owns the partition.
            self._raise_epoch(ownership)


def new_writer() -> dict[str, Any]:
    id = f"{chance.getrandbits(96):024x}"
    return {"v": VERSION, "id": id, "epoch": 0, "write": 0, "opened": False, "topic": None, "offset": 0}


def saved_writer(
    node: str, extra: Mapping[str, Any], offset: int, topic_id: str | None
) -> dict[str, Any] | None:
    """That of a checkpoint, unless it is of another log, where its position would name other records."""
    if not (saved := extra.get(WRITER)):
        return None
    if saved["v"] > VERSION:
        raise NewerFormat(f'the checkpoint of sink "{node}"', saved["v"], VERSION)
    return None if saved["offset"] > offset or _differ(saved["topic"], topic_id) else dict(saved)


def sink_partition(topology: str, node: NodePlan, at: Partition, writer: Mapping[str, Any]) -> SinkPartition:
    return SinkPartition(
        topology=topology,
        node=node.layout.stored_name,
        topic=at.topic,
        number=at.number,
        id=writer["id"],
        epoch=writer["epoch"],
        value_type=node.node.inputs[0].value_type,
    )


def _differ(one: str | None, other: str | None) -> bool:
    return bool(one and other and one != other)
