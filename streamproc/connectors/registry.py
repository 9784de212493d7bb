"""Avro, Protobuf and JSON Schema, in the wire format of Confluent's Schema Registry."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Final, Literal, Self

import orjson

from streamproc.connectors import registry_messages
from streamproc.connectors.values.numbers import decode_json
from streamproc.connectors.values.writing import encode_json
from streamproc.model.errors import DefinitionError, ItemError, describe

if TYPE_CHECKING:
    from streamproc.connectors.registry_client import Client, Serdes

Format = Literal["avro", "protobuf", "json"]

_PREFIX_BYTES: Final = 5  # A zero, then the schema's id.


class SchemaRegistry:
    """Makes codecs. Nothing connects until the first record, and while the registry is down, items wait.

    `config` goes to confluent-kafka's client. With `register=False`, writing needs the schema to be there.
    """

    def __init__(self, url: str, *, config: Mapping[str, Any] | None = None, register: bool = True) -> None:
        self._config = {**(config or {}), "url": url}
        self._register = register

    def avro(self, schema: str | Mapping[str, Any] | None = None) -> "RegistryCodec":
        """Without a schema it can only read, and gives each record as its writer's schema has it."""
        return RegistryCodec(self, "avro", _as_text(schema), lambda value: value)

    def json_schema(self, schema: str | Mapping[str, Any] | None = None) -> "RegistryCodec":
        """Without a schema it can only read, and checks each record against its writer's schema."""
        return RegistryCodec(self, "json", _as_text(schema), lambda value: decode_json(encode_json(value)))

    def protobuf(self, message: type) -> "RegistryCodec":
        """`message` is a class that protoc has generated."""
        if not registry_messages.is_message(message):
            raise DefinitionError(f"protobuf takes a generated message class, not {message!r}")

        def prepare(value: Any) -> Any:
            plain = value if isinstance(value, message) else decode_json(encode_json(value))
            return registry_messages.to_message(message, plain, lenient=False)

        return RegistryCodec(self, "protobuf", message, prepare)

    @cached_property
    def _client(self) -> "Client":
        from streamproc.connectors.registry_client import Client

        return Client(self._config)


@dataclass(frozen=True)
class RegistryCodec:
    """Its subject is the topic's name plus "-value" or "-key"."""

    registry: SchemaRegistry
    format: Format
    schema: Any
    prepare: Callable[[Any], Any]
    serdes: "Serdes | None" = None  # Once it has a topic.

    @property
    def format_name(self) -> str:
        return f"registry:{self.format}"

    @property
    def can_encode(self) -> bool:
        return self.schema is not None

    @property
    def keeps_digits(self) -> bool:
        return self.format == "avro"

    def json_of(self, data: bytes) -> bytes | None:
        """The text of a record that is JSON inside."""
        return data[_PREFIX_BYTES:] if self.format == "json" else None

    def for_topic(self, topic: str, is_key: bool) -> Self:
        try:
            client, register = self.registry._client, self.registry._register
            return replace(self, serdes=client.serdes(self.format, self.schema, topic, is_key, register))
        except ImportError as error:
            raise DefinitionError(
                f'a registry\'s codecs need {error.name}; install streamproc with its "registry" extra'
            ) from None
        except DefinitionError:
            raise
        except Exception as error:  # Each format's parser has errors of its own.
            raise DefinitionError(f'the schema for topic "{topic}" is not valid: {describe(error)}') from None

    def encode(self, value: Any) -> bytes:
        assert self.serdes
        return self.serdes.encode(self.prepare(value))

    def decode(self, data: bytes) -> Any:
        assert self.serdes
        # To an impossible id, a registry answers as if its address were wrong, and the item would wait.
        if len(data) < _PREFIX_BYTES or data[0] or int.from_bytes(data[1:_PREFIX_BYTES], signed=True) <= 0:
            raise ItemError("the record does not begin with a schema registry's prefix", code="unreadable")
        return self.serdes.decode(data)


def _as_text(schema: str | Mapping[str, Any] | None) -> str | None:
    if not isinstance(schema, str | Mapping | None):
        raise DefinitionError(f"a schema is JSON text or a mapping, not {schema!r}")
    return orjson.dumps(dict(schema)).decode() if isinstance(schema, Mapping) else schema
