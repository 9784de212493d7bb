"""A step that turns Debezium's change events into a table's changes: rows and tombstones, by primary key."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Literal

from streamproc.connectors.debezium_types import Converter, converter_named, converters_in, is_unavailable
from streamproc.connectors.values.numbers import decode_json
from streamproc.connectors.values.writing import encode_json
from streamproc.model.errors import DefinitionError, ItemError, message_of
from streamproc.model.records import Record


def debezium(
    *, types: Mapping[str, str] | None = None, on_truncate: Literal["fail", "skip"] = "fail"
) -> Callable[[Record[Any]], Record[Any] | None]:
    """A step for Debezium's envelope, with or without schemas.

    An event without its schema does not say how a column is encoded. `types` does that, as in
    `{"price": "Decimal(2)", "placed": "MicroTimestamp"}`.
    """
    if on_truncate not in ("fail", "skip"):
        raise DefinitionError(f'on_truncate must be "fail" or "skip", not {on_truncate!r}')
    if not isinstance(types, Mapping | None):
        raise DefinitionError(f"types must be a mapping from columns to names of types, not {types!r}")
    declared = {column: converter_named(name) for column, name in (types or {}).items()}
    keys, rows = _Columns(declared, None), _Columns(declared, "after")

    def debezium(event: Record[Any]) -> Record[Any] | None:
        schema, change = _opened(event.value)
        if change is None:  # Compaction may have left only this of a delete.
            return None if event.key is None else Record(None, key=_key(event.key, keys))
        match change.get("op") if isinstance(change, Mapping) else None:
            case "c" | "r" | "u" if isinstance(after := change.get("after"), Mapping):
                return Record(rows.convert(after, schema), key=_key(event.key, keys))
            case "d" if event.key is None:
                raise ItemError("a delete has no key; give the table a primary key", code="no_key")
            case "d":
                return Record(None, key=_key(event.key, keys))
            case "t" if on_truncate == "fail":
                raise ItemError(
                    "the table was truncated, and the event does not say which rows that deleted; "
                    'empty its copies yourself, or pass over it with on_truncate="skip"',
                    code="truncate",
                )
            case "t" | "m":
                return None
        raise ItemError('it is no change event of Debezium\'s, with "op" and "after"', code="no_envelope")

    return debezium


class _Columns:
    """Converts the rows of one struct in the events' schema."""

    def __init__(self, declared: Mapping[str, Converter], field: str | None) -> None:
        self._declared = declared
        self._field = field
        self._last: tuple[Any, Mapping[str, Converter]] = None, declared  # Replaced whole, so no lock.

    def convert(self, row: Mapping[str, Any], schema: Any) -> dict[str, Any]:
        converted = {name: value for name, value in row.items() if not is_unavailable(value)}
        for name, convert in self._converters(schema).items():
            if (value := converted.get(name)) is not None:
                try:
                    converted[name] = convert(value)
                except (ValueError, TypeError, LookupError, ArithmeticError) as error:
                    problem = f'column "{name}" cannot be decoded: {message_of(error)}'
                    raise ItemError(problem, field=name, code="encoding") from None
        return converted

    def _converters(self, schema: Any) -> Mapping[str, Converter]:
        known, converters = self._last
        if schema != known:
            try:
                converters = {**self._declared, **(converters_in(self._struct(schema)) if schema else {})}
            except (ValueError, TypeError, LookupError, AttributeError):
                raise ItemError("its schema does not describe a row", code="no_envelope") from None
            self._last = schema, converters
        return converters

    def _struct(self, schema: Any) -> Any:
        return {each["field"]: each for each in schema["fields"]}[self._field] if self._field else schema


def _opened(value: Any) -> tuple[Any, Any]:
    """The schema, if there is one, and the payload."""
    if isinstance(value, Mapping) and value.keys() == {"schema", "payload"}:
        return value["schema"], value["payload"]
    return None, value


def _key(key: Any, columns: _Columns) -> Any:
    """One column's value, or a mapping of several. That is text again if it came as text."""
    as_text = isinstance(key, str | bytes)
    if as_text and key[:1] in ("{", b"{"):
        with suppress(ValueError):
            key = decode_json(key.encode() if isinstance(key, str) else key)
    schema, key = _opened(key)
    if not isinstance(key, Mapping):
        return key
    parts = columns.convert(key, schema)
    if len(parts) == 1:
        return next(iter(parts.values()))
    return encode_json(dict(sorted(parts.items()))).decode() if as_text else parts
