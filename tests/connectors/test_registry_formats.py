"""A value keeps its meaning in Avro, Protobuf and JSON Schema."""

import io
import time as clock
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import fastavro
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from pydantic import BaseModel, Field

from localservices.ports import free_port
from streamproc import CodecUnavailable, ItemError, SchemaRegistry, Topology
from streamproc.connectors.typed import decoder
from streamproc.testing import Driver
from tests.connectors.registry_stub import registry_stub


@pytest.fixture(scope="module")
def stub():
    with registry_stub() as made:
        yield made


@pytest.fixture(scope="module")
def registry(stub):
    return SchemaRegistry(stub[0])


def record(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": n, "type": t} for n, t in fields.items()]}


def logical(name, kind="long", **more):
    return {"type": kind, "logicalType": name, **more}


ENTRY = {
    **record(
        "Entry",
        event=["null", record("Deposit", cents="long"), record("Withdrawal", cents="long")],
        earlier={"type": "array", "items": ["Deposit", "Withdrawal", record("Note", text="string")]},
    ),
    "namespace": "bank",
}
WITHDRAWAL = {"event": ("bank.Withdrawal", {"cents": 5}), "earlier": [("bank.Withdrawal", {"cents": 1})]}
MONEY = logical("decimal", "bytes", precision=30, scale=2)


@dataclass
class Deposit:
    cents: int


@dataclass
class Withdrawal:
    cents: int


class Entry(BaseModel):
    what: Deposit | Withdrawal | None = Field(alias="event")
    earlier: list[Deposit | Withdrawal]


def branches(data, schema=ENTRY):
    return fastavro.schemaless_reader(io.BytesIO(data[5:]), schema, None, return_record_name=True)


def through(steps, codec, value, written_as=None):
    """The value that comes out of a node for each step."""
    app = Topology("t")
    stream = app.topic("in", codec=codec)
    for number, step in enumerate(steps):
        stream = stream.transform(f"n{number}", step)
    stream.to_topic("out", codec=written_as or codec)
    with Driver(app) as driver:
        driver.send("in", value)
        (out,) = driver.read("out")
    return out.value


def same(value):
    return value


def same_entry(entry: Entry):
    return entry


@pytest.mark.parametrize(
    "event", [Withdrawal(5), ("Withdrawal", {"cents": 5}), {"cents": 5, "-type": "bank.Withdrawal"}]
)
def test_a_value_can_name_its_branch_of_a_union(registry, event):
    data = registry.avro(ENTRY).for_topic("t", False).encode({"event": event, "earlier": [Withdrawal(1)]})
    assert branches(data) == WITHDRAWAL


@pytest.mark.parametrize("steps", [[same], [same, same], [same_entry], [same, same_entry]])
def test_a_branch_is_written_as_it_was_read(registry, steps):
    codec = registry.avro(ENTRY)
    value = through(steps, codec, WITHDRAWAL)
    assert branches(codec.for_topic("t", False).encode(value)) == WITHDRAWAL


@pytest.mark.parametrize("reader", [ENTRY, None])
def test_only_a_record_that_has_a_twin_carries_its_name(registry, reader):
    data = (
        registry.avro(ENTRY).for_topic("t", False).encode({"event": Deposit(1), "earlier": [{"text": "a"}]})
    )
    assert registry.avro(reader).for_topic("t", False).decode(data) == {
        "event": {"cents": 1, "-type": "bank.Deposit"},
        "earlier": [{"text": "a"}],
    }


@pytest.mark.parametrize(
    ("kind", "value", "field", "problem"),
    [
        (ENTRY, {"event": None, "earlier": [{"cents": 1}]}, "a.earlier.0", "bank.Deposit or bank.Withdrawal"),
        (ENTRY, {"event": {"cents": 1, "-type": "Fee"}, "earlier": []}, "a.event", "Fee"),
        (["null", record("B", b="long")], {"b": "x"}, "a.b", "long"),
        ("int", 2**31, "a", "int"),
        ("long", 1.5, "a", "long"),
        ("boolean", "false", "a", "boolean"),
        (MONEY, Decimal("0.001"), "a", "decimal"),
        (logical("timestamp-millis"), "soon", "a", "timestamp-millis"),
    ],
)
def test_what_avro_cannot_keep_fails_and_names_the_field(registry, kind, value, field, problem):
    with pytest.raises(ItemError, match=f'field "{field}".*{problem}') as raised:
        registry.avro(record("R", a=kind)).for_topic("t", False).encode({"a": value})
    assert raised.value.field == field


@pytest.mark.parametrize("optional", [False, True])
def test_logical_types_cross_a_node_untyped_and_are_written_back(registry, optional):
    kinds = {
        "at": (logical("timestamp-micros"), datetime(2024, 1, 1, 0, 0, 0, 1, UTC)),
        "local": (logical("local-timestamp-millis"), datetime(2024, 1, 1, 12)),
        "day": (logical("date", "int"), date(2024, 2, 29)),
        "hour": (logical("time-millis", "int"), time(1, 2, 3, 12000)),
        "sum": (MONEY, Decimal("1234567890123456789012345678.90")),
        "id": (logical("uuid", "string"), UUID(int=7)),
        "count": ("long", 2**63 - 1),
    }
    schema = record("R", **{name: ["null", kind] if optional else kind for name, (kind, _) in kinds.items()})
    value = {name: each for name, (_, each) in kinds.items()}
    assert through([same, same], registry.avro(schema), value) == value


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (["double", "long"], 2**60 + 1),
        (["float", "double"], 0.1),
        (["long", "boolean"], True),
        ([logical("date", "int"), "string"], "2024-02-29"),
        ([logical("date", "int"), logical("timestamp-millis")], datetime(2024, 1, 1, 12, tzinfo=UTC)),
        ([record("Wide", a="long", b=["null", "long"]), record("Narrow", a="long")], {"a": 1}),
        (
            ["null", {"type": "enum", "name": "E", "symbols": ["A"]}, {"type": "map", "values": "E"}],
            {"k": "A"},
        ),
        (["null", {"type": "array", "items": "string"}], ["a", "b"]),
    ],
)
def test_a_union_takes_the_branch_that_keeps_the_value(registry, kind, value):
    codec = registry.avro(record("R", a=kind)).for_topic("t", False)
    assert repr(codec.decode(codec.encode({"a": value}))) == repr({"a": value})


def test_a_time_without_a_zone_is_utc_on_any_host(registry, monkeypatch):
    codec = registry.avro(record("R", at=logical("timestamp-millis"))).for_topic("t", False)
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "Asia/Tokyo")
            clock.tzset()
            data = codec.encode({"at": datetime(2024, 1, 1)})
    finally:
        clock.tzset()
    assert codec.decode(data) == {"at": datetime(2024, 1, 1, tzinfo=UTC)}


def test_json_schema_keeps_long_numbers(registry):
    codec = registry.json_schema({"title": "R", "type": "array"}).for_topic("t", False)
    data = codec.encode([2**70])
    assert repr(codec.decode(data)) == repr([2**70])
    assert decoder(codec, list[Decimal])(data[:5] + b"[0.1234567890123456789]") == [
        Decimal("0.1234567890123456789")
    ]


def messages(*names):
    file = descriptor_pb2.FileDescriptorProto(name="shop.proto", package="shop", syntax="proto3")
    for name in names:
        file.message_type.add(name=name).field.add(name="cents", number=1, type=3, label=1)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(f"shop.{name}")) for name in names]


Payment, Refund = messages("Payment", "Refund")


def written(registry, kind):
    return registry.protobuf(kind).for_topic("t", False).encode(kind(cents=5))


@pytest.mark.parametrize("refund", [Refund, *messages("Refund")])
def test_another_protobuf_message_is_refused(registry, refund):
    with pytest.raises(ItemError, match="is a Refund, and this codec reads Payment"):
        registry.protobuf(Payment).for_topic("t", False).decode(written(registry, refund))


def test_a_message_is_known_wherever_its_writers_schema_has_it(registry):
    _, moved = messages("Refund", "Payment")
    assert registry.protobuf(Payment).for_topic("t", False).decode(written(registry, moved)).cents == 5


def test_a_schema_may_come_as_text(stub, registry):
    stub[1].append("""
        // message Old {
        enum Kind { A = 0; }
        message Refund { option (note) = "message X {"; message Payment { int64 cents = 1; } }
        message Payment { oneof sum { int64 cents = 1; } }
    """)
    prefix, decode = b"\0" + len(stub[1]).to_bytes(4), registry.protobuf(Payment).for_topic("t", False).decode
    assert decode(prefix + b"\2\2\x08\5") == decode(prefix + b"\4\0\0\x08\5") == Payment(cents=5)
    with pytest.raises(ItemError, match="is a Refund"):
        decode(prefix + b"\0\x08\5")


def test_without_the_registry_the_classs_own_file_tells_the_messages(registry):
    decode = SchemaRegistry(f"http://127.0.0.1:{free_port()}").protobuf(Payment).for_topic("t", False).decode
    assert decode(written(registry, Payment)) == Payment(cents=5)
    with pytest.raises(ItemError, match="is a Refund"):
        decode(written(registry, Refund))
    with pytest.raises(CodecUnavailable):
        decode(written(registry, messages("A", "B", "Payment")[2]))
