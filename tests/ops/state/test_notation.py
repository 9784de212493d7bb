"""Values, keys and items come back from a line as they were."""

import json
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from io import BytesIO
from typing import NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel

from streamproc.connectors.codecs import JSON, BytesCodec, TextCodec
from streamproc.ops.state.lines import Line, read_lines
from streamproc.ops.state.records import Spelling
from streamproc.ops.state.values import Values, value_fields
from streamproc.ops.text import json_line
from streamproc.windows.aggregation import Aggregation
from streamproc.windows.migration import VersionedCodec
from streamproc.windows.values import StateCodec


class Colour(Enum):
    RED = "red"


class Point(NamedTuple):
    x: int
    y: int


@dataclass(slots=True)
class Slim:
    at: date


class Model(BaseModel):
    amount: Decimal
    note: str = ""


CODEC = StateCodec([Colour, Point, Slim, Model])
VALUES = [
    *(
        None,
        1.0,
        -0.0,
        1e300,
        float("inf"),
        2**70,
        -(2**63),
        2**20_000,
        "\x1b\u2028",
        b"\xff",
        bytearray(b"a"),
    ),
    *([], [["list"]], ["v", 2, 1], (1, [2]), {1}, frozenset({(1, 2)}), deque([1], 5), {1: 2, (1,): 3}),
    *(Counter("aab"), OrderedDict(b=1, a=2), defaultdict(list, a=[1]), Decimal("1.50"), Fraction(1, 3), 1j),
    *(UUID(int=1), date(2025, 3, 1), time(1, 2), timedelta(1, 2, 3), datetime(2025, 3, 1, tzinfo=UTC)),
    datetime(2025, 10, 26, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
    *({"$tuple": [1]}, {"$class": "Point", "x": 1}, {"$ref": 1}, {"$dict": []}),
    *(Colour.RED, Point(1, 2), Slim(date(2025, 3, 1)), Model(amount=Decimal("1.0"))),
]


def through_a_file(row):
    (line,) = read_lines(BytesIO(json_line(row | {"format": 1}).encode()))
    return line


@pytest.mark.parametrize("value", VALUES, ids=range(len(VALUES)))
def test_a_value_comes_back_byte_for_byte(value):
    stored = CODEC.encode({"it": value})
    assert Values(CODEC).state(through_a_file(value_fields(stored))) == stored


def test_a_class_that_is_written_by_hand_is_validated():
    given = {
        "a": {"$class": "Slim", "at": "2025-03-01"},
        "b": [{"$class": "Model", "amount": {"$Decimal": "2"}}],
    }
    stored = Values(CODEC).state(Line(1, {"value": given}))
    assert CODEC.decode(stored) == {"a": Slim(date(2025, 3, 1)), "b": [Model(amount=Decimal(2))]}


@pytest.mark.parametrize(
    ("initial", "given", "wanted"),
    [
        (int, 1.5, 1.5),
        (Decimal, "1.50", Decimal("1.50")),
        (set, [1], {1}),
        (Counter, {"a": 2}, Counter(a=2)),
        (lambda: (0, 0), [1, 2], (1, 2)),
        (lambda: defaultdict(int), {"a": 2}, defaultdict(int, a=2)),
        (lambda: deque(maxlen=1), [1, 2], deque([2], 1)),
        (lambda: None, "any", "any"),
    ],
)
def test_a_plain_accumulator_gets_the_type_that_the_fold_expects(initial, given, wanted):
    values = Values(CODEC, Aggregation(None, initial, lambda total, item: total, None, CODEC))
    assert repr(CODEC.decode(values.accumulator(Line(1, {"value": given})))) == repr(wanted)


def test_an_earlier_version_stays_as_it_is_stored_even_if_it_cannot_be_migrated():
    values = Values(VersionedCodec([], "n", 2, lambda old, _: {"cents": old["euros"] * 100}, keyed=True))
    for stored, version in (b'{"euros":1}', 1), (b'{"x":[".Gone",{},{}]}', 1), (b'["v",2,{"cents":1}]', 2):
        assert (row := value_fields(stored))["version"] == version
        assert values.state(through_a_file(row)) == stored
    assert values.state(Line(1, {"value": {"cents": 1}})) == b'["v",2,{"cents":1}]'


class Reversed:
    def encode(self, value):
        return json.dumps(value).encode()[::-1]

    def decode(self, data):
        return json.loads(data[::-1])


@pytest.mark.parametrize(
    "codec", [JSON, TextCodec(), BytesCodec(), Reversed()], ids=lambda c: type(c).__name__
)
@pytest.mark.parametrize(
    "key", [None, b"", b"null", b"1.0", b'"a"', b'{"a": 1}', b"]1 [", b"\xff", b"9" * 30]
)
def test_a_key_comes_back_byte_for_byte(codec, key):
    spelling = Spelling(codec, is_key=True)
    assert spelling.bytes_of(through_a_file(spelling.fields("key", key)), "key") == key


def test_an_item_that_was_edited_counts_over_its_bytes():
    spelling = Spelling(Reversed(), is_key=False)
    assert (
        spelling.bytes_of(through_a_file(spelling.fields("value", b"]1[") | {"value": [2]}), "value")
        == b"]2["
    )
