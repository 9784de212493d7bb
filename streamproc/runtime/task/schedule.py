"""The items in a node's replay windows: which may run, which wait, and for what."""

import heapq
from collections import deque
from collections.abc import Hashable, Sequence
from copy import copy
from itertools import count
from typing import Final

from streamproc.metadata.dead_letters import drop_frames
from streamproc.model.identity import Due
from streamproc.model.records import Message
from streamproc.model.weights import weight_of_value
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.items import PARKED, UNDECODED, Item, Result, Status
from streamproc.runtime.core.jobs import Attempt
from streamproc.runtime.core.partition import PartitionState

_WHOLE_PARTITION: Final = ()
_STACK_BYTES: Final = 1500  # About what remains of an error's traceback.


class Schedule:
    def __init__(self, node: NodeContext, task: TaskState) -> None:
        self._node = node
        self._task = task
        self._order = node.plan.order
        self.ordering_key_of = task.ordering_key_of or self._ordering_key_of
        self._timers: list[tuple[float, int, Item]] = []
        self._ties = count()
        self.ready: deque[Item] = deque()

    @property
    def waiting(self) -> list[Item]:
        return [item for _, _, item in self._timers]

    def _ordering_key_of(self, message: Message) -> Hashable:
        if self._order == "key":
            return message.key()
        return _WHOLE_PARTITION if self._order == "partition" else None

    def enter(self, item: Item, now: float) -> bool:
        """Put the item in its window and its key's queue. Returns whether it is first there."""
        partition = item.partition
        partition.enter(item.message, item)
        item.ordering_key, item.since, item.status = self.ordering_key_of(item.message), now, Status.BEHIND
        if partition.attempts:
            item.attempts = partition.attempts.get(item.offset, 0)
        return partition.key_queues.enter(item.ordering_key, item)

    def put_ahead(self, message: Due, behind: Item, now: float) -> None:
        """A timer takes the place of the item that is first in its key's queue."""
        item = self._task.due[behind.partition.id.number].item_of(message)
        item.partition.enter(message, item)
        item.ordering_key, item.since = behind.ordering_key, now
        item.partition.key_queues.cut_in(item.ordering_key, item)
        self.release(item, first=True)

    def release(self, item: Item, *, first: bool = False) -> None:
        """The item may run as soon as its key's queue allows."""
        if item.status is Status.PARKED:
            return
        if item.partition.key_queues.is_first(item.ordering_key, item):
            item.status = Status.READY
            (self.ready.appendleft if first else self.ready.append)(item)
        else:
            item.status = Status.BEHIND

    def wait(self, item: Item, until: float) -> None:
        item.status = Status.WAITING
        self.lighten(item)
        heapq.heappush(self._timers, (until, next(self._ties), item))

    def lighten(self, item: Item) -> None:
        """The item is to wait. Drop what it does not need or can make again, and count the rest."""
        errors = [item.error]
        kept: list[object] = []
        if continuation := item.continuation:
            errors += continuation.error, continuation.excused
            if continuation.step in (UNDECODED, 0):
                continuation.go_to(UNDECODED, [])
                continuation.state = None
            else:
                kept += continuation.inputs, continuation.outputs, continuation.state
        for error in errors:
            if error is not None:
                drop_frames(error)
        if item.error is not None:
            kept += item.error.args, vars(item.error)
        item.partition.keep(item.offset, _STACK_BYTES + sum(map(weight_of_value, kept)))

    def release_due(self, now: float) -> None:
        due = []
        while self._timers and self._timers[0][0] <= now:
            due.append(heapq.heappop(self._timers)[2])
        self.release_all(due)

    def release_all(self, items: list[Item]) -> None:
        """Ahead of newer items, and in the order given."""
        for item in reversed(items):
            self.release(item, first=True)

    def next_at(self) -> float | None:
        return self._timers[0][0] if self._timers else None

    def set_attempts(self, item: Item, attempts: int) -> None:
        item.attempts = attempts
        item.partition.set_attempts(item.offset, attempts)

    def settle(self, item: Item, result: Result) -> None:
        """The node has finished with the item. In a chain, it stays unsettled until the stages have too."""
        if self._task.observer:
            result = self._task.observer.settling(item, result)
        if not (self._task.relay and self._task.relay.hands_on(item, result)):
            self.finish(item, result)

    def finish(self, item: Item, result: Result) -> None:
        """The outcome is final: its writes and state changes join the next commit, with the checkpoint."""
        if not (feeder := self._task.feeder):
            take_effect(self._task, item.partition, result)
        item.partition.settle(item.message, result.outcome if result.counted else None)
        self.leave(item)
        for hook in self._task.hooks:
            hook.settled(item, result)
        item.continuation = item.error = None  # They refer back to it, and the collector is slow to come.
        if feeder:
            feeder(item.partition, item.message, result)

    def park(self, items: Sequence[Item]) -> None:
        """The store has them now. They are counted once they have been released."""
        had_timers = any(item.status is Status.WAITING for item in items)
        for item in items:
            if self._task.observer:
                self._task.observer.settling(item, PARKED)
            self.finish(item, PARKED)
            item.status = Status.PARKED
        if had_timers:
            self._timers = [timer for timer in self._timers if timer[2].status is not Status.PARKED]
            heapq.heapify(self._timers)

    def leave(self, item: Item) -> None:
        item.status = Status.GONE
        following = item.partition.key_queues.leave(item.ordering_key, item)
        if following is not None and following.status is Status.BEHIND:
            self.release(following)

    def abandon(self, job: Attempt) -> None:
        """Its call goes on, and keeps its keys until it returns, whatever becomes of its items."""
        job.abandoned = True
        job.ghosts = [copy(each.item) for each in job.continuations]
        for continuation, ghost in zip(job.continuations, job.ghosts, strict=True):
            continuation.item.continuation = None
            ghost.partition.key_queues.cut_in(ghost.ordering_key, ghost)

    def drop(self, partition: PartitionState) -> None:
        for item in partition.items.values():
            item.status = Status.GONE
        for item in partition.items.values():
            self.leave(item)
        self.ready = deque(item for item in self.ready if item.partition is not partition)
        self._timers = [timer for timer in self._timers if timer[2].partition is not partition]
        heapq.heapify(self._timers)


def take_effect(task: TaskState, partition: PartitionState, result: Result) -> None:
    if result.apply:
        result.apply()
    task.outbox.add(result.writes)
    if result.stages:
        partition.stage_counts.update(result.stages)
