"""One assigned partition: what has been read of it, and what has settled."""

from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Final, Generic

from typing_extensions import TypeVar

from streamproc.broker.interface import Commit, Fetched
from streamproc.model.errors import ItemError
from streamproc.model.records import Message, Outcome, Partition
from streamproc.model.weights import weight_of_message, weight_of_messages
from streamproc.progress import checkpoint as checkpoints
from streamproc.progress.checkpoint import Checkpoint
from streamproc.progress.key_order import KeyOrder
from streamproc.progress.poison_pills import PoisonPillDetector
from streamproc.progress.replay_window import ReplayWindow

ItemT = TypeVar("ItemT", default=Any)  # Items refer to their partition, so it cannot name their class.

_ITEM_BYTES: Final = 500  # What an item of the window costs beside its record.


class KeyQueues(KeyOrder[ItemT]):
    """The order of a partition's keys. It outlives the partition's state, because a call may.

    In a node with state, the partitions of one number share it, as they share the store.
    """

    in_batch = False  # While a record batch is under way, nothing else enters.


class PartitionState(Generic[ItemT]):
    """Lasts from an assignment to its end, or to a failed commit. Only the task's loop changes it.

    All that goes into the checkpoint changes through its methods, so it knows when a commit is due.
    """

    def __init__(
        self,
        id: Partition,
        checkpoint: Checkpoint,
        key_queues: KeyQueues[ItemT],
        *,
        own: bool,
        window_limit: int,
        extra_room: int = checkpoints.EXTRA_LIMIT,
        new_start: bool,
    ) -> None:
        self.id = id
        self.own = own  # Of the node's `.in` topic, the only place where an envelope is believed.
        self.key_queues = key_queues
        self.home = self  # The partition whose checkpoint counts for it.
        self.window = ReplayWindow(window_limit, checkpoint, extra_room)
        self.detector = PoisonPillDetector(checkpoint, new_start=new_start)
        self._counts: Counter[Outcome] = Counter(checkpoint.counts)
        self._extra: dict[str, Any] = dict(checkpoint.extra)
        self._attempts = dict(checkpoint.attempts)
        self.counts: Mapping[Outcome, int] = self._counts
        self.extra: Mapping[str, Any] = self._extra  # The hooks' positions.
        self.attempts: Mapping[int, int] = self._attempts  # Failed attempts of unsettled items, by offset.
        self.stages: dict[str, PartitionState[ItemT]] = {}  # Its counterparts in a chain, by `.in` topic.
        self.stage_counts: Counter[tuple[str, Outcome]] = Counter()  # Of those, since the last commit.
        self.backlog: list[Message] = []  # Read, and neither settled nor in the window.
        self.items: dict[int, ItemT] = {}  # Those in the window, by offset.
        self.watermarks: deque[tuple[int, Any]] = deque()  # In the window too, until all before them settle.
        self.bytes = 0  # The memory that `backlog` and `items` take.
        self.kept_bytes = 0  # The part of that which failed items keep for their next attempt.
        self._weights: dict[int, int] = {}  # These two are by offset.
        self._kept: dict[int, int] = {}
        # The backlog by the fetch, as count and bytes. So the fast path weighs a record only once.
        self._fetches: deque[tuple[int, int]] = deque()
        self._consumed = 0  # Of the first fetch.
        self.topic_id = checkpoint.topic_id
        self.end = checkpoint.offset  # The next offset to read.
        self.refused: dict[int, ItemError] = {}  # Items that fail in this way without running again.
        self.caught_up = False
        self.paused = False  # It holds too much, so no more is read.
        self.ended = False  # It is read up to its topic's `end=`, and stays paused.
        self.stalled = False  # The backlog cannot move for now.
        self.committed: Commit | None = None  # Nothing runs before the first commit has counted this start.
        self.dropped = False  # Set once, so another thread may read it to end its work early.
        self._changed = True
        self._committed_suspicion = self.detector.suspicion

    @property
    def changed(self) -> bool:
        """Since the last commit."""
        return self._changed or self.detector.suspicion != self._committed_suspicion

    @property
    def drained(self) -> bool:
        """Everything that the partition is known to hold has settled."""
        return self.caught_up and not self.backlog and not self.window

    def receive(self, fetched: Fetched) -> list[int]:
        """Returns the unsettled offsets whose records have gone from the log."""
        messages, gone = self.window.sift(fetched.messages, fetched.end)
        self.backlog += messages
        if messages:
            self._fetches.append((len(messages), weight := weight_of_messages(messages)))
            self.bytes += weight
        self.end, self.caught_up = fetched.end, fetched.caught_up
        for offset in gone:
            self.set_attempts(offset, 0)
        self.consume(0)
        return list(gone)

    def consume(self, count: int) -> None:
        """The first `count` of the backlog have settled or entered the window."""
        del self.backlog[:count]
        self._consumed += count
        while self._fetches and self._consumed >= self._fetches[0][0]:
            length, weight = self._fetches.popleft()
            self._consumed -= length
            self.bytes -= weight
        if not self.backlog:  # Passing trailing transaction markers is what lets the lag reach 0.
            before = self.window.offset
            self.window.skip_to(self.end)
            self._changed |= self.window.offset != before

    def enter(self, message: Message, item: ItemT) -> None:
        """An item enters the window."""
        self.window.enter(offset := message.offset())
        self.items[offset] = item
        self._weights[offset] = weight = weight_of_message(message) + _ITEM_BYTES
        self.bytes += weight

    def keep(self, offset: int, weight: int) -> None:
        """This is what the item now holds beside its record."""
        more = weight - self._kept.pop(offset, 0)
        self.bytes += more
        self.kept_bytes += more
        if weight:
            self._kept[offset] = weight

    def settle(self, message: Message, outcome: Outcome | None) -> None:
        """An item of the window has ended. With no outcome it is not counted."""
        self.window.settle(offset := message.offset())
        del self.items[offset]
        if self._attempts:
            self._attempts.pop(offset, None)
        if outcome:
            self._counts[outcome] += 1
        if self._kept:
            self.keep(offset, 0)
        self.bytes -= self._weights.pop(offset)
        self._changed = True

    def settle_backlog(self, messages: Sequence[Message]) -> None:
        """The first of the backlog have ended without entering the window. `count` takes their outcomes."""
        self.window.settle_through(messages[-1].offset())
        self.consume(len(messages))
        self._changed = True

    def pass_over(self, message: Message) -> None:
        """A record of the backlog has ended, uncounted, at its turn to enter the window."""
        self.window.enter(offset := message.offset())
        self.window.settle(offset)
        self._changed = True

    def settle_watermark(self) -> Any:
        """The next watermark, if all before it has settled."""
        if not self.watermarks or self.window.offset != self.watermarks[0][0]:
            return None
        offset, watermark = self.watermarks.popleft()
        self.window.settle(offset)
        self._changed = True
        return watermark

    def count(self, outcomes: Iterable[Outcome] | Mapping[Outcome, int]) -> None:
        self._counts.update(outcomes)
        self._changed = True

    def set_attempts(self, offset: int, attempts: int) -> None:
        self._attempts[offset], self._changed = attempts, True
        if not attempts:
            del self._attempts[offset]

    def save(self, key: str, value: Any) -> None:
        """Keep a JSON value in the checkpoint's `extra`. `None` removes it. It must not change afterwards."""
        if self._extra.get(key) != value:
            self._extra[key], self._changed = value, True
            if value is None:
                del self._extra[key]

    def set_topic_id(self, topic_id: str) -> None:
        self._changed |= topic_id != self.topic_id
        self.topic_id = topic_id

    def request_commit(self) -> None:
        """For a hook that has something to add when the commit is prepared."""
        self._changed = True

    def to_commit(self) -> Commit:
        offset = self.window.offset
        self.detector.reached(offset)
        span, unsettled = self.window.beyond_checkpoint()
        found = Checkpoint(
            offset,
            span,
            unsettled,
            self._counts,
            self._attempts,
            self.detector.suspicion,
            self._extra,
            self.topic_id,
        )
        return Commit(offset, checkpoints.encode(found))

    def on_committed(self, commit: Commit) -> None:
        self.committed, self._changed, self._committed_suspicion = commit, False, self.detector.suspicion
