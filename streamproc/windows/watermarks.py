"""How far event time has come: where records enter, and in the watermarks that nodes send each other."""

import json
from collections.abc import Iterable
from typing import Any, Final, NamedTuple

from streamproc.windows.assigners import Session, Window
from streamproc.windows.event_time import EventTime

NEVER: Final = -1  # Before every event time: no window ends by then.

_FIRST_LETTER: Final = ord("#")
_SAVED_CHARACTERS: Final = 800  # A checkpoint has little room.
_TIMES_KEPT: Final = (16, 4, 1)  # How many different times to keep for one writer, as that room allows.
_SHORTEST_BEAT: Final = 0.1


class Progress(NamedTuple):
    """How far one partition has come. Nothing before `time` follows, except stragglers."""

    time: int = NEVER
    idle: bool = False  # Then `time` follows the clock.


class Watermark(NamedTuple):
    writer: str  # A node, with the topic that it reads if that is the user's.
    partition: int
    partitions: int  # How many the writer has, so that the reader waits for those it has not heard of.
    progress: Progress

    def to_json(self) -> list[Any]:
        return [self.writer, self.partition, self.partitions, *self.progress]

    @classmethod
    def from_json(cls, fields: list[Any]) -> "Watermark":
        writer, partition, partitions, *progress = fields
        return cls(writer, partition, partitions, Progress(*progress))


class Ends:
    """The ends of the windows that a watermark closes. Only passing one of them is news."""

    def __init__(self, windows: Iterable[Window]) -> None:
        self.windows = frozenset(windows)

    def crossed(self, since: int, until: int) -> bool:
        return any(window.next_end(since) <= until for window in self.windows)

    def close_on(self, time: int, since: int, until: int) -> bool:
        """Whether a watermark that moves from `since` to `until` may close a window of an item at `time`."""
        for window in self.windows:
            # The item may fall into a session that ends at any time after it.
            last = until if isinstance(window, Session) else min(window.last_end(time), until)
            if window.next_end(max(time, since)) <= last:
                return True
        return False

    def next_after(self, time: int, patience: int) -> int:
        """When to look again. A session may end at any time, so it is looked at often enough."""
        return min(
            time + min(window.gap_ms // 10, patience) + 1
            if isinstance(window, Session)
            else window.next_end(time)
            for window in self.windows
        )


class Origin:
    """The watermark of a partition where time starts. `now` is the node's clock, in seconds."""

    def __init__(self, rules: EventTime, ends: Ends, time: int = NEVER) -> None:
        self.rules = rules
        self.time = time  # By its items alone.
        self.next_at: float | None = None  # When `observe` has something to change.
        self._ends = ends
        self._by_clock: int | None = None
        self._position = -1

    def progress(self) -> Progress:
        if self._by_clock is None:
            return Progress(self.time)
        return Progress(max(self.time, self._by_clock), idle=True)

    def passed(self, time: int) -> None:
        """An item of this event time has settled, as have all before it."""
        self.time = max(self.time, time - self.rules.out_of_orderness_ms)

    def observe(self, now: float, position: int, *, drained: bool) -> None:
        """Idle is a partition that has had no lag, and has stayed at one position, for the timeout."""
        timeout, allowed = self.rules.idle_timeout, self.rules.out_of_orderness_ms
        if timeout is None:
            return
        if not drained or position != self._position or self.next_at is None:
            self._position, self._by_clock = position, None
            self.next_at = now + timeout if drained else None
        elif now >= self.next_at:
            self._by_clock = max(round(now * 1000) - allowed, NEVER)
            step = self._ends.next_after(self._by_clock, round(timeout * 1000))
            self.next_at = max((step + allowed) / 1000, now + _SHORTEST_BEAT)


class Upstream:
    """The latest watermark of every partition that writes to one of ours."""

    def __init__(self, writers: Iterable[str], saved: dict[str, Any] | None = None) -> None:
        self._watermarks = {writer: [Progress()] for writer in writers}
        for writer, (kinds, letters) in (saved or {}).items():
            if writer in self._watermarks:
                known = [Progress(time, bool(idle)) for time, idle in kinds]
                numbers = [0] * letters if type(letters) is int else [ord(c) - _FIRST_LETTER for c in letters]
                self._watermarks[writer] = [known[number] for number in numbers]

    @property
    def single(self) -> bool:
        """Whether one partition writes here, so that watermarks and records come in one order."""
        return sum(map(len, self._watermarks.values())) == 1

    def note(self, watermark: Watermark) -> None:
        """A watermark from a node that no longer writes here is ignored."""
        if (partitions := self._watermarks.get(watermark.writer)) is not None:
            partitions += [Progress()] * (
                max(watermark.partitions, watermark.partition + 1) - len(partitions)
            )
            partitions[watermark.partition] = watermark.progress

    def progress(self) -> Progress:
        watermarks = [watermark for partitions in self._watermarks.values() for watermark in partitions]
        active = [watermark for watermark in watermarks if not watermark.idle]
        return Progress(min(active or watermarks).time, idle=not active)

    def slowest(self) -> tuple[str, int] | None:
        """The writer and partition that hold the watermark where it is."""
        holding = [
            (watermark.time, writer, number)
            for writer, partitions in self._watermarks.items()
            for number, watermark in enumerate(partitions)
            if not watermark.idle
        ]
        return min(holding)[1:] if holding else None

    def save(self) -> dict[str, Any]:
        """Times may be rounded down or left out to fit, which only makes the reader wait for new ones."""
        for kept in _TIMES_KEPT:
            saved = {writer: _shortened(watermarks, kept) for writer, watermarks in self._watermarks.items()}
            if len(json.dumps(saved)) <= _SAVED_CHARACTERS:
                return saved
        return {}


def _shortened(watermarks: list[Progress], kept: int) -> list[Any]:
    """The different values, then a letter for each partition, or their count if all are alike."""
    ceiling = sorted({watermark.time for watermark in watermarks})[:kept][-1]
    rounded = [(min(time, ceiling), int(idle and kept > 1)) for time, idle in watermarks]
    kinds = {each: number for number, each in enumerate(dict.fromkeys(rounded))}
    letters = "".join(chr(_FIRST_LETTER + kinds[watermark]) for watermark in rounded)
    return [list(map(list, kinds)), letters if len(kinds) > 1 else len(watermarks)]
