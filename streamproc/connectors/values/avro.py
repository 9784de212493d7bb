"""Values made to fit an Avro schema, with every choice that fastavro would guess at made here.

fastavro writes the first of two like records in a union, and takes a time without a zone as the host's.
"""

from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import fields, is_dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any, Final
from uuid import UUID

from streamproc.connectors import faust
from streamproc.connectors.values.fitting import BRANCH
from streamproc.connectors.values.writing import Path, dotted, subject
from streamproc.model.errors import ItemError

_RECORDS: Final = ("record", "error")
_NAMED: Final = (*_RECORDS, "enum", "fixed")
_INTEGER_BITS: Final = {"int": 31, "long": 63}
_CLASSES: Final[dict[str, Any]] = {"null": type(None), "string": str, "bytes": bytes | bytearray}
_NATIVE: Final[dict[type, tuple[str, ...]]] = {
    bool: ("boolean",),
    int: ("int", "long"),
    float: ("double",),
    str: ("string", "enum"),
}


def _instant(value: datetime) -> datetime:
    return value if value.utcoffset() is not None else value.replace(tzinfo=UTC)


# For each logical type: its class, and the way to it from what JSON has made of one.
_LOGICAL: Final[dict[str, tuple[type, Callable[[Any], Any]]]] = {
    "timestamp-millis": (datetime, datetime.fromisoformat),
    "timestamp-micros": (datetime, datetime.fromisoformat),
    "local-timestamp-millis": (datetime, datetime.fromisoformat),
    "local-timestamp-micros": (datetime, datetime.fromisoformat),
    "date": (date, date.fromisoformat),
    "time-millis": (time, time.fromisoformat),
    "time-micros": (time, time.fromisoformat),
    "decimal": (Decimal, lambda number: Decimal(getattr(number, "text", None) or str(number))),
    "duration": (timedelta, lambda seconds: timedelta(seconds=seconds)),
    "uuid": (UUID, UUID),
}


class _Ambiguous(ItemError):
    pass


class _Instance(dict[Any, Any]):
    """The fields of an instance of the class `name`."""

    name: str


class AvroSchema:
    """`parsed` is what fastavro's `parse_schema` gives."""

    def __init__(self, parsed: Any) -> None:
        self._root = parsed
        self._named = {
            each["name"]: each
            for each in _within(parsed)
            if isinstance(each, dict) and each["type"] in _NAMED
        }
        # The records that their fields do not tell from another in a union.
        self.alike: set[str] = set()
        for union in filter(lambda each: isinstance(each, list), _within(parsed)):
            records = [each for each in map(self._resolved, union) if each["type"] in _RECORDS]
            names = [_field_names(each) for each in records]
            self.alike |= {each["name"] for each in records if names.count(_field_names(each)) > 1}

    def marked(self, value: Any) -> Any:
        """A value that was read with each union's record as (name, fields), with only the names needed."""
        if type(value) is tuple:
            name, value = value[0], self.marked(value[1])
            return {**value, BRANCH: name} if name in self.alike else value
        if type(value) is dict:
            return {name: self.marked(part) for name, part in value.items()}
        return [self.marked(part) for part in value] if type(value) is list else value

    def fitted(self, value: Any) -> Any:
        """Raises an `ItemError` that names the field."""
        return self._fit(self._root, _plain(value, value), ())

    def _resolved(self, schema: Any) -> Any:
        while isinstance(schema, dict) and schema.keys() == {"type"}:
            schema = schema["type"]
        return self._named.get(schema, {"type": schema}) if isinstance(schema, str) else schema

    def _fit(self, schema: Any, value: Any, path: Path, *, lenient: bool = True) -> Any:
        schema = self._resolved(schema)
        if isinstance(schema, list):
            return self._fit_union([self._resolved(each) for each in schema], value, path)
        kind = schema["type"]
        if kind in _RECORDS and isinstance(value, Mapping):
            return {
                each["name"]: self._fit(
                    each["type"], value.get(each["name"]), (*path, each["name"]), lenient=lenient
                )
                for each in schema["fields"]
                if each["name"] in value or "default" not in each
            }
        if kind == "map" and isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
            values = schema["values"]
            return {
                key: self._fit(values, part, (*path, key), lenient=lenient) for key, part in value.items()
            }
        if kind == "array" and isinstance(value, list | tuple):
            items = schema["items"]
            return [self._fit(items, part, (*path, at), lenient=lenient) for at, part in enumerate(value)]
        if kind == "bytes" and isinstance(value, str) and schema.keys() == {"type"} and not path and lenient:
            return value.encode()
        try:
            return _fit_leaf(schema, value, lenient=lenient)
        except (ValueError, TypeError, ArithmeticError):
            raise _misfit(path, value, [schema]) from None

    def _fit_union(self, branches: list[Any], value: Any, path: Path) -> tuple[str, Any]:
        """Gives fastavro's notation for a branch."""
        branches, value = _named_branches(branches, value, path)
        fitting, errors = [], []
        for lenient in (False, True):
            for branch in branches:
                try:
                    fitted = self._fit(branch, value, path, lenient=lenient)
                    fitting.append((_rank(branch, value), branch, fitted))
                except _Ambiguous:
                    raise
                except ItemError as error:
                    errors.append(error)
            if fitting:
                break
        else:
            deeper = [error for error in errors[-len(branches) :] if (error.field or "") != dotted(path)]
            raise deeper[0] if len(deeper) == 1 else _misfit(path, value, branches)
        best, branch, fitted = max(fitting, key=lambda each: each[0])
        tied = [each["name"] for rank, each, _ in fitting if rank == best and each["type"] in _RECORDS]
        if len(tied) > 1:
            raise _Ambiguous(
                f"{subject(path)} could be {' or '.join(tied)}; give it as a class of that name, "
                f'or add "{BRANCH}" with the name',
                field=dotted(path) or None,
                code="ambiguous_union",
            )
        return _name(branch), fitted


def _named_branches(branches: list[Any], value: Any, path: Path) -> tuple[list[Any], Any]:
    """Only the branch that the value names, if it does."""

    def called(name: Any) -> list[Any]:
        whole = [each for each in branches if _name(each) == name]
        return whole or [each for each in branches if _name(each).rpartition(".")[2] == name]

    if isinstance(value, tuple) and len(value) == 2 and (named := called(value[0])):
        return named, value[1]
    if isinstance(value, Mapping) and BRANCH in value:
        named = called(value[BRANCH]) or called(str(value[BRANCH]).rpartition(".")[2])
        if not named and sum(each["type"] in _RECORDS for each in branches) > 1:
            raise _misfit(path, value[BRANCH], branches)
        return named or branches, value
    return (isinstance(value, _Instance) and called(value.name)) or branches, value


def _rank(branch: Any, value: Any) -> tuple[int, int]:
    """Of the branches that can hold a value, the first with the highest rank gets it."""
    if branch["type"] in _RECORDS:
        names = _field_names(branch)
        return len(names & value.keys()), names == value.keys() - {BRANCH}
    if branch["type"] == "map":
        return len(value), 0
    logical = _LOGICAL.get(branch.get("logicalType"))
    return type(value) is logical[0] if logical else branch["type"] in _NATIVE.get(type(value), ()), 0


def _fit_leaf(schema: Any, value: Any, *, lenient: bool) -> Any:
    """`lenient` converts from another type, where that loses nothing which the schema could hold."""
    kind = schema["type"]
    if logical := _LOGICAL.get(schema.get("logicalType")):
        cls, parse = logical
        if lenient and type(value) is not bool and isinstance(value, str | int | float):
            with suppress(ValueError, TypeError):
                value = parse(value)
        if isinstance(value, cls):
            return _checked(schema, _instant(value) if isinstance(value, datetime) else value)
    if kind in _INTEGER_BITS:
        number = int(value) if lenient and not isinstance(value, str) and value == int(value) else value
        if _is_integer(number) and -(2 ** _INTEGER_BITS[kind]) <= number < 2 ** _INTEGER_BITS[kind]:
            return number
    elif kind in ("float", "double"):
        if lenient or isinstance(value, float) or _is_integer(value):
            return float(value)
    elif kind == "boolean":
        if isinstance(value, bool) or (lenient and value in (0, 1)):
            return bool(value)
    elif (
        (kind in _CLASSES and isinstance(value, _CLASSES[kind]))
        or (kind == "enum" and value in schema["symbols"])
        or (kind == "fixed" and isinstance(value, bytes) and len(value) == schema["size"])
    ):
        return value
    raise ValueError


def _checked(schema: Any, value: Any) -> Any:
    """A decimal has to fit its precision and scale."""
    if isinstance(value, Decimal):
        numerator, denominator = value.as_integer_ratio() if abs(value.adjusted()) < 1000 else (1, 3)
        unscaled, rest = divmod(numerator * 10 ** schema.get("scale", 0), denominator)
        if rest or abs(unscaled) >= 10 ** schema["precision"]:
            raise ValueError
        return Decimal(f"{unscaled}e-{schema.get('scale', 0)}")
    return value


def _is_integer(value: Any) -> bool:
    return isinstance(value, int) and not isinstance(value, bool)


def _misfit(path: Path, value: Any, schemas: list[Any]) -> ItemError:
    wanted = " or ".join(each.get("logicalType") or _name(each) for each in schemas)
    shown = f"a {type(value).__name__}" if isinstance(value, Mapping | list) else f"{value!r:.60}"
    problem = f"{subject(path)} is {shown}, which does not fit the schema's {wanted}"
    return ItemError(problem, field=dotted(path) or None, code="unwritable")


def _name(schema: Any) -> str:
    return str(schema["name"] if schema["type"] in _NAMED else schema["type"])


def _field_names(record: Any) -> frozenset[str]:
    return frozenset(each["name"] for each in record["fields"])


def _within(schema: Any) -> Iterator[Any]:
    yield schema
    inner = schema if isinstance(schema, list) else []
    if isinstance(schema, dict):
        inner = [schema[part] for part in ("items", "values") if part in schema]
        inner += [each["type"] for each in schema.get("fields", ())]
    for each in inner:
        yield from _within(each)


def _plain(value: Any, origin: Any) -> Any:
    """Not by way of JSON: Avro has bytes, decimals and times of its own.

    `origin` is what a model had before it was dumped, which still knows its class.
    """
    if isinstance(value, Enum):
        return value.value if isinstance(value.value, str) else value.name
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    elif hasattr(value, "model_dump"):
        value = value.model_dump(by_alias=True)
    elif faust.is_record(type(value)):
        value = value.asdict()
    if isinstance(value, Mapping):
        if isinstance(origin, Mapping):
            return {name: _plain(part, origin.get(name, part)) for name, part in value.items()}
        declared = getattr(type(origin), "model_fields", {})
        names = {field.serialization_alias: name for name, field in declared.items()}
        parts = {name: getattr(origin, str(names.get(name, name)), part) for name, part in value.items()}
        instance = _Instance({name: _plain(part, parts[name]) for name, part in value.items()})
        instance.name = type(origin).__name__
        return instance
    if isinstance(value, list | tuple | Set):
        alike = isinstance(origin, list | tuple) and len(origin) == len(value)
        items = list(map(_plain, value, origin if alike else value))
        return tuple(items) if isinstance(value, tuple) else items
    return value
