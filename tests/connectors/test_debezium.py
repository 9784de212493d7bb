from base64 import b64encode
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import pytest

from streamproc import DefinitionError, ItemError, Record, debezium
from streamproc.testing import Driver
from tests.support.driving import one_node, outcomes

TIME, DATA, CONNECT = "io.debezium.time.", "io.debezium.data.", "org.apache.kafka.connect.data."
LONG = b64encode((10**40 + 1).to_bytes(17)).decode()


def named(name, kind="int64", **parameters):
    return {"type": kind, "name": name, "parameters": parameters}


ENCODINGS = [
    ("Decimal(2)", named(CONNECT + "Decimal", "bytes", scale="2"), "MDk=", Decimal("123.45")),
    ("Decimal(2)", named(CONNECT + "Decimal", "bytes", scale="2"), "/w==", Decimal("-0.01")),
    ("Decimal(2)", named(CONNECT + "Decimal", "bytes", scale="2"), 1.25, Decimal("1.25")),
    ("Decimal(40)", named(CONNECT + "Decimal", "bytes", scale="40"), LONG, Decimal(f"1.{'0' * 39}1")),
    (
        "VariableScaleDecimal",
        named(DATA + "VariableScaleDecimal", "struct"),
        {"scale": 3, "value": "MDk="},
        Decimal("12.345"),
    ),
    ("Date", named(TIME + "Date"), -1, date(1969, 12, 31)),
    ("Date", named(CONNECT + "Date"), 17702, date(2018, 6, 20)),
    ("Time", named(TIME + "Time"), 3_600_001, time(1, 0, 0, 1000)),
    ("MicroTime", named(TIME + "MicroTime"), 86_400_000_000, "24:00:00"),
    ("MicroTime", named(TIME + "MicroTime"), -1_500_000, "-00:00:01.5"),
    ("NanoTime", named(TIME + "NanoTime"), 1, "00:00:00.000000001"),
    ("Timestamp", named(CONNECT + "Timestamp"), -1, datetime(1969, 12, 31, 23, 59, 59, 999000)),
    (
        "MicroTimestamp",
        named(TIME + "MicroTimestamp"),
        1529507596945104,
        datetime(2018, 6, 20, 15, 13, 16, 945104),
    ),
    ("MicroTimestamp", named(TIME + "MicroTimestamp"), 9223372036825200000, "infinity"),
    ("NanoTimestamp", named(TIME + "NanoTimestamp"), 1_000_000_001, "1970-01-01T00:00:01.000000001"),
    (
        "ZonedTimestamp",
        named(TIME + "ZonedTimestamp"),
        "2018-06-20T13:13:16Z",
        datetime(2018, 6, 20, 13, 13, 16, 0, UTC),
    ),
    ("ZonedTime", named(TIME + "ZonedTime"), "13:13:16Z", time(13, 13, 16, 0, UTC)),
    ("MicroDuration", named(TIME + "MicroDuration"), 5, timedelta(microseconds=5)),
    ("Json", named(DATA + "Json", "string"), '{"a": [1]}', {"a": [1]}),
    ("Uuid", named(DATA + "Uuid", "string"), str(UUID(int=5)), UUID(int=5)),
    ("Bits(10)", named(DATA + "Bits", "bytes", length="10"), "AQE=", "0100000001"),
    ("Bytes", {"type": "bytes"}, "AP8=", "\\x00ff"),
    ("Date[]", {"type": "array", "items": named(TIME + "Date")}, [0, None], [date(1970, 1, 1), None]),
    ("Date", named(TIME + "Date"), None, None),
]


def with_schema(payload, **columns):
    fields = [{"field": name, **schema} for name, schema in columns.items()]
    after = {"field": "after", "type": "struct", "fields": fields}
    return {
        "schema": {"type": "struct", "fields": [after] if "op" in payload else fields},
        "payload": payload,
    }


def test_each_encoding_is_decoded_by_its_schema_or_by_its_name():
    by_schema = debezium()
    for name, schema, encoded, expected in ENCODINGS:
        change = {"op": "c", "after": {"c": encoded, "other": "MDk="}}
        for step, event in (by_schema, with_schema(change, c=schema)), (debezium(types={"c": name}), change):
            assert repr(step(Record(event, key=None)).value) == repr({"c": expected, "other": "MDk="})


@pytest.mark.parametrize(
    ("name", "encoded"),
    [("Decimal(2)", "1.25"), ("Decimal(2)", 1234567890123456.8), ("Date", 10**8), ("Date", "x"), ("Json", 1)],
)
def test_a_value_that_is_not_as_declared_fails_and_names_its_column(name, encoded):
    with pytest.raises(ItemError, match='column "c" cannot be decoded'):
        debezium(types={"c": name})(Record({"op": "c", "after": {"c": encoded}}, key=None))


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ('{"id": 7}', 7),
        ({"id": 7}, 7),
        ("plain", "plain"),
        (with_schema({"day": 0}, day=named(TIME + "Date")), date(1970, 1, 1)),
        ({"b": 1, "a": "x"}, {"a": "x", "b": 1}),
        ('{"schema": null, "payload": {"b": 1, "a": "x"}}', '{"a":"x","b":1}'),
    ],
)
def test_a_row_its_delete_and_its_tombstone_get_one_key(key, expected):
    events = [{"op": "c", "after": {}}, {"op": "d", "after": None}, None, {"schema": None, "payload": None}]
    assert [debezium()(Record(event, key=key)).key for event in events] == [expected] * 4


@pytest.mark.parametrize("on_truncate", ["fail", "skip"])
def test_events_become_rows_and_tombstones(on_truncate):
    with Driver(one_node(debezium(on_truncate=on_truncate), on_item_failure="dead_letter")) as driver:
        driver.send(
            "in",
            {"op": "r", "before": None, "after": {"id": 7, "text": "long"}},
            {"op": "u", "after": {"id": 7, "text": "__debezium_unavailable_value"}},
            {"op": "d", "before": {"id": 7}, "after": None},
            Record(None),
            key='{"id":7}',
        )
        driver.send("in", {"op": "m", "message": {}}, {"op": "d"}, {"id": 7}, {"op": "t", "source": {}})
        changes = [(each.key, each.value) for each in driver.read("out")]
        assert changes == [("7", {"id": 7, "text": "long"}), ("7", {"id": 7}), ("7", None), ("7", None)]
        fails = on_truncate == "fail"
        assert outcomes(driver) == {"processed": 4, "filtered": 2 - fails, "dead_lettered": 2 + fails}


@pytest.mark.parametrize("options", [{"types": {"c": "Decimal"}}, {"types": ["Date"]}, {"on_truncate": "no"}])
def test_bad_options_are_refused(options):
    with pytest.raises(DefinitionError):
        debezium(**options)
