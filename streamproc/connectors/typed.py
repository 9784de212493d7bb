"""Decoding into the type that a step's annotation names."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, Final, get_args, get_origin

import orjson

from streamproc.connectors.codecs import JSON, Codec, encoder
from streamproc.connectors.registry_messages import is_message, to_message
from streamproc.connectors.values.numbers import any_has_long_integer, decode_json
from streamproc.connectors.values.writing import encode_json, encode_short_numbers
from streamproc.model.errors import DefinitionError
from streamproc.model.records import Message

Decoder = Callable[[bytes], Any]
Check = Callable[[Any, bytes], None]  # Gets a value and its bytes, and raises if they must not be sent.

_UNCHECKED: Final = (Any, object, dict)
_ANY_MAPPING: Final = (dict[str, Any], Mapping[str, Any], Mapping)
_WITH_OTHER_FIELDS: Final = "with the fields that it does not name"


def borrowed(annotation: Any) -> Any:
    """The type for a function that has no annotation and gets another's. A `TypedDict` then trims nothing."""
    return Annotated[annotation, _WITH_OTHER_FIELDS] if _trims(annotation) else annotation


def is_typed(annotation: Any) -> bool:
    """Whether the annotation says enough to be worth importing pydantic for."""
    return annotation not in _UNCHECKED and annotation not in _ANY_MAPPING and not is_message(annotation)


def decoder(codec: Codec, annotation: Any, *, ours: bool = False) -> Decoder:
    """Bytes to a valid value. Raises `DefinitionError` if the annotation cannot be validated.

    `ours` says that another node may have written the bytes from a typed value.
    """
    decode = codec.decode
    if annotation in _UNCHECKED:
        return decode
    if _is_borrowed(annotation):
        inner, *notes, _ = get_args(annotation)
        trimmed = decoder(codec, Annotated[inner, *notes] if notes else inner, ours=ours)
        return lambda data: _with_other_fields(trimmed(data), decode(data))
    if is_typed(annotation):
        from streamproc.connectors.values.reader import TypedReader

        return TypedReader(annotation, ours=ours).decoder(codec)
    if codec is JSON and annotation in _ANY_MAPPING:
        return _decode_mapping
    convert = converter(annotation)
    return lambda data: convert(decode(data))


def for_batch(decode: Decoder, messages: Sequence[Message]) -> Decoder:
    """The quickest decoder that gives the same for these messages, which one look at them all can tell."""
    return for_values(decode, map(type(messages[0]).value, messages) if messages else ())


def for_values(decode: Decoder, values: Iterable[bytes | None]) -> Decoder:
    if decode is not decode_json and decode is not _decode_mapping:
        return decode
    return decode if any_has_long_integer(filter(None, values)) else _unchecked(decode)


def direct_handover(
    encode: Callable[[Any], bytes], decode: Decoder
) -> tuple[Callable[[Any], bytes], Decoder] | None:
    """A quicker pair for bytes that go straight from one to the other. Its encoder may raise `TypeError`."""
    if encode is not encode_json or (decode is not decode_json and decode is not _decode_mapping):
        return None
    return encode_short_numbers, _unchecked(decode)


def arrival_checks(codec: Codec, readers: Iterable[tuple[str, Any]]) -> list[Check]:
    """For the readers, each a node's name and annotation, whose type might not come back as it was sent."""
    checks = []
    for node, annotation in readers:
        if is_typed(annotation):
            from streamproc.connectors.values.reader import TypedReader

            with suppress(DefinitionError):  # That node's own plan reports it.
                checks.append(TypedReader(annotation, ours=True).arrival_check(codec, node))
    return [check for check in checks if check]


def checked_encoder(codec: Codec, checks: Sequence[Check]) -> Callable[[Any], bytes]:
    encode = encoder(codec)

    def checked(value: Any) -> bytes:
        data = encode(value)
        for check in checks:
            check(value, data)
        return data

    return checked if checks else encode


def converter(annotation: Any) -> Callable[[Any], Any]:
    """As `decoder`, for a value that is decoded already."""
    if annotation in _UNCHECKED:
        return lambda value: value
    if annotation in _ANY_MAPPING:
        return _mapping
    if is_message(annotation):
        return lambda value: to_message(annotation, value)
    from streamproc.connectors.schemas import adapter

    return adapter(annotation).validator.validate_python


def _is_borrowed(annotation: Any) -> bool:
    return get_origin(annotation) is Annotated and get_args(annotation)[-1] is _WITH_OTHER_FIELDS


def _trims(annotation: Any) -> bool:
    if _is_borrowed(annotation):
        return False
    return hasattr(annotation, "__required_keys__") or any(map(_trims, get_args(annotation)))


def _with_other_fields(typed: Any, whole: Any) -> Any:
    if type(typed) is dict and type(whole) is dict and typed.keys() <= whole.keys():
        return whole | {name: _with_other_fields(part, whole[name]) for name, part in typed.items()}
    if type(typed) is list and type(whole) is list and len(typed) == len(whole):
        return list(map(_with_other_fields, typed, whole))
    return typed


def _unchecked(decode: Decoder) -> Decoder:
    """For text that is known to have no integer past 64 bits."""
    return orjson.loads if decode is decode_json else lambda data: _mapping(orjson.loads(data))


def _decode_mapping(data: bytes) -> Any:
    return _mapping(decode_json(data))


def _mapping(value: Any) -> Any:
    if type(value) is dict or isinstance(value, Mapping):
        return value
    raise TypeError(f"expected a mapping, not {type(value).__name__}")
