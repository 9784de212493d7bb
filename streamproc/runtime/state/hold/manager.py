"""Keeps a ledger for each of a node's stores, and releases the parked items that wait for nothing."""

import heapq
from collections.abc import Mapping
from itertools import groupby
from operator import attrgetter
from typing import Any, Final

from streamproc.metadata.held_keys import FIGURES, HOLDS_KEY, Figures, shown_key
from streamproc.model.identity import FIRST_RELEASED, Released, item_name
from streamproc.model.records import Outcome
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.due import ReleasedPartition
from streamproc.runtime.core.items import PARKED, Item, Result
from streamproc.runtime.core.jobs import RecordBatch
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.core.seams import BATCH_BYTES, CommitHook
from streamproc.runtime.state.hold.ledger import Ledger
from streamproc.runtime.state.manager import StateManager

_MOST_RELEASED = 2000  # At a time, of all partitions together.
_NUMBERS_EACH: Final = 2**40  # For the items of one `ReleasedPartition`, so that no later one repeats them.
_KEYS_SHOWN: Final = 20


class HoldManager(CommitHook):
    """It knows nothing of the node's operator. `stores` is that one's own, if it has state."""

    saves_much = True

    def __init__(self, node: NodeContext, task: TaskState, stores: StateManager) -> None:
        self._node = node
        self._task = task
        self._stores = stores
        self._may_start = False
        self._may_hint = node.services.settings.until_done  # Such a run could pass for complete.
        self._next_number = FIRST_RELEASED
        self.ledgers: dict[int, Ledger] = {}  # By partition number, from when its store is ready.
        self.longest_key = stores.entry_limit // 2

    def dropped(self, partition: PartitionState, *, clean: bool) -> None:
        if clean and self._node.stopping and self._may_hint:
            self._may_hint = False
            left = Figures(*map(sum, zip(*(each.figures for each in self.ledgers.values()), strict=True)))
            if left.held_keys:
                way_out = "`streamproc dlq retry` or `dlq cancel` releases a key"
                self._node.log.warning('node "%s" ends with %s; %s', self._node.name, left, way_out)
        self.ledgers.pop(partition.id.number, None)

    def ready(self, partition: PartitionState) -> bool:
        ledger = self.ledgers.get(partition.id.number)
        return ledger is not None and ledger.surveyed

    @property
    def busy(self) -> bool:
        unfinished = (not each.surveyed or self._may_release(n) for n, each in self.ledgers.items())
        return not self._node.stopping and any(unfinished)

    def tick(self, now: float, *, suspended: bool) -> None:
        self._may_start = not suspended
        for number in self._stores.stores:
            ledger = self.ledgers.get(number) or self._begin(number)
            if not ledger.surveyed:
                ledger.survey()
                self._task.wake.set()
                self._save(number)
                continue
            if ledger.retrying:
                self._forget_the_vanished(number)
            if self._may_release(number):
                self._task.released[number].take_in(ledger.take(*self._room(number)))

    def settled(self, item: Item, result: Result) -> None:
        message, ledger = item.message, self.ledgers[item.partition.id.number]
        if type(message) is Released:
            ledger.come_back([message], settled=result is not PARKED)
            item.partition.request_commit()
        elif (key := message.key()) is not None and (hold := ledger.hold_of(key)) and hold.waits:
            holds_again = result.outcome is Outcome.DEAD_LETTERED and HOLDS_KEY in item.envelope
            if not (holds_again or result is PARKED):
                ledger.stop_waiting_for(key, item_name(item.partition.id, message, item.envelope))

    def harvested(self, batch: RecordBatch, start: int, stop: int) -> None:
        if type(batch.partition) is ReleasedPartition:
            ledger = self.ledgers[batch.partition.id.number]
            messages: Any = batch.messages[start:stop]
            for _, of_key in groupby(messages, attrgetter("held_key")):
                ledger.come_back(list(of_key), settled=True)
            batch.partition.request_commit()

    def prepare(self) -> None:
        for number in self.ledgers:
            self._save(number)

    def committed(self) -> None:
        for ledger in self.ledgers.values():
            ledger.uncommitted_bytes = 0

    def report(self) -> Mapping[str, Any]:
        ledgers = self.ledgers.values()
        holds = (each for ledger in ledgers for each in ledger.known.items())
        fullest = heapq.nlargest(_KEYS_SHOWN, holds, key=lambda each: each[1].parked)
        return {
            "held_keys": sum(each.held_keys for each in ledgers),
            "parked": sum(each.parked for each in ledgers),
            "most_parked": fullest[0][1].parked if fullest else 0,
            "holds": [
                {
                    "key": shown_key(key),
                    "parked": hold.parked,
                    "state": "held" if hold.letters else "retrying" if hold.retrying else "releasing",
                }
                for key, hold in fullest
            ],
        }

    def _begin(self, number: int) -> Ledger:
        home = self._stores.partitions_of(number)[-1]
        limit = self._node.plan.resilience.node_restart.max_replay_window
        self._task.released[number] = ReleasedPartition(home, limit, self._next_number)
        self._next_number += _NUMBERS_EACH
        self.ledgers[number] = Ledger(self._stores.stores[number], self._stores.entry_limit)
        return self.ledgers[number]

    def _save(self, number: int) -> None:
        if (ledger := self.ledgers[number]).surveyed:
            self._task.released[number].save(FIGURES, ledger.figures.stored())

    def _may_release(self, number: int) -> bool:
        released = self._task.released[number]
        if not (self._may_start and self.ledgers[number].can_release) or released.backlog:
            return False
        inputs = self._stores.partitions_of(number)
        is_ready = all(each.committed and hook.ready(each) for each in inputs for hook in self._task.hooks)
        return is_ready and self._room(number)[1] > 0

    def _room(self, number: int) -> tuple[int, int]:
        """In items and in bytes. Each partition that has any to release gets the same."""
        sharers = max(sum(bool(each.figures.moving) for each in self.ledgers.values()), 1)
        return max(_MOST_RELEASED // sharers, 1), BATCH_BYTES // sharers - self._task.released[number].bytes

    def _forget_the_vanished(self, number: int) -> None:
        """An item that was being retried comes again after a restart, unless its topic has lost it."""
        inputs, ledger = self._stores.partitions_of(number), self.ledgers[number]
        if self._task.ordering_key_of or not all(each.caught_up and not each.backlog for each in inputs):
            return  # A node in order of time has that item in its store.
        for key in [key for key in ledger.retrying if key not in inputs[0].key_queues.queues]:
            if (hold := ledger.hold_of(key)) and hold.retrying:
                ledger.stop_waiting_for(key, hold.retrying)
                inputs[-1].request_commit()
