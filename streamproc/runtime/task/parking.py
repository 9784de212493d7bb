"""In a node with `on_item_failure="hold"`: which items go to the store in place of the executor.

A key's parked items are in its order, and none of its later input is in the replay window: whatever makes a
key wait parks the rest of its queue first, and from then on its input is parked as it comes.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from typing import Final

from streamproc.metadata.held_keys import RELEASE
from streamproc.model.envelope import ENVELOPE, Envelope, seal, unseal
from streamproc.model.identity import Due, Released, first_appearance, item_name
from streamproc.model.records import Message
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.items import NO_ENVELOPE, Item, Status
from streamproc.runtime.core.jobs import RecordBatch
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.core.seams import BATCH_BYTES
from streamproc.runtime.state.hold.ledger import Ledger
from streamproc.runtime.state.hold.manager import HoldManager
from streamproc.runtime.task.schedule import Schedule
from streamproc.windows.held_keys import ParkedItem

_CROWDED: Final = 0.5  # Of a replay window.
_AT_WORK: Final = (Status.RUNNING, Status.HANDED_ON)


class Course(Enum):
    ORDINARY = auto()
    AWAITED = auto()  # Parked items may be waiting for it, so it has to settle on the careful path.
    ASIDE = auto()  # It does not run. It is parked, stays parked, or only releases a key.


class Parking:
    """Only the task's loop calls it, for partitions that the hooks have found ready."""

    def __init__(self, node: NodeContext, task: TaskState, schedule: Schedule, manager: HoldManager) -> None:
        self._node = node
        self._task = task
        self._schedule = schedule
        self._ledgers = manager.ledgers
        # Such a node stores all that comes. Its items take their turns, and are parked, as they fall due.
        self._in_time_order = task.ordering_key_of is not None
        self.longest_key = manager.longest_key

    def course_of(self, partition: PartitionState, message: Message) -> Course:
        if type(message) is Released:
            return Course.ASIDE if message.release.withdrawn else Course.ORDINARY
        if RELEASE in (envelope := _envelope(partition, message)):
            return Course.ASIDE
        if (hold := self._ledgers[partition.id.number].hold_of(message.key())) is None:
            return Course.ORDINARY
        if self._is_arrival(message, envelope):
            return Course.ORDINARY
        return Course.ASIDE if _queues(partition, message, envelope, hold.retrying) else Course.AWAITED

    def split(
        self, partition: PartitionState, messages: list[Message]
    ) -> tuple[list[Message], deque[Message]]:
        """The first that can go into a record batch, and those among them that it has to pass by."""
        ledger, passed = self._ledgers[partition.id.number], deque[Message]()
        plain = not (partition.own and any(message.headers() for message in messages))
        if plain and not ledger.keys:
            return messages, passed
        known, quick, ordinary, running = ledger.known, plain and ledger.knows_all, Course.ORDINARY, []
        for message in messages:
            is_free = quick and message.key() not in known
            if (course := ordinary if is_free else self.course_of(partition, message)) is ordinary:
                running.append(message)
            elif course is Course.ASIDE and type(message) is not Due:
                passed.append(message)
            else:
                break
        return running, passed

    def pass_by(self, batch: RecordBatch, offset: int) -> None:
        """The checkpoint is about to reach that offset, so the held keys' records before it are parked."""
        passed = []
        while batch.passed and batch.passed[0].offset() < offset:
            passed.append(batch.passed.popleft())
        if passed:
            self.set_aside(batch.partition, passed)
            batch.partition.settle_backlog(passed)

    def set_aside(self, partition: PartitionState, messages: Iterable[Message]) -> None:
        """These settle in the same `run_once`, uncounted."""
        ledger, by_key = self._ledgers[partition.id.number], defaultdict[bytes, list[ParkedItem]](list)
        for message in messages:
            key = message.key()
            assert key is not None
            if type(message) is Released:
                ledger.come_back([message], settled=False)
            elif RELEASE in (envelope := _envelope(partition, message)):
                ledger.stop_waiting_for(key, envelope[RELEASE])
            else:
                by_key[key].append(_as_parked(partition, message, envelope))
                if message.offset() in partition.attempts:
                    partition.set_attempts(message.offset(), 0)
        for key, items in by_key.items():
            ledger.park(key, items)
        partition.home.request_commit()
        self._task.outbox.urgent |= ledger.uncommitted_bytes > BATCH_BYTES

    def park(self, items: Sequence[Item]) -> None:
        """Of one key, in order, and in the replay window."""
        for item in items:
            if type(item.message) is not Released:
                self.set_aside(item.partition, [item.message])
        self._schedule.park(items)

    def can_hold(self, item: Item) -> bool:
        """Whether the item has a place in a key's order."""
        return item.message.key() is not None and not self._is_arrival(item.message, item.envelope)

    def is_first(self, item: Item) -> bool:
        """Of its key. In a batch step an item can fail while an earlier one has yet to settle."""
        return next(each for each in _queue_of(item) if each.message.key() == item.message.key()) is item

    def hold(self, item: Item, name: str) -> None:
        """The item is about to settle as a dead letter."""
        key, ledger = item.message.key(), self._ledgers[item.partition.id.number]
        assert key is not None
        behind = self._behind(item, _queue_of(item), ledger)
        ledger.wait_for(key, name, letter=True)
        self.park([each for each in behind if each.status is not Status.HANDED_ON])

    def relieve(self) -> None:
        """Park what queues behind retrying items, before it fills a replay window or the buffer."""
        if self._node.plan.order != "key":
            return
        limit = self._node.plan.resilience.node_restart.max_replay_window
        crowded = {
            each.id.number: each.key_queues.queues
            for each in self._task.all_partitions()
            if each.items and (each.paused or max(each.window.fill, len(each.items) / limit) >= _CROWDED)
        }
        crowded |= {n: each.key_queues.queues for n, each in self._task.released.items() if each.items}
        for queues in crowded.values():
            # A call that has timed out may stand before the item.
            long = [each for each in queues.values() if len(each) > 1 and (each[0].error or each[1].error)]
            for queue in long:
                self._relieve(list(filter(_is_unsettled, queue)))

    def _relieve(self, queue: list[Item]) -> None:
        if not queue or (first := queue[0]).error is None or not self.can_hold(first):
            return
        key, ledger = first.message.key() or b"", self._ledgers[first.partition.id.number]
        behind = self._behind(first, queue, ledger)
        if not behind or len(key) > self.longest_key or any(each.status in _AT_WORK for each in behind):
            return
        if type(first.message) is Released:  # It is itself the first that is parked.
            ledger.withdraw(key)
        else:
            ledger.wait_for(key, item_name(first.partition.id, first.message, first.envelope), letter=False)
        self.park(behind)

    def _behind(self, item: Item, queue: list[Item], ledger: Ledger) -> list[Item]:
        hold = ledger.hold_of(key := item.message.key())
        retrying = hold.retrying if hold else None
        return [
            each
            for each in queue[queue.index(item) + 1 :]
            if each.message.key() == key and _queues(each.partition, each.message, each.envelope, retrying)
        ]

    def _is_arrival(self, message: Message, envelope: Envelope) -> bool:
        return self._in_time_order and type(message) not in (Due, Released) and "retry" not in envelope


def _queues(partition: PartitionState, message: Message, envelope: Envelope, retrying: str | None) -> bool:
    """Whether it waits for its key. A timer goes by time, and a manual retry has had its turn."""
    if "retry" in envelope or (type(message) is Due and not message.origin):
        return False
    return not retrying or retrying != item_name(partition.id, message, envelope)


def _envelope(partition: PartitionState, message: Message) -> Envelope:
    return unseal(headers)[0] if partition.own and (headers := message.headers()) else NO_ENVELOPE


def _as_parked(partition: PartitionState, message: Message, envelope: Envelope) -> ParkedItem:
    headers = message.headers()
    if headers and not partition.own and headers[0][0] == ENVELOPE:  # In a user's topic it is only data.
        headers = seal({}, headers)
    row = message.value(), message.key(), message.timestamp()[1], headers
    return ParkedItem(row, first_appearance(partition.id, message, envelope))


def _queue_of(item: Item) -> list[Item]:
    return list(filter(_is_unsettled, item.partition.key_queues.queues[item.ordering_key]))


def _is_unsettled(item: Item) -> bool:
    """Not the copy that keeps a key for an abandoned call."""
    return not item.partition.dropped and item.partition.items.get(item.offset) is item
