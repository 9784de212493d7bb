"""How Debezium and Kafka Connect encode decimals, times and bytes, by the names in their schemas.

A value that Python's type cannot hold, such as a nanosecond or infinity, becomes text that PostgreSQL reads.
"""

import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from typing import Any, Final
from uuid import UUID

from streamproc.connectors.values.numbers import decode_verbatim
from streamproc.model.errors import DefinitionError

Converter = Callable[[Any], Any]

_EPOCH: Final = datetime(1970, 1, 1)
_MILLI, _MICRO, _NANO, _SECOND = 10**6, 10**3, 1, 10**9  # In nanoseconds.
_INFINITIES: Final = {9223372036825200000: "infinity", -9223372036832400000: "-infinity"}
_FLOAT_DIGITS: Final = 15  # A float keeps any number of so many.
_PAST_MICROSECONDS: Final = re.compile(r"\.\d{6}0*[1-9]")
_VARYING_BITS: Final = 2**31 - 1
_PLACEHOLDER: Final = "__debezium_unavailable_value"
_UNAVAILABLE: Final = (
    _PLACEHOLDER,
    _PLACEHOLDER.encode(),
    b64encode(_PLACEHOLDER.encode()).decode(),
    [_PLACEHOLDER],
    list(_PLACEHOLDER.encode()),  # In an array of integers.
)


def is_unavailable(value: Any) -> bool:
    """Whether it stands for a large value that an update has left as it was."""
    return isinstance(value, str | bytes | list) and value in _UNAVAILABLE


def _bytes(value: Any) -> bytes:
    return value if isinstance(value, bytes) else b64decode(value, validate=True)


def _decimal(scale: int, value: Any) -> Decimal:
    if isinstance(value, str | bytes):
        # By text, as arithmetic would round to the context's 28 digits.
        return Decimal(f"{int.from_bytes(_bytes(value), 'big', signed=True)}e{-scale}")
    number = Decimal(str(value))  # The converter has decimal.format=NUMERIC, or the codec knows decimals.
    if isinstance(value, float) and number.adjusted() + 1 + scale > _FLOAT_DIGITS:
        raise ValueError("it came as a JSON number, which may have lost digits; use decimal.format=BASE64")
    return number


def _whole(value: Any) -> int:
    if type(value) is not int:
        raise TypeError(f"expected a whole number, not {type(value).__name__}")
    return value


def _date(value: Any) -> date:
    return value if isinstance(value, date) else _EPOCH.date() + timedelta(days=_whole(value))


def _timestamp(unit: int, value: Any) -> datetime | str:
    if isinstance(value, datetime):
        return value
    if _whole(value) in _INFINITIES:
        return _INFINITIES[value]
    micros, nanos = divmod(value * unit, _MICRO)
    moment = _EPOCH + timedelta(microseconds=micros)
    return f"{moment.isoformat(timespec='microseconds')}{nanos:03}" if nanos else moment


def _time(unit: int, value: Any) -> time | str:
    if isinstance(value, time):
        return value
    seconds, nanos = divmod(abs(_whole(value)) * unit, _SECOND)
    hour, minute, second = seconds // 3600, seconds // 60 % 60, seconds % 60
    if value >= 0 and hour < 24 and not nanos % _MICRO:
        return time(hour, minute, second, nanos // _MICRO)
    return f"{'-' * (value < 0)}{hour:02}:{minute:02}:{second:02}.{nanos:09}".rstrip("0").rstrip(".")


def _zoned(kind: type[datetime] | type[time], text: str) -> datetime | time | str:
    try:
        return text if _PAST_MICROSECONDS.search(text) else kind.fromisoformat(text)
    except ValueError:
        return text


def _bits(length: int, value: Any) -> str:
    return f"{int.from_bytes(_bytes(value), 'little'):0{1 if length == _VARYING_BITS else length}b}"


_BY_NAME: Final[Mapping[str, Converter]] = {
    "VariableScaleDecimal": lambda value: _decimal(_whole(value["scale"]), value["value"]),
    "Date": _date,
    "Time": partial(_time, _MILLI),
    "MicroTime": partial(_time, _MICRO),
    "NanoTime": partial(_time, _NANO),
    "Timestamp": partial(_timestamp, _MILLI),
    "MicroTimestamp": partial(_timestamp, _MICRO),
    "NanoTimestamp": partial(_timestamp, _NANO),
    "ZonedTimestamp": partial(_zoned, datetime),
    "ZonedTime": partial(_zoned, time),
    "MicroDuration": lambda value: timedelta(microseconds=value),
    "Json": lambda text: decode_verbatim(str.encode(text)),
    "Uuid": lambda value: UUID(str(value)),
    "Bytes": lambda value: "\\x" + _bytes(value).hex(),  # As text, for JSON has no bytes.
}
_WITH_NUMBER: Final = {"Decimal": (_decimal, "scale"), "Bits": (_bits, "length")}
_NAME: Final = re.compile(r"(\w+)(?:\((-?\d{1,5})\))?(\[\])?")
_PACKAGES: Final = ("io.debezium.time", "io.debezium.data", "org.apache.kafka.connect.data")


def converter_named(text: object) -> Converter:
    """For what a user writes: "MicroTime", "Decimal(2)", or an array such as "Date[]"."""
    found = _NAME.fullmatch(text) if isinstance(text, str) else None
    name, number, array = found.groups() if found else ("", None, None)
    if name not in (_WITH_NUMBER if number else _BY_NAME):
        known = ", ".join([*(f"{name}({what})" for name, (_, what) in _WITH_NUMBER.items()), *_BY_NAME])
        raise DefinitionError(f"types: {text!r} is unknown; use one of {known}, with [] for an array")
    convert = partial(_WITH_NUMBER[name][0], int(number)) if number else _BY_NAME[name]
    return partial(_each, convert) if array else convert


def converters_in(struct: Mapping[str, Any]) -> dict[str, Converter]:
    """For those fields of a schema that need one."""
    return {each["field"]: convert for each in struct["fields"] if (convert := _converter_of(each))}


def _converter_of(schema: Mapping[str, Any]) -> Converter | None:
    package, _, name = schema.get("name", "").rpartition(".")
    if package in _PACKAGES and name in _WITH_NUMBER:
        convert, parameter = _WITH_NUMBER[name]
        return partial(convert, int(schema["parameters"][parameter]))
    if package in _PACKAGES and name in _BY_NAME:
        return _BY_NAME[name]
    if schema["type"] == "array" and (inner := _converter_of(schema["items"])):
        return partial(_each, inner)
    return _BY_NAME["Bytes"] if schema["type"] == "bytes" else None


def _each(convert: Converter, values: Any) -> list[Any]:
    if not isinstance(values, list):
        raise TypeError(f"expected an array, not {type(values).__name__}")
    return [None if value is None else convert(value) for value in values]
