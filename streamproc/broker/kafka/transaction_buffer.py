"""What the open transaction has written, kept so that it can be written again."""

from collections.abc import Sequence

from streamproc.model.records import Row
from streamproc.model.weights import weight_of_rows

_MOST_BYTES = 2 << 20  # Holding more slows a fast node, whose calls are cheap to make again.
_WEIGHED_AT_ONCE = 250  # Weighing takes time, so it stops at the first slice that is too much.


class TransactionBuffer:
    """Keeps nothing of a transaction that has grown too large."""

    def __init__(self) -> None:
        self.writes: list[tuple[str, Sequence[Row], int]] = []
        self._bytes = 0

    @property
    def overflowed(self) -> bool:
        return self._bytes > _MOST_BYTES

    def add(self, topic: str, rows: Sequence[Row], partition: int) -> None:
        for start in range(0, len(rows), _WEIGHED_AT_ONCE):
            if self.overflowed:
                break
            self._bytes += weight_of_rows(rows[start : start + _WEIGHED_AT_ONCE])
        if self.overflowed:
            self.writes.clear()
        else:
            self.writes.append((topic, rows, partition))
