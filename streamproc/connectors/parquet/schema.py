"""The columns of the files, from a class or from what `schema=` gives."""

import dataclasses
from collections import abc
from collections.abc import Iterator, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from types import NoneType, UnionType
from typing import Annotated, Any, Final, Literal, TypeVar, Union, get_args, get_origin
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
from typing_extensions import get_type_hints, is_typeddict

from streamproc.connectors.parquet.cells import JSON_TEXT, cell_of
from streamproc.model.errors import DefinitionError, message_of

_DIGITS: Final = 38
_PLACES: Final = 18
_SCALARS: Final[Mapping[type, pa.DataType]] = {  # A subclass stands before its base.
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
    bytes: pa.binary(),
    datetime: pa.timestamp("us", "UTC"),
    date: pa.date32(),
    time: pa.time64("us"),
    timedelta: pa.duration("us"),
    UUID: pa.string(),
    PurePath: pa.string(),
}
_OF_PYDANTIC: Final = {"NaiveDatetime": pa.timestamp("us"), "AwareDatetime": _SCALARS[datetime]}
_LISTS: Final = (list, set, frozenset, tuple, abc.Sequence, abc.Set)
_MAPS: Final = (dict, abc.Mapping)


class _NoColumn(DefinitionError):
    """Within a list or a mapping, that makes the whole of it JSON text."""


def schema_of(declared: Any) -> pa.Schema:
    """Raises `DefinitionError`, which names the field that no column can hold."""
    if isinstance(declared, pa.Schema):
        schema = declared
    elif isinstance(declared, Mapping) and all(isinstance(name, str) for name in declared):
        schema = pa.schema([_field(name, each, name, ()) for name, each in declared.items()])
    elif _is_record(declared):
        schema = pa.schema(_fields(declared, "", ()))
    else:
        raise DefinitionError(
            "its columns are not known; annotate the step before with a dataclass, a pydantic model or a "
            "TypedDict, or give schema= one of those, a mapping of names to types or a pyarrow.Schema"
        )
    cell_of(pa.field("", pa.struct(schema)), "")
    try:
        pq.ParquetWriter(pa.BufferOutputStream(), schema).close()
    except pa.ArrowException as error:
        raise DefinitionError(f"Parquet cannot hold its columns: {message_of(error)}") from None
    return schema


def _is_record(annotation: Any) -> bool:
    cls = get_origin(annotation) or annotation
    return isinstance(cls, type) and (
        dataclasses.is_dataclass(cls) or is_typeddict(cls) or hasattr(cls, "__pydantic_fields__")
    )


def _fields(annotation: Any, path: str, within: tuple[Any, ...]) -> list[pa.Field]:
    if annotation in within:
        raise _NoColumn(f'field "{path[:-1]}" contains its own class, which no column can; give schema=')
    try:
        members = list(_members(get_origin(annotation) or annotation))
    except NameError as error:
        raise DefinitionError(f"the annotations of {annotation!r} cannot be read: {error}") from None
    given = dict(
        zip(getattr(get_origin(annotation), "__parameters__", ()), get_args(annotation), strict=False)
    )
    return [_field(name, _bound(each, given), path + name, (*within, annotation)) for name, each in members]


def _members(cls: Any) -> Iterator[tuple[str, Any]]:
    """By the names that they have in JSON."""
    if hasattr(cls, "model_fields"):
        for name, field in cls.model_fields.items():
            if not field.exclude:
                yield field.serialization_alias or name, field.rebuild_annotation()
        for name, field in cls.model_computed_fields.items():
            getter = getattr(field.wrapped_property, "fget", None) or field.wrapped_property.func
            returns = get_type_hints(getter, include_extras=True).get("return", Any)
            yield field.alias or name, returns
        return
    hints = get_type_hints(cls, localns={cls.__name__: cls}, include_extras=True)
    if dataclasses.is_dataclass(cls):
        kept = (each.name for each in dataclasses.fields(cls) if each.compare or each.name[0] != "_")
        yield from ((name, hints[name]) for name in kept)
        return
    for name, hint in hints.items():
        is_required = name in cls.__required_keys__  # It knows nothing of annotations that are text.
        while (mark := getattr(get_origin(hint), "_name", None)) in ("Required", "NotRequired", "ReadOnly"):
            is_required = is_required if mark == "ReadOnly" else mark == "Required"
            (hint,) = get_args(hint)
        yield name, hint if is_required else Union[hint, None]  # noqa: UP007


def _bound(annotation: Any, given: Mapping[Any, Any]) -> Any:
    if isinstance(annotation, TypeVar):
        return given.get(annotation, Any)
    open_ones = getattr(annotation, "__parameters__", ()) if get_origin(annotation) else ()
    return annotation[tuple(given.get(each, Any) for each in open_ones)] if open_ones else annotation


def _field(name: str, annotation: Any, path: str, within: tuple[Any, ...]) -> pa.Field:
    if isinstance(annotation, pa.DataType):
        return pa.field(name, annotation)
    annotation, notes, nullable = _unwrapped(annotation)
    if given := next((each for each in notes if isinstance(each, pa.DataType)), None):
        return pa.field(name, given, nullable)
    if (get_origin(annotation) or annotation) not in (*_LISTS, *_MAPS):
        return pa.field(name, _type(annotation, notes, path, within), nullable)
    try:
        return pa.field(name, _container(annotation, path, within), nullable)
    except _NoColumn:
        return pa.field(name, pa.string(), nullable, JSON_TEXT)


def _unwrapped(annotation: Any) -> tuple[Any, list[Any], bool]:
    """With what `Annotated` says of it, and whether it may be `None`."""
    notes: list[Any] = []
    nullable = False
    while True:
        origin, arguments = get_origin(annotation), get_args(annotation)
        if origin is Annotated:
            annotation = arguments[0]
            notes += [note for each in arguments[1:] for note in _notes_in(each)]
        elif origin in (Union, UnionType) and NoneType in arguments:
            others = tuple(each for each in arguments if each is not NoneType)
            annotation, nullable = Union[others], True  # noqa: UP007
        elif hasattr(annotation, "__supertype__"):
            annotation = annotation.__supertype__
        elif origin is Literal and None in arguments and len(arguments) > 1:
            annotation, nullable = Literal[tuple(each for each in arguments if each is not None)], True
        else:
            return annotation, notes, nullable


def _notes_in(note: Any) -> list[Any]:
    """Pydantic's `Field` has its constraints within."""
    inner = getattr(note, "metadata", None)
    return inner if isinstance(inner, list) else [note]


def _container(annotation: Any, path: str, within: tuple[Any, ...]) -> pa.DataType:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in _MAPS and arguments and arguments[0] is str:
        return pa.map_(pa.string(), _element("value", arguments[1], path, within))
    if origin in _LISTS and len(alike := set(arguments) - {...}) == 1:
        return pa.list_(_element("element", alike.pop(), path, within))
    raise _NoColumn(path)


def _element(name: str, annotation: Any, path: str, within: tuple[Any, ...]) -> pa.Field:
    if (field := _field(name, annotation, path, within)).metadata:
        raise _NoColumn(path)
    return field


def _type(annotation: Any, notes: list[Any], path: str, within: tuple[Any, ...]) -> pa.DataType:
    if _is_record(annotation):
        return pa.struct(_fields(annotation, f"{path}.", within))
    cls = annotation
    if get_origin(annotation) is Literal or (isinstance(annotation, type) and issubclass(annotation, Enum)):
        choices = get_args(annotation) or annotation
        kinds = {type(each.value if isinstance(each, Enum) else each) for each in choices}
        cls = kinds.pop() if len(kinds) == 1 else None
    elif get_origin(annotation) in (Union, UnionType) and set(get_args(annotation)) == {int, float}:
        cls = float
    if cls is Decimal:
        digits, places = _noted(notes, "max_digits", _DIGITS), _noted(notes, "decimal_places", None)
        if places is None:
            digits, places = max(digits, _DIGITS), _PLACES
        return (pa.decimal128 if digits <= _DIGITS else pa.decimal256)(min(digits, 2 * _DIGITS), places)
    if isinstance(cls, type):
        if cls.__module__.startswith("pydantic") and cls.__name__ in _OF_PYDANTIC:
            return _OF_PYDANTIC[cls.__name__]
        for base, found in _SCALARS.items():
            if issubclass(cls, base):
                return found
    shown = annotation.__name__ if isinstance(annotation, type) else repr(annotation)
    raise _NoColumn(f'field "{path}" is {shown}, which says no type of column; narrow it, or give schema=')


def _noted(notes: list[Any], name: str, otherwise: Any) -> Any:
    return next((found for each in notes if (found := getattr(each, name, None)) is not None), otherwise)
