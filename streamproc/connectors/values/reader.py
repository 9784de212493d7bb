"""Reads values of one declared type. Importing this imports pydantic."""

import functools
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Final

from streamproc.connectors.codecs import JSON, Codec
from streamproc.connectors.schemas import adapter
from streamproc.connectors.values.arrival import changes
from streamproc.connectors.values.fitting import BRANCH, Fitting
from streamproc.connectors.values.numbers import Numeral, has_long_number, parse
from streamproc.connectors.values.shapes import shape_of
from streamproc.connectors.values.writing import dotted, encode_json, is_plain, subject
from streamproc.model.errors import CodecUnavailable, ItemError

# The end of a number whose trailing zeros or exponent a float would not keep.
_RESPELLED: Final = re.compile(rb"(?:\.\d*0|[eE][-+]?\d+)\s*(?:[,}\]]|$)")
_BRANCH: Final = f'"{BRANCH}"'.encode()

_adapter_of_class = functools.cache(adapter)


def _build(cls: Any, data: Any) -> Any:
    return _adapter_of_class(cls).validate_python(data)


class TypedReader:
    """A type that needs no fitting costs nothing here: its decoder is pydantic's own."""

    def __init__(self, annotation: Any, *, ours: bool) -> None:
        made = adapter(annotation)
        self._validator = made.validator
        self._shape = shape_of(made.core_schema)
        self._ours = ours
        shapes = list(self._shape.within())
        self._misread = ours and any(choice.is_misread for shape in shapes for choice in shape.choices)
        self._has_decimal = any(shape.of_kind("decimal") for shape in shapes)
        self._has_branches = any(len(shape.of_kind("record")) > 1 for shape in shapes)
        self._doubtful = self._misread or any(shape.doubtful for shape in shapes)

    def decoder(self, codec: Codec) -> Callable[[bytes], Any]:
        fits = self._misread or self._has_decimal or self._has_branches
        if codec is JSON:
            return self._from_json if fits else self._validator.validate_json
        decode, json_of = codec.decode, getattr(codec, "json_of", None) if self._has_decimal else None

        def from_codec(data: bytes) -> Any:
            value = decode(data)
            if json_of and (text := json_of(data)):
                value = parse(text, Numeral)
            fitted = Fitting(_build, ours=self._ours).fit(self._shape, value) if fits else value
            return self._validator.validate_python(fitted)

        return from_codec

    def _from_json(self, data: bytes) -> Any:
        exact = self._has_decimal and (has_long_number(data) or _RESPELLED.search(data))
        if exact or self._misread or (self._has_branches and data.find(_BRANCH) >= 0):
            try:
                value = parse(data, Numeral) if exact else JSON.decode(data)
            except ValueError:
                return self._validator.validate_json(data)  # For its own verdict and wording.
            fitting = Fitting(_build, ours=self._ours)
            value = fitting.fit(self._shape, value)
            if fitting.has_instances:
                return self._validator.validate_python(value)
            data = encode_json(value)
        return self._validator.validate_json(data)

    def arrival_check(self, codec: Codec, node: str) -> Callable[[Any, bytes], None] | None:
        """Reads an output as the node will. `None` if the type is one that always comes back the same."""
        if not self._doubtful:
            return None
        decode, shape = self.decoder(codec), self._shape

        def check(value: Any, data: bytes) -> None:
            if is_plain(value):
                return
            try:
                got = decode(data)
            except CodecUnavailable:
                raise
            except Exception:
                return  # That node fails the item, and has its own policy for it.
            with suppress(Exception):  # A field's own comparison may raise.
                if got == value:
                    return
            for path, cause in changes(shape, value, got):
                problem = f'{subject(path)} would not reach node "{node}" as it is: {cause}'
                raise ItemError(problem, field=dotted(path) or None, code="not_kept")

        return check
