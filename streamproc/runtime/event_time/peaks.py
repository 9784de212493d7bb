"""A watermark that starts at items which may settle in any order."""

from collections import deque
from operator import itemgetter
from typing import Final

from streamproc.runtime.core.partition import PartitionState
from streamproc.windows.watermarks import KEY_BYTES, NEVER, Mover, Origin

_MOST_PEAKS: Final = 10_000

Peak = tuple[int, int, bytes | None]  # An item's offset, time and key.


class Peaks:
    """Of a partition of the user's topic. Its watermark is that of the items before the checkpoint."""

    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self.highest = NEVER  # Of all that has been stamped, settled or not.
        self._recent: list[Peak] = []
        # Each item that raised it. No lock: the executor appends, and the loop pops.
        self.peaks: deque[Peak] = deque()
        self._ahead: list[Peak] = []  # Peaks that the checkpoint has yet to pass.

    def note(self, peak: Peak) -> None:
        """In the executor, for an item that raises the highest time. Then `before` knows of it."""
        self.highest = peak[1]
        self.peaks.append(peak)
        self._recent.append(peak)
        if len(self._recent) > _MOST_PEAKS:
            self._recent = self._recent[_MOST_PEAKS // 2 :]

    def before(self, offset: int) -> Peak | None:
        """The highest of those that have been noted at lower offsets."""
        for peak in reversed(self._recent):
            if peak[0] < offset:
                return peak
        return None

    def catch_up(self, partition: PartitionState, now: float) -> None:
        checkpoint = partition.window.offset
        ahead = self._ahead + [self.peaks.popleft() for _ in range(len(self.peaks))]
        if ahead:
            if passed := [peak for peak in ahead if peak[0] < checkpoint]:
                offset, time, key = max(passed, key=itemgetter(1))
                self.origin.passed(Mover.of(partition.id, offset, key, time, self.origin.rules, now))
            ahead = [
                (offset, time, key and key[:KEY_BYTES]) for offset, time, key in ahead if offset >= checkpoint
            ]
            # Behind a stuck item they pile up. Forgetting some only makes the watermark's steps larger.
            self._ahead = ahead[::-2][::-1] if len(ahead) > _MOST_PEAKS else ahead
