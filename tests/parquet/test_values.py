"""A value reaches its column exactly, or its row fails alone."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any, Literal, NotRequired, Required, TypedDict
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pydantic import BaseModel, Field, NaiveDatetime, computed_field

from streamproc import DefinitionError, Files, Joined, Topology
from streamproc.connectors.codecs import JSON
from streamproc.connectors.parquet.cells import cell_of
from streamproc.connectors.parquet.flat_json import FlatJson
from streamproc.connectors.parquet.rows import Rows
from streamproc.connectors.parquet.schema import schema_of
from streamproc.testing import Driver
from tests.parquet.conftest import files_in, query
from tests.support.driving import values


class Colour(Enum):
    RED = "red"


@dataclass
class Line:
    sku: str
    price: Annotated[Decimal, Field(max_digits=10, decimal_places=2)]


@dataclass
class Order:
    id: int
    total: Decimal
    at: datetime
    local: NaiveDatetime
    day: date
    opens: time
    took: timedelta
    token: UUID
    colour: Colour
    size: Literal[1, 2]
    lines: list[Line]
    stock: dict[str, int]
    rest: dict[str, Any]
    ratio: float | None


ORDER = Order(
    2**63 - 1,
    Decimal("12345678901234567890.123456789012345678"),
    datetime(2024, 2, 29, 23, 59, 59, 999_999, timezone(timedelta(hours=2))),
    datetime(9999, 12, 31, 1, 2, 3, 4),
    date(1, 1, 1),
    time(0, 0, 0, 12_345),
    timedelta(days=-20_000, microseconds=1),
    UUID(int=7),
    Colour.RED,
    2,
    [Line("é", Decimal("0.10"))],
    {"a": 1},
    {"big": 10**30, "list": [None]},
    None,
)


def test_a_typed_value_is_the_same_in_duckdb_and_when_read_back(lake):
    def order(_) -> Order:
        return ORDER

    app = Topology("t")
    app.topic("in").transform("order", order).to_parquet("lake", lake)
    with Driver(app) as driver:
        driver.send("in", 0)
        driver.flush()
    columns = [name for name in vars(ORDER) if name not in ("took", "size", "rest")]
    plain = {"token": str(ORDER.token), "colour": "red", "lines": [{"sku": "é", "price": Decimal("0.10")}]}
    # An older pyarrow marks a time of day as UTC.
    selected = ", ".join(f'"{name}"' for name in columns).replace('"opens"', "opens::time")
    assert query(lake, selected, "") == [tuple((vars(ORDER) | plain)[name] for name in columns)]
    assert pq.read_table(files_in(lake)[0])["took"].to_pylist() == [ORDER.took]

    got = []

    def keep(order: Order):
        got.append(order)

    app = Topology("back")
    app.source("files", Files(f"{lake}/**/*.parquet")).deliver("keep", keep)
    Driver(app).close()
    assert got == [ORDER]


def test_models_typed_dicts_and_generic_classes_give_the_columns_that_their_json_has():
    class Model(BaseModel):
        user_id: int = Field(alias="userId")
        hidden: str = Field("", exclude=True)
        cost: Decimal | None = Field(None, max_digits=50, decimal_places=4)

        @computed_field
        def double(self) -> Annotated[int, pa.int16()]:
            return 2 * self.user_id

    class Loose(TypedDict):
        tags: set[str]
        note: NotRequired[str]

    assert [(each.name, str(each.type), each.nullable) for each in schema_of(Model)] == [
        ("userId", "int64", False),
        ("cost", "decimal256(50, 4)", True),
        ("double", "int16", False),
    ]
    assert [(each.name, each.nullable) for each in schema_of(Loose)] == [("tags", False), ("note", True)]
    with pytest.raises(DefinitionError, match='field "key" is Any'):
        schema_of(Joined[Line, Line])


def test_a_typed_dicts_keys_are_optional_as_written_when_annotations_are_text():
    class Strict(TypedDict):
        a: "int"
        b: "NotRequired[int]"

    class Loose(TypedDict, total=False):
        a: "Required[int]"
        b: "int"

    for cls in Strict, Loose:
        assert [each.nullable for each in schema_of(cls)] == [False, True]


@pytest.mark.parametrize(
    ("schema", "problem"),
    [
        ({"a": int | str}, 'field "a" is int | str'),
        ({}, "at least one field"),
        (pa.schema([("a", pa.int8()), ("a", pa.int8())]), "each name once"),
        ({"a": pa.float16()}, "which to_parquet does not write"),
        (int, "its columns are not known"),
    ],
)
def test_a_schema_that_cannot_be_checked_is_refused(schema, problem):
    with pytest.raises(DefinitionError) as raised:
        schema_of(schema)
    assert problem in str(raised.value)


UTC_US, MOMENT = pa.timestamp("us", "UTC"), datetime(2024, 1, 1, tzinfo=UTC)
POINT = pa.struct([pa.field("x", pa.int8(), nullable=False)])


@pytest.mark.parametrize(
    ("kind", "good", "stored", "bad"),
    [
        (pa.int64(), 1, 1, [1.5, True, "1", 2**63, 2.0**60, float("nan"), float("inf"), [1]]),
        (pa.uint8(), 255.0, 255, [256, -1]),
        (pa.float64(), 0.1, 0.1, [2**53 + 1, 10**400, True, "1.5", Decimal("0.10000000000000000001")]),
        (pa.float32(), 0.5, 0.5, [0.123456789012, 1e39, 2**24 + 1]),
        (pa.bool_(), True, True, [1, "true"]),
        (pa.string(), "a", "a", [1, b"a", "\ud800", {"a": 1}]),
        (pa.binary(2), b"ab", b"ab", [b"abc", 1]),
        (
            pa.decimal128(5, 2),
            "1.500",
            Decimal("1.5"),
            ["1.001", 1000, "NaN", "x", 1e-9, "1e999999999", True],
        ),
        (pa.date32(), "2024-01-01", MOMENT.date(), ["2024-01-01T10:00:00", MOMENT, 19_000, "2024-02-30"]),
        (
            UTC_US,
            "2024-01-01T01:00:00+01:00",
            MOMENT,
            ["2024-01-01T00:00:00", "2024-01-01T00:00:00.0000001Z", "2024-01-01", 1_700_000_000, ""],
        ),
        (pa.timestamp("us"), "2024-01-01 00:00", MOMENT.replace(tzinfo=None), ["2024-01-01T00:00:00Z"]),
        (pa.timestamp("ms", "UTC"), MOMENT, MOMENT, ["2024-01-01T00:00:00.0001Z"]),
        (pa.timestamp("ns", "UTC"), MOMENT, MOMENT, ["9999-01-01T00:00:00Z"]),
        (pa.time32("s"), "10:00", time(10), ["10:00:00.5", "10:00:00+01:00"]),
        (pa.duration("ms"), "PT1M0.5S", timedelta(seconds=60.5), [0.0001, "P1M", "P"]),
        (pa.list_(pa.int8()), [1, None], [1, None], [[1.5], "ab", {"a": 1}]),
        (POINT, {"x": 1}, {"x": 1}, [{"x": 1, "y": 2}, {}, [1]]),
        (pa.map_(pa.string(), pa.int8()), {"a": 1}, [("a", 1)], [{"a": 300}, {1: 1}, [["a", 1]]]),
    ],
    ids=lambda each: str(each) if isinstance(each, pa.DataType) else "",
)
def test_a_value_that_would_change_fails_alone(kind, good, stored, bad):
    rows = Rows(schema_of({"a": kind}))
    for value in bad:
        batch, errors = rows.batch([{"a": good}, {"a": value}, {}])
        assert list(errors) == [1], value
        assert (errors[1].code, errors[1].field[0]) == ("schema", "a")
        assert batch["a"].take([0, 2]).to_pylist() == [stored, None]


@pytest.mark.parametrize("nested", [False, True])
def test_a_null_for_a_list_of_fixed_size_is_read_back_or_fails_alone(lake, nested):
    kind, good = pa.list_(pa.int8(), 2), [1, 2]
    if nested:
        kind, good = pa.struct([pa.field("x", kind, nullable=False)]), {"x": good}
    app = Topology("t")
    app.topic("in").to_parquet("lake", lake, schema={"a": kind}, on_item_failure="skip")
    with Driver(app) as driver:
        driver.send("in", {"a": good}, {}, {"a": good})
        driver.flush()
        expected = [good, good] if driver.counts("lake")["skipped"] else [good, None, good]
    assert [pq.ParquetFile(path).read()["a"].to_pylist() for path in files_in(lake)] == [expected]


def test_the_error_hop_says_which_fields_did_not_fit_and_numbers_keep_their_digits(lake):
    app = Topology("t")
    schema = {"id": int, "sum": Decimal, "at": pa.timestamp("ns")}
    app.topic("in").to_parquet("lake", lake, schema=schema).errors().to_topic("out")
    with Driver(app) as driver:
        exact = b'{"id":1,"sum":1234567890.123456789012345678,"at":"2024-01-01T00:00:00.123456789"}'
        driver.send("in", {"id": "x", "sum": 1, "other": 2}, exact, {"sum": 1}, [1], b"null")
        driver.flush()
        assert [each["error_fields"] for each in values(driver)] == ["other; id", "id", "", ""]
        assert "a row needs named fields, and this is list" in values(driver)[2]["error_description"]
    assert query(lake, 'id, sum, "at"::text') == [
        (1, Decimal("1234567890.123456789012345678"), "2024-01-01 00:00:00.123456789")
    ]


@pytest.mark.parametrize("kind", [pa.int64(), pa.uint64(), pa.float64(), pa.list_(pa.float64())], ids=str)
def test_an_integer_past_64_bits_is_not_rounded_into_a_column(lake, kind):
    app = Topology("t")
    app.topic("in").to_parquet("lake", lake, schema={"a": kind}, on_item_failure="skip")
    numbers = [2**64 + 1, -(2**63) - 1, 1]
    with Driver(app) as driver:
        driver.send("in", *({"a": [each] if pa.types.is_list(kind) else each} for each in numbers))
        assert (driver.counts("lake")["processed"], driver.counts("lake")["skipped"]) == (1, 2)


CELLS = rb"""
    null true 0 -0 1 -1 300 01 1.0 1.5 1e2 0.1 -0.0 1e400 5e-324 0.30000000000000004 9007199254740993
    9223372036854775808 18446744073709551617 NaN Infinity -Inf 0x10 tru "" "1" "NaN" "true" "\u00e9\u0000"
    "\ud800" "\udc00" "\ud83d\ude00" "\x" [] [1] {} "2024-01-01" "2024-01-01T10:00:00" "2024-01-01T10Z"
    "2024-01-01T10:00:00.123456+02:00" "2024-01-01T10:00:00.1234567Z" "2024-02-30T10:00:00Z" 1,"a":2 1,"b":2
    "2024-01-01T24:00:00Z" "2024-01-01T23:59:60Z"
""".split()
RECORDS = [b'{"a":%s}' % cell for cell in (*CELLS, b'"\xff"', b'"\t"')] + [
    b"{}",
    b"null",
    b"[]",
    b" ",
    b"{}{}",
]


@pytest.mark.parametrize("nullable", [False, True])
@pytest.mark.parametrize(
    "kind",
    [pa.int64(), pa.uint8(), pa.float64(), pa.bool_(), pa.string(), UTC_US, pa.timestamp("us")],
    ids=str,
)
def test_the_fast_paths_give_what_the_check_of_each_value_does_or_nothing(kind, nullable):
    schema = pa.schema([pa.field("a", kind, nullable)])
    flat, taken, cell = FlatJson(schema), 0, cell_of(schema.field("a"), "a")
    assert FlatJson.suits(schema)
    for record in RECORDS:
        if (quick := flat.batch([record])) is not None:
            taken += 1
            value = JSON.decode(record)
            careful, errors = Rows(schema).batch([value])
            assert not errors and quick.equals(careful), record
            assert quick["a"].equals(pa.array([cell(value.get("a"))], kind)), record
    assert taken
    for split in [b"{}{}", b" "], [b'{}{"a":', b"null}"], [b'{}\n{"a"', b":null}"], [b'{}{"a":"}', b'{"}']:
        assert flat.batch(split) is None
