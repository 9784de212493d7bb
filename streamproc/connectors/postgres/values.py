"""Makes rows ready to be sent as JSON, from which PostgreSQL reads each value by its column's type."""

import dataclasses
import math
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from typing import Any, Final, get_origin

from streamproc.connectors.partitioned import RowRefused
from streamproc.connectors.postgres.table import Column
from streamproc.connectors.values.numbers import decode_verbatim
from streamproc.connectors.values.writing import encode_json
from streamproc.model.errors import ItemError

Row = dict[str, Any]

_UTC: Final = rb'(?:Z|[+-]00(?::?00)?)?"'
_NO_ZONE: Final = rb'(?:UTC|GMT|[AP]M|BC|AD)"'
_OFFSET: Final = re.compile(rb":\d\d(?:\.\d+)? ?(?!%b|%b)(?:[+-]\d|[A-Z])" % (_UTC, _NO_ZONE), re.IGNORECASE)
_TIME_OF_DAY: Final = re.compile(rb"[T ](?!00:00(?::00(?:\.0+)?)?" + _UTC + rb")\d\d?:\d\d")
_DATE: Final = re.compile(rb"\d{4}-\d\d?-\d")
# What PostgreSQL would drop from a value without a word.
_DROPPED: Final = {
    "timestamp": {"offset from UTC": _OFFSET},
    "time": {"offset from UTC": _OFFSET, "date": _DATE},
    "timetz": {"date": _DATE},
    "date": {"time of day": _TIME_OF_DAY},
}
_TIMES: Final = ("timestamp", "timestamptz", "time", "timetz")
_FINEST_TIME: Final = 6  # Digits of a second.
_NUMBER: Final = re.compile(rb"[\d.]+(?:[eE][+-]?\d+)?")
_NUMBER_IN_TEXT: Final = re.compile(r"[\d.]+")
_BEYOND_JSON: Final = ("bytea", "float4", "float8", "numeric")  # Bytes, NaN and the infinities.
_PLAIN: Final = {int, str, type(None)}


def field_names(value_type: Any) -> list[str]:
    """As a value of the type is written, or none if the type does not say."""
    kind = get_origin(value_type) or value_type
    if isinstance(fields := getattr(kind, "model_fields", None), dict):
        decorators = kind.__pydantic_decorators__
        if kind.__pydantic_root_model__ or decorators.model_serializers:
            return []
        own = [each.serialization_alias or name for name, each in fields.items() if not each.exclude]
        return own + [each.alias or name for name, each in kind.model_computed_fields.items()]
    if dataclasses.is_dataclass(kind):
        return [each.name for each in dataclasses.fields(kind) if each.compare or each.name[0] != "_"]
    return sorted(getattr(kind, "__required_keys__", ()))


def as_row(value: Any, index: int) -> Row:
    """Some codecs give models or the like."""
    if isinstance(value, Mapping):
        return dict(value)
    if not isinstance(row := decode_verbatim(encode_json(value)), dict):
        raise RowRefused(index, f"a row is a mapping, a dataclass or a model, not {type(value).__name__}")
    return row


def key_as_row(key: Any, columns: Sequence[str], index: int) -> Row:
    """A tombstone's key: the one column's value, or all of them by name or in order, also as JSON text."""
    if isinstance(key, str | bytes) and (len(columns) > 1 or key[:1] in ("{", b"{")):
        with suppress(ValueError):
            parsed = decode_verbatim(key.encode() if isinstance(key, str) else key)
            key = parsed if len(columns) > 1 or parsed.keys() == set(columns) else key
    if isinstance(key, Mapping):
        return {name: key.get(name) for name in columns}
    if len(columns) == 1:
        return {columns[0]: key}
    if isinstance(key, list | tuple) and len(key) == len(columns):
        return dict(zip(columns, key, strict=True))
    raise RowRefused(
        index, f"a tombstone's key must have {', '.join(columns)}, by name or in order", code="no_key"
    )


def encode_rows(rows: Sequence[Row], columns: Mapping[str, Column], may_round: Collection[str]) -> bytes:
    """All rows have a field for each of the columns."""
    for name, column in columns.items():
        if column.kind in _BEYOND_JSON:
            for row in rows:
                if type(value := row[name]) not in _PLAIN and not (
                    type(value) is float and value - value == 0
                ):
                    row[name] = _as_text(value)
        elif column.kind == "interval":
            for row in rows:
                row[name] = _as_interval(row[name])
        places = None if name in may_round else _decimal_places(column)
        if places is not None or column.kind in _DROPPED:
            _refuse_loss(name, column.kind, places, encode_json([row[name] for row in rows]))
    return encode_json(rows)


def _decimal_places(column: Column) -> int | None:
    """Those to which it rounds, if it does."""
    if column.kind in _TIMES:
        return _FINEST_TIME if column.modifier < 0 else column.modifier
    if column.kind == "numeric" and column.modifier >= 0:
        return (((column.modifier - 4) & 0x7FF) ^ 0x400) - 0x400  # Eleven bits, with a sign.
    return None


def _refuse_loss(name: str, kind: str, places: int | None, values: bytes) -> None:
    if lost := [part for part, pattern in _DROPPED.get(kind, {}).items() if pattern.search(values)]:
        problem = f"is a {kind}, and would lose the value's {lost[0]}"
    elif places is not None and _would_round(values, places, is_time=kind in _TIMES):
        problem = (
            f"keeps {places} decimal places, and would round the value; round it in a step or, outside the "
            "key, give allow_rounding=True"
        )
    else:
        return
    raise ItemError(f'column "{name}" {problem}', field=name, code="lossy")


def _would_round(values: bytes, places: int, *, is_time: bool) -> bool:
    if is_time:
        return bool(re.search(rb"\.(?<=:\d\d\.)\d{%d}0*[1-9]" % places, values))
    if places >= 0 and not re.search(rb"\.\d{%d}0*[1-9]|[eE]" % places, values):  # Most batches.
        return False
    for text in _NUMBER.findall(values):
        with suppress(ArithmeticError):  # The database says what is wrong with it.
            _, digits, exponent = Decimal(text.decode()).as_tuple()
            if any(digits[max(len(digits) + int(exponent) + places, 0) :]):
                return True
    return False


def _as_interval(value: Any) -> Any:
    """PostgreSQL reads no exponent, and no sign before the P, and a `timedelta`'s JSON may have either."""
    if isinstance(value, list | tuple):
        return [_as_interval(part) for part in value]
    if isinstance(value, timedelta):
        return f"{value // timedelta(microseconds=1)} microseconds"
    if isinstance(value, float):
        return f"{Decimal(repr(value)):f}"
    if isinstance(value, str) and value.startswith("-P"):
        return _NUMBER_IN_TEXT.sub(r"-\g<0>", value[1:])
    return value


def _as_text(value: Any) -> Any:
    if isinstance(value, bytes | bytearray | memoryview):
        return "\\x" + value.hex()
    if isinstance(value, list | tuple):
        return [_as_text(part) for part in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
