"""The watermark of one partition number, in a node that keeps time."""

from typing import Final

from streamproc.metadata.counts import STAGES, TIMERS
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.event_time.emitter import TIME, WATERMARKS, WatermarkEmitter
from streamproc.runtime.event_time.peaks import Peaks
from streamproc.windows.watermarks import Mover, Origin, Progress, Upstream

_MOVER: Final = "mover"  # In a checkpoint's `extra`: the watermark, then its mover.
_CROWDED_CHARACTERS: Final = 400  # Saved watermarks and counts longer than this leave no room for it.
_ALARM_CHARACTERS: Final = 40


class PartitionWatermark:
    """Only the task's loop changes it. It passes no item that has yet to settle."""

    def __init__(self, home: PartitionState, source: Origin | Upstream, emitter: WatermarkEmitter) -> None:
        self.home = home  # The partition whose checkpoint keeps it.
        self.source = source
        self.emitter = emitter
        self.time, self.idle = Progress(*home.extra.get(TIME, ()))
        # An older release leaves a saved mover as it is, while it moves the watermark.
        moved_to, *mover = home.extra.get(_MOVER, [None])
        self.mover = Mover(*mover) if moved_to == self.time else None
        self.forget_peaks()

    def forget_peaks(self) -> None:
        """Only an operator whose items may settle in any order notes them."""
        self.peaks = Peaks(self.source) if isinstance(self.source, Origin) else None
        self._caught_up_to = -1

    def passed(self, latest: Mover) -> None:
        """Items have settled in order, and this one has the highest event time."""
        if isinstance(self.source, Origin):
            self.source.passed(latest)
            self.move_to(self.source.time, latest)

    def catch_up(self, partition: PartitionState, now: float) -> None:
        """With the peaks that the partition's checkpoint has passed."""
        if self.peaks and self._caught_up_to != partition.window.offset:
            self._caught_up_to = partition.window.offset
            self.peaks.catch_up(partition, now)
            self.move_to(self.peaks.origin.time, self.peaks.origin.mover())

    def move_to(self, time: int, mover: Mover | None) -> None:
        if time > self.time:
            self.time, self.mover = time, mover

    def follow_source(self) -> None:
        time, idle = self.source.progress()
        if time > self.time or idle != self.idle:
            self.move_to(time, self.source.mover())
            self.idle = idle
            self.home.request_commit()

    def save(self) -> None:
        home = self.home
        taken = sum(len(str(home.extra.get(name, ""))) for name in (STAGES, TIMERS))
        if home.changed and isinstance(self.source, Upstream):
            home.save(WATERMARKS, self.source.save(taken + _ALARM_CHARACTERS))
        home.save(TIME, [self.time, int(self.idle)])
        if home.changed:
            crowded = taken + len(str(home.extra.get(WATERMARKS))) > _CROWDED_CHARACTERS
            mover = None if crowded else self.mover
            home.save(_MOVER, mover and [self.time, *mover.save()])
