import subprocess
import sys
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any, NotRequired, TypedDict

import pytest
from pydantic import BaseModel, Field, ValidationError

from streamproc.connectors.codecs import JSON, encoder, resolve_codec
from streamproc.connectors.typed import converter, decoder
from streamproc.model.errors import DefinitionError


class Part(TypedDict):
    count: int
    parts: NotRequired[list["Part"]]


@dataclass
class Order:
    day: date
    price: Decimal
    part: Part
    tags: set[str]
    wait: timedelta


class Customer(BaseModel):
    number: int = Field(alias="customerNumber")
    since: datetime


ORDER = Order(date(2024, 2, 1), Decimal("0.10"), {"count": 1, "parts": [{"count": 2}]}, {"a"}, timedelta(1))
CUSTOMER = Customer(customerNumber=7, since=datetime(2024, 1, 1, tzinfo=UTC))


@pytest.mark.parametrize(
    ("annotation", "value"),
    [(Order, ORDER), (Customer, CUSTOMER), (list[Customer], [CUSTOMER]), (dict[int, str], {1: "a"})],
)
def test_a_typed_value_crosses_a_topic_unchanged(annotation, value):
    assert decoder(JSON, annotation)(encoder(JSON)(value)) == value


def test_strings_validate_into_typed_fields():
    assert decoder(JSON, Part)(b'{"count": "3"}') == converter(Part)({"count": "3"}) == {"count": 3}


def test_a_typed_dict_is_checked_at_any_depth():
    with pytest.raises(ValidationError, match=r"parts\.0\.count"):
        decoder(JSON, Part)(b'{"count": 1, "parts": [{"count": "many"}]}')


def test_a_mapping_annotation_refuses_a_list():
    with pytest.raises(TypeError, match="expected a mapping, not list"):
        decoder(JSON, dict[str, Any])(b"[]")


def test_untyped_decoding_imports_neither_pydantic_nor_faust():
    program = """
import sys, typing
from streamproc.connectors import codecs, error_rows, typed
codecs.encoder(codecs.JSON)({1: typed.decoder(codecs.JSON, dict[str, typing.Any])(b"{}"), 2: {3}})
assert not {"pydantic", "faust"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@dataclass
class Dangling:
    part: "Missing"  # noqa: F821


@pytest.mark.parametrize("annotation", [subprocess.Popen, Dangling, list["Missing"]])  # noqa: F821
def test_an_annotation_that_cannot_be_validated_is_refused(annotation):
    with pytest.raises(DefinitionError, match="cannot be validated"):
        decoder(JSON, annotation)


@pytest.mark.parametrize(
    ("key", "data"), [("é", "é".encode()), (12, b"12"), (b"\xff", b"\xff"), (date(2024, 2, 1), b"2024-02-01")]
)
def test_a_key_encodes_as_its_text(key, data):
    assert encoder(resolve_codec("text", "t", is_key=True))(key) == data


@pytest.mark.parametrize(("name", "value"), [("json", object()), ("text", {"a": 1}), ("bytes", 5)])
def test_a_value_that_the_codec_cannot_hold_is_refused(name, value):
    with pytest.raises(TypeError, match=type(value).__name__):
        encoder(resolve_codec(name, "t"))(value)


@pytest.mark.parametrize("codec", ["pickle", 5, type(JSON)])
def test_what_is_no_codec_is_refused(codec):
    with pytest.raises(DefinitionError, match="key_codec"):
        resolve_codec(codec, "t", is_key=True)


def test_a_codec_may_differ_by_topic_and_has_to_return_bytes():
    @dataclass
    class Prefixed:
        prefix: Any = None

        def for_topic(self, topic, is_key):
            return Prefixed(topic if is_key else topic.encode())

        def encode(self, value):
            return self.prefix + value

        def decode(self, data):
            return data.removeprefix(self.prefix)

    assert encoder(resolve_codec(Prefixed(), "t"))(b"1") == b"t1"
    assert decoder(resolve_codec(Prefixed(), "t"), int)(b"t1") == 1
    with pytest.raises(TypeError, match="returned str"):
        encoder(resolve_codec(Prefixed(), "t", is_key=True))("1")
