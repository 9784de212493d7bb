"""Where a node's items without an offset wait: timers, closing windows, and items from its store."""

from collections.abc import Sequence
from typing import Any

from streamproc.broker.interface import Commit, Fetched
from streamproc.model.identity import Due, Released
from streamproc.model.records import Message
from streamproc.progress.checkpoint import Checkpoint
from streamproc.progress.replay_window import ReplayWindow
from streamproc.runtime.core.items import Item
from streamproc.runtime.core.partition import PartitionState


class NoCheckpoint(ReplayWindow):
    """For items that are not replayed on their own. They need no room, and may enter in any order."""

    def __init__(self) -> None:
        super().__init__(1, Checkpoint(0))

    def sift(self, messages: list[Message], end: int) -> tuple[list[Message], Sequence[int]]:
        return messages, ()

    def has_room_for(self, offset: int) -> bool:
        return True

    def enter(self, offset: int) -> None:
        pass

    settle = settle_through = skip_to = enter


class _Bounded(NoCheckpoint):
    def __init__(self, items: dict[int, Item], limit: int) -> None:
        super().__init__()
        self._items, self._limit = items, limit

    def __len__(self) -> int:
        return len(self._items)

    def has_room_for(self, offset: int) -> bool:
        return len(self._items) < self._limit


class DuePartition(PartitionState[Item]):
    """Fed from the store of `home`'s number. An item's entry stays there until it settles, so after a crash
    it is due again. It shares the keys' queues and the stages with `home`, whose checkpoint counts for it."""

    def __init__(self, home: PartitionState[Item], window_limit: int, first_number: int) -> None:
        super().__init__(home.id, Checkpoint(0), home.key_queues, own=True, window_limit=1, new_start=False)
        self.home, self.detector = home, home.detector
        self.stages, self.stage_counts = home.stages, home.stage_counts
        self.window, self.committed = _Bounded(self.items, window_limit), Commit(0, "")
        self.end = first_number

    def take_in(self, messages: Sequence[Due | Released]) -> None:
        for number, message in enumerate(messages, self.end):
            message.number = number
        self.receive(Fetched(self.id, list(messages), self.end + len(messages), caught_up=True))

    def item_of(self, message: Due) -> Item:
        """For one that does not wait for its turn in the backlog."""
        message.number, self.end = self.end, self.end + 1
        return Item(self, message)


class ReleasedPartition(DuePartition):
    """Items that were parked behind a held key. They take turns with the input.

    To an operator they are items of `home`, as manual retries are. Counts and positions go to that one.
    """

    def __init__(self, home: PartitionState[Item], window_limit: int, first_number: int) -> None:
        super().__init__(home, window_limit, first_number)
        self.counts = self._counts = home._counts
        self.extra = home.extra

    def save(self, key: str, value: Any) -> None:
        self.home.save(key, value)

    def request_commit(self) -> None:
        self.home.request_commit()
