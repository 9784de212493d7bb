"""How a partition's state is laid out as ordered bytes. An empty value means that there is no entry."""

from typing import Final, Protocol

from streamproc.model.errors import ItemError

ABSENT: Final = b""
PRESENT: Final = b"."  # For an entry whose key says it all.

# The first byte of an entry's key says what it is.
LOCAL_POSITION: Final = b"#position"  # The changelog record that the disk has reached. Never logged.
SWEEP_CURSOR: Final = b"#sweep"  # The next key that the changelog's sweep will copy.
DATA_START: Final = b"a"
DATA_END: Final = b"{"
ALARM: Final = b"c"  # + time + ...: due when the clock reaches that time.
DEADLINE: Final = b"d"  # + time + ...: due when the watermark reaches that time, but not at a flush.
EXPIRY: Final = b"e"  # + time + key: a key's `ctx.state` was written by then.
LASTING: Final = b"i"  # + time + ...: an item that a join keeps for ever.
BY_TIME: Final = b"j"  # + side + key + ...: a node of the index by which a join finds its items.
KEYED: Final = b"k"  # + key: its `ctx.state` and timers, or its accumulator without a window.
LINEAGE: Final = b"l"  # + a window's entry: the sampled items that went into it.
SPELLING: Final = b"n"  # + a window's entry, or the key of sessions: the key as its first item wrote it.
PENDING: Final = b"p"  # + key: its accumulators that owe an update, or its last stored item's time.
SESSIONS: Final = b"s"  # + key: the bounds of its open sessions.
# + time + ...: due when the watermark reaches that time, or at a flush. An open window's is + end + key.
WINDOW: Final = b"w"
EXPIRIES_END: Final = b"f"
WINDOWS_END: Final = b"x"

TIME_BYTES: Final = 8
AFTER_TIME: Final = 1 + TIME_BYTES

Changes = dict[bytes, bytes]


class Readable(Protocol):
    def get(self, key: bytes) -> bytes: ...


class Entries(Readable, Protocol):
    def put(self, key: bytes, value: bytes) -> None: ...


class Overlay:
    """Entries as they will be once these changes have been applied."""

    __slots__ = ("_get", "changes")

    def __init__(self, entries: Readable, changes: Changes | None = None) -> None:
        self.changes: Changes = changes or {}
        self._get = entries.get

    def get(self, key: bytes) -> bytes:
        value = self.changes.get(key)
        return self._get(key) if value is None else value

    def put(self, key: bytes, value: bytes) -> None:
        self.changes[key] = value


def pack_time(time: int) -> bytes:
    return time.to_bytes(TIME_BYTES, "big")


def window_prefix(end: int) -> bytes:
    return WINDOW + pack_time(end)


def time_of(entry: bytes) -> int:
    """The time in a key that begins with one."""
    return int.from_bytes(entry[1:AFTER_TIME], "big")


def pack_key(key: bytes | None) -> bytes:
    """Tells no key from an empty one."""
    return b"" if key is None else b":" + key


def unpack_key(packed: bytes) -> bytes | None:
    return packed[1:] if packed else None


def check_sizes(changes: Changes, limit: int) -> None:
    """Refuse an entry that no changelog record could carry."""
    if not changes or max(map(len, changes)) + max(map(len, changes.values())) <= limit:
        return
    size = max(len(key) + len(value) for key, value in changes.items())
    if size > limit:
        raise ItemError(
            f"the key's state would take {size:,} bytes, and the limit is {limit:,};"
            " keep less for each key, or let the changelog topic take larger records",
            code="state_too_large",
        )
