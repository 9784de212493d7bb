"""Values in state, as bytes that come back with their exact types.

JSON holds what it can hold faithfully. Everything else is an array that starts with a tag. A tag never
leads to an import: it names a type in the table below, or a class that the node's own code declares.
"""

import dataclasses
import logging
import math
from base64 import b64decode, b64encode
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from itertools import chain
from typing import Any, Final, get_args, get_origin, get_type_hints
from uuid import UUID
from zoneinfo import ZoneInfo

import orjson

from streamproc.model.errors import DefinitionError, ItemError, StreamprocError, describe
from streamproc.windows.classes import shape_of
from streamproc.windows.plain import encode_plain, untagged_text
from streamproc.windows.stamps import split_version

log = logging.getLogger("streamproc.engine")

DEEPEST: Final = 64
_NAMED_DEPTH: Final = 8  # Of the field that a refusal names.
_AS_IS: Final = frozenset({str, bool, type(None)})
_INT64: Final = 2**63
_FACTORIES: Final[dict[str, Any]] = {
    kind.__name__: kind for kind in (int, float, str, list, set, dict, Counter, Decimal, deque)
}


class StateError(StreamprocError):
    """State that cannot be read or kept. It is no item's fault, so it fails the node."""


def _flat(mapping: Mapping[Any, Any]) -> Iterable[Any]:
    return chain.from_iterable(mapping.items())


def _pairs(parts: list[Any]) -> dict[Any, Any]:
    return dict(zip(parts[::2], parts[1::2], strict=True))


def _zone(zone: tzinfo | None) -> str | None:
    """A named zone. A fixed offset is part of the ISO text already."""
    return zone.key if isinstance(zone, ZoneInfo) else None


def _in_zone(moment: Any, parts: list[Any]) -> Any:
    _, zone, fold = parts
    return moment.replace(tzinfo=ZoneInfo(zone) if zone else moment.tzinfo, fold=fold)


def _factory(value: defaultdict[Any, Any]) -> str:
    for name, factory in _FACTORIES.items():
        if value.default_factory is factory:
            return name
    raise _unstorable(f"a defaultdict whose factory is not one of {', '.join(_FACTORIES)}; use a plain dict")


# For each type: its parts, and the value again from those parts.
_KINDS: Final[dict[type, tuple[Callable[[Any], Iterable[Any]], Callable[[list[Any]], Any]]]] = {
    list: (iter, list),
    tuple: (iter, tuple),
    set: (iter, set),
    frozenset: (iter, frozenset),
    dict: (_flat, _pairs),
    Counter: (_flat, lambda parts: Counter(_pairs(parts))),
    OrderedDict: (_flat, lambda parts: OrderedDict(_pairs(parts))),
    defaultdict: (
        lambda v: (_factory(v), dict(v)),
        lambda parts: defaultdict(_FACTORIES[parts[0]], parts[1]),
    ),
    deque: (lambda v: (v.maxlen, *v), lambda parts: deque(parts[1:], parts[0])),
    int: (lambda v: [hex(v)], lambda parts: int(parts[0], 16)),
    float: (lambda v: [repr(v)], lambda parts: float(parts[0])),
    complex: (lambda v: (v.real, v.imag), lambda parts: complex(*parts)),
    bytes: (lambda v: [b64encode(v).decode()], lambda parts: b64decode(parts[0])),
    bytearray: (lambda v: [b64encode(v).decode()], lambda parts: bytearray(b64decode(parts[0]))),
    Decimal: (lambda v: [str(v)], lambda parts: Decimal(parts[0])),
    Fraction: (lambda v: v.as_integer_ratio(), lambda parts: Fraction(*parts)),
    UUID: (lambda v: [v.hex], lambda parts: UUID(parts[0])),
    date: (lambda v: [v.isoformat()], lambda parts: date.fromisoformat(parts[0])),
    datetime: (
        lambda v: (v.isoformat(), _zone(v.tzinfo), v.fold),
        lambda parts: _in_zone(datetime.fromisoformat(parts[0]), parts),
    ),
    time: (
        lambda v: (v.isoformat(), _zone(v.tzinfo), v.fold),
        lambda parts: _in_zone(time.fromisoformat(parts[0]), parts),
    ),
    timedelta: (lambda v: (v.days, v.seconds, v.microseconds), lambda parts: timedelta(*parts)),
}
BY_TAG: Final = {kind.__name__: rebuild for kind, (_, rebuild) in _KINDS.items()}


class StateCodec:
    """Encodes built-in values, and instances of the given classes and of those in their annotations."""

    version = 1

    def __init__(self, annotations: Iterable[object] = (), node: str = "") -> None:
        self._node = node
        self._places: dict[type, set[str]] = {}  # A class's fields, and the other names already warned of.
        self.classes: dict[str, type] = {}
        for annotation in annotations:
            self._declare(annotation)

    def encode(self, value: Any) -> bytes:
        """Never empty. Raises `ItemError` for what could not come back as it is."""
        if type(value) is int and -_INT64 <= value < _INT64:
            return b"%d" % value
        if plain := encode_plain(value, DEEPEST):
            return plain
        try:
            # The slice makes a tight copy: what orjson returns holds on to 4 KB, and many are cached.
            return orjson.dumps(self._tagged(value, 0), None, orjson.OPT_APPEND_NEWLINE)[:-1]
        except (ItemError, orjson.JSONEncodeError) as error:
            refusal = error if isinstance(error, ItemError) else _unstorable(f"this value: {error}")
            if not (field := ".".join(self._refused_path(value, _NAMED_DEPTH))[:200]):
                raise refusal from None
            raise ItemError(f'field "{field}": {refusal}', field=field, code=refusal.code) from None

    def decode(self, data: bytes) -> Any:
        try:
            if data.isdigit():  # A count, the commonest accumulator.
                return int(data)
            plain = untagged_text(data)
            return orjson.loads(plain) if plain else self._untagged(orjson.loads(data))
        except Exception as error:
            refuse_newer(data, self.version)
            if isinstance(error, StateError):
                raise
            raise StateError(f"stored state no longer fits the code: {describe(error)}") from error

    def _refused_path(self, value: Any, levels: int) -> list[str]:
        """Looked for only after a refusal, so that values which can be stored pay nothing."""
        for name, part in self._named_parts(value) if levels else ():
            try:
                orjson.dumps(self._tagged(part, 0))
            except (ItemError, orjson.JSONEncodeError):
                return [str(name).encode(errors="replace").decode(), *self._refused_path(part, levels - 1)]
        return []

    def _named_parts(self, value: Any) -> Iterable[tuple[Any, Any]]:
        kind = type(value)
        if isinstance(value, Enum) or not (kind in _KINDS or self.classes.get(kind.__name__) is kind):
            return ()
        if isinstance(value, dict):
            return value.items()
        if isinstance(value, list | tuple | deque):
            return enumerate(value)
        return () if kind in _KINDS else chain.from_iterable(each.items() for each in _parts(value))

    def _declare(self, annotation: Any) -> None:
        for argument in get_args(annotation):
            self._declare(argument)
        kind = get_origin(annotation) or annotation
        if not isinstance(kind, type) or kind in _KINDS or self.classes.get(kind.__name__) is kind:
            return
        if _storable(kind):
            if self.classes.setdefault(kind.__name__, kind) is not kind:
                raise DefinitionError(f"state holds two classes named {kind.__name__}; rename one of them")
            for field in annotations_of(kind).values():
                self._declare(field)

    def _tagged(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if (
            kind in _AS_IS
            or (kind is int and -_INT64 <= value < _INT64)
            or (kind is float and math.isfinite(value))
        ):
            return value
        if depth == DEEPEST:
            raise _unstorable(f"a value that contains itself or is nested more than {DEEPEST} deep")
        if kind is dict and all(type(name) is str for name in value):
            return {name: self._tagged(part, depth + 1) for name, part in value.items()}
        if kind in _KINDS:
            tag, parts = kind.__name__, _KINDS[kind][0](value)
        elif self.classes.get(kind.__name__) is kind:
            tag, parts = "." + kind.__name__, _parts(value)
        elif _storable(kind):
            raise _unstorable(f"a {kind.__name__} unless the node declares it; add it to types=[...]")
        else:
            raise _unstorable(f"a {kind.__module__}.{kind.__name__}; convert it to built-in values")
        return [tag, *[self._tagged(part, depth + 1) for part in parts]]

    def _untagged(self, value: Any) -> Any:
        if type(value) is dict:
            return {name: self._untagged(part) for name, part in value.items()}
        if type(value) is not list:
            return value
        tag = value[0]
        parts = [self._untagged(part) if type(part) in (list, dict) else part for part in value[1:]]
        if not tag.startswith("."):
            return BY_TAG[tag](parts)
        if tag[1:] not in self.classes:
            raise StateError(
                f"stored state holds a {tag[1:]!r}, a class that the node no longer declares;"
                " add it to types=[...], or raise version= and give a migrate= that converts it"
            )
        return self._instance(self.classes[tag[1:]], parts)

    def _instance(self, kind: Any, parts: list[Any]) -> Any:
        if issubclass(kind, Enum | tuple):
            return kind(*parts)
        # Not through __init__: a __post_init__ or a validator would change the value at each restore.
        attributes, slots = parts
        if (places := self._places.get(kind)) is None:
            places = self._places[kind] = set(shape_of(kind).fields)
        if not (places.issuperset(attributes) and places.issuperset(slots)):
            self._warn_of_strays(kind, [*attributes, *slots], places)
        instance = object.__new__(kind)
        if attributes and kind.__dictoffset__:
            vars(instance).update(attributes)
        elif attributes:  # The class has gained slots since.
            slots = attributes | slots
        for name, part in slots.items():
            object.__setattr__(instance, name, part)
        if dataclasses.is_dataclass(kind):
            _add_new_fields(instance)
        return instance

    def _warn_of_strays(self, kind: type, names: list[str], places: set[str]) -> None:
        """A start refuses a recorded field that has gone. Earlier releases recorded none."""
        # A class may keep values under the name of a default or a cached property, but not of a property.
        kept = places | {name for name in dir(kind) if not isinstance(vars(kind).get(name), property)}
        strays = [name for name in names if name not in kept]
        places.update(names)
        for name in strays:
            log.warning(
                'node "%s": stored state has the field %s.%s, which the class lacks; if it was renamed, its'
                " value does not reach the new field: give version=%d and a migrate= that moves it",
                *(self._node, kind.__name__, name, self.version + 1),
            )


def refuse_newer(data: bytes, known: int) -> None:
    if (version := split_version(data)[0]) > known:
        raise StateError(
            f"stored state has version {version}, and this code reads up to version {known};"
            f" run the code of version {version}"
        ) from None


def annotations_of(function_or_class: Any) -> dict[str, Any]:
    try:
        return get_type_hints(function_or_class)
    except (NameError, TypeError):  # Names that only a type checker can see, or a callable with none.
        return dict(getattr(function_or_class, "__annotations__", {}))


def _storable(kind: type) -> bool:
    """Whether an instance is all in its attributes, with nothing hidden in a built-in base."""
    if issubclass(kind, Enum) or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        return True
    return kind.__module__ != "builtins" and kind.__new__ is object.__new__


def _parts(value: Any) -> Iterable[Any]:
    if isinstance(value, Enum):
        return [value.value]
    if isinstance(value, tuple):
        return value
    state: Any = object.__getstate__(value)
    attributes, slots = state if isinstance(state, tuple) else (state, None)
    return attributes or {}, slots or {}


def _add_new_fields(instance: Any) -> None:
    """Give their defaults to the fields that a dataclass has gained since it was stored."""
    for field in dataclasses.fields(instance):
        if hasattr(instance, field.name):
            continue
        if field.default_factory is not dataclasses.MISSING:
            object.__setattr__(instance, field.name, field.default_factory())
        elif field.default is not dataclasses.MISSING:
            object.__setattr__(instance, field.name, field.default)


def _unstorable(what: str) -> ItemError:
    return ItemError(f"state cannot hold {what}", code="unstorable_state")
