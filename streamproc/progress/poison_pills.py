"""Finds a poison pill, a record that kills the process, by taking ever fewer items between commits."""

from collections.abc import Callable, Mapping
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
# A process that has owned the partition this long was not killed by what it found there.
QUICK_DEATH_SECONDS: Final = 300.0
_LIVES_KEPT: Final = NARROW_START + STRIKES_FOR_POISON  # All the deaths that a verdict rests on.


class PoisonPillDetector:
    def __init__(self, checkpoint: Checkpoint, *, new_start: bool) -> None:
        """`new_start` is false when the same process goes back to the checkpoint: nobody died."""
        found = checkpoint.suspicion
        self.suspicion = replace(_at_a_new_start(found) if new_start else found, running=None)
        self._began_at = checkpoint.offset
        self._owned_since: float | None = None
        self._first_end: int | None = None  # No process that has died can have read past it.

    @property
    def stride(self) -> int | None:
        """The most items to take between commits, if there is a limit."""
        if self.suspicion.starts < NARROW_START:
            return None
        return NARROW_STRIDE if self.suspicion.starts == NARROW_START else 1

    def is_poison_pill(self, offset: int) -> bool:
        return offset == self.suspicion.struck and self.suspicion.strikes >= STRIKES_FOR_POISON

    def started_by(self, life: str, now: float) -> None:
        lives = (*self.suspicion.lives, life)[-_LIVES_KEPT:]
        self.suspicion = replace(self.suspicion, lives=lives, started_at=int(now))

    def still_alive(self, now: float) -> None:
        if self._owned_since is None:
            self._owned_since = now
        elif now - self._owned_since >= QUICK_DEATH_SECONDS and self.suspicion.starts:
            self.clear()

    def begin_stride(self, offset: int) -> None:
        self.suspicion = replace(self.suspicion, running=max(offset, self.suspicion.running or 0))

    def survived_stride(self) -> None:
        self.suspicion = replace(self.suspicion, running=None, strides=self.suspicion.strides + 1)
        if self.suspicion.strides >= STRIDES_TO_CLEAR:
            self.clear()

    def reached(self, offset: int) -> None:
        if self.stride is None and offset > self._began_at:
            self.clear()

    def caught_up(self, end: int) -> None:
        if self._first_end is None:
            self._first_end = end

    def acquit(self, offset: int, *, has_other_work: bool) -> None:
        """All before that offset has settled. Other work has no offset, such as a timer that is due."""
        found = self.suspicion
        if self._first_end is not None and offset >= self._first_end and not has_other_work:
            self.clear()
        elif found.struck is not None and offset > found.struck:
            # Not to full speed: a poison pill further on could then frame another node's item twice.
            self.suspicion = Suspicion(NARROW_START, lives=found.lives, started_at=found.started_at)

    def clear(self) -> None:
        self.suspicion = Suspicion()

    def end_cleanly(self) -> None:
        """This start does not count against the partition, and mended code may try a poison pill again."""
        found = self.suspicion
        lives = found.lives[:-1]
        self.suspicion = Suspicion(
            max(found.starts - 1, 0),
            strides=found.strides,
            lives=lives,
            started_at=found.started_at if lives else 0,
        )


def has_survivor(found: Suspicion, life: str, last_heard: Callable[[], Mapping[str, float]]) -> bool:
    """Whether a process that is taken to have died only lost its session.

    `last_heard` gives each live process's latest report time. It is slow, so it is asked only near a verdict.
    """
    if life in found.lives:
        return True
    heard = last_heard() if found.strikes else {}
    # The last may have reported after its own start, and then died.
    return any(heard.get(each, 0) > found.started_at + 1 for each in found.lives[:-1])


def _at_a_new_start(found: Suspicion) -> Suspicion:
    if found.starts < NARROW_START:
        return replace(found, starts=found.starts + 1)
    if found.running is None:  # Each stride is committed before it runs, so no item here was the cause.
        return found
    if found.starts == NARROW_START:
        return replace(found, starts=found.starts + 1, struck=found.running, strides=0)
    strikes = found.strikes + 1 if found.running == found.struck else 1
    return replace(found, starts=found.starts + 1, struck=found.running, strikes=strikes)
