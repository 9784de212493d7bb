"""`ctx.state`: one dict for each key, forgotten when it has not been changed for its time to live."""

from dataclasses import dataclass
from typing import Final

from streamproc.windows.layout import (
    ABSENT,
    AFTER_TIME,
    EXPIRY,
    KEYED,
    PRESENT,
    TIME_BYTES,
    Changes,
    Entries,
    Readable,
    pack_key,
    pack_time,
    time_of,
)

EMPTY: Final = b"{}"
BEFORE_TIMERS: Final = b"\n"  # They follow the state, whose JSON has no line break.
# A key leaves one expiry entry in each such part of its time to live, however often it is written.
_EXPIRY_PARTS: Final = 4


@dataclass(frozen=True)
class KeyedState:
    """Times are in milliseconds. A key that has timers does not expire."""

    ttl: int | None
    by_event_time: bool = False  # Else by the clock.

    def read(self, entries: Readable, key: bytes | None, now: int) -> bytes:
        stored = entries.get(KEYED + pack_key(key))
        return stored[TIME_BYTES:] if stored and not self.expired(stored, now) else EMPTY

    def written_at(self, entries: Readable, key: bytes | None) -> int:
        return int.from_bytes(entries.get(KEYED + pack_key(key))[:TIME_BYTES], "big")

    def write(self, key: bytes | None, state: bytes, now: int) -> Changes:
        packed = pack_key(key)
        if state == EMPTY:
            return {KEYED + packed: ABSENT}
        changes = {KEYED + packed: pack_time(now) + state}
        if self.ttl is not None:
            part = max(self.ttl // _EXPIRY_PARTS, 1)
            changes[EXPIRY + pack_time(now + -now % part) + packed] = PRESENT
        return changes

    def due_at(self, entry: bytes) -> int:
        """When an expiry entry is to be passed to `expire`."""
        return time_of(entry) + (self.ttl or 0)

    def expire(self, entry: bytes, entries: Entries, now: int) -> None:
        """Delete an expiry entry, and its key's state unless that was written again since."""
        key = KEYED + entry[AFTER_TIME:]
        if (stored := entries.get(key)) and self.expired(stored, now):
            entries.put(key, ABSENT)
        entries.put(entry, ABSENT)

    def expired(self, stored: bytes, now: int) -> bool:
        if self.ttl is None or int.from_bytes(stored[:TIME_BYTES], "big") + self.ttl > now:
            return False
        return stored.find(BEFORE_TIMERS, TIME_BYTES) < 0
