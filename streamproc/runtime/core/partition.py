"""One assigned partition: what has been read of it, and what has settled."""

from collections import Counter, deque
from typing import TYPE_CHECKING, Any

from streamproc.broker.interface import Commit, Fetched
from streamproc.model.records import Message, Outcome, Partition
from streamproc.progress import checkpoint as checkpoints
from streamproc.progress.checkpoint import Checkpoint
from streamproc.progress.key_order import KeyOrder
from streamproc.progress.poison_pills import PoisonPillDetector
from streamproc.progress.replay_window import ReplayWindow

if TYPE_CHECKING:
    from streamproc.runtime.core.items import Item
    from streamproc.runtime.core.jobs import RecordBatch


class KeyQueues:
    """The order of a partition's keys. It outlives a partition, because a call may.

    In a node with state, the partitions of one partition number share a track, as they share the state.
    """

    def __init__(self) -> None:
        self.order: KeyOrder[Item] = KeyOrder()
        self.batch: RecordBatch | None = None  # While one is under way, nothing else enters.


class PartitionState:
    """Lasts from an assignment to its end, or to a failed commit. Only the node's loop changes it."""

    def __init__(
        self,
        partition: Partition,
        checkpoint: Checkpoint,
        key_queues: KeyQueues,
        *,
        own: bool,
        window_limit: int,
        new_start: bool,
    ) -> None:
        self.id = partition
        self.own = own  # Of the node's `.in` topic, the only place where an envelope is believed.
        self.key_queues = key_queues
        self.window = ReplayWindow(window_limit, checkpoint)
        self.detector = PoisonPillDetector(checkpoint, new_start=new_start)
        self.counts: Counter[Outcome] = Counter(checkpoint.counts)
        self.extra: dict[str, Any] = dict(checkpoint.extra)  # Hooks' positions. Set `changed` too.
        self.attempts = dict(checkpoint.attempts)  # Failed attempts of unsettled items, by offset.
        self.backlog: list[Message] = []  # Read, and neither settled nor in the window.
        self.items: dict[int, Item] = {}  # Those in the window, by offset.
        self.watermarks: deque[tuple[int, Any]] = deque()  # In the window too, until all before them settle.
        self.bytes = 0  # Of the values in `backlog` and `items`.
        self.end = checkpoint.offset  # The next offset to read.
        self.caught_up = False
        self.stalled = False  # The backlog cannot move for now.
        self.changed = True  # Since the last commit.
        self.committed: Commit | None = None  # Nothing runs before the first commit has counted this start.
        self.dropped = False

    @property
    def drained(self) -> bool:
        """Everything that the partition is known to hold has settled."""
        return self.caught_up and not self.backlog and not self.window

    def receive(self, fetched: Fetched) -> list[int]:
        """Returns the unsettled offsets whose records have gone from the log."""
        messages, gone = self.window.sift(fetched.messages, fetched.end)
        self.backlog += messages
        self.bytes += sum(map(len, messages))
        self.end, self.caught_up = fetched.end, fetched.caught_up
        for offset in gone:
            self.attempts.pop(offset, None)
            self.changed = True
        self.consume(0)
        return list(gone)

    def consume(self, count: int) -> None:
        """The first `count` of the backlog have settled or entered the window."""
        del self.backlog[:count]
        if not self.backlog:  # Passing trailing transaction markers is what lets the lag reach 0.
            before = self.window.offset
            self.window.skip_to(self.end)
            self.changed |= self.window.offset != before

    def to_commit(self) -> Commit:
        offset = self.window.offset
        self.detector.reached(offset)
        span, unsettled = self.window.beyond_checkpoint()
        found = Checkpoint(
            offset, span, unsettled, self.counts, self.attempts, self.detector.suspicion, self.extra
        )
        return Commit(offset, checkpoints.encode(found))
