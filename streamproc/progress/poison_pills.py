"""Finds a poison pill, a record that kills the process, by taking ever fewer items between commits."""

from dataclasses import replace
from typing import Final

from streamproc.progress.checkpoint import Checkpoint, Suspicion

# A death may be anyone's doing, so the first two starts run at full speed. The third commits after
# every few items, which brings the checkpoint close to the poison pill; later ones take one at a time.
NARROW_START: Final = 3
NARROW_STRIDE: Final = 256
# After this many strides the poison pill is not here, whatever died meanwhile. At the narrow stride that is
# more items than pass between two ordinary commits.
STRIDES_TO_CLEAR: Final = 512
# One death could be a `kill -9` that happened to hit while the item ran.
STRIKES_FOR_POISON: Final = 2


class PoisonPillDetector:
    def __init__(self, checkpoint: Checkpoint, *, new_start: bool) -> None:
        """`new_start` is false when the same process goes back to the checkpoint: nobody died."""
        found = checkpoint.suspicion
        self.suspicion = replace(_at_a_new_start(found) if new_start else found, running=None)
        self._began_at = checkpoint.offset

    @property
    def stride(self) -> int | None:
        """The most items to take between commits, if there is a limit."""
        if self.suspicion.starts < NARROW_START:
            return None
        return NARROW_STRIDE if self.suspicion.starts == NARROW_START else 1

    def is_poison_pill(self, offset: int) -> bool:
        return offset == self.suspicion.struck and self.suspicion.strikes >= STRIKES_FOR_POISON

    def begin_stride(self, offset: int) -> None:
        self.suspicion = replace(self.suspicion, running=offset)

    def survived_stride(self) -> None:
        self.suspicion = replace(self.suspicion, running=None, strides=self.suspicion.strides + 1)
        if self.suspicion.strides >= STRIDES_TO_CLEAR:
            self.clear()

    def reached(self, offset: int) -> None:
        if self.stride is None and offset > self._began_at:
            self.clear()

    def clear(self) -> None:
        self.suspicion = Suspicion()

    def end_cleanly(self) -> None:
        """This start is not held against the partition, and mended code gets to try a poison pill again."""
        self.suspicion = Suspicion(starts=max(self.suspicion.starts - 1, 0), strides=self.suspicion.strides)


def _at_a_new_start(found: Suspicion) -> Suspicion:
    if found.starts < NARROW_START:
        return replace(found, starts=found.starts + 1)
    if found.running is None:  # Each stride is committed before it runs, so no item here was the cause.
        return found
    if found.starts == NARROW_START:
        return replace(found, starts=found.starts + 1, strides=0)
    strikes = found.strikes + 1 if found.running == found.struck else 1
    return replace(found, starts=found.starts + 1, struck=found.running, strikes=strikes)
