"""Faust's models and codecs. Faust is imported only once one of them is used."""

import sys
from typing import Annotated, Any, Final, NotRequired, Optional

from streamproc.connectors.values.numbers import decode_json, has_long_integer
from streamproc.model.errors import DefinitionError

# Faust's registry also holds pickle, which runs what a payload tells it to.
ALLOWED_CODECS: Final = ("json", "raw", "binary", "yaml")


def is_record(annotation: object) -> bool:
    if "faust.models.record" not in sys.modules or not isinstance(annotation, type):
        return False
    from faust.models.record import Record

    return issubclass(annotation, Record)


def is_codec(codec: object) -> bool:
    if "faust.serializers.codecs" not in sys.modules:
        return False
    from faust.serializers.codecs import Codec

    return isinstance(codec, Codec)


class FaustCodec:
    """One of Faust's codecs or a chain of them: a name such as "json|binary", or the object itself."""

    def __init__(self, codec: Any) -> None:
        from faust.serializers import codecs

        allowed = {name: type(codecs.get_codec(name)) for name in ALLOWED_CODECS}
        if isinstance(codec, str):
            safe = all(name in allowed for name in codec.split("|"))
        else:
            safe = all(type(node) in allowed.values() for node in codec.nodes)
        if not safe:
            raise DefinitionError(
                f"the Faust codec {codec!r} is not allowed; use {', '.join(ALLOWED_CODECS)}, or a chain"
            )
        self._json = allowed["json"]
        self._nodes = (
            [codecs.get_codec(name) for name in codec.split("|")] if isinstance(codec, str) else codec.nodes
        )

    def encode(self, value: Any) -> bytes:
        data = value.to_representation() if is_record(type(value)) else value
        for node in self._nodes:
            data = _dump_json(data) if type(node) is self._json else node._dumps(data)
        return bytes(data)

    def decode(self, data: bytes) -> Any:
        for node in reversed(self._nodes):
            exact = type(node) is self._json and has_long_integer(data)
            data = decode_json(data) if exact else node._loads(data)
        return data


def _dump_json(value: Any) -> bytes:
    from faust.utils import json

    from streamproc.connectors.values.writing import encode_like  # Which imports this module.

    return bytes(json.dumps(value, json_dumps=encode_like))


def record_fields(record: Any) -> dict[str, Any]:
    """A Record's fields as a TypedDict would annotate them, for pydantic to check."""
    from pydantic import Field

    fields: dict[str, Any] = {}
    for name, descriptor in record._options.descriptors.items():
        declared = Any if descriptor.tag else descriptor.type
        # Faust reads null as "use the default".
        nullable = declared if descriptor.required else Optional[declared]  # noqa: UP045
        names = Field(validation_alias=descriptor.input_name, serialization_alias=descriptor.output_name)
        field = Annotated[nullable, names]  # type: ignore[valid-type]
        fields[name] = field if descriptor.required else NotRequired[field]
    return fields


def named_subclass(record: Any, data: object) -> Any:
    """The subclass that the payload names, if the program has defined it and lets payloads choose it."""
    from faust.models.base import registry

    mark = data.get("__faust") if isinstance(data, dict) else None
    name = mark.get("ns") if isinstance(mark, dict) else None
    named = registry.get(name) if isinstance(name, str) else None
    if named is None or named is record or not issubclass(named, record):
        return None
    return named if named._options.polymorphic_fields or named._options.allow_blessed_key else None
