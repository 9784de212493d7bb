"""Numbers keep every digit that their declared type can hold."""

import json
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from streamproc.connectors.codecs import JSON, encode_json, passing_decoder, resolve_codec
from streamproc.connectors.typed import decoder, for_batch

EDGES = [sign * (2**bits + step) for sign in (1, -1) for bits in (63, 64, 2000) for step in (-1, 0, 1)]
LONG = "0.12345678901234567890123"


class Stored(NamedTuple):
    data: bytes | None

    def value(self):
        return self.data


@pytest.mark.parametrize("codec", ["json", "faust:json", "faust:json|binary"])
def test_an_integer_of_any_size_is_read_and_written(codec):
    codec, value = resolve_codec(codec, "t"), {"all": EDGES, "half": 0.5}
    assert repr(codec.decode(codec.encode(value))) == repr(value)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.sampled_from(EDGES) | st.integers(-(10**21), 10**21), st.text("ab1", max_size=8))
def test_a_batch_is_read_exactly_wherever_a_long_integer_lies(number, padding):
    data = json.dumps({padding: number}).encode()
    for annotation in (Any, dict[str, Any]):
        decode = for_batch(decoder(JSON, annotation), [Stored(b"1"), Stored(None), Stored(data)])
        assert repr(decode(data)) == repr({padding: number})


def test_a_batch_without_a_long_integer_gets_orjson_itself():
    batch = [Stored(b"1700000000000000000"), Stored(b"1700000000000000000")]
    assert for_batch(decoder(JSON, Any), batch) is for_batch(decoder(JSON, dict), batch) is orjson.loads


@pytest.mark.parametrize("rest", [b"NaN", b'"\\ud800"', b"1e999", b"", b"1" * 5000])
def test_a_long_integer_makes_no_bad_json_valid(rest):
    with pytest.raises(ValueError):
        JSON.decode(b"[%d,%b]" % (2**70, rest))


def test_nan_and_infinity_are_null():
    assert encode_json([float("nan"), float("inf")]) == b"[null,null]"
    assert encode_json([float("nan"), 2**64]) == b"[null,18446744073709551616]"


class Rate(NamedTuple):
    value: Decimal


class Exact(BaseModel, strict=True):
    kind: Literal["exact"]
    sum: Decimal = Field(alias="Sum")


class Rough(BaseModel, strict=True):
    kind: Literal["rough"]
    sum: float = Field(alias="Sum")


@dataclass
class Tree:
    sum: Decimal | None
    branches: list["Tree"]


@pytest.mark.parametrize("number", [LONG, "1234567890123456.78", "9007199254740993.5", "1.10", "1E-400"])
@pytest.mark.parametrize(
    ("annotation", "text", "find"),
    [
        (Decimal, "%s", lambda value: value),
        (dict[str, list[Decimal]], '{"a": [%s ]}', lambda value: value["a"][0]),
        (tuple[float, Rate], "[0.5, [%s]]", lambda value: value[1].value),
        (Rough | Exact, '{"Sum": %s, "kind": "exact"}', lambda value: value.sum),
        (Tree, '{"sum": null, "branches": [{"sum": %s, "branches": []}]}', lambda tree: tree.branches[0].sum),
    ],
)
def test_a_decimal_has_the_digits_of_its_json_number(annotation, text, find, number):
    assert str(find(decoder(JSON, annotation)((text % number).encode()))) == number


def test_a_decimals_neighbours_are_read_as_without_it():
    got = decoder(JSON, tuple[Decimal, float, Any, Annotated[Decimal, BeforeValidator(lambda n: n * 2)]])(
        f"[{LONG}, {LONG}, [{LONG}], 1.50]".encode()
    )
    assert repr(got) == repr((Decimal(LONG), float(LONG), [float(LONG)], Decimal("3.0")))
    with pytest.raises(ValidationError, match="string"):
        decoder(JSON, tuple[Decimal, str])(f"[{LONG}, {LONG}]".encode())


def test_a_value_that_passes_by_keeps_its_digits():
    data = f'{{"a":[{LONG},0.5,{2**70}]}}'.encode()
    assert encode_json(passing_decoder(JSON, [JSON])(data)) == data
    assert type(passing_decoder(JSON, [resolve_codec("faust:json", "t")])(data)["a"][0]) is float
