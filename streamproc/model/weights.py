"""About how many bytes of memory a thing takes. These are estimates, made to be cheap."""

from collections import deque
from collections.abc import Collection, Iterable, Sequence
from itertools import chain, islice
from operator import itemgetter
from sys import getsizeof
from typing import Any, Final

from streamproc.model.records import Headers, Message, Row

ROW_BYTES: Final = 200  # What a record, read or to be written, costs beside its contents.
_HEADER_BYTES: Final = 150  # A tuple, a string and a bytes object.
_VISITS: Final = 2048
_FIELDS_SAMPLED: Final = 32  # Fields differ more than the elements of a list do.
_ELEMENTS_SAMPLED: Final = 8


def weight_of_message(message: Message) -> int:
    key, headers = message.key(), message.headers()
    return ROW_BYTES + len(message) + (len(key) if key else 0) + (_of_headers([headers]) if headers else 0)


def weight_of_messages(messages: Sequence[Message]) -> int:
    """They are all of one class."""
    if not messages:
        return 0
    kind = type(messages[0])
    values, keys = sum(map(len, messages)), _of_parts(map(kind.key, messages))
    return ROW_BYTES * len(messages) + values + keys + _of_headers(map(kind.headers, messages))


def weight_of_row(row: Row) -> int:
    value, key, _, headers = row
    weight = ROW_BYTES + len(value or b"") + len(key or b"")
    for name, content in headers or ():
        weight += _HEADER_BYTES + len(name) + len(content or b"")
    return weight


def weight_of_rows(rows: Sequence[Row]) -> int:
    values, keys = _of_parts(map(itemgetter(0), rows)), _of_parts(map(itemgetter(1), rows))
    return ROW_BYTES * len(rows) + values + keys + _of_headers(map(itemgetter(3), rows))


def weight_of_value(value: Any, visits: int = _VISITS) -> int:
    """From a sample of its parts. It looks into data only, as any other object may well be shared."""
    weight, sampled = getsizeof(value, 0), _ELEMENTS_SAMPLED
    parts: Collection[Any]
    if isinstance(value, list | tuple | set | frozenset | deque):
        parts = value
    elif isinstance(value, dict):
        parts, sampled = value.values(), _FIELDS_SAMPLED
    elif names := _field_names(type(value)):
        parts, sampled = [getattr(value, name, None) for name in names], _FIELDS_SAMPLED
    else:
        return weight
    if not parts or not visits:
        return weight
    sample = list(islice(parts, 0, None, -(-len(parts) // min(sampled, visits))))
    left = visits // max(len(sample), 2)
    return weight + sum([weight_of_value(part, left) for part in sample]) * len(parts) // len(sample)


def _field_names(kind: type) -> Iterable[str]:
    """Of a dataclass, a pydantic model or a msgspec struct."""
    return (
        getattr(kind, "__dataclass_fields__", None)
        or getattr(kind, "__pydantic_fields__", None)
        or getattr(kind, "__struct_fields__", ())
    )


def _of_parts(parts: Iterable[bytes | str | None]) -> int:
    return sum(map(len, filter(None, parts)))


def _of_headers(of_each: Iterable[Headers | None]) -> int:
    pairs = list(chain.from_iterable(filter(None, of_each)))
    return _HEADER_BYTES * len(pairs) + _of_parts(chain.from_iterable(pairs))
