"""Keeping what users' code does in place to a value from being seen by its next user.

`copy.deepcopy` alone would not do: it is ten times slower on plain data, and one lock fails the whole value.
"""

import copy
import dataclasses
import dis
import functools
from collections import deque
from collections.abc import Callable, Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from operator import attrgetter, itemgetter
from types import FunctionType, NoneType
from typing import Any, Final, TypeVar
from uuid import UUID

T = TypeVar("T")
Memo = dict[int, Any]  # The copies so far, by the id of the original.

_IMMUTABLE: Final = frozenset(
    {str, int, float, bool, NoneType, bytes, Decimal, UUID, date, datetime, time, timedelta}
)
# What has one of these is a client, a file or the like, and a copy of it would be a wrong one.
_SIGNS_OF_A_HANDLE: Final = ("close", "__enter__", "__aenter__", "__del__", "__next__", "__anext__")
# Instructions that neither call nor store, by the start of their names. An unknown one counts as a change.
_READS: Final = (
    *("LOAD_", "STORE_FAST", "BINARY_", "UNARY_", "COMPARE_OP", "CONTAINS_OP", "IS_OP", "TO_BOOL", "BUILD_"),
    *("FORMAT_", "POP_", "JUMP_", "NOT_TAKEN", "COPY", "SWAP", "RESUME", "RETURN_VALUE", "RETURN_CONST"),
)


def only_reads(function: object) -> bool:
    """Whether it plainly cannot change its arguments, as `lambda order: order["id"]`. That spares a copy."""
    if type(function) is not FunctionType:
        return type(function) in (itemgetter, attrgetter)
    return all(
        each.opname.startswith(_READS) and not (each.opname == "BINARY_OP" and each.argrepr.endswith("="))
        for each in dis.get_instructions(function)
    )


def on_a_copy(function: Callable[[Any], T]) -> Callable[[Any], T]:
    return function if only_reads(function) else lambda value: function(copied(value))


def copied(value: T, shared: Iterable[object] = ()) -> T:
    """A deep copy. Handles, what cannot be copied and the `shared` objects stay in it as they are."""
    if type(value) in _IMMUTABLE:
        return value
    try:
        made: T = _copy(value, {id(each): each for each in shared} if shared else {})
    except RecursionError:
        return value
    return made


def is_never_copied(value: object) -> bool:
    """Whether it is a function, a class, a handle or a sentinel."""
    kind: Any = type(value)
    if callable(value) or (copier := _copier(kind)) is _itself:
        return True
    return copier is _unless_sentinel and not object.__getstate__(value)


def _copy(value: Any, memo: Memo) -> Any:
    kind: Any = type(value)
    if kind in _IMMUTABLE:
        return value
    if (identity := id(value)) in memo:
        return memo[identity]
    if kind is dict or kind is list:
        made = memo[identity] = value.copy()
        for place, part in made.items() if kind is dict else enumerate(made):
            if type(part) not in _IMMUTABLE:
                made[place] = _copy(part, memo)
        return made
    if kind is tuple:
        return tuple([_copy(part, memo) for part in value])
    try:
        made = value if callable(value) else _copier(kind)(value, memo)
    except Exception:
        made = value
    memo[identity] = made
    return made


@functools.lru_cache(maxsize=1024)
def _copier(kind: Any) -> Callable[[Any, Memo], Any]:
    is_handle = any(callable(getattr(kind, name, None)) for name in _SIGNS_OF_A_HANDLE)
    # A copy of SQLAlchemy's row object would have lost its session.
    if is_handle or issubclass(kind, Enum) or hasattr(kind, "_sa_class_manager"):
        return _itself
    if dataclasses.is_dataclass(kind) or hasattr(kind, "__pydantic_fields_set__"):
        return _part_by_part
    if hasattr(kind, "__deepcopy__"):
        return _whole
    if kind.__eq__ is not object.__eq__:
        return _part_by_part
    return _unless_sentinel


def _itself(value: Any, memo: Memo) -> Any:
    return value


def _unless_sentinel(value: Any, memo: Memo) -> Any:
    """It may be a client, which must not be split from its lock. With no attributes it is a sentinel."""
    return _whole(value, memo) if object.__getstate__(value) else value


def _whole(value: Any, memo: Memo) -> Any:
    return copy.deepcopy(value, dict(memo))  # If it fails, it leaves half-made copies in its memo.


def _part_by_part(value: Any, memo: Memo) -> Any:
    kind: Any = type(value)
    if isinstance(value, tuple):
        return tuple.__new__(kind, [_copy(part, memo) for part in value])
    made = memo[id(value)] = object.__new__(kind) if kind.__new__ is object.__new__ else copy.copy(value)
    state: Any = object.__getstate__(value)
    attributes, slots = state if type(state) is tuple else (state, None)
    if attributes:
        vars(made).update({name: _copy(part, memo) for name, part in attributes.items()})
    for name, part in slots.items() if slots else ():
        object.__setattr__(made, name, _copy(part, memo))
    if isinstance(value, dict | list | deque):
        for place, part in value.items() if isinstance(value, dict) else enumerate(value):
            made[place] = _copy(part, memo)
    return made
