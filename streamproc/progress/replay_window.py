"""Which offsets of one partition are settled."""

from collections.abc import Sequence
from itertools import takewhile

from streamproc.model.records import Message
from streamproc.progress import rice
from streamproc.progress.checkpoint import EXTRA_LIMIT, Checkpoint, unsettled_bits


class ReplayWindow:
    """Offsets enter in ascending order, and settle in any.

    An offset enters only if the checkpoint would fit with everything before it as it stands. Settling
    never makes a checkpoint larger than that, so a finished item never has to wait.
    """

    def __init__(self, limit: int, checkpoint: Checkpoint, extra_room: int = EXTRA_LIMIT) -> None:
        self._limit = limit
        self._bits = unsettled_bits(extra_room)
        self._unsettled = dict.fromkeys(checkpoint.unsettled)  # Used as an ordered set.
        self._first = checkpoint.offset  # The first of `_unsettled`, unless that has settled since.
        self._frontier = checkpoint.offset + checkpoint.span  # Just past the last settled offset.
        self._position = self._frontier  # Everything below has entered, or holds no record.
        self._inherited_end = self._frontier  # Below this, an earlier owner may have settled a record.
        self._read = checkpoint.offset

    def __len__(self) -> int:
        return len(self._unsettled)

    @property
    def offset(self) -> int:
        """The checkpoint: the first offset that is not settled."""
        if not self._unsettled:
            return self._position
        if self._first not in self._unsettled:
            self._first = next(iter(self._unsettled))
        return self._first

    @property
    def fill(self) -> float:
        """From 0 to 1, by whichever is nearer: the limit, or the end of the checkpoint's room."""
        if not (count := len(self._unsettled)):
            return 0
        return min(max(count / self._limit, rice.size(count, self._position - self.offset) / self._bits), 1)

    def beyond_checkpoint(self) -> tuple[int, list[int]]:
        """A checkpoint's `span` and `unsettled`."""
        holes = list(takewhile(self._frontier.__gt__, self._unsettled))
        return (self._frontier - holes[0] if holes else 0), holes

    def sift(self, messages: list[Message], end: int) -> tuple[list[Message], Sequence[int]]:
        """Take what was read up to `end`, and leave out what an earlier owner settled.

        Also returns the unsettled offsets whose records have gone from the log. They are given up.
        """
        start, self._read = self._read, end
        if start >= self._inherited_end:
            return messages, ()
        present = {message.offset() for message in messages}
        gone = [each for each in self._unsettled if start <= each < end and each not in present]
        for offset in gone:
            del self._unsettled[offset]
        wanted = self._unsettled
        return [m for m in messages if m.offset() >= self._inherited_end or m.offset() in wanted], gone

    def has_settled(self, offset: int) -> bool:
        return offset < self._position and offset not in self._unsettled

    def is_inherited(self, offset: int) -> bool:
        return offset < self._inherited_end

    def has_room_for(self, offset: int) -> bool:
        count = len(self._unsettled)
        if count == 0 or offset < self._inherited_end:
            return True
        return count < self._limit and rice.fits(count + 1, offset + 1 - self.offset, self._bits)

    def enter(self, offset: int) -> None:
        if offset >= self._position:
            self._unsettled[offset] = None
            self._position = offset + 1

    def settle(self, offset: int) -> None:
        del self._unsettled[offset]
        if offset >= self._frontier:
            self._frontier = offset + 1

    def settle_through(self, offset: int) -> None:
        """The fast path's way: every record up to this one has settled without entering."""
        self._position = self._frontier = offset + 1

    def skip_to(self, offset: int) -> None:
        """No record that has yet to enter lies before this offset."""
        self._position = max(self._position, offset)
