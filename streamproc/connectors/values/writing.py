"""Writing any value as JSON, or saying which of its fields has no JSON."""

import dataclasses
import functools
from collections import deque
from collections.abc import Callable, Mapping, Set
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from operator import methodcaller
from pathlib import PurePath
from typing import Any, Final

import orjson
from orjson import Fragment, dumps

from streamproc.connectors import faust, registry_messages
from streamproc.connectors.values.numbers import Numeral, decode_json
from streamproc.model.errors import message_of

Path = tuple[object, ...]  # The names and indexes that lead to a part of a value.

# orjson leaves out a dataclass's fields that begin with "_", and writes the time 00:00:00.012345 as .12345.
_OURS: Final = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME
# Its result keeps a whole 4 KB buffer. Slicing off a newline is the quickest way to a tight copy.
_OPTIONS: Final = _OURS | orjson.OPT_APPEND_NEWLINE
_DEEPEST: Final = 254  # orjson's limit.
_MOST_FLOAT_DAYS: Final = 10_000  # Up to here, seconds as a float are safely exact to the microsecond.


def encode_json(value: Any) -> bytes:
    """Raises a `TypeError` that names the field."""
    try:
        return dumps(value, _stand_in, _OPTIONS)[:-1]
    except TypeError:
        pass
    try:
        # The option slows every mapping down, so only those that need it pay.
        data = dumps(value, _stand_in, _OPTIONS | orjson.OPT_NON_STR_KEYS)[:-1]
        if len(dumps(orjson.loads(data))) == len(data):  # No two keys have become one.
            return data
    except (TypeError, ValueError):
        pass
    return dumps(_spelled_out(value, ()), _stand_in, _OPTIONS)[:-1]


def encode_short_numbers(value: Any) -> bytes:
    """As `encode_json`, but raises `TypeError` for whatever might hold an integer past 64 bits."""
    return dumps(value, _stand_in_without_text, _OPTIONS)[:-1]


def encode_plain(value: Any) -> bytes:
    """As `orjson.dumps`, but for integers of any size. Raises `TypeError`."""
    try:
        return dumps(value)
    except TypeError:
        if decode_json(data := encode_json(value)) != value:
            raise
        return data


def encode_like(value: Any, default: Callable[[Any], Any], option: int) -> bytes:
    """As `orjson.dumps` with another library's arguments, but with every field and digit."""

    def stand_in(part: Any) -> Any:
        return _stand_in(part) if dataclasses.is_dataclass(part) else default(part)

    try:
        return dumps(value, stand_in, option | orjson.OPT_PASSTHROUGH_DATACLASS)
    except TypeError:
        return encode_json(value)


def is_plain(value: Any) -> bool:
    """Whether it holds no instance that JSON lacks, such as a model, a date or a secret."""
    try:
        return bool(dumps(value, None, _OURS))
    except TypeError:
        return False


def dotted(path: Path) -> str:
    return ".".join(map(str, path))


def subject(path: Path) -> str:
    """How a message names that part of a value."""
    return f'field "{dotted(path):.200}"' if path else "the value"


def _stand_in(value: Any) -> Any:
    """What stands in JSON for a value that orjson does not write itself."""
    kind = type(value)
    if kind is date or (kind is datetime and (value.tzinfo is None or value.tzinfo is UTC)):
        return Fragment(dumps(value))  # These it writes well, and faster than `isoformat`.
    return _converter(kind)(value)  # type: ignore[arg-type]


def _stand_in_without_text(value: Any) -> Any:
    if type(converted := _stand_in(value)) is Fragment:
        raise TypeError
    return converted


@functools.lru_cache(maxsize=1024)
def _converter(kind: Any) -> Callable[[Any], Any]:
    if dataclasses.is_dataclass(kind):
        return _dataclass_converter(kind)
    if hasattr(kind, "__pydantic_serializer__"):
        return lambda value: Fragment(kind.__pydantic_serializer__.to_json(value, by_alias=True))
    if faust.is_record(kind):
        return methodcaller("to_representation")
    if registry_messages.is_message(kind):
        return registry_messages.to_json
    return next((convert for base, convert in _CONVERTERS if issubclass(kind, base)), _refuse)


def _dataclass_converter(kind: Any) -> Callable[[Any], dict[str, Any]]:
    # A private field that is no part of equality is a cache, a lock or the like.
    names = [field.name for field in dataclasses.fields(kind) if field.compare or field.name[0] != "_"]
    if any(vars(base).get("__slots__") for base in kind.__mro__) or not kind.__dictoffset__:
        return lambda value: {name: getattr(value, name) for name in names}
    known = frozenset(names)

    def attributes(value: Any) -> dict[str, Any]:
        found: dict[str, Any] = value.__dict__
        if known.issuperset(found):
            return found
        return {name: part for name, part in found.items() if name in known or name[0] != "_"}

    return attributes


def _moment(value: datetime) -> str:
    """RFC 3339 has no offset with seconds, which zones had in the past."""
    offset = value.utcoffset()
    return (value.astimezone(UTC) if offset and offset.seconds % 60 else value).isoformat()


def _duration(value: timedelta) -> float | str:
    size = abs(value)
    if size.days < _MOST_FLOAT_DAYS or not size.microseconds:
        return value.total_seconds()
    return f"{'-' if value.days < 0 else ''}P{size.days}DT{size.seconds}.{size.microseconds:06}S"


def _refuse(value: Any) -> Any:
    way_out = "make it text, or use another codec" if isinstance(value, bytes | bytearray) else "convert it"
    raise TypeError(f"JSON has no {type(value).__name__}; {way_out}")


_CONVERTERS: Final[list[tuple[Any, Callable[[Any], Any]]]] = [
    (Numeral, lambda number: Fragment(number.text)),
    (Decimal | PurePath, str),
    (datetime, _moment),
    (date | time, methodcaller("isoformat")),
    (timedelta, _duration),
    (Set | tuple | deque, list),
    (Mapping, dict),
]


def _spelled_out(value: Any, path: Path) -> Any:
    """The slow way, part by part, for integers past 64 bits and to find what cannot be written."""
    if len(path) > _DEEPEST:
        raise _unwritable(path[:1], f"it contains itself, or is nested more than {_DEEPEST} deep")
    if isinstance(value, Enum):
        return _spelled_out(value.value, path)
    if isinstance(value, list):
        return [_spelled_out(part, (*path, index)) for index, part in enumerate(value)]
    if isinstance(value, dict):
        spelled = {_key(key, path): _spelled_out(part, (*path, key)) for key, part in value.items()}
        if len(spelled) < len(value):
            raise _unwritable(path, "two of its keys have the same text; use keys of one type")
        return spelled
    try:
        if isinstance(value, int) and not isinstance(value, bool):
            return Fragment(b"%d" % value)
        if isinstance(value, str):
            value.encode()  # A lone surrogate has no JSON.
        if not isinstance(value, tuple) and is_plain(value):
            return value
        converted = _stand_in(value)
    except Exception as error:  # A model's serializer may raise anything.
        raise _unwritable((*path, *_failing_field(value)), message_of(error)) from None
    return _spelled_out(converted, path)


def _key(key: Any, path: Path) -> str:
    text = _spelled_out(key, path)
    if isinstance(text, list | dict) or hasattr(key, "__pydantic_serializer__"):
        raise _unwritable(path, f"a {type(key).__name__} cannot be a key in JSON; make it text")
    data = dumps(text)
    return str(orjson.loads(data)) if data.startswith(b'"') else data.decode()


def _failing_field(model: Any) -> Path:
    for name in getattr(type(model), "model_fields", ()):
        try:
            model.__pydantic_serializer__.to_json(model, include={name})
        except Exception:
            return (name,)
    return ()


def _unwritable(path: Path, reason: str) -> TypeError:
    return TypeError(f"{subject(path)} cannot be written: {reason}")
