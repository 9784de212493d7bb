"""Compares a typed value with what the next node will make of it."""

import dataclasses
import math
from collections import deque
from collections.abc import Iterator, Mapping, Set
from datetime import UTC, datetime
from typing import Any, Final

from streamproc.connectors.values.shapes import Choice, Shape
from streamproc.connectors.values.writing import Path

Change = tuple[Path, str]  # Where, and the cause with its way out.

_PLAIN: Final = (str, int, float, bool, dict, list)
_COLLECTIONS: Final = (list, tuple, deque, Set)
_ABSENT: Final = object()
_ALTERED: Final = "a validator, a serializer or init=False changes it; put the steps in one node"


def changes(shape: Shape, sent: Any, got: Any, path: Path = (), typed: bool = False) -> Iterator[Change]:
    """`typed`: it is part of an instance of the declared class.

    Plain data outside one, and what is not of its declared type, is converted as any input is: no change.
    """
    if type(sent) is not type(got) and (typed or type(sent) not in _PLAIN):
        lost = typed and got is None and not (isinstance(sent, float) and not math.isfinite(sent))
        if lost or (
            got is not None and len(shape.choices) > 1 and any(_names(c, sent) for c in shape.choices)
        ):
            cause = f"its {type(sent).__name__} would be read as {type(got).__name__}"
            yield path, _ALTERED if lost else f"{cause}; declare one type, or give each class a Literal field"
            return
    same_type = isinstance(sent, type(got))
    if hasattr(got, "get_secret_value"):
        if hasattr(sent, "get_secret_value") and sent.get_secret_value() != got.get_secret_value():
            yield path, "a secret is never written; send get_secret_value(), or put the steps in one node"
    elif getattr(type(got), "__pydantic_root_model__", False):
        yield from changes(shape, sent.root if same_type else sent, got.root, path, same_type)
    elif record := next((each for each in shape.of_kind("record") if _holds(each, got)), None):
        yield from _field_changes(record, sent, got, path, same_type and (typed or type(got) is not dict))
    elif isinstance(got, Mapping) and (choices := shape.of_kind("mapping")):
        if isinstance(sent, Mapping):
            yield from _entry_changes(choices[0], sent, got, path, typed)
    elif isinstance(got, _COLLECTIONS) and (choices := shape.of_kind("sequence")):
        if isinstance(sent, _COLLECTIONS):
            yield from _item_changes(choices[0], sent, got, path, typed and same_type)
    elif typed and same_type and not shape.of_kind("any") and not _equal(sent, got):
        yield path, _ALTERED


def _field_changes(record: Choice, sent: Any, got: Any, path: Path, typed: bool) -> Iterator[Change]:
    uncompared = dataclasses.is_dataclass(got) and {f.name for f in dataclasses.fields(got) if not f.compare}
    for field in record.fields:
        before, after, at = _part(sent, field.name), _part(got, field.name), (*path, field.name)
        if before is _ABSENT or field.name in (uncompared or ()):
            continue
        if not (field.excluded and typed):
            yield from changes(field.shape, before, None if after is _ABSENT else after, at, typed)
        elif not _equal(before, after):
            yield at, "exclude=True keeps it from being written; put the steps in one node"


def _entry_changes(choice: Choice, sent: Any, got: Any, path: Path, typed: bool) -> Iterator[Change]:
    keys, values = choice.parts
    if typed and len(sent) != len(got):
        yield path, _ALTERED
    for key, new_key in zip(sent, got, strict=False):
        same = key in got
        yield from () if same else changes(keys, key, new_key, (*path, key), typed)
        yield from changes(values, sent[key], got[key if same else new_key], (*path, key), typed)


def _item_changes(choice: Choice, sent: Any, got: Any, path: Path, typed: bool) -> Iterator[Change]:
    if isinstance(got, Set):
        if typed and any(_names(each, part) for part in sent - got for each in choice.parts[0].choices):
            yield path, _ALTERED
        return
    if typed and len(sent) != len(got):
        yield path, _ALTERED
    for index, (part, new_part) in enumerate(zip(sent, got, strict=False)):
        yield from changes(choice.item(index), part, new_part, (*path, index), typed)


def _names(choice: Choice, value: Any) -> bool:
    """Whether the choice is the value's very type. The core schema's words are Python's names."""
    return choice.cls is type(value) or type(value).__name__.lower() in (choice.kind, choice.cls)


def _holds(record: Choice, value: Any) -> bool:
    """A TypedDict's values are dicts, and a faust.Record has a TypedDict of its name for a schema."""
    if isinstance(record.cls, type) and not issubclass(record.cls, dict):
        return type(value) is record.cls
    if isinstance(value, dict):
        return value.keys() <= {field.name for field in record.fields}
    return bool(type(value).__name__ == getattr(record.cls, "__name__", None))


def _part(record: Any, name: str) -> Any:
    return record.get(name, _ABSENT) if isinstance(record, dict) else getattr(record, name, _ABSENT)


def _equal(sent: Any, got: Any) -> bool:
    # In the hour that a zone has twice, Python holds no time equal to one of another zone.
    if isinstance(sent, datetime) and isinstance(got, datetime) and sent.tzinfo and got.tzinfo:
        return sent == got or sent.astimezone(UTC) == got.astimezone(UTC)
    return bool(sent == got or (sent != sent and got != got))
