"""One spelling for the keys that are equal in Python, as state and partitions go by a key's bytes."""

import dataclasses
from collections.abc import Mapping, Set
from datetime import UTC, datetime
from decimal import Context, Decimal
from enum import Enum
from typing import Any, Final

from streamproc.connectors.codecs import JSON, Codec, TextCodec
from streamproc.connectors.values.numbers import decode_json
from streamproc.connectors.values.writing import encode_json

_MOST_DIGITS: Final = 400  # More than any float has. A `Decimal` such as 1e999999 is not written out.


def canonical(codec: Codec, key: Any, written: bytes) -> bytes:
    """The spelling that all keys equal to this one share. `written` is what the codec has made of it."""
    if type(key) is str or type(key) is int:
        return written
    if codec is JSON or isinstance(codec, TextCodec):
        return codec.encode(_simplest(key))
    # Another format may have a schema, which would refuse 1 for `True`.
    return codec.encode(_in_order(key)) if type(key) is dict else written


def canonical_json(written: bytes) -> bytes:
    """As `canonical`, for a key that another program may have written. What is not JSON stays as it is."""
    try:
        return encode_json(_simplest(decode_json(written)))
    except (ValueError, TypeError, RecursionError):
        return written


def spellings(codec: Codec, key: Any) -> list[bytes]:
    """What to look for in a table, in turn. A table's JSON keys have been through `canonical_json`."""
    written = codec.encode(key)
    if type(key) is str:
        return [written]
    shared = canonical(codec, key, written)
    if codec is JSON:
        return [shared if type(key) is int else canonical_json(written), shared]
    if not isinstance(codec, TextCodec) or type(number := _simplest(key)) is not int:
        return [written, shared]
    return [written, shared, shared + b".0", *([str(bool(number)).encode()] if number in (0, 1) else [])]


def _simplest(key: Any) -> Any:
    if key is None or type(key) is str or type(key) is int:
        return key
    if isinstance(key, Enum):
        return _simplest(key.value)
    if isinstance(key, int | float | Decimal):
        return _simplest_number(key)
    if isinstance(key, datetime):
        return key if key.utcoffset() is None else key.astimezone(UTC)
    if isinstance(key, list | tuple):
        return [_simplest(part) for part in key]
    if isinstance(key, Set):
        return sorted(map(_simplest, key), key=encode_json)
    if hasattr(key, "__pydantic_serializer__") and hasattr(key, "model_dump"):
        return _simplest(key.model_dump(by_alias=True))
    if dataclasses.is_dataclass(key):
        key = {field.name: getattr(key, field.name) for field in dataclasses.fields(key) if field.compare}
    if isinstance(key, Mapping):
        pairs = ((_simplest(name), _simplest(part)) for name, part in key.items())
        return dict(sorted(pairs, key=lambda pair: str(pair[0])))
    return key


def _simplest_number(number: int | float | Decimal) -> int | float | Decimal:
    if isinstance(number, int):
        return int(number)
    if isinstance(number, float):
        return int(number) if number.is_integer() else float(number)
    if not number.is_finite():
        return float(number)
    if number.is_zero() or (number.adjusted() < _MOST_DIGITS and number == number.to_integral_value()):
        return int(number)
    if Decimal(nearest := float(number)) == number:
        return nearest
    return number.normalize(Context(prec=len(number.as_tuple().digits), traps=[]))


def _in_order(key: Any) -> Any:
    return {name: _in_order(key[name]) for name in sorted(key, key=str)} if type(key) is dict else key
