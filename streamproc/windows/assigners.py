"""The kinds of window, and which windows a time falls in.

Users give seconds. Inside, times are whole milliseconds since the Unix epoch, and a window is [start, end).
"""

from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Final, Generic, TypeVar

from streamproc.model.clock import Duration, seconds
from streamproc.model.errors import DefinitionError

T_co = TypeVar("T_co", covariant=True)

LONGEST_SECONDS: Final = 1000 * 366 * 86400
# An item is folded once for each window that it falls in.
MOST_OVERLAPPING: Final = 10_000


@dataclass(frozen=True, slots=True)
class WindowResult(Generic[T_co]):
    """What one key came to in the window [start, end), both in epoch seconds."""

    key: Any
    start: float
    end: float
    value: T_co


@dataclass(frozen=True, slots=True)
class Update(Generic[T_co]):
    """What one key has come to so far. The bounds are `None` without a window; `final` says it has closed."""

    key: Any
    start: float | None
    end: float | None
    value: T_co
    final: bool


def milliseconds(duration: Duration, name: str, *, positive: bool = False) -> int:
    """A duration of event time. `name` names the option if it has to be refused."""
    value = seconds(duration, name, positive=positive)
    if value > LONGEST_SECONDS:
        raise DefinitionError(f"{name} must be 1,000 years or less, not {value:g} s; it is given in seconds")
    whole = round(value * 1000)
    if abs(value * 1000 - whole) > whole * 1e-12:
        raise DefinitionError(f"{name} must be a whole number of milliseconds, not {value} s; round it")
    return whole


class Aligned:
    """Windows of one size that start at the multiples of the slide."""

    size_ms: int
    slide_ms: int

    def open_ends(self, time: int, watermark: int) -> range:
        """The ends of the windows that hold `time` and have not closed, in order."""
        return range(self.next_end(max(time, watermark)), time + self.size_ms + 1, self.slide_ms)

    def next_end(self, time: int) -> int:
        """The first end of a window after `time`."""
        return time + self.slide_ms - (time - self.size_ms) % self.slide_ms

    def last_end(self, time: int) -> int:
        """The end of the last window that holds `time`."""
        return time - time % self.slide_ms + self.size_ms


@dataclass(frozen=True)
class Tumbling(Aligned):
    """Back-to-back windows of `size`, aligned to the Unix epoch."""

    size: Duration = field(compare=False)
    size_ms: int = field(init=False, repr=False)
    slide_ms: int = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "size_ms", milliseconds(self.size, "Tumbling size", positive=True))
        object.__setattr__(self, "slide_ms", self.size_ms)

    def __str__(self) -> str:
        return f"Tumbling({shown_seconds(self.size_ms)})"


@dataclass(frozen=True)
class Sliding(Aligned):
    """Overlapping windows of `size`, one starting every `slide`, aligned to the Unix epoch."""

    size: Duration = field(compare=False)
    slide: Duration = field(compare=False)
    size_ms: int = field(init=False, repr=False)
    slide_ms: int = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "size_ms", milliseconds(self.size, "Sliding size", positive=True))
        object.__setattr__(self, "slide_ms", milliseconds(self.slide, "Sliding slide", positive=True))
        if self.slide_ms > self.size_ms:
            raise DefinitionError(
                f"{self} leaves gaps that belong to no window; make the slide no longer than the size"
            )
        if self.size_ms > self.slide_ms * MOST_OVERLAPPING:
            raise DefinitionError(
                f"{self} puts each item in more than {MOST_OVERLAPPING:,} windows; lengthen the slide"
            )

    def __str__(self) -> str:
        return f"Sliding({shown_seconds(self.size_ms)}, {shown_seconds(self.slide_ms)})"


@dataclass(frozen=True)
class Session:
    """A key's items that are less than `gap` apart. The window ends `gap` after the last of them."""

    gap: Duration = field(compare=False)
    gap_ms: int = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "gap_ms", milliseconds(self.gap, "Session gap", positive=True))

    def next_end(self, time: int) -> int:
        """A session may end at any time."""
        return time + 1

    def last_end(self, time: int) -> int:
        return time + self.gap_ms

    def __str__(self) -> str:
        return f"Session({shown_seconds(self.gap_ms)})"


@dataclass(frozen=True)
class Within:
    """For a join: a right item pairs with a left one from `before` earlier to `after` later, both included.

    Either may be negative, so `Within(-1, 2)` is from 1 s to 2 s after the left item.
    """

    before: Duration = field(compare=False)
    after: Duration = field(compare=False)
    before_ms: int = field(init=False, repr=False)
    after_ms: int = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "before_ms", _signed_milliseconds(self.before, "Within before"))
        object.__setattr__(self, "after_ms", _signed_milliseconds(self.after, "Within after"))
        if self.before_ms + self.after_ms < 0:
            raise DefinitionError(
                f"{self} is empty: items pair if left - before <= right <= left + after, "
                "so before + after must be zero or more"
            )

    def __str__(self) -> str:
        return f"Within({shown_seconds(self.before_ms)}, {shown_seconds(self.after_ms)})"


@dataclass(frozen=True)
class Moments:
    """What timers and stored items wait for: each millisecond, as if it were a window."""

    def next_end(self, time: int) -> int:
        return time + 1

    last_end = next_end


Window = Tumbling | Sliding | Session
Awaited = Window | Moments


def as_window(spec: object) -> Window:
    """One of our windows, or the same as Faust's `TumblingWindow` or `HoppingWindow`."""
    if isinstance(spec, Window):
        return spec
    if isinstance(spec, Within):
        raise DefinitionError(
            f"{spec} is for joins; use Tumbling(size), Sliding(size, slide) or Session(gap)"
        )
    if not isinstance(spec, type) and hasattr(spec, "size") and hasattr(spec, "step"):
        return Tumbling(spec.size) if spec.size == spec.step else Sliding(spec.size, spec.step)
    if hasattr(spec, "before") and hasattr(spec, "after"):
        raise DefinitionError(
            "Faust's SlidingWindow has no fixed bounds; use Sliding(size, slide) or Faust's HoppingWindow"
        )
    raise DefinitionError(
        f"window must be Tumbling(size), Sliding(size, slide) or Session(gap), not {spec!r}"
    )


def _signed_milliseconds(duration: Duration, name: str) -> int:
    value = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(value, int | float) and value < 0:
        return -milliseconds(-value, name)
    return milliseconds(duration, name)


def shown_seconds(ms: int) -> str:
    return f"{ms / 1000:.3f}".rstrip("0").rstrip(".")
