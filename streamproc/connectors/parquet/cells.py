"""One value for one column: exactly, or not at all.

Left to itself, pyarrow cuts 1.5 to 1, takes a time without a zone for UTC, and drops unknown fields.
"""

import math
import re
import struct
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from functools import partial
from typing import Any, Final
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types

from streamproc.connectors.values.numbers import Numeral
from streamproc.connectors.values.writing import encode_json
from streamproc.model.errors import DefinitionError, ItemError

Cell = Callable[[Any], Any]  # Gives what pyarrow will store unchanged. Raises `ItemError`.

JSON_TEXT: Final = {b"streamproc": b"json"}  # The metadata of a field that holds any value, as JSON.
NANOSECONDS: Final = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}

_EPOCH: Final = datetime(1970, 1, 1)
_MICROSECOND: Final = timedelta(microseconds=1)
_NOT_FINITE: Final = ("NaN", "Infinity", "-Infinity")  # JSON has them only as text.
_FRACTION: Final = re.compile(r"(?<=:\d\d:\d\d)[.,](\d+)")
_DURATION: Final = re.compile(
    r"(-?)P(?=.)(?:(\d+)Y)?(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?)?"
)
_SECONDS_IN: Final = (365 * 86400, 86400, 3600, 60, 1)


def cell_of(field: pa.Field, path: str) -> Cell:
    """Raises `DefinitionError` for a type that we cannot check."""
    convert = _as_json if field.metadata == JSON_TEXT else _converter(field.type, path)
    nullable, column = field.nullable and _survives_null(field.type), str(field.type)
    why_not = "its column is not optional"
    if field.nullable:
        why_not = "this pyarrow cannot keep that where a list of fixed size belongs; use a plain list"

    def cell(value: Any) -> Any:
        if value is None:
            if nullable:
                return None
            raise misfit(path, f"is missing or null, and {why_not}")
        try:
            return convert(value)
        except TypeError:
            raise misfit(path, f"is {type(value).__name__}, and its column is {column:.80}") from None
        except (ValueError, OverflowError) as error:
            raise misfit(path, f"does not fit its column, which is {column:.80}: {error!s:.200}") from None

    return cell


def misfit(path: str, problem: str) -> ItemError:
    return ItemError(f'field "{path:.200}" {problem}', field=path[:200], code="schema")


def no_column(path: str) -> ItemError:
    return misfit(path, "has no column; add it to the schema, or drop it in a step before")


def is_text(kind: pa.DataType) -> bool:
    return bool(types.is_string(kind) or types.is_large_string(kind))


def _survives_null(kind: pa.DataType) -> bool:
    """In place of a fixed-size list, some releases of pyarrow cannot write one, and others read none."""
    if "fixed_size_list" in str(kind):
        try:
            pq.write_table(pa.table({"a": pa.array([None], kind)}), written := pa.BufferOutputStream())
            pq.ParquetFile(written.getvalue()).read()
        except pa.ArrowException:
            return False
    return True


def _converter(kind: pa.DataType, path: str) -> Cell:
    if types.is_struct(kind):
        names = [field.name for field in kind]
        if not names or len(set(names)) < len(names):
            owner = f'field "{path}"' if path else "the schema"
            raise DefinitionError(f"{owner} needs at least one field, and each name once")
        prefix = path and f"{path}."
        return partial(_record, prefix, {each.name: cell_of(each, prefix + each.name) for each in kind})
    if types.is_map(kind):
        return partial(_map, cell_of(kind.key_field, path), cell_of(kind.item_field, path))
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return partial(_list, cell_of(kind.value_field, path), getattr(kind, "list_size", None))
    if types.is_integer(kind):
        least = -(2 ** (kind.bit_width - 1)) if types.is_signed_integer(kind) else 0
        return partial(_whole, range(least, least + 2**kind.bit_width))
    if types.is_decimal(kind):
        return partial(_decimal, kind.precision, kind.scale)
    if types.is_timestamp(kind):
        return partial(_timestamp, kind.unit, kind.tz is not None)
    if types.is_time(kind) or types.is_duration(kind):
        return partial(_time if types.is_time(kind) else _duration, kind.unit)
    if types.is_binary(kind) or types.is_large_binary(kind) or types.is_fixed_size_binary(kind):
        return partial(_bytes, kind.byte_width if types.is_fixed_size_binary(kind) else None)
    simple = {
        is_text: _text,
        types.is_boolean: _flag,
        types.is_float64: _double,
        types.is_float32: _single,
        types.is_date: _date,
    }
    for is_kind, convert in simple.items():
        if is_kind(kind):
            return convert
    raise DefinitionError(f'field "{path}" has the type {kind}, which to_parquet does not write')


def _as_json(value: Any) -> str:
    return encode_json(value).decode()


def _record(prefix: str, cells: Mapping[str, Cell], value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise TypeError
    if not value.keys() <= cells.keys():
        raise no_column(prefix + str(next(name for name in value if name not in cells)))
    return {name: cell(value.get(name)) for name, cell in cells.items()}


def _map(key: Cell, item: Cell, value: Any) -> list[tuple[Any, Any]]:
    if not isinstance(value, Mapping):
        raise TypeError
    return [(key(name), item(each)) for name, each in value.items()]


def _list(element: Cell, length: int | None, value: Any) -> list[Any]:
    if not isinstance(value, list | tuple):
        raise TypeError
    if length not in (None, len(value)):
        raise ValueError(f"it has {len(value)} elements")
    return list(map(element, value))


def _flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise TypeError
    return value


def _text(value: Any) -> bytes:
    if not isinstance(value, str | UUID):
        raise TypeError
    return str(value).encode()  # Which refuses a lone surrogate.


def _bytes(length: int | None, value: Any) -> bytes:
    data = value.encode() if isinstance(value, str) else value  # As pydantic writes bytes in JSON.
    if not isinstance(data, bytes):
        raise TypeError
    if length not in (None, len(data)):
        raise ValueError(f"it has {len(data)} bytes")
    return data


def _number(value: Any) -> Any:
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        raise TypeError
    return value


def _whole(bounds: range, value: Any) -> int:
    if isinstance(_number(value), float) and (type(value) is Numeral or abs(value) >= 2**53):
        raise ValueError("it is out of range, or a float that may have been rounded")
    if (whole := int(value)) != value:
        raise ValueError("it has a fraction")
    if whole not in bounds:
        raise ValueError("it is out of range")
    return whole


def _double(value: Any) -> float:
    if isinstance(value, float) or (isinstance(value, str) and value in _NOT_FINITE):
        return float(value)
    if (near := float(_number(value))) != value and Decimal(repr(near)) != value:
        raise ValueError("it would be rounded")
    return near


def _single(value: Any) -> float:
    """0.1 fits, as the nearest float32 is written 0.1 again."""
    near: float = struct.unpack("<f", struct.pack("<f", exact := _double(value)))[0]
    if math.isfinite(exact) and all(float(f"{near:.{digits}g}") != exact for digits in (17, 6, 7, 8, 9)):
        raise ValueError("it would be rounded")
    return near


def _exact(value: Any) -> Decimal:
    try:
        if isinstance(value, float):
            return Decimal(value.text if type(value) is Numeral else repr(value))
        return Decimal(value if isinstance(value, str) else _number(value))
    except InvalidOperation:
        raise ValueError("it is no number") from None


def _decimal(precision: int, scale: int, value: Any) -> Decimal:
    """By its digits, since arithmetic would round to the context's 28."""
    sign, digits, exponent = (number := _exact(value)).as_tuple()
    if not isinstance(exponent, int):
        raise ValueError("it is not finite")
    if not number:
        return Decimal(0)
    if number.adjusted() >= precision - scale:
        raise ValueError("it is out of range")
    if (excess := -exponent - scale) <= 0:
        return number
    if any(digits[-excess:]):
        raise ValueError(f"it has more than {scale} decimal places")
    return Decimal((sign, digits[:-excess], -scale))


def _date(value: Any) -> date:
    if isinstance(value, datetime) or not isinstance(value, str | date):
        raise TypeError
    return date.fromisoformat(value) if isinstance(value, str) else value


def _parsed(cls: Any, value: Any) -> tuple[Any, int]:
    """With the nanoseconds that are left over, which `fromisoformat` would cut off."""
    if isinstance(value, cls):
        return value, getattr(value, "nanosecond", 0)
    if not isinstance(value, str):
        raise TypeError
    digits = found[1] if (found := _FRACTION.search(value)) else ""
    if digits[9:].strip("0"):
        raise ValueError("it has finer fractions of a second")
    if not found and ("." in value or "," in value):
        raise ValueError("its fraction follows no HH:MM:SS")
    return cls.fromisoformat(value), int(digits[6:9].ljust(3, "0"))


def _in_units(unit: str, nanoseconds: int | Fraction) -> int:
    count, rest = divmod(nanoseconds, NANOSECONDS[unit])
    if rest:
        raise ValueError("it has finer fractions of a second")
    if abs(count) * (1000 if unit == "s" else 1) >= 2**63:  # Parquet has no unit of seconds.
        raise ValueError("it is out of range")
    return int(count)


def _timestamp(unit: str, zoned: bool, value: Any) -> int:
    moment, finer = _parsed(datetime, value)
    if zoned and moment.utcoffset() is None:
        raise ValueError("it has no time zone; give it one, or declare it a pydantic.NaiveDatetime")
    if not zoned and moment.utcoffset() is not None:
        raise ValueError("it has a time zone")
    since = moment - (_EPOCH.replace(tzinfo=UTC) if zoned else _EPOCH)
    return _in_units(unit, since // _MICROSECOND * 1000 + finer)


def _time(unit: str, value: Any) -> int:
    moment, finer = _parsed(time, value)
    if moment.tzinfo:
        raise ValueError("it has a time zone")
    return _in_units(unit, (datetime.combine(_EPOCH, moment) - _EPOCH) // _MICROSECOND * 1000 + finer)


def _duration(unit: str, value: Any) -> int:
    """In JSON it is seconds, or ISO 8601."""
    if isinstance(value, timedelta):
        return _in_units(unit, value // _MICROSECOND * 1000)
    if not isinstance(value, str):
        return _in_units(unit, Fraction(_decimal(30, 9, value)) * 10**9)
    if not (found := _DURATION.fullmatch(value)):
        raise ValueError("it is no ISO 8601 duration")
    parts = zip(found.groups("0")[1:], _SECONDS_IN, strict=True)
    seconds = sum(Fraction(count) * length for count, length in parts)
    return _in_units(unit, seconds * (-(10**9) if found[1] else 10**9))
