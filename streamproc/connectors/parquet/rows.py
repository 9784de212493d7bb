"""Many rows as one Arrow record batch, a column at a time, and what is wrong with those that do not fit."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from operator import itemgetter
from types import NoneType
from typing import Any

import pyarrow as pa
from pyarrow import types

from streamproc.connectors.parquet.cells import JSON_TEXT, cell_of, is_text, no_column
from streamproc.connectors.values.numbers import decode_verbatim
from streamproc.connectors.values.writing import encode_json
from streamproc.model.errors import ItemError

_Problems = defaultdict[int, list[Exception]]


class _Column:
    def __init__(self, field: pa.Field) -> None:
        self.name, kind = field.name, field.type
        self._type = kind
        self._cell = cell_of(field, field.name)
        self._is_parsed = types.is_timestamp(kind) and kind.unit == "us"
        # The types that pyarrow stores exactly, or else refuses.
        self._plain: set[type] = {NoneType} if field.nullable and not types.is_nested(kind) else set()
        if types.is_integer(kind):
            self._plain |= {int}
        elif types.is_float64(kind):
            self._plain |= {int, float}
        elif types.is_boolean(kind):
            self._plain |= {bool}
        elif self._is_parsed or (is_text(kind) and field.metadata != JSON_TEXT):
            self._plain |= {str}

    def array(self, values: list[Any], problems: _Problems) -> pa.Array:
        if self._plain.issuperset(map(type, values)):
            with suppress(pa.ArrowException, OverflowError, UnicodeError):
                if self._is_parsed:
                    return pa.array(values, pa.string()).cast(self._type)
                return pa.array(values, self._type)
        cells, cell = [], self._cell
        for index, value in enumerate(values):
            try:
                cells.append(cell(value))
            except ItemError as error:
                problems[index].append(error.with_traceback(None))
                cells.append(None)
        return pa.array(cells, self._type)


class Rows:
    """For any thread."""

    def __init__(self, schema: pa.Schema) -> None:
        self._schema = schema
        self._columns = [_Column(field) for field in schema]
        self._names = frozenset(schema.names)
        # Whether a number in JSON has to be read with every digit, and not as a float.
        self.needs_digits = any(map(_keeps_digits, _within(schema)))
        # Without floats, an integer that a quick parser has rounded fits no column anyway.
        self.takes_rounded = self.needs_digits or any(
            types.is_floating(each.type) for each in _within(schema)
        )

    def batch(self, values: Sequence[Any]) -> tuple[pa.RecordBatch, dict[int, Exception]]:
        """It has a row for each value. Those whose indexes have an error must not be written."""
        problems: _Problems = defaultdict(list)
        not_rows: dict[int, Exception] = {}
        if (columns := self._if_all_alike(values)) is None:
            rows = [self._row(index, value, problems, not_rows) for index, value in enumerate(values)]
            columns = [[row.get(each.name) for row in rows] for each in self._columns]
        arrays = [each.array(cells, problems) for each, cells in zip(self._columns, columns, strict=True)]
        errors = {index: _as_one(found) for index, found in problems.items()}
        return pa.RecordBatch.from_arrays(arrays, schema=self._schema), errors | not_rows

    def _if_all_alike(self, values: Sequence[Any]) -> list[list[Any]] | None:
        """The columns, if each value is a dict with just their names."""
        if {dict}.issuperset(map(type, values)) and sum(map(len, values)) == len(values) * len(self._names):
            with suppress(KeyError):
                return [list(map(itemgetter(each.name), values)) for each in self._columns]
        return None

    def _row(
        self, index: int, value: Any, problems: _Problems, not_rows: dict[int, Exception]
    ) -> Mapping[Any, Any]:
        row = value
        if type(row) is not dict and not isinstance(row, Mapping | str | int | float | list | None):
            with suppress(TypeError):  # A codec has made an object.
                row = decode_verbatim(encode_json(value))
        if type(row) is not dict and not isinstance(row, Mapping):
            problem = f"a row needs named fields, and this is {type(value).__name__}"
            not_rows[index] = ItemError(problem, code="schema")
            return {}
        if not self._names.issuperset(row):
            problems[index] += [no_column(str(name)) for name in row if name not in self._names]
        return row


def _as_one(errors: list[Exception]) -> Exception:
    return errors[0] if len(errors) == 1 else ExceptionGroup("; ".join(map(str, errors[:5])), errors)


def _keeps_digits(field: pa.Field) -> bool:
    kind = field.type
    return bool(types.is_decimal(kind) or types.is_duration(kind) or field.metadata == JSON_TEXT)


def _within(fields: Iterable[pa.Field]) -> Iterator[pa.Field]:
    for field in fields:
        yield field
        yield from _within(map(field.type.field, range(field.type.num_fields)))
