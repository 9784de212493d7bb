"""The items in a node's replay windows: which may run, which wait, and for what."""

import heapq
from collections import deque
from collections.abc import Hashable
from copy import copy
from itertools import count
from typing import Final

from streamproc.model.records import Message
from streamproc.runtime.core.context import Host
from streamproc.runtime.core.items import Item, Result, Status
from streamproc.runtime.core.jobs import Attempt
from streamproc.runtime.core.partition import Lane

_WHOLE_PARTITION: Final = ()


class Schedule:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._order = host.plan.order
        self._timers: list[tuple[float, int, Item]] = []
        self._ties = count()
        self.ready: deque[Item] = deque()

    @property
    def waiting(self) -> list[Item]:
        return [item for _, _, item in self._timers]

    def line_of(self, message: Message) -> Hashable:
        if self._order == "key":
            return message.key()
        return _WHOLE_PARTITION if self._order == "partition" else None

    def enter(self, item: Item, now: float) -> bool:
        """Put the item in its window and its line. Returns whether it is first there."""
        lane = item.lane
        lane.window.enter(item.offset)
        lane.items[item.offset] = item
        item.line, item.since, item.status = self.line_of(item.message), now, Status.BEHIND
        if lane.attempts:
            item.attempts = lane.attempts.get(item.offset, 0)
        return lane.track.order.enter(item.line, item)

    def release(self, item: Item, *, first: bool = False) -> None:
        """The item may run as soon as its line allows."""
        if item.lane.track.order.is_first(item.line, item):
            item.status = Status.READY
            (self.ready.appendleft if first else self.ready.append)(item)
        else:
            item.status = Status.BEHIND

    def wait(self, item: Item, until: float) -> None:
        item.status = Status.WAITING
        heapq.heappush(self._timers, (until, next(self._ties), item))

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
        item.lane.changed = True
        if attempts:
            item.lane.attempts[item.offset] = attempts
        else:
            item.lane.attempts.pop(item.offset, None)

    def settle(self, item: Item, result: Result) -> None:
        """The outcome is final: its writes and state changes join the next commit, with the checkpoint."""
        lane, host = item.lane, self._host
        if host.observer:
            result = host.observer.settling(item, result)
        if result.apply:
            result.apply()
        host.outbox.add(result.writes)
        lane.window.settle(item.offset)
        del lane.items[item.offset]
        if lane.attempts:
            lane.attempts.pop(item.offset, None)
        lane.counts[result.outcome] += 1
        lane.bytes -= len(item.message)
        lane.changed = True
        self.leave(item)
        for participant in host.participants:
            participant.settled(item, result)
        item.flow = item.error = None  # They refer back to it, and the collector is slow to come.

    def leave(self, item: Item) -> None:
        item.status = Status.GONE
        following = item.lane.track.order.leave(item.line, item)
        if following is not None and following.status is Status.BEHIND:
            self.release(following)

    def abandon(self, job: Attempt) -> None:
        """Its call goes on, and keeps its keys until it returns, whatever becomes of its items."""
        job.abandoned = True
        job.ghosts = [copy(flow.item) for flow in job.flows]
        for flow, ghost in zip(job.flows, job.ghosts, strict=True):
            flow.item.flow = None
            ghost.lane.track.order.cut_in(ghost.line, ghost)

    def drop(self, lane: Lane) -> None:
        for item in lane.items.values():
            item.status = Status.GONE
        for item in lane.items.values():
            self.leave(item)
        self.ready = deque(item for item in self.ready if item.lane is not lane)
        self._timers = [timer for timer in self._timers if timer[2].lane is not lane]
        heapq.heapify(self._timers)
