"""How far event time has come: where records enter, and in the watermarks that nodes send each other."""

import json
from collections.abc import Iterable
from typing import Any, Final, NamedTuple

from streamproc.model.envelope import Envelope
from streamproc.windows.assigners import Aligned, Awaited, Session
from streamproc.windows.event_time import EventTime

NEVER: Final = -1  # Before every event time: no window ends by then.

KEY_BYTES: Final = 64  # Of a mover's key.

_MOVER_CHARACTERS: Final = 170
_FIRST_LETTER: Final = ord("#")
_SAVED_CHARACTERS: Final = 800  # A checkpoint has little room.
_TIMES_KEPT: Final = (16, 4, 1)  # How many different times to keep for one writer, as that room allows.
_SHORTEST_BEAT: Final = 0.1
_TIMER_MS: Final = 1000


class Progress(NamedTuple):
    """How far one partition has come. Nothing before `time` follows, except stragglers."""

    time: int = NEVER
    idle: bool = False  # Then `time` follows the clock.


class Mover(NamedTuple):
    """The record that took a watermark to where it is. Times are in milliseconds."""

    place: str = ""  # Its partition or its source. Empty if no record did it.
    offset: int | None = None
    key: str | None = None  # Its start.
    time: int = NEVER
    ahead: int = 0  # Of the clock, when it was read.
    allowed: int = 0  # The `max_out_of_orderness` there.
    forced_by: str = ""  # The option that moved the watermark without it, or let it pass a partition.

    @classmethod
    def of(
        cls, place: object, offset: int | None, key: bytes | None, time: int, rules: EventTime, now: float
    ) -> "Mover":
        shown = None if key is None else key[:KEY_BYTES].decode(errors="backslashreplace")
        return cls(str(place), offset, shown, time, time - round(now * 1000), rules.out_of_orderness_ms)

    def save(self) -> list[Any]:
        """Short enough for a checkpoint, if need be without its key and the start of its place."""
        fits = len(json.dumps(self)) <= _MOVER_CHARACTERS
        return list(self if fits else self._replace(place=ascii(self.place)[1:-1][-80:], key=None))


IDLENESS: Final = Mover(forced_by="idle_timeout")
FLUSH: Final = Mover(forced_by="--flush")


class Watermark(NamedTuple):
    writer: str  # A node, with the topic that it reads if that is the user's.
    partition: int
    partitions: int  # How many the writer has, so that the reader waits for those it has not heard of.
    progress: Progress
    mover: Mover | None = None

    def to_envelope(self) -> Envelope:
        envelope: Envelope = {"mark": [self.writer, self.partition, self.partitions, *self.progress]}
        return envelope | {"mover": list(self.mover)} if self.mover else envelope

    @classmethod
    def from_envelope(cls, envelope: Envelope) -> "Watermark":
        writer, partition, partitions, *progress = envelope["mark"]
        mover = Mover(*envelope["mover"]) if "mover" in envelope else None
        return cls(writer, partition, partitions, Progress(*progress), mover)


class Ends:
    """The ends of the windows that a watermark closes. Only passing one of them is news."""

    def __init__(self, windows: Iterable[Awaited]) -> None:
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
        """When to look again. A session or a timer may end at any time, so it is looked at often enough."""
        times = (
            window.next_end(time)
            if isinstance(window, Aligned)
            else time + min(window.gap_ms // 10 if isinstance(window, Session) else _TIMER_MS, patience) + 1
            for window in self.windows
        )
        return min(times, default=time + patience)


class Origin:
    """The watermark of a partition where time starts. `now` is the node's clock, in seconds."""

    def __init__(self, rules: EventTime, ends: Ends, time: int = NEVER) -> None:
        self.rules = rules
        self.time = time  # By its items alone.
        self.next_at: float | None = None  # When `observe` has something to change.
        self._ends = ends
        self._by_clock: int | None = None
        self._position = -1
        self._mover: Mover | None = None

    def progress(self) -> Progress:
        if self._by_clock is None:
            return Progress(self.time)
        return Progress(max(self.time, self._by_clock), idle=True)

    def mover(self) -> Mover | None:
        return IDLENESS if self._by_clock is not None and self._by_clock > self.time else self._mover

    def passed(self, item: Mover) -> None:
        """This item has settled, as have all before it."""
        if (time := item.time - self.rules.out_of_orderness_ms) > self.time:
            self.time, self._mover = time, item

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
        self._movers: dict[tuple[str, int], Mover | None] = {}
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
            self._movers[watermark.writer, watermark.partition] = watermark.mover

    def progress(self) -> Progress:
        watermarks = [watermark for partitions in self._watermarks.values() for watermark in partitions]
        active = [watermark for watermark in watermarks if not watermark.idle]
        return Progress(min(active or watermarks).time, idle=not active)

    def mover(self) -> Mover | None:
        """That of the slowest partition, as no other decides."""
        if (slowest := self.slowest()) is None:
            return IDLENESS
        time, mover = self.progress().time, self._movers.get(slowest)
        if any(each.time < time for partitions in self._watermarks.values() for each in partitions):
            return (mover or IDLENESS)._replace(forced_by=IDLENESS.forced_by)
        return mover

    def slowest(self) -> tuple[str, int] | None:
        """The writer and partition that hold the watermark where it is."""
        holding = [
            (watermark.time, writer, number)
            for writer, partitions in self._watermarks.items()
            for number, watermark in enumerate(partitions)
            if not watermark.idle
        ]
        return min(holding)[1:] if holding else None

    def save(self, taken: int = 0) -> dict[str, Any]:
        """Times may be rounded down or left out to fit, which only makes the reader wait for new ones.

        `taken` characters of their room are in use for something else.
        """
        for kept in _TIMES_KEPT:
            saved = {writer: _shortened(watermarks, kept) for writer, watermarks in self._watermarks.items()}
            if len(json.dumps(saved)) <= _SAVED_CHARACTERS - taken:
                return saved
        return {}


def _shortened(watermarks: list[Progress], kept: int) -> list[Any]:
    """The different values, then a letter for each partition, or their count if all are alike."""
    ceiling = sorted({watermark.time for watermark in watermarks})[:kept][-1]
    rounded = [(min(time, ceiling), int(idle and kept > 1)) for time, idle in watermarks]
    kinds = {each: number for number, each in enumerate(dict.fromkeys(rounded))}
    letters = "".join(chr(_FIRST_LETTER + kinds[watermark]) for watermark in rounded)
    return [list(map(list, kinds)), letters if len(kinds) > 1 else len(watermarks)]
