"""Against a real registry, with confluent-kafka's own serializers as the neighbours."""

import json
import urllib.request
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from streamproc import Topology
from streamproc.connectors.registry import SchemaRegistry
from streamproc.model.errors import CodecUnavailable
from streamproc.testing import Driver
from tests.neighbours.apicurio import Apicurio
from tests.support.waiting import wait_until

ID = {"name": "id", "type": "long"}
AVRO = {"type": "record", "name": "Order", "fields": [ID]}
JSON_SCHEMA = {"title": "Order", "type": "object", "properties": {"id": {"type": "integer"}}}

H24 = """
from streamproc import SchemaRegistry, Topology

def build(params):
    name = params["name"]
    avro = SchemaRegistry(params["url"], config={"timeout": 1}).avro(params["schema"])
    app = Topology(name, on_item_failure="dead_letter")
    app.topic(f"{name}-in", codec=avro).transform("read", lambda order: order).to_topic(f"{name}-json")
    app.topic(f"{name}-plain").transform("write", lambda order: order).to_topic(f"{name}-avro", codec=avro)
    return app
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    made = Apicurio(tmp_path_factory.mktemp("registry"))
    try:
        made.start()
        yield made
    finally:
        made.kill()


@pytest.fixture
def client(server):
    return SchemaRegistryClient({"url": server.url})


def values_of(topic):
    return SerializationContext(topic, MessageField.VALUE)


def message_class():
    file = descriptor_pb2.FileDescriptorProto(name="order.proto", package="shop", syntax="proto3")
    field = descriptor_pb2.FieldDescriptorProto
    file.message_type.add(name="Order").field.add(
        name="id", number=1, type=field.TYPE_INT32, label=field.LABEL_OPTIONAL
    )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Order"))


Message = message_class()


@dataclass
class Order:
    id: int


def test_h24_with_the_registry_down_only_the_corrupt_records_are_dead_lettered(site, server, client):
    source = site.topics.create(site.topic("in"))
    serialize = AvroSerializer(client, json.dumps(AVRO))
    good = [serialize({"id": n}, values_of(source)) for n in range(50)]
    corrupt = [b"not avro", good[0][:5] + b"\xff", b"\0\0\x0f\0\0\x02", b"\0\xff\0\0\0\x02"]
    records = [*good[:25], *corrupt, *good[25:]]
    site.topics.produce_raw(source, [{"value": value, "key": str(n)} for n, value in enumerate(records)])
    site.topics.produce(site.topics.create(site.topic("plain")), [{"id": n} for n in range(50)], key=str)

    def waiting():
        return {name: node["waiting_retry"] for name, node in site.status().items()}

    server.freeze()
    try:
        worker = site.start(site.write(H24), params={"url": server.url, "schema": json.dumps(AVRO)})
        worker.wait_for_log("the items that need it will wait")
        wait_until(lambda: min(waiting().values()) > 0, 90, "both nodes to wait")
        assert {m.value() for m in site.topics.read(f"{site.name}.read.dlq")} <= set(corrupt)
        assert not site.topics.read(site.topic("json"))
        worker.kill()
    finally:
        server.thaw()
    counts = site.finish(site.folder / "topology.py", params={"url": server.url, "schema": json.dumps(AVRO)})

    assert sorted(each["id"] for each in site.topics.values(site.topic("json"))) == list(range(50))
    assert sorted(m.value() for m in site.topics.read(f"{site.name}.read.dlq")) == sorted(corrupt)
    deserialize, written = AvroDeserializer(client), site.topics.read(site.topic("avro"))
    assert sorted(deserialize(m.value(), values_of(m.topic()))["id"] for m in written) == list(range(50))
    assert counts["write"]["dead_lettered"] == 0


def test_a_codec_works_again_once_the_registry_is_back(server, unique):
    codec = SchemaRegistry(server.url, config={"timeout": 1}).avro(AVRO).for_topic(unique, False)

    def encoded():
        try:
            return codec.encode({"id": 1})
        except CodecUnavailable:
            return None

    server.freeze()
    try:
        assert encoded() is None
    finally:
        server.thaw()
    assert wait_until(encoded)


@pytest.mark.parametrize("kind", ["avro", "json_schema", "protobuf"])
def test_each_format_is_wire_compatible_both_ways(server, client, unique, kind):
    schema, serialize, deserialize, make = {
        "avro": (AVRO, AvroSerializer(client, json.dumps(AVRO)), AvroDeserializer(client), dict),
        "json_schema": (
            JSON_SCHEMA,
            JSONSerializer(json.dumps(JSON_SCHEMA), client),
            JSONDeserializer(None, schema_registry_client=client),
            dict,
        ),
        "protobuf": (Message, ProtobufSerializer(Message, client), ProtobufDeserializer(Message), Message),
    }[kind]
    codec = getattr(SchemaRegistry(server.url), kind)(schema)
    assert codec.for_topic(unique, False).decode(serialize(make(id=7), values_of(unique))) == make(id=7)
    for value in ({"id": 8}, Order(8), make(id=8)):
        data = codec.for_topic(f"{unique}-out", False).encode(value)
        assert deserialize(data, values_of(f"{unique}-out")) == make(id=8)
    assert f"{unique}-out-value" in client.get_subjects()
    with pytest.raises(Exception, match=r"integer|seven") as raised:
        codec.for_topic(unique, False).encode({"id": "seven"})
    assert not isinstance(raised.value, CodecUnavailable)


def test_protobuf_messages_are_typed_inputs_and_cross_nodes(server, unique):
    def double(order: Message) -> Message:
        return Message(id=order.id * 2)

    codec = SchemaRegistry(server.url).protobuf(Message)
    app = Topology("t")
    first = app.topic(unique, codec=codec).transform("first", double)
    first.transform("second", double).to_topic(f"{unique}-out", codec=codec)
    with Driver(app) as driver:
        driver.send(unique, Message(id=3), Message())
        assert [record.value.id for record in driver.read(f"{unique}-out")] == [12, 0]


def test_avro_fills_in_the_readers_defaults_and_keeps_logical_types(server, unique):
    extra = [
        {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "sum", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}},
    ]
    registry, value = SchemaRegistry(server.url), {"id": 1, "at": datetime(2024, 1, 1, tzinfo=UTC)}
    value["sum"] = Decimal("1.10")
    data = registry.avro({**AVRO, "fields": [ID, *extra]}).for_topic(unique, False).encode(value)
    reader = {**AVRO, "fields": [ID, {"name": "note", "type": "string", "default": "none"}]}
    assert registry.avro().for_topic(unique, False).decode(data) == value
    assert registry.avro(reader).for_topic(unique, False).decode(data) == {"id": 1, "note": "none"}


def test_a_refusal_that_would_hit_every_record_is_no_items_fault(server, unique):
    data = SchemaRegistry(server.url).avro(AVRO).for_topic(unique, False).encode({"id": 1})
    with pytest.raises(CodecUnavailable, match="404"):
        SchemaRegistry(f"{server.url}/wrong").avro().for_topic(unique, False).decode(data)
    with pytest.raises(CodecUnavailable, match=f'find the schema in subject "{unique}-key"'):
        SchemaRegistry(server.url, register=False).avro(AVRO).for_topic(unique, True).encode({"id": 1})

    body, kind = b'{"compatibility": "BACKWARD"}', {"Content-Type": "application/json"}
    urllib.request.urlopen(
        urllib.request.Request(f"{server.url}/config/{unique}-value", body, kind, method="PUT")
    )
    incompatible = {**AVRO, "fields": [ID, {"name": "required", "type": "string"}]}
    with pytest.raises(CodecUnavailable, match="409"):
        SchemaRegistry(server.url).avro(incompatible).for_topic(unique, False).encode(
            {"id": 1, "required": "given"}
        )
