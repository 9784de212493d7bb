"""Time: the substitutable clock, and durations as users write them."""

import math
import time
from datetime import timedelta
from typing import Protocol

from streamproc.model.errors import DefinitionError

Duration = float | timedelta


class Clock(Protocol):
    """What retries, timeouts, breakers, schedules and idle windows wait on."""

    def now(self) -> float:
        """Seconds since the Unix epoch."""


class WorkerClock(Clock, Protocol):
    """What the engine paces its own work by: commits, reports, deadlines. Only the simulator replaces it."""

    def monotonic(self) -> float: ...


class SystemClock:
    def now(self) -> float:
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()


def seconds(duration: Duration, field: str, *, positive: bool = False) -> float:
    """The duration in seconds. `field` names the option if it has to be refused."""
    value = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
        raise DefinitionError(f"{field} must be seconds or a timedelta, not {duration!r}")
    if value < 0 or (positive and value == 0):
        raise DefinitionError(f"{field} must be {'positive' if positive else 'zero or more'}, not {value}")
    return float(value)
