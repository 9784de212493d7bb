"""confluent-kafka's registry client, made to tell an outage from a bad record."""

import io
import logging
import math
import re
import time
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any, Final, NamedTuple

import orjson
from confluent_kafka.schema_registry import SchemaRegistryClient, topic_subject_name_strategy
from confluent_kafka.schema_registry.error import SchemaRegistryError
from confluent_kafka.schema_registry.serde import SchemaId
from confluent_kafka.serialization import MessageField, SerializationContext

from streamproc.connectors import registry_messages
from streamproc.connectors.values.avro import AvroSchema
from streamproc.connectors.values.numbers import decode_json
from streamproc.connectors.values.writing import encode_json
from streamproc.model.errors import CodecUnavailable, DefinitionError, ItemError, describe

log = logging.getLogger("streamproc.registry")

# By itself the client has no time limit, and sleeps between tries in the thread that runs the node's items.
_DEFAULTS: Final = {"timeout": 5, "max.retries": 0}
_REST_SECONDS: Final = 0.5
_LOG_SECONDS: Final = 60
_ASK_AGAIN_SECONDS: Final = 60
_SCHEMA_NOT_FOUND: Final = 40403
_USER_INFO: Final = re.compile(r"(^|,|//)[^/,]*@")


class Serdes(NamedTuple):
    encode: Callable[[Any], bytes]
    decode: Callable[[bytes], Any]


def _schema_id(data: bytes) -> int:
    return int.from_bytes(data[1:5])


class Client(SchemaRegistryClient):
    """Only "no such schema id" is a record's fault. Any other refusal would hit every record alike."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self._location = _USER_INFO.sub(r"\1", str(config["url"]))
        try:
            super().__init__({**_DEFAULTS, **config})
        except (ValueError, TypeError, OSError) as error:
            reason = f"{self._location} is no URL" if "Invalid url" in str(error) else str(error)
            raise DefinitionError(f"the schema registry's settings cannot be used: {reason}") from None
        # Thousands of items may be waiting for one answer, and they must not all ask.
        self._resting: dict[str, tuple[float, str]] = {}
        self._log_at = 0.0
        # By schema id: until when it holds, and the schema's messages or why they are unknown.
        self._messages: dict[int, tuple[float, registry_messages.Names | str]] = {}

    def serdes(self, kind: str, schema: Any, topic: str, is_key: bool, register: bool) -> Serdes:
        reading = {"subject.name.strategy": topic_subject_name_strategy}
        writing = {**reading, "auto.register.schemas": register}
        context = SerializationContext(topic, MessageField.KEY if is_key else MessageField.VALUE)
        make = {"avro": self._avro, "json": self._json, "protobuf": self._protobuf}[kind]
        return make(schema, reading, writing, context)

    def _avro(self, schema: str | None, reading: Any, writing: Any, context: SerializationContext) -> Serdes:
        from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer

        serialize = AvroSerializer(self, schema, conf=writing)
        plain = AvroDeserializer(self, schema, conf=reading)
        with_names = AvroDeserializer(self, schema, return_record_name=True, conf=reading)
        own = AvroSchema(plain._reader_schema) if schema else None

        @lru_cache(maxsize=1000)
        def writers(schema_id: int) -> AvroSchema:
            subject = topic_subject_name_strategy(context, None)
            return AvroSchema(plain._get_parsed_schema(self.get_schema(schema_id, subject)))

        def encode(value: Any) -> Any:
            assert own
            return serialize(own.fitted(value), context)

        def decode(data: bytes) -> Any:
            read_as = own or writers(_schema_id(data))
            return read_as.marked(with_names(data, context)) if read_as.alike else plain(data, context)

        return Serdes(encode, decode)

    def _json(self, schema: str | None, reading: Any, writing: Any, context: SerializationContext) -> Serdes:
        from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
        from jsonschema.validators import validator_for  # type: ignore[import-untyped]

        if schema is not None:
            validator_for(parsed := orjson.loads(schema)).check_schema(parsed)
        serialize = JSONSerializer(schema, self, conf=writing, json_encode=encode_json)
        deserialize = JSONDeserializer(schema, None, self, reading, json_decode=decode_json)
        return Serdes(partial(serialize, ctx=context), partial(deserialize, ctx=context))

    def _protobuf(self, message: Any, reading: Any, writing: Any, context: SerializationContext) -> Serdes:
        from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer

        serialize = ProtobufSerializer(message, self, writing)
        deserialize = ProtobufDeserializer(message, reading)  # Which takes any message for this one.
        own, wanted = registry_messages.own_names(message), message.DESCRIPTOR.name

        def decode(data: bytes) -> Any:
            prefix = SchemaId("PROTOBUF")
            prefix.from_bytes(io.BytesIO(data))
            place = tuple(prefix.message_indexes or ())
            try:
                names = self._message_names(_schema_id(data)) or own
            except CodecUnavailable:
                if place not in own:
                    raise
                names = own
            if (name := names.get(place, "message that its schema lacks")) != wanted:
                raise ItemError(f"the record is a {name}, and this codec reads {wanted}", code="unreadable")
            return deserialize(data, context)

        return Serdes(partial(serialize, ctx=context), decode)

    def _message_names(self, schema_id: int) -> registry_messages.Names:
        """Empty if the registry has no such schema. Reading goes on in an outage, so it seldom asks then."""
        until, known = self._messages.get(schema_id, (0.0, {}))
        if time.monotonic() >= until:
            try:
                text = self.get_schema(schema_id, fmt="serialized").schema_str
                until, known = math.inf, registry_messages.names_in(text)
            except ItemError:
                until, known = time.monotonic() + _ASK_AGAIN_SECONDS, {}
            except CodecUnavailable as error:
                until, known = time.monotonic() + _ASK_AGAIN_SECONDS, str(error)
            if len(self._messages) >= 1000:
                self._messages = {}
            self._messages[schema_id] = until, known
        if isinstance(known, str):
            raise CodecUnavailable(known)
        return known

    def get_schema(self, schema_id: int, *arguments: Any, **options: Any) -> Any:
        call = partial(super().get_schema, schema_id, *arguments, **options)
        return self._guarded(f"read schema {schema_id}", call, by_record=True)

    def get_version(self, subject_name: str, *arguments: Any, **options: Any) -> Any:
        call = partial(super().get_version, subject_name, *arguments, **options)
        return self._guarded(f'read subject "{subject_name}"', call)

    def lookup_schema(self, subject_name: str, *arguments: Any, **options: Any) -> Any:
        call = partial(super().lookup_schema, subject_name, *arguments, **options)
        return self._guarded(f'find the schema in subject "{subject_name}"', call)

    def register_schema_full_response(self, subject_name: str, *arguments: Any, **options: Any) -> Any:
        call = partial(super().register_schema_full_response, subject_name, *arguments, **options)
        return self._guarded(f'register the schema in subject "{subject_name}"', call)

    def _guarded(self, doing: str, call: Callable[[], Any], *, by_record: bool = False) -> Any:
        if (rest := self._resting.get(doing)) and time.monotonic() < rest[0]:
            raise CodecUnavailable(rest[1])
        try:
            answer = call()
        except Exception as error:
            if by_record and isinstance(error, SchemaRegistryError) and error.error_code == _SCHEMA_NOT_FOUND:
                raise ItemError(
                    f"cannot {doing}: the registry has none of that id", code="unreadable"
                ) from None
            raise self._outage(doing, error) from None
        if rest and self._resting.pop(doing, None):
            log.info("could %s at %s, so items go on", doing, self._location)
        return answer

    def _outage(self, doing: str, error: Exception) -> CodecUnavailable:
        now = time.monotonic()
        reason = f"cannot {doing} at the schema registry {self._location}: {describe(error):.500}"
        fresh = {key: rest for key, rest in list(self._resting.items()) if now - rest[0] < _LOG_SECONDS}
        self._resting = {**fresh, doing: (now + _REST_SECONDS, reason)}
        if now >= self._log_at:
            self._log_at = now + _LOG_SECONDS
            log.warning("%s; the items that need it will wait", reason)
        return CodecUnavailable(reason)
