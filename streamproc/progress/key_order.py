"""Keeps the items of one key in order."""

from collections.abc import Hashable, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")


class KeyOrder(Generic[T]):
    """Only the first item of a queue may run. An item whose key is `None` stands in no queue."""

    def __init__(self) -> None:
        self.queues: dict[Hashable, list[T]] = {}  # Never holds an empty queue.

    def enter(self, key: Hashable, item: T) -> bool:
        """Returns whether the item may run."""
        if key is None:
            return True
        queue = self.queues.setdefault(key, [])
        queue.append(item)
        return len(queue) == 1

    def cut_in(self, key: Hashable, item: T) -> None:
        """Stand at the head of a queue that exists."""
        if key is not None:
            self.queues[key].insert(0, item)

    def leave(self, key: Hashable, item: T) -> T | None:
        """Returns the item that is first in the queue now."""
        if key is None:
            return None
        queue = self.queues[key]
        queue.remove(item)
        if queue:
            return queue[0]
        del self.queues[key]
        return None

    def is_first(self, key: Hashable, item: T) -> bool:
        return key is None or self.queues[key][0] is item

    def behind_first(self, key: Hashable, limit: int) -> Sequence[T]:
        return () if key is None else self.queues[key][1 : limit + 1]
