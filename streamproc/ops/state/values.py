"""A `ctx.state` or an accumulator, to and from a line's `value` and `version`."""

from collections import defaultdict, deque
from collections.abc import Callable
from functools import cache, cached_property
from numbers import Number
from typing import Any, Final

import orjson

from streamproc.connectors.codecs import JSON, encode_json
from streamproc.connectors.typed import decoder, is_typed
from streamproc.model.errors import DefinitionError, ItemError
from streamproc.ops.state import notation
from streamproc.ops.state.lines import Line, brief
from streamproc.ops.state.records import Row
from streamproc.windows.aggregation import Aggregation
from streamproc.windows.keyed import EMPTY
from streamproc.windows.stamps import split_version, with_version
from streamproc.windows.values import StateCodec, StateError, annotations_of

_LIKE_JSON: Final = {bool: "true or false", str: "text", list: "a list", dict: "an object"}


def value_fields(stored: bytes) -> Row:
    """As it is stored: an entry of an earlier version has not been migrated, and no code runs here."""
    version, tagged = split_version(stored)
    return {"value": notation.shown(orjson.loads(tagged)), "version": version}


class Values:
    """Gives what is to be stored, once the node's codec has read it. Raises `ValueError`."""

    def __init__(self, codec: StateCodec, aggregation: Aggregation | None = None) -> None:
        self._codec = codec
        self._aggregation = aggregation

    def state(self, line: Line) -> bytes:
        if (given := line.required("value")) == {}:
            return EMPTY
        stored = self._stored(line)
        is_mapping = type(given) is dict and (not notation.is_special(given) or "$dict" in given)
        if not is_mapping:
            raise ValueError(
                f'"value" is the key\'s ctx.state, so it has to be an object, not {brief(given)}'
            )
        return stored

    def accumulator(self, line: Line) -> bytes:
        stored = self._stored(line)
        if line.is_exact or split_version(stored)[0] != self._codec.version:
            return stored
        return self._codec.encode(self._fitted(line.fields["value"], self._codec.decode(stored)))

    def _stored(self, line: Line) -> bytes:
        current = self._codec.version
        if (version := line.whole("version", 1) if "version" in line else current) > current:
            raise ValueError(f"its state has version {version}, and the node's code has version {current}")
        builds = version == current and not line.is_exact
        stored = _stamped(notation.tagged(line.required("value"), self._build if builds else None), version)
        try:
            value = self._codec.decode(stored)
        except StateError as error:
            raise ValueError(f'its "value" cannot be read: {_cause(error)}') from None
        except ItemError:  # Of `migrate`. The exported node had the same entry, and kept it too.
            if not line.is_exact:
                raise
            return stored
        return self._codec.encode(value) if builds else stored

    def _build(self, name: str, fields: dict[str, Any]) -> Any:
        if (kind := self._codec.classes.get(name)) is None:
            raise ValueError(f'the node declares no class "{name:.80}"; add it to types=[...]')
        parts = {field: notation.tagged(each, self._build) for field, each in fields.items()}
        if (validate := _validator(kind)) is None:
            return [f".{name}", parts, {}]
        try:
            instance = validate(fields, self._codec.decode(_stamped(parts, self._codec.version)))
        except StateError as error:
            raise ValueError(f'its "value" cannot be read: {_cause(error)}') from None
        return orjson.loads(split_version(self._codec.encode(instance))[1])

    def _fitted(self, given: Any, value: Any) -> Any:
        """JSON from elsewhere has no sets, decimals or classes, and the fold expects what it returns."""
        assert self._aggregation
        start = self._start
        kind: Any = type(start)
        if self._declared is not None and (validate := _validator(self._declared)):
            return validate(given, value)
        if start is None or type(value) is kind:
            return value
        if kind in (int, float):
            if type(value) is not bool and isinstance(value, Number):
                return value
        elif kind in (defaultdict, deque):
            if type(value) is (dict if kind is defaultdict else list):
                fresh = self._aggregation.start()
                (fresh.update if kind is defaultdict else fresh.extend)(value)
                return fresh
        elif kind not in _LIKE_JSON and (validate := _validator(kind)):
            return validate(given, value)
        wanted = "a number" if kind in (int, float) else _LIKE_JSON.get(kind, f"a {kind.__name__}")
        raise ValueError(
            f'initial() gives {wanted}, and "value" is {brief(given)}; '
            "if that is right, annotate what the fold returns"
        )

    @cached_property
    def _start(self) -> Any:
        return self._aggregation and self._aggregation.start()

    @cached_property
    def _declared(self) -> Any:
        return self._aggregation and annotations_of(self._aggregation.fold).get("return")


def _stamped(value: Any, version: int) -> bytes:
    try:
        return with_version(version, orjson.dumps(value))
    except orjson.JSONEncodeError:
        raise ValueError('its "value" is nested too deeply') from None


def _cause(error: StateError) -> str:
    """The codec's own words are about a change of code, and advise what is of no use here."""
    cause = error.__cause__
    return f"{type(cause).__name__}: {cause}" if cause else str(error).partition(";")[0]


@cache
def _validator(annotation: Any) -> Callable[[Any, Any], Any] | None:
    """It takes a value as the line has it, and as decoded. `None` for a type that pydantic does not know."""
    from pydantic import ValidationError

    from streamproc.connectors.schemas import adapter

    try:
        checker, read = adapter(annotation), decoder(JSON, annotation)
    except DefinitionError:
        return None

    def validate(given: Any, decoded: Any) -> Any:
        try:
            # A misspelt field would be dropped, and the one that was meant left at its default.
            if not is_typed(annotation) or b'"$' in (text := encode_json(given)):
                return checker.validate_python(decoded, extra="forbid")
            checker.validate_json(text, extra="forbid")
            return read(text)  # Which keeps every digit of a decimal.
        except ValidationError as error:
            first, name = error.errors()[0], getattr(annotation, "__name__", annotation)
            place = f'field "{".".join(map(str, first["loc"])):.200}": ' if first["loc"] else ""
            raise ValueError(f'its "value" is no {name}: {place}{first["msg"]}') from None

    return validate
