"""Makes plain data into what pydantic has to be given, so that it reads what was meant.

pydantic takes a JSON number through a float even for a `Decimal`. It cannot read a model as it writes it,
if the aliases for the two differ. And of two classes with the same fields, it takes the first.
"""

from collections.abc import Callable
from typing import Any, Final

from streamproc.connectors.values.numbers import Numeral
from streamproc.connectors.values.shapes import Choice, Lookup, Shape
from streamproc.connectors.values.writing import encode_json

BRANCH: Final = "-type"  # The key under which an Avro record has its name, where its fields do not tell.
_MARKS: Final = {BRANCH, "__faust"}


class Fitting:
    """For one value. `ours` says that it may have been written from a typed value by another node.

    `build` makes an instance of a class from data that fits it.
    """

    def __init__(self, build: Callable[[Any, Any], Any], *, ours: bool) -> None:
        self._build = build
        self._ours = ours
        self.has_instances = False

    def fit(self, shape: Shape, value: Any, seen: bool = False) -> Any:
        """`seen`: a validator of the user's will get the result, and may count on a number being one."""
        seen |= shape.sees_input
        if self._ours and value is not None and shape.of_kind("json") and not isinstance(value, str):
            return encode_json(value).decode()
        if type(value) is Numeral:
            exact = shape.of_kind("decimal") and not shape.of_kind("float", "str", "any")
            return value.text if exact and (not seen or value.is_rounded) else float(value)
        if isinstance(value, list):
            if choices := shape.of_kind("sequence"):
                return [self.fit(choices[0].item(index), part, seen) for index, part in enumerate(value)]
        elif isinstance(value, dict):
            if records := shape.of_kind("record"):
                return self._fit_one_of(records, value, seen)
            if choices := shape.of_kind("mapping"):
                return {key: self.fit(choices[0].parts[1], part, seen) for key, part in value.items()}
        return value

    def _fit_one_of(self, records: list[Choice], value: dict[Any, Any], seen: bool) -> Any:
        if isinstance(branch := value.get(BRANCH), str):
            name = branch.rpartition(".")[2]
            for record in records:
                if getattr(record.cls, "__name__", None) == name:
                    data = self._fit_record(record, {k: v for k, v in value.items() if k != BRANCH}, seen)
                    if len(records) == 1:
                        return data
                    self.has_instances = True
                    return self._build(record.cls, data)
        best = records[0] if len(records) == 1 else max(records, key=lambda each: _likeness(each, value))
        return self._fit_record(best, value, seen)

    def _fit_record(self, record: Choice, value: dict[Any, Any], seen: bool) -> dict[Any, Any]:
        fitted = dict(value)
        if self._ours and record.is_misread and (keys := _keys_as_written(record, value)):
            for key in (*keys.values(), *record.computed):
                fitted.pop(key, None)
            for field in record.fields:
                if field.name in keys:
                    _put(fitted, field.shortest_lookup, value[keys[field.name]])
        for field in record.fields:
            if not field.shape.is_simple:
                any(self._fit_at(field.shape, fitted, lookup, seen) for lookup in field.read_from)
        return fitted

    def _fit_at(self, shape: Shape, data: Any, lookup: Lookup, seen: bool) -> bool:
        """False if nothing is there."""
        try:
            for step in lookup[:-1]:
                data = data[step]
            part = data[lookup[-1]]
        except (LookupError, TypeError):
            return False
        if (fitted := self.fit(shape, part, seen)) is not part:
            data[lookup[-1]] = fitted
        return True


def _likeness(record: Choice, value: dict[Any, Any]) -> tuple[bool, int, int]:
    """Which class of a union the value is of: its literals agree, and it has the most fields."""
    agrees, found = True, 0
    for field in record.fields:
        keys = [key for key in (field.written_as, *(each[0] for each in field.read_from)) if key in value]
        found += bool(keys)
        if keys and [each.kind for each in field.shape.choices] == ["literal"]:
            agrees &= value[keys[0]] in field.shape.choices[0].expected
    return agrees, found, found - len(record.fields)


def _keys_as_written(record: Choice, value: dict[Any, Any]) -> dict[str, str] | None:
    """Each field's key, if the value has just the keys that the class writes."""
    for keys, always in record.spellings:
        if always <= value.keys() and (
            record.takes_extras or value.keys() <= {*keys.values(), *record.computed, *_MARKS}
        ):
            return {name: key for name, key in keys.items() if key in value}
    return None


def _put(data: Any, lookup: Lookup, part: Any) -> None:
    step, *rest = lookup
    if isinstance(data, list) and isinstance(step, int):
        data += [None] * (max(step + 1, -step) - len(data))
    elif not isinstance(data, dict):
        return
    if not rest:
        data[step] = part
        return
    if (data.get(step) if isinstance(data, dict) else data[step]) is None:
        data[step] = [] if isinstance(rest[0], int) else {}
    _put(data[step], rest, part)
