"""The state of a join of two tables. Rows stay the bytes that arrived, and `None` is one that is not there.

By a foreign key it takes three stores, as in Kafka Streams' KIP-213 but with no loop: `References` by left
key, `Matches` by right key, and `Claims` by left key again. Unlike there, a left row travels with its
subscription, so the last store needs no copy of it. Nothing here scans, as only a task's loop may.
"""

import struct
from collections.abc import Iterator
from typing import Final, NamedTuple

from streamproc.windows.layout import (
    ABSENT,
    AFTER_TIME,
    ALARM,
    KEYED,
    PRESENT,
    WINDOW,
    Changes,
    Entries,
    Readable,
    pack_time,
)

MOST_ANSWERS = 1000  # In one step of a fan-out...
MOST_ANSWER_BYTES: Final = 512 << 10  # ...which also ends once it has passed this.

_FAILED: Final = b"f:"  # + a row's name: the offset of its latest change, if that is a dead letter.
_FAILED_COUNT: Final = b"f#"
_PLACE: Final = b"i"  # + the right key's length + it + a left key: the number of that subscriber.
GROUP: Final = b"m"  # + a right key: its `Group`.
RIGHT: Final = b"r"  # + a right key: the row.
SUBSCRIBER: Final = b"s"  # + a number + a right key: a claim, the left key's length, that key, the row.
_FAN_OUT: Final = ALARM + pack_time(0)  # + a right key. It is always due.
ROW: Final = b"="  # Before a row, which may be empty.

_NUMBER: Final = struct.Struct(">Q")
AFTER_NUMBER: Final = 1 + _NUMBER.size
_LENGTH: Final = struct.Struct(">I")
_CLAIM: Final = struct.Struct(">Q?")
_SUBSCRIPTION: Final = struct.Struct(">QI")
_OWING: Final = struct.Struct(">QQQQ")


class Draft:
    """Entries as they will be after `changes`. Each is read from the store only once."""

    __slots__ = ("_get", "_known", "changes")

    def __init__(self, entries: Readable) -> None:
        self.changes: Changes = {}
        self._known: Changes = {}
        self._get = entries.get

    def get(self, key: bytes) -> bytes:
        value = self._known.get(key)
        if value is None:
            value = self._known[key] = self._get(key)
        return value

    def put(self, key: bytes, value: bytes) -> None:
        self._known[key] = self.changes[key] = value


class _InStore:
    def __init__(self, entries: Entries) -> None:
        self._get, self._put = entries.get, entries.put

    def _row(self, entry: bytes) -> bytes | None:
        stored = self._get(entry)
        return stored[1:] if stored else None

    def _put_row(self, entry: bytes, row: bytes | None) -> None:
        self._put(entry, ABSENT if row is None else ROW + row)


class Failed(_InStore):
    """The rows whose latest change is a dead letter. Only such a letter is still worth a manual retry.

    The other way, a version on every row, would have to outlive the row's deletion.
    """

    def __init__(self, entries: Entries) -> None:
        super().__init__(entries)
        self.count = int.from_bytes(
            self._get(_FAILED_COUNT)
        )  # Mostly 0, which spares a read for each change.

    def note(self, row: bytes, offset: int) -> None:
        if not self._get(_FAILED + row):
            self._add(1)
        self._put(_FAILED + row, _NUMBER.pack(offset))

    def is_latest(self, row: bytes, offset: int) -> bool:
        return offset >= 0 and self._get(_FAILED + row) == _NUMBER.pack(offset)

    def clear(self, row: bytes) -> None:
        if self._get(_FAILED + row):
            self._put(_FAILED + row, ABSENT)
            self._add(-1)

    def _add(self, more: int) -> None:
        self.count += more
        self._put(_FAILED_COUNT, _NUMBER.pack(self.count) if self.count else ABSENT)


class Rows(_InStore):
    """Both tables of a join by the rows' own keys."""

    def of(self, key: bytes) -> tuple[bytes | None, bytes | None]:
        return self._row(KEYED + key), self._row(RIGHT + key)

    def put(self, key: bytes, row: bytes | None, *, is_left: bool) -> None:
        self._put_row((KEYED if is_left else RIGHT) + key, row)


class References(_InStore):
    """Each left row's foreign key, and its claim: a number that is new whenever the foreign key is."""

    def of(self, key: bytes) -> tuple[int, bytes] | None:
        stored = self._get(KEYED + key)
        return (_NUMBER.unpack_from(stored)[0], stored[_NUMBER.size :]) if stored else None

    def put(self, key: bytes, claim: int, foreign: bytes | None) -> None:
        self._put(KEYED + key, ABSENT if foreign is None else _NUMBER.pack(claim) + foreign)


class Claims(_InStore):
    """For each left row, the one claim whose answers count, and whether the row is in the result."""

    def of(self, key: bytes) -> tuple[int | None, bool]:
        stored = self._get(KEYED + key)
        return _CLAIM.unpack(stored) if stored else (None, False)

    def put(self, key: bytes, claim: int | None, *, in_result: bool) -> None:
        self._put(KEYED + key, ABSENT if claim is None else _CLAIM.pack(claim, in_result))


class Subscriber(NamedTuple):
    key: bytes
    claim: int
    row: bytes

    @classmethod
    def of(cls, stored: bytes) -> "Subscriber":
        claim, length = _SUBSCRIPTION.unpack_from(stored)
        end = _SUBSCRIPTION.size + length
        return cls(stored[_SUBSCRIPTION.size : end], claim, stored[end:])

    def packed(self) -> bytes:
        return _SUBSCRIPTION.pack(self.claim, len(self.key)) + self.key + self.row


class Answers(NamedTuple):
    """One step of a fan-out."""

    key: bytes  # The right row's.
    time: int
    right: bytes | None
    subscribers: list[Subscriber]


class Group(NamedTuple):
    size: int = 0
    owed: int = 0  # The cursor: subscribers with a lower number have not heard of the row's latest change.
    time: int = 0  # Of that change.
    hold: int = 0  # The time of the entry that keeps the onward watermark back while any are owed.

    @classmethod
    def of(cls, stored: bytes) -> "Group":
        return cls(*_OWING.unpack(stored)) if len(stored) == _OWING.size else cls(int.from_bytes(stored))


class Matches(_InStore):
    """Right rows, each with the left rows that refer to it. Those are numbered from 0, with no gaps."""

    def right(self, key: bytes) -> bytes | None:
        return self._row(RIGHT + key)

    def subscribers(self, key: bytes) -> Iterator[Subscriber]:
        return (self._subscriber(key, number) for number in range(self._group(key).size))

    def subscribe(self, key: bytes, left_key: bytes, claim: int, row: bytes) -> None:
        if not (number := self._get(place := place_of(key, left_key))):
            size, *rest = self._group(key)
            self._put(place, number := _NUMBER.pack(size))
            self._put_group(key, size + 1, *rest)
        self._put(SUBSCRIBER + number + key, _SUBSCRIPTION.pack(claim, len(left_key)) + left_key + row)

    def unsubscribe(self, key: bytes, left_key: bytes) -> None:
        """The last one fills the gap. Those that are owed an answer stay below the cursor, and no others."""
        if not (number := self._get(place := place_of(key, left_key))):
            return
        gap, (size, owed, time, hold) = int.from_bytes(number), self._group(key)
        if gap < owed:
            owed -= 1
            self._move(key, owed, gap)
            gap = owed
            if not owed:
                self._schedule(key, hold, ABSENT)
        self._move(key, size - 1, gap)
        self._put(SUBSCRIBER + _NUMBER.pack(size - 1) + key, ABSENT)
        self._put(place, ABSENT)
        self._put_group(key, size - 1, owed, time, hold)

    def change(self, key: bytes, row: bytes | None, time: int, watermark: int) -> Answers:
        """Begins a fan-out, in place of one that is under way, and takes its first step."""
        self._put_row(RIGHT + key, row)
        before = self._group(key)
        hold = before.hold if before.owed else watermark + 1
        return self._step(key, Group(before.size, before.size, time, hold), stored=bool(before.owed))

    def go_on(self, due: bytes) -> Answers:
        """The next step of the fan-out whose entry was due."""
        key = due[AFTER_TIME:]
        return self._step(key, self._group(key), stored=True)

    def restore(self, key: bytes, group: Group) -> None:
        """For a key whose subscribers have been imported."""
        self._put_group(key, *group)
        if group.owed:
            self._schedule(key, group.hold, PRESENT)

    def _step(self, key: bytes, group: Group, *, stored: bool) -> Answers:
        size, owed, time, hold = group
        right, subscribers, weight = self.right(key), [], 0
        last = max(owed - MOST_ANSWERS, 0)
        while owed > last and weight < MOST_ANSWER_BYTES:
            owed -= 1
            subscribers.append(each := self._subscriber(key, owed))
            weight += len(each.key) + len(each.row) + len(right or b"")
        if owed or stored:
            self._put_group(key, size, owed, time, hold)
            self._schedule(key, hold, PRESENT if owed else ABSENT)
        return Answers(key, time, right, subscribers)

    def _schedule(self, key: bytes, hold: int, value: bytes) -> None:
        self._put(_FAN_OUT + key, value)
        self._put(WINDOW + pack_time(hold) + key, value)

    def _move(self, key: bytes, number: int, to: int) -> None:
        if number != to:
            stored, new = self._get(SUBSCRIBER + _NUMBER.pack(number) + key), _NUMBER.pack(to)
            self._put(SUBSCRIBER + new + key, stored)
            self._put(place_of(key, Subscriber.of(stored).key), new)

    def _subscriber(self, key: bytes, number: int) -> Subscriber:
        return Subscriber.of(self._get(SUBSCRIBER + _NUMBER.pack(number) + key))

    def _group(self, key: bytes) -> Group:
        return Group.of(self._get(GROUP + key))

    def _put_group(self, key: bytes, size: int, owed: int, time: int, hold: int) -> None:
        stored = _OWING.pack(size, owed, time, hold) if owed else _NUMBER.pack(size) if size else ABSENT
        self._put(GROUP + key, stored)


def subscription_name(key: bytes, left_key: bytes) -> bytes:
    return _LENGTH.pack(len(key)) + key + left_key


def place_of(key: bytes, left_key: bytes) -> bytes:
    return _PLACE + subscription_name(key, left_key)


def subscriber_entries(key: bytes, number: int, stored: bytes) -> list[tuple[bytes, bytes]]:
    packed = _NUMBER.pack(number)
    return [(SUBSCRIBER + packed + key, stored), (place_of(key, Subscriber.of(stored).key), packed)]
