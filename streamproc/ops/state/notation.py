"""Stored values as people read and write them: plain JSON, and `{"$tuple": [...]}` for what JSON lacks.

Both directions work on the tagged form of `StateCodec`, so neither needs the user's classes.
"""

import math
from collections.abc import Callable
from typing import Any, Final

import orjson

CLASS: Final = "$class"
_SLOTS: Final = "$slots"
_PARTS: Final = "$parts"
_TEXTS: Final = ("int", "float", "bytes", "bytearray", "Decimal", "UUID", "date")
_MOMENTS: Final = ("datetime", "time")
_MAPPINGS: Final = ("dict", "Counter", "OrderedDict")
_LISTS: Final = ("tuple", "set", "frozenset", "deque", "defaultdict", "complex", "Fraction", "timedelta")
_TAGS: Final = {f"${tag}": tag for tag in (*_TEXTS, *_MOMENTS, *_MAPPINGS, *_LISTS)}
_INT64: Final = 2**63
_MOST_BITS: Final = 4000  # Python refuses to read or write a much longer integer in decimal.

Builder = Callable[[str, dict[str, Any]], Any]  # From a class's name and its fields to the tagged form.


def shown(value: Any) -> Any:
    """For `orjson.dumps`."""
    if type(value) is dict:
        fields = {name: shown(part) for name, part in value.items()}
        return {"$dict": list(fields.items())} if is_special(fields) else fields
    if type(value) is not list:
        return value
    tag, *parts = value
    if tag.startswith("."):
        return _shown_instance(tag[1:], parts)
    if tag == "int" and (number := int(parts[0], 16)).bit_length() <= _MOST_BITS:
        return orjson.Fragment(str(number))
    if tag in _TEXTS or (tag in _MOMENTS and parts[1:] == [None, 0]):
        return {f"${tag}": parts[0]}
    parts = [shown(part) for part in parts]
    if tag in _MAPPINGS:
        return {f"${tag}": list(zip(parts[::2], parts[1::2], strict=True))}
    return parts if tag == "list" else {f"${tag}": parts}


def tagged(value: Any, build: Builder | None = None) -> Any:
    """The way back. Raises `ValueError`. Without `build`, an instance gets just the fields that are given."""
    if type(value) is list:
        return ["list", *[tagged(part, build) for part in value]]
    if type(value) is int:
        return value if -_INT64 <= value < _INT64 else ["int", hex(value)]
    if isinstance(value, float):
        if not math.isfinite(value):
            raise ValueError('a number is too large for a float; write it as {"$Decimal": "..."}')
        return float(value)
    if type(value) is not dict:
        return value
    if not is_special(value):
        return {name: tagged(part, build) for name, part in value.items()}
    if CLASS in value:
        return _tagged_instance(value, build)
    ((name, given),) = value.items()
    parts = [tagged(part, build) for part in _parts_of(_TAGS[name], given)]
    if name == "$dict" and all(type(key) is str for key in parts[::2]):
        return dict(zip(parts[::2], parts[1::2], strict=True))
    return [_TAGS[name], *parts]


def is_special(fields: dict[str, Any]) -> bool:
    return CLASS in fields or (len(fields) == 1 and next(iter(fields)) in _TAGS)


def _shown_instance(name: str, parts: list[Any]) -> dict[str, Any]:
    has_fields = len(parts) == 2 and all(type(part) is dict for part in parts)
    if not has_fields or any(field.startswith("$") for field in parts[0]):
        return {CLASS: name, _PARTS: [shown(part) for part in parts]}
    attributes, slots = ({field: shown(each) for field, each in part.items()} for part in parts)
    return {CLASS: name, **attributes, **({_SLOTS: slots} if slots else {})}


def _tagged_instance(value: dict[str, Any], build: Builder | None) -> Any:
    fields = dict(value)
    name, parts, slots = fields.pop(CLASS), fields.pop(_PARTS, None), fields.pop(_SLOTS, None)
    if (
        type(name) is not str
        or type(parts) not in (list, type(None))
        or type(slots) not in (dict, type(None))
    ):
        raise ValueError(f'"{CLASS}" takes a name, "{_PARTS}" a list and "{_SLOTS}" an object')
    if parts is not None:
        if fields or slots:
            raise ValueError(f'an instance with "{_PARTS}" has no other fields')
        return [f".{name}", *[tagged(part, build) for part in parts]]
    if build and slots is None:
        return build(name, fields)
    both = fields, slots or {}
    return [f".{name}", *[{field: tagged(each, build) for field, each in part.items()} for part in both]]


def _parts_of(tag: str, given: Any) -> list[Any]:
    if tag in _TEXTS or (tag in _MOMENTS and type(given) is not list):
        if type(given) is not str:
            raise ValueError(f'"${tag}" takes text, in quotes')
        return [given] if tag in _TEXTS else [given, None, 0]
    if tag in _MAPPINGS:
        pairs = [list(pair) for pair in given.items()] if type(given) is dict else given
        if type(pairs) is not list or any(type(pair) is not list or len(pair) != 2 for pair in pairs):
            raise ValueError(f'"${tag}" takes an object, or a list of [key, value]')
        return [part for pair in pairs for part in pair]
    if type(given) is not list:
        raise ValueError(f'"${tag}" takes a list')
    return given
