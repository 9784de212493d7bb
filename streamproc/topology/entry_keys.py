"""Whose an entry of a node's state is: the key of the records that it has to lie with."""

from collections.abc import Callable
from functools import partial
from typing import Final

from streamproc.topology.layout import TABLE_JOIN
from streamproc.topology.node_plan import NodePlan
from streamproc.topology.state_specs import AggregateSpec, ParquetSpec, StateSpec
from streamproc.windows.assigners import Session
from streamproc.windows.held_keys import is_of_hold, key_in
from streamproc.windows.joins import Join
from streamproc.windows.layout import (
    AFTER_TIME,
    ALARM,
    DEADLINE,
    EXPIRY,
    KEYED,
    LINEAGE,
    PENDING,
    SPELLING,
    WINDOW,
    unpack_key,
)
from streamproc.windows.timers import is_stored_item, timer_of

KeyReader = Callable[[bytes], bytes | None]

# A table join's entries for the rows whose latest change is a dead letter, and their count in the partition.
FAILED_ROW: Final = b"f:"
FAILED_ROWS: Final = b"f#"

_NUMBER: Final = 4
_OFFSET: Final = 8
_TIMED: Final = (WINDOW, DEADLINE, ALARM)


def key_reader(node: NodePlan) -> KeyReader:
    """For any entry but a tally. It gives `None` for the records that have no key."""
    of_own = _of_own_state(node)
    if not node.layout.holds:
        return of_own
    return lambda entry: key_in(entry) if is_of_hold(entry) else of_own(entry)


def _of_own_state(node: NodePlan) -> KeyReader:
    match spec := node.node.spec:
        case StateSpec():
            return _of_steps
        case AggregateSpec():
            return _of_sessions if isinstance(spec.logic.window, Session) else _of_aggregate
        case Join():
            return _of_window_join
        case ParquetSpec():
            return _of_file
    if part := node.layout.details.get(TABLE_JOIN):
        return partial(_of_table_join, part == "match")
    return _of_interval_join


def is_tally(node: NodePlan, entry: bytes) -> bool:
    """Whether the entry sums up a partition, and so has no key."""
    return entry == FAILED_ROWS and node.node.kind == "join"


def _of_steps(entry: bytes) -> bytes | None:
    if (letter := entry[:1]) in (KEYED, PENDING):
        return unpack_key(entry[1:])
    if letter == EXPIRY:
        return unpack_key(entry[AFTER_TIME:])
    return entry[AFTER_TIME + 1 + _OFFSET :] if is_stored_item(entry) else timer_of(entry)[0]


def _of_aggregate(entry: bytes) -> bytes | None:
    if (letter := entry[:1]) in _TIMED:
        return unpack_key(entry[AFTER_TIME:])
    if letter == LINEAGE:
        return _of_aggregate(_list_name(entry))
    return _of_aggregate(entry[1:]) if letter == SPELLING else unpack_key(entry[1:])


def _of_sessions(entry: bytes) -> bytes | None:
    return unpack_key(entry[1:]) if entry[:1] == SPELLING else _of_aggregate(entry)


def _of_file(entry: bytes) -> bytes:
    """A Parquet file may lie anywhere as long as it stays whole, so its id stands in for a key."""
    return entry[AFTER_TIME if entry[:1] in _TIMED else 1 :][:16]


def _of_window_join(entry: bytes) -> bytes:
    return _counted(_list_name(entry) if entry[:1] == LINEAGE else entry, AFTER_TIME)


def _of_interval_join(entry: bytes) -> bytes:
    if entry[:1] == LINEAGE and entry[1:2].isalpha():  # An item's entry follows, and not an index's side.
        entry = entry[1:]
    return _counted(entry, 2) if entry[:1] in (b"j", LINEAGE) else entry[AFTER_TIME + _NUMBER + 1 :]


def _of_table_join(matches: bool, entry: bytes) -> bytes:
    if entry.startswith(FAILED_ROW):
        row = entry.removeprefix(FAILED_ROW)
        return row if not matches else _counted(row, 1) if row[:1] == b"l" else row[1:]
    if (letter := entry[:1]) == b"i":
        return _counted(entry, 1)
    return entry[AFTER_TIME:] if letter == b"s" or letter in _TIMED else entry[1:]


def _list_name(entry: bytes) -> bytes:
    """Of a lineage entry. A member of a list has its number before that."""
    return entry[2 + _NUMBER :] if entry[1:2] == b"=" else entry[2:]


def _counted(entry: bytes, at: int) -> bytes:
    """A key that follows its length."""
    start = at + _NUMBER
    return entry[start : start + int.from_bytes(entry[at:start])]
