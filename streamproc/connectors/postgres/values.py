"""Makes rows ready to be sent as JSON, from which PostgreSQL reads each value by its column's type."""

import dataclasses
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Final, get_origin

from streamproc.connectors.partitioned import RowRefused
from streamproc.connectors.values.numbers import decode_verbatim
from streamproc.connectors.values.writing import encode_json
from streamproc.model.errors import ItemError

Row = dict[str, Any]

_UTC: Final = rb'(?:Z|[+-]00(?::?00)?)?"'
_OFFSET: Final = re.compile(rb":\d\d(?:\.\d+)? ?(?!" + _UTC + rb")[+-]\d")
_TIME_OF_DAY: Final = re.compile(rb"[T ](?!00:00(?::00(?:\.0+)?)?" + _UTC + rb")\d\d?:\d\d")
# What PostgreSQL would drop from a value without a word.
_DROPPED: Final = {
    "timestamp": (_OFFSET, "offset from UTC"),
    "time": (_OFFSET, "offset from UTC"),
    "date": (_TIME_OF_DAY, "time of day"),
}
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
    if len(columns) > 1 and isinstance(key, str | bytes):
        with suppress(ValueError):
            key = decode_verbatim(key.encode() if isinstance(key, str) else key)
    if isinstance(key, Mapping):
        return {name: key.get(name) for name in columns}
    if len(columns) == 1:
        return {columns[0]: key}
    if isinstance(key, list | tuple) and len(key) == len(columns):
        return dict(zip(columns, key, strict=True))
    raise RowRefused(
        index, f"a tombstone's key must have {', '.join(columns)}, by name or in order", code="no_key"
    )


def encode_rows(rows: Sequence[Row], kinds: Mapping[str, str]) -> bytes:
    """All rows have the fields in `kinds`, which gives the name of each one's base type."""
    for name, kind in kinds.items():
        if kind in _BEYOND_JSON:
            for row in rows:
                if type(value := row[name]) not in _PLAIN and not (
                    type(value) is float and value - value == 0
                ):
                    row[name] = _as_text(value)
        elif kind in _DROPPED and _DROPPED[kind][0].search(encode_json([row[name] for row in rows])):
            problem = f'column "{name}" is a {kind}, and would lose the value\'s {_DROPPED[kind][1]}'
            raise ItemError(problem, field=name, code="lossy")
    return encode_json(rows)


def _as_text(value: Any) -> Any:
    if isinstance(value, bytes | bytearray | memoryview):
        return "\\x" + value.hex()
    if isinstance(value, list | tuple):
        return [_as_text(part) for part in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
