"""Files as people save them give the clean file's result, or a message that names the way out."""

import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass, make_dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import product
from typing import Any, Literal, TypedDict

import faust
import pytest
from pydantic import BaseModel, Field, ValidationError, field_validator

from streamproc.connectors.files import Files
from streamproc.connectors.reading.dates import respell_date
from streamproc.connectors.reading.spelling import UnclearCell
from tests.connectors.reading import Reading


@dataclass
class Sale:
    order_id: int
    name: str
    day: date
    amount: Decimal
    rebate: float | None = None


CLEAN = 'order_id,name,day,amount,rebate\n1,Zoë,2024-01-31,1234.50,\n2,"Li ""W""",2024-03-15,-0.5,2\n'
SALES = [
    Sale(1, "Zoë", date(2024, 1, 31), Decimal("1234.50")),
    Sale(2, 'Li "W"', date(2024, 3, 15), Decimal("-0.5"), 2.0),
]
SAVED_AS = {
    "clean": CLEAN,
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final line end": CLEAN.rstrip(),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "header in words": CLEAN.replace("order_id,name,day", " Order ID ,NAME,Day "),
    "wrapped header": CLEAN.replace("order_id", '"Order\nID"'),
    "empty rows": CLEAN.replace("\n", "\n\n,,,,\n  \n"),
    "title": "Sales by day, 2024\n\nname,Ann\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "other dates": CLEAN.replace("2024-01-31", "31.01.2024").replace("2024-03-15", '"Mar 15, 2024"'),
}


@pytest.fixture
def read(tmp_path):
    def read(content, annotation=Any, name="rows.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        reading = Reading(Files(tmp_path / name, **options), annotation)
        reading.run()
        return reading

    return read


def one_field(kind):
    return make_dataclass("Row", [("id", int), ("cell", kind)])


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_saved_form_gives_the_clean_result(read, form):
    reading = read(SAVED_AS[form], Sale)
    assert (reading.values, reading.unreadable, reading.reports) == (SALES, [], [])


@pytest.mark.parametrize("form", ["bom", "crlf", "semicolons", "tabs", "empty rows", "trailing commas"])
def test_untyped_rows_are_the_same_mappings_of_strings(read, form):
    rows = read(SAVED_AS[form]).values
    assert rows[0] == {"order_id": "1", "name": "Zoë", "day": "2024-01-31", "amount": "1234.50", "rebate": ""}
    assert rows == read(CLEAN).values


@pytest.mark.parametrize("title", ["Sales\n", "Sales;;;;\n", "From;Ann;;;\n"])
def test_without_a_type_a_title_is_not_taken_for_the_header(read, title):
    content = title + SAVED_AS["semicolons"]
    refused = read(content)
    assert refused.values == []
    assert "header_line=" in refused.reports[0]
    assert read(content, header_line=2).values == read(CLEAN).values


@pytest.mark.parametrize(
    ("kind", "cell", "options", "value"),
    [
        (date, "01/02/2024", {"day_first": True}, date(2024, 2, 1)),
        (date, "01/02/2024", {"day_first": False}, date(2024, 1, 2)),
        (date, "2024/01/02", {"day_first": True}, date(2024, 1, 2)),
        (date, "02/02/2024", {}, date(2024, 2, 2)),
        (date, "1 Feb 2024", {}, date(2024, 2, 1)),
        (date, "31-Jan-24", {"day_first": True}, date(2024, 1, 31)),
        (date, "31/12/49", {}, date(2049, 12, 31)),
        (date, "31/12/50", {}, date(1950, 12, 31)),
        (date, "31/12/65", {}, date(1965, 12, 31)),
        (date, "31/12/65", {"two_digit_years_from": 2000}, date(2065, 12, 31)),
        (date, "Dec 31 '30", {"two_digit_years_from": 1926}, date(1930, 12, 31)),
        (date, "29/02/00", {"day_first": True}, date(2000, 2, 29)),
        (date, "Tue 2024/01/02", {"day_first": True}, date(2024, 1, 2)),
        (date, "January 2nd, 2024", {"day_first": True}, date(2024, 1, 2)),
        (datetime, "10:30 2024/01/02", {"day_first": True}, datetime(2024, 1, 2, 10, 30)),
        (datetime, "5 pm 31.1.24", {"day_first": True}, datetime(2024, 1, 31, 17)),
        (datetime, "Wed Jan 31 10:00:00 +0100 2024", {}, datetime(2024, 1, 31, 9, tzinfo=UTC)),
        (datetime, "31 Jan 2024 10:00 GMT +3", {}, datetime(2024, 1, 31, 7, tzinfo=UTC)),
        (datetime, "31 Jan 2024 10:00 CET+1", {}, datetime(2024, 1, 31, 9, tzinfo=UTC)),
        (datetime, "20240102T1030", {}, datetime(2024, 1, 2, 10, 30)),
        (datetime, "20240102", {}, datetime(2024, 1, 2)),
        (datetime, "1/31/2024 5:00 PM GMT+3", {}, datetime(2024, 1, 31, 14, tzinfo=UTC)),
        (datetime, "1700000000", {}, datetime.fromtimestamp(1700000000, UTC)),
        (int, "1,234", {"decimal": "."}, 1234),
        (float, "1,234", {"decimal": ","}, 1.234),
        (float, "1.234", {"decimal": ","}, 1234),
        (float, "1.234", {}, 1.234),
        (float, "1,234.5", {}, 1234.5),
        (float, "\u22121\u00a0234,5", {}, -1234.5),
        (int, "1.234e3", {}, 1234),
        (int | None, "NA", {"missing": ["NA"]}, None),
        (str, "NA", {}, "NA"),
        (str, "007", {}, "007"),
        (Literal[1, 2], "2", {}, 2),
    ],
)
def test_a_cell_with_one_meaning_is_read(read, kind, cell, options, value):
    assert read(f'id,cell\n1,"{cell}"\n', one_field(kind), **options).values[0].cell == value


@pytest.mark.parametrize(
    ("kind", "cell", "options", "way_out"),
    [
        (date, "01/02/2024", {}, "day_first="),
        (date, "24/01/31", {}, "day_first="),
        (date, "32/01/25", {}, "mend it"),
        (date, "Mon 31 Jan 2025", {}, "another weekday"),
        (date, "13/02/2024", {"day_first": False}, "day_first=False"),
        (datetime, "45323", {}, "save it as a date"),
        (datetime, "31 Jan 2024 10:00 IST", {}, "write an offset"),
        (float, "1,234", {}, "decimal="),
        (float, "NaN", {}, "missing="),
        (int, "1.000", {}, "decimal="),
        (float, "1,5", {"decimal": "."}, "decimal="),
        (int, "1.23457E+11", {}, "save it in full"),
    ],
)
def test_an_ambiguous_cell_fails_its_row_and_names_the_way_out(read, kind, cell, options, way_out):
    reading = read(f'id,cell\n1,"{cell}"\n', one_field(kind), **options)
    assert reading.values == []
    assert "rows.csv, line 2: cell: " in reading.unreadable[0]
    assert way_out in reading.unreadable[0]


@pytest.mark.parametrize("day_first", [None, True, False])
@pytest.mark.parametrize(
    "cell",
    [
        *("32/01/25", "30/02/25", "31.04.25", "00/01/25", "01/32/25", "32 Jan 25", "Jan 32, 25", "31-Feb-25"),
        *("31/01/202", "31/01/025", "31/01/5", "202-01-31", "1.5 Jan 2025", "Mon 31 Jan 2025"),
        *("32/01/25 10:00", "310125 10:00", "2025-31-01", "2025-02-30"),
    ],
)
def test_a_mistyped_date_never_becomes_another(read, cell, day_first):
    with suppress(ValidationError):
        assert read(f'id,cell\n1,"{cell}"\n', one_field(datetime), day_first=day_first).values == []


def test_every_day_and_month_of_two_digits_is_read_as_written_or_not_at_all():
    for day, month in product(range(40), range(15)):
        text = f"{day:02}/{month:02}/25"
        try:
            expected = datetime(2025, month, day).isoformat()
        except ValueError:
            expected = text  # Which validation refuses.
        try:
            assert respell_date(text, True, 1950) == expected
        except UnclearCell:
            assert expected == text


def test_a_date_depends_on_neither_the_clock_nor_the_zone_of_the_host():
    program = """
import time
localtime = time.localtime
time.localtime = lambda at=None: localtime(5e9)
from streamproc.connectors.reading.dates import respell_date
print(respell_date("31/12/65 10:00", None, 1950))
respell_date("31 Dec 1965 10:00 EST", None, 1950)
"""
    ran = subprocess.run(
        [sys.executable, "-c", program], env=os.environ | {"TZ": "EST5EDT"}, capture_output=True, text=True
    )
    assert ran.stdout == "1965-12-31T10:00:00\n"
    assert "'EST' has no one meaning" in ran.stderr


def test_a_point_before_three_digits_is_ambiguous_beside_semicolons(read):
    assert "decimal=" in read("id;cell\n1;1.234\n", one_field(float)).unreadable[0]


@pytest.mark.parametrize(
    ("kind", "cell"), [(date, "March 2024"), (datetime, "10:30"), (int, "12 kg"), (int, "")]
)
def test_what_is_no_value_is_left_for_validation_to_refuse(read, kind, cell):
    with pytest.raises(ValidationError, match="cell"):
        read(f"id,cell\n1,{cell}\n", one_field(kind))


def test_dates_in_json_lines_are_respelled_too(read):
    content = '{"id": 1, "cell": "31 Jan 2024"}\n{"id": 2, "cell": "1/2/2024"}\n'
    reading = read(content, one_field(date), "rows.jsonl")
    assert [row.cell for row in reading.values] == [date(2024, 1, 31)]
    assert "day_first=" in reading.unreadable[0]


def test_a_json_line_keeps_every_digit_in_its_key_and_beside_a_respelled_date(read):
    line = '{"id":123456789012345678901234567890,"cell":"%s","rate":0.12345678901234567890123}'
    reading = read(line % "31 Jan 2024", one_field(date), "rows.jsonl", key="id")
    assert reading.records[0][0].decode() == line % "2024-01-31T00:00:00"
    reading = read(line % "2024-01-31", one_field(date), "rows.jsonl", key="id")
    assert reading.records[0][1] == b"123456789012345678901234567890"


class AsModel(BaseModel):
    number: int = Field(alias="orderId")


class AsDict(TypedDict):
    order_id: int


class AsRecord(faust.Record):
    order_id: int


@pytest.mark.parametrize(
    ("annotation", "value"),
    [(AsModel, AsModel(orderId=1)), (AsDict, {"order_id": 1}), (AsRecord, AsRecord(1))],
)
def test_every_kind_of_type_finds_its_header(read, annotation, value):
    assert read("Title\nORDER ID;other\n1;x\n", annotation).values == [value]


def test_a_field_with_its_own_parser_gets_the_cell_as_it_stands(read):
    class Row(BaseModel):
        day: date

        @field_validator("day", mode="before")
        @classmethod
        def parse(cls, text):
            return datetime.strptime(text, "%d/%m/%Y")

    assert read("day\n01/02/2024\n", Row).values[0].day == date(2024, 2, 1)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named_as_the_cause_and_is_an_option(read, encoding):
    refused = read(CLEAN.encode(encoding), Sale)
    assert "encoding=" in (refused.unreadable + refused.reports)[0]
    assert read(CLEAN.encode(encoding), Sale, encoding=encoding).values == SALES


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("amount", "sum"), "no row names the columns amount; the nearest is line 1"),
        (CLEAN.replace("rebate", "NAME ").replace("name", "Name"), "names the column 'name' twice"),
    ],
)
def test_a_header_that_does_not_fit_leaves_the_file_unread(read, content, cause):
    reading = read(content, Sale)
    assert (reading.records, reading.position) == ([], {})
    assert cause in reading.reports[0]


def test_a_line_that_is_nested_too_deep_to_respell_fails_alone(read):
    deep = '{"id": 1, "cell": "31 Jan 2024", "rest": ' + "[" * 300 + "]" * 300 + "}"
    reading = read(deep + '\n{"id": 2, "cell": "2024-01-31"}\n', one_field(date), "rows.jsonl")
    assert [row.id for row in reading.values] == [2]
    assert "line 1: it is nested" in reading.unreadable[0]
