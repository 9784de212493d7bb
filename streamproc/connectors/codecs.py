"""How values become bytes, and bytes values."""

from collections.abc import Callable, Iterable, Mapping
from datetime import date, time
from decimal import Decimal
from enum import Enum
from typing import Any, Final, Protocol, runtime_checkable
from uuid import UUID

from streamproc.connectors import faust
from streamproc.connectors.values.numbers import decode_json, decode_verbatim
from streamproc.connectors.values.writing import encode_json as encode_json
from streamproc.model.errors import DefinitionError


@runtime_checkable
class Codec(Protocol):
    """A format for values or keys. Neither method sees a tombstone or a null key.

    A codec that differs by topic, as one backed by a schema registry does, also has
    `for_topic(topic: str, is_key: bool) -> Codec`.
    """

    def encode(self, value: Any, /) -> bytes: ...
    def decode(self, data: bytes, /) -> Any: ...


CodecLike = Codec | str


class JsonCodec:
    encode = staticmethod(encode_json)
    decode = staticmethod(decode_json)
    keeps_digits = True  # It can write a `Numeral`.


class TextCodec:
    def encode(self, value: Any) -> bytes:
        if isinstance(value, Enum):
            value = value.value
        if isinstance(value, str):
            return value.encode()
        if isinstance(value, bytes):
            return value
        if isinstance(value, int | float | Decimal | UUID):
            return str(value).encode()
        if isinstance(value, date | time):
            return value.isoformat().encode()
        raise TypeError(f'a {type(value).__name__} is not text; make it a str, or use the "json" codec')

    def decode(self, data: bytes) -> str:
        return data.decode()


class BytesCodec:
    def encode(self, value: Any) -> bytes:
        if not isinstance(value, bytes | bytearray | memoryview):
            raise TypeError(f'the "bytes" codec takes bytes, not {type(value).__name__}')
        return bytes(value)

    def decode(self, data: bytes) -> bytes:
        return data


JSON: Final = JsonCodec()
_NAMED: Final[Mapping[str, Codec]] = {"json": JSON, "text": TextCodec(), "bytes": BytesCodec()}
_FAUST_PREFIX: Final = "faust:"


def resolve_codec(codec: CodecLike, topic: str, *, is_key: bool = False) -> Codec:
    """The codec for one topic's values or keys."""
    option = "key_codec" if is_key else "codec"
    if isinstance(codec, str):
        if codec.startswith(_FAUST_PREFIX):
            return faust.FaustCodec(codec.removeprefix(_FAUST_PREFIX))
        if codec not in _NAMED:
            raise DefinitionError(
                f'{option}={codec!r} is unknown; use "json", "text", "bytes", "faust:<name>" or a Codec'
            )
        return _NAMED[codec]
    if faust.is_codec(codec):
        return faust.FaustCodec(codec)
    resolved: object = codec.for_topic(topic, is_key) if hasattr(codec, "for_topic") else codec
    if isinstance(resolved, type) or not isinstance(resolved, Codec):
        raise DefinitionError(
            f"{option} must be a name, or an object with encode(value) and decode(data), not {codec!r}"
        )
    return resolved


def passing_decoder(codec: Codec, onward: Iterable[Codec]) -> Callable[[bytes], Any]:
    """For values that no step sees, and that are written with the `onward` codecs. It keeps every digit."""
    verbatim = codec is JSON and all(getattr(each, "keeps_digits", False) for each in onward)
    return decode_verbatim if verbatim else codec.decode


def codec_name(codec: CodecLike) -> str:
    """Enough to notice that a node's format has changed."""
    return codec if isinstance(codec, str) else str(getattr(codec, "format_name", type(codec).__name__))


def encoder(codec: Codec) -> Callable[[Any], bytes]:
    """The function to call for each record. It returns bytes or raises."""
    encode = codec.encode
    if codec in _NAMED.values():
        return encode

    def checked(value: Any) -> bytes:
        # Anything else would fail in the producer, and take its neighbours with it.
        data: object = encode(value)
        if not isinstance(data, bytes):
            raise TypeError(f"{type(codec).__name__}.encode returned {type(data).__name__}, not bytes")
        return data

    return checked
