"""A Parquet column's values as JSON holds them, with every digit. Importing this imports pyarrow."""

import base64
import math
from collections.abc import Callable
from datetime import date, datetime, timedelta
from functools import partial
from typing import Any, Final
from uuid import UUID

import pyarrow as pa
from pyarrow import types

from streamproc.connectors.parquet.cells import JSON_TEXT, NANOSECONDS
from streamproc.connectors.reading.lines import UnreadableFile
from streamproc.connectors.values.numbers import decode_verbatim

Convert = Callable[[Any], Any]

_EPOCH: Final = datetime(1970, 1, 1)
_DAY_MS: Final = 86_400_000


class ColumnReader:
    def __init__(self, field: pa.Field) -> None:
        self._name = field.name
        self._plain, self._convert = _reading(field.type)
        if field.metadata and JSON_TEXT.items() <= field.metadata.items():
            self._convert = _from_json

    def values(self, column: pa.Array, problems: dict[int, dict[str, str]]) -> list[Any]:
        """One that has no such form is `None`, and gets an entry in `problems`."""
        if column.type != self._plain:
            column = column.cast(self._plain)
        try:
            return self._converted(column)
        except (ValueError, OverflowError):
            values = []
            for index in range(len(column)):
                try:
                    values += self._converted(column.slice(index, 1))
                except (ValueError, OverflowError) as error:
                    problems.setdefault(index, {})[self._name] = f"its value cannot be read: {error}"
                    values.append(None)
            return values

    def _converted(self, column: pa.Array) -> list[Any]:
        values: list[Any] = column.to_pylist()
        return _each(self._convert, values) if self._convert else values


def _reading(kind: pa.DataType) -> tuple[pa.DataType, Convert | None]:
    """The type to cast to, and what to do with each value then.

    Times become integers first, as Python's own have no nanoseconds.
    """
    if isinstance(kind, pa.BaseExtensionType):
        plain, convert = _reading(kind.storage_type)
        known: dict[str, Convert] = {"arrow.uuid": _uuid, "arrow.json": _from_json}
        return plain, known.get(kind.extension_name, convert)
    if types.is_dictionary(kind):
        return _reading(kind.value_type)
    if types.is_struct(kind):
        parts = {field.name: _reading(field.type) for field in kind}
        if len(parts) < kind.num_fields:
            raise UnreadableFile("two fields of one of its columns have one name")
        converts = {name: convert for name, (_, convert) in parts.items() if convert}
        plain = pa.struct([field.with_type(parts[field.name][0]) for field in kind])
        return plain, partial(_record, converts)
    if types.is_map(kind):
        (keys, key), (items, item) = _reading(kind.key_type), _reading(kind.item_type)
        return pa.map_(keys, items), partial(_mapping, key, item)
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        plain, convert = _reading(kind.value_type)
        return kind if plain == kind.value_type else pa.large_list(plain), convert and partial(_each, convert)
    if types.is_temporal(kind):
        return pa.int32() if kind.bit_width == 32 else pa.int64(), _of_time(kind)
    if types.is_floating(kind):
        return pa.float64(), _finite_or_text
    if types.is_decimal(kind):
        return kind, "{:f}".format
    return kind, _base64 if "binary" in str(kind) else None


def _of_time(kind: pa.DataType) -> Convert:
    if types.is_date(kind):
        return partial(_date, 1 if types.is_date32(kind) else _DAY_MS)
    if types.is_timestamp(kind):
        return partial(_timestamp, NANOSECONDS[kind.unit], "Z" if kind.tz else "")
    return partial(_time if types.is_time(kind) else _duration, NANOSECONDS[kind.unit])


def _each(convert: Convert, values: list[Any]) -> list[Any]:
    return [None if value is None else convert(value) for value in values]


def _record(converts: dict[str, Convert], value: dict[str, Any]) -> dict[str, Any]:
    return value | {
        name: convert(value[name]) for name, convert in converts.items() if value[name] is not None
    }


def _mapping(key: Convert | None, item: Convert | None, pairs: list[tuple[Any, Any]]) -> dict[str, Any]:
    found = {
        str(key(name) if key else name): item(each) if item and each is not None else each
        for name, each in pairs
    }
    if len(found) < len(pairs):
        raise ValueError("it has a key twice")
    return found


def _from_json(text: str) -> Any:
    return decode_verbatim(text.encode())


def _uuid(data: bytes) -> str:
    return str(UUID(bytes=data))


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _finite_or_text(number: float) -> float | str:
    """As a number, JSON would have to make it null."""
    if math.isfinite(number):
        return number
    return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"


def _date(in_a_day: int, count: int) -> str:
    return date.fromordinal(_EPOCH.toordinal() + count // in_a_day).isoformat()


def _timestamp(unit: int, zone: str, count: int) -> str:
    seconds, nanoseconds = divmod(count * unit, 10**9)
    return (_EPOCH + timedelta(0, seconds)).isoformat() + _fraction(nanoseconds) + zone


def _time(unit: int, count: int) -> str:
    if not 0 <= count * unit < _DAY_MS * 10**6:
        raise ValueError("it is no time of day")
    return _timestamp(unit, "", count).partition("T")[2]


def _duration(unit: int, count: int) -> str:
    seconds, nanoseconds = divmod(abs(count) * unit, 10**9)
    days, seconds = divmod(seconds, 86_400)
    return f"{'-' if count < 0 else ''}P{days}DT{seconds}{_fraction(nanoseconds)}S"


def _fraction(nanoseconds: int) -> str:
    return f".{nanoseconds:09}".removesuffix("000") if nanoseconds else ""
