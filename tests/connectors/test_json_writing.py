"""What is written as JSON, and what is refused."""

import threading
from dataclasses import dataclass, field
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel, Field, SecretStr

from streamproc.connectors.codecs import JSON, encode_json, resolve_codec
from streamproc.connectors.typed import decoder


@dataclass
class Document:
    _id: str
    parts: list[Any]
    _lock: Any = field(default_factory=threading.Lock, compare=False)


@dataclass(slots=True)
class Slim:
    _id: int


class Model(BaseModel):
    token: SecretStr = SecretStr("made-up")
    note: str = Field("n", serialization_alias="Note")
    hidden: int = Field(1, exclude=True)
    blob: bytes = b""


class Size(Enum):
    HUGE = 2**70


@pytest.mark.parametrize("codec", ["json", "faust:json"])
def test_a_field_that_begins_with_an_underscore_is_written_at_any_depth(codec):
    data = resolve_codec(codec, "t").encode({"a": Document("x", [(Slim(1),)])})
    assert data == b'{"a":{"_id":"x","parts":[[{"_id":1}]]}}'


def test_an_attribute_that_is_no_field_is_written_unless_it_is_private():
    document = Document("x", [])
    document.added, document._cache = 1, 2
    assert encode_json(document) == b'{"_id":"x","parts":[],"added":1}'


def test_a_model_is_written_by_alias_and_without_what_it_hides():
    assert encode_json([Model(), 2**64]) == b'[{"token":"**********","Note":"n","blob":""},%d]' % 2**64


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (time, time(1, 2, 3, 12345)),
        (time, time(1, tzinfo=UTC)),
        (datetime, datetime(1, 1, 1, 0, 0, 0, 12345)),
        (dict[datetime, int], {datetime(2024, 1, 1, 0, 0, 0, 12345, UTC): 2**70}),
        (datetime, datetime(2024, 7, 1, 0, 0, 0, 12345, ZoneInfo("Europe/Oslo"))),
        (datetime, datetime(1971, 1, 1, tzinfo=ZoneInfo("Africa/Monrovia"))),
        (timedelta, timedelta(100_000, 1, 1)),
        (timedelta, -timedelta(100_000, 1, 1)),
        (timedelta, timedelta(9_999, 86_399, 999_999)),
        (dict[Decimal, set[int]], {Decimal("1.5"): {2**70}}),
        (dict[int, bool], {2**70: True, 1: False}),
        (Size, Size.HUGE),
    ],
)
def test_a_value_reads_back_equal(annotation, value):
    assert decoder(JSON, annotation)(encode_json(value)) == value


def cycle():
    value = {}
    value["self"] = [value]
    return value


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        (Document("x", [1, {"photo": b"x"}]), 'field "parts.1.photo" cannot be written: JSON has no bytes'),
        ({"a": Model(blob=b"\xff")}, 'field "a.blob"'),
        ({"a": {1: 0, "1": 0}}, 'field "a" cannot be written: two of its keys'),
        ({"a": {(1, 2): 0}}, 'field "a" cannot be written: a tuple cannot be a key'),
        ({"a": "\ud800"}, 'field "a"'),
        (cycle(), 'field "self" cannot be written: it contains itself'),
    ],
)
def test_a_refusal_names_the_field(value, problem):
    with pytest.raises(TypeError, match=problem):
        encode_json(value)
