"""Keys and items, which state keeps as the bytes that arrived, as fields of a line."""

import base64
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import orjson

from streamproc.connectors.codecs import JSON, BytesCodec, Codec, TextCodec, encode_json, encoder
from streamproc.connectors.values.keys import canonical, canonical_json
from streamproc.connectors.values.numbers import decode_verbatim
from streamproc.model.errors import describe
from streamproc.ops.state.lines import Line, brief

Row = dict[str, Any]  # A line, for `orjson.dumps`.


class Spelling:
    """The field `<name>` has the decoded value. Where that may not give the same bytes again,
    `<name>_base64` has those, and counts as long as `<name>` has not been changed.
    """

    def __init__(self, codec: Codec | None, *, is_key: bool) -> None:
        self._codec = codec or (TextCodec() if is_key else JSON)
        self._is_text = isinstance(self._codec, TextCodec | BytesCodec)
        self._is_key = is_key

    def fields(self, name: str, data: bytes | None) -> Row:
        if data is None:
            return {name: None}
        value, exact = self._decoded(data)
        row = {name: value if type(value) is str else orjson.Fragment(encode_json(value))}
        return row if exact else row | {f"{name}_base64": base64.b64encode(data).decode()}

    def bytes_of(self, line: Line, name: str) -> bytes | None:
        """`None` is the null key."""
        value = line.required(name)
        if f"{name}_base64" in line and self._decoded(raw := line.raw(f"{name}_base64"))[0] == value:
            return raw
        if value is None and self._is_key:
            return None
        try:
            data = self._encoded(value)
            if not self._is_text:
                self._codec.decode(data)
        except Exception as error:
            raise ValueError(
                f'its codec cannot write the "{name}" {brief(value)}: {describe(error)}'
            ) from None
        return data

    def shared(self, key: bytes, value: Any) -> bytes:
        """The spelling that all equal keys have, where a node has computed them."""
        return key if self._is_text and type(value) is str else canonical(self._codec, value, key)

    def meant_by(self, typed: str) -> Iterator[bytes]:
        """What a person may mean, the likeliest first. Without the code, a key may be text or JSON."""
        yield (raw := typed.encode(errors="surrogateescape"))
        if self._codec is JSON or self._is_text:
            yield canonical_json(raw)
            with suppress(Exception):
                yield encode_json(typed)
            return
        for read in (decode_verbatim, bytes.decode):
            with suppress(Exception):
                yield (written := self._encoded(value := read(raw)))
                yield self.shared(written, value)

    def _encoded(self, value: Any) -> bytes:
        return TextCodec().encode(value) if self._is_text else encoder(self._codec)(value)

    def _decoded(self, data: bytes) -> tuple[Any, bool]:
        """As JSON can hold it, and whether that says it all."""
        with suppress(Exception):
            if self._is_text:
                return data.decode(), True
            if self._codec is JSON:
                value = decode_verbatim(data)
                # An item is only ever decoded, but a key is compared by its bytes.
                return value, not self._is_key or (value is not None and encode_json(value) == data)
            return decode_verbatim(encode_json(self._codec.decode(data))), False
        return data.decode(errors="backslashreplace"), False
