"""The keys of a checkpoint's `extra` by which a worker tells the others how far it has come."""

from typing import Final

EXHAUSTED: Final = "exhausted"  # A source has given all there is. Its holder changes the value now and then.
PROBLEMS: Final = "problems"  # What that source could not read.
PROGRESS: Final = "progress"  # How much of it has been read, from 0 to 1.
BUSY: Final = "busy"  # The node has more to write, even if it has read everything.
ALARM_AT: Final = "alarm"  # Nothing is due by the clock before this time, in milliseconds.
STARTING: Final = "starting"  # The topic's `start=` in milliseconds, and an offset by which it has started.
ENDED: Final = "ended"  # The topic's `end=` in milliseconds, and the offset of the first record past it.
FLUSHED: Final = "flushed"  # The partition had been read up to this offset when all its windows were closed.
