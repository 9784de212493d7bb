"""Which sampled items went into a window. This is kept in the node's state, so it survives what that does."""

from collections.abc import Callable, Sequence
from typing import Final
from zlib import crc32

from streamproc.model.records import Message
from streamproc.runtime.core.context import NodeContext
from streamproc.runtime.core.items import Item, Write
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.observe.recorder import Recorder
from streamproc.telemetry.lineage import MOST_CONTRIBUTORS, key_text
from streamproc.topology.state_specs import SIDES
from streamproc.windows.assigners import Aligned, Session
from streamproc.windows.layout import (
    ABSENT,
    AFTER_TIME,
    DEADLINE,
    LINEAGE,
    PENDING,
    SESSIONS,
    TIME_BYTES,
    WINDOW,
    Entries,
    pack_key,
    pack_time,
    time_of,
    unpack_key,
    window_prefix,
)

_COUNT: Final = LINEAGE + b"#"  # + a list's name
_MEMBER: Final = LINEAGE + b"="  # + a number + a list's name
_OWNER: Final = LINEAGE + b"?"  # + a side of a join's window + a checksum: that item's correlation id.
_NUMBER_BYTES: Final = 4
_SLOT_BYTES: Final = 5  # A join's entry ends with its side, or 255 for the last of a window, and a number.


class Contributions:
    """It takes only `get` and `put`, because a scan after each new entry would sort the store's cache."""

    def __init__(
        self, node: NodeContext, recorder: Recorder, store_of: Callable[[PartitionState], Entries]
    ) -> None:
        self._recorder = recorder
        self._store_of = store_of
        self._group = node.layout.group
        self._window = node.spec.window if node.kind == "join" else node.spec.logic.window
        self._postpones = node.kind == "aggregate" and bool(node.spec.update_interval)
        self.is_join = node.kind == "join"
        # By offset, the event time of each item in the executor, the watermark that it met, and its entry.
        self.times: dict[PartitionState, dict[int, tuple[int, int, bytes]]] = {}

    def add(self, item: Item, id: str) -> None:
        store, key = self._store_of(item.partition), item.message.key()
        time, ends = self._windows_of(item.partition, item.message)
        if self.is_join:
            for name in _sides(ends, key, SIDES.index(item.envelope["side"])):
                _append(store, name, id.encode())
                store.put(_owner(name, pack_time(time) + (item.message.value() or b"")), id.encode())
        elif isinstance(self._window, Session):
            _append(store, SESSIONS + pack_key(key), pack_time(time) + id.encode(), keep_all=True)
        elif self._window is None and self._postpones:
            _append(store, PENDING + pack_key(key), id.encode())
        else:
            for end in ends:
                _append(store, window_prefix(end) + pack_key(key), id.encode())

    def partners(self, item: Item) -> list[str]:
        """The sampled items that a join has just paired this one with."""
        store, (_, ends) = self._store_of(item.partition), self._windows_of(item.partition, item.message)
        names = _sides(ends, item.message.key(), 1 - SIDES.index(item.envelope["side"]))
        return list(dict.fromkeys(id.decode() for name in names for id in _members(store, name)))

    def closed(self, store: Entries, entry: bytes, writes: Sequence[Write]) -> Sequence[Write]:
        """An entry is due, and still there. What sampled items went into is sampled too, under its own id."""
        end, key, suffix = time_of(entry), unpack_key(entry[AFTER_TIME:]), ""
        if entry[:1] != WINDOW:
            return self._updated(store, entry, writes)
        start = end - getattr(self._window, "size_ms", 0)
        if self.is_join:
            key, suffix = entry[AFTER_TIME + _NUMBER_BYTES : -_SLOT_BYTES], f":{entry[-_SLOT_BYTES:].hex()}"
            count = len(ids := _close_joined(store, entry))
        elif isinstance(self._window, Session):
            start = int.from_bytes(store.get(entry)[:TIME_BYTES])
            count = len(ids := _close_session(store, SESSIONS + entry[AFTER_TIME:], end))
        else:
            count, ids = _count(store, entry), _take(store, entry)
        if not (count and writes):
            return writes
        facts = self._recorder.contributors([id.decode() for id in ids], count)
        facts["window"] = [start / 1000, end / 1000]
        id = f"{self._group}:{key_text(key)}:{start}:{end}{suffix}"
        return self._recorder.made(id, "emitted", facts, writes)

    def _updated(self, store: Entries, entry: bytes, writes: Sequence[Write]) -> Sequence[Write]:
        """Without a window, an update that has waited names the items since the one before."""
        name = PENDING + entry[AFTER_TIME:]
        if self._window or not (count := _count(store, name)):
            return writes
        if not writes and entry[:1] == DEADLINE and store.get(name):  # The key lives on, and owes the update.
            return writes
        facts = self._recorder.contributors([id.decode() for id in _take(store, name)], count)
        id = f"{self._group}:{key_text(unpack_key(entry[AFTER_TIME:]))}:{time_of(entry)}"
        return self._recorder.made(id, "emitted", facts, writes) if writes else writes

    def _windows_of(self, partition: PartitionState, message: Message) -> tuple[int, Sequence[int]]:
        time, watermark, _ = self.times[partition][message.offset()]
        return time, self._window.open_ends(time, watermark) if isinstance(self._window, Aligned) else ()


def _sides(ends: Sequence[int], key: bytes | None, side: int) -> list[bytes]:
    """As the join's own entries begin."""
    if key is None:
        return []
    return [window_prefix(end) + len(key).to_bytes(_NUMBER_BYTES) + key + bytes([side]) for end in ends]


def _owner(side: bytes, stored: bytes) -> bytes:
    return _OWNER + side + crc32(stored).to_bytes(_NUMBER_BYTES)


def _close_joined(store: Entries, entry: bytes) -> list[bytes]:
    side = entry[:-_NUMBER_BYTES]
    if side[-1] >= len(SIDES):
        for number in range(len(SIDES)):
            _take(store, side[:-1] + bytes([number]))
    elif id := store.get(owner := _owner(side, store.get(entry))):
        store.put(owner, ABSENT)
        return [id]
    return []


def _close_session(store: Entries, name: bytes, end: int) -> list[bytes]:
    """Sessions merge, so a key has one list for all of them."""
    members, limit = _take(store, name), pack_time(end)
    for member in members:
        if member >= limit:
            _append(store, name, member, keep_all=True)
    return [member[TIME_BYTES:] for member in members if member < limit]


def _count(store: Entries, name: bytes) -> int:
    return int.from_bytes(store.get(_COUNT + name))


def _member(name: bytes, number: int) -> bytes:
    return _MEMBER + number.to_bytes(_NUMBER_BYTES) + name


def _append(store: Entries, name: bytes, member: bytes, *, keep_all: bool = False) -> None:
    number = _count(store, name)
    store.put(_COUNT + name, (number + 1).to_bytes(_NUMBER_BYTES))
    if keep_all or number < MOST_CONTRIBUTORS:
        store.put(_member(name, number), member)


def _members(store: Entries, name: bytes) -> list[bytes]:
    members = []
    for number in range(_count(store, name)):
        if not (member := store.get(_member(name, number))):
            break
        members.append(member)
    return members


def _take(store: Entries, name: bytes) -> list[bytes]:
    if members := _members(store, name):
        for key in (_COUNT + name, *(_member(name, number) for number in range(len(members)))):
            store.put(key, ABSENT)
    return members
