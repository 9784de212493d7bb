"""The rows of a CSV or JSON Lines file, each as JSON or as the reason why it has none."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final

import orjson

from streamproc.connectors.reading import cells
from streamproc.connectors.reading.fields import Field
from streamproc.connectors.reading.header import QUOTING_DELIMITERS, Header, columns_of, quoting
from streamproc.connectors.reading.lines import MAX_LINE, Lines, LineTooLong
from streamproc.connectors.reading.spelling import Spelling, UnclearCell
from streamproc.connectors.values.numbers import decode_json, decode_verbatim
from streamproc.connectors.values.writing import encode_json

MAX_LINES_IN_ROW: Final = 1000
KEPT_OF_LONG_ROW: Final = 1000  # Characters. The rest is in the file.
_WRONG_ENCODING: Final = "it is not text in the expected encoding; set Files(encoding=)"
_IF_UNQUOTED: Final = "if quotes in this file are ordinary characters, set Files(quoted=False)"


@dataclass(frozen=True)
class Unreadable:
    problems: Mapping[str, str]  # By field; "" for the row as a whole.


# The line where the row starts, its bytes, and its value.
FileRow = tuple[int, bytes, Any]


def unreadable(line: int, text: str, reason: str) -> FileRow:
    kept = text[:KEPT_OF_LONG_ROW] if len(text) > MAX_LINE else text.rstrip("\r\n")
    return line, kept.encode(errors="surrogateescape"), Unreadable({"": reason})


def _prepare(
    row: dict[str, Any], fields: Sequence[Field], spelling: Spelling, *, prefer_point: bool
) -> Unreadable | None:
    problems = {}
    for field in fields:
        try:
            row[field.name] = cells.prepare(row[field.name], field, spelling, prefer_point=prefer_point)
        except UnclearCell as error:
            problems[field.name] = str(error)
        if row[field.name] is cells.ABSENT:
            del row[field.name]
    return Unreadable(problems) if problems else None


def jsonl_rows(lines: Lines, fields: Sequence[Field], spelling: Spelling) -> Iterator[FileRow]:
    ready = {
        field: re.compile(cells.ready_pattern(field, spelling, prefer_point=True)).fullmatch
        for field in fields
        if field.kind in ("date", "number", "whole")
    }
    while True:
        lines.begin_row()
        try:
            text = next(lines).rstrip("\r\n")
            if not text or text.isspace():
                continue
            data = text.encode()
            value = decode_json(data)
            unready = type(value) is dict and [
                field
                for field, is_ready in ready.items()
                if type(cell := value.get(field.name)) is str and not is_ready(cell)
            ]
            if unready:
                value = decode_verbatim(data)  # The other fields keep every digit.
                unclear = _prepare(value, unready, spelling, prefer_point=True)
                data, value = encode_json(value), unclear or value
        except StopIteration:
            return
        except LineTooLong as error:
            yield unreadable(lines.number, lines.since(lines.number - 1)[0], str(error))
        except UnicodeEncodeError:
            yield unreadable(lines.number, text, _WRONG_ENCODING)
        except orjson.JSONDecodeError as error:
            yield unreadable(lines.number, text, f"it is not JSON: {error.msg}, at column {error.colno}")
        except (TypeError, ValueError):  # From writing it again, or from the parser for long numbers.
            yield unreadable(lines.number, text, "it is nested more than 254 levels deep")
        else:
            yield lines.number, data, value


class _RowLines:
    """Feeds the CSV reader, and stops a quote that is never closed from taking in the whole file."""

    def __init__(self, lines: Lines) -> None:
        self._lines = lines
        self.before = 0  # The last line before this row.
        self.size = 0

    def __iter__(self) -> "_RowLines":
        return self

    def __next__(self) -> str:
        try:
            line = next(self._lines)
        except StopIteration:
            if self.size:  # Within quotes.
                self._lines.cut_short()
            raise
        self.size += len(line)
        if self.size > MAX_LINE or self._lines.number - self.before > MAX_LINES_IN_ROW:
            raise csv.Error("a quote is not closed")
        return line


def _joins_rows(taken: list[str], cells_found: int, header: Header, quoted: bool | None) -> bool:
    """Whether a row of several lines looks like several rows, from one stray quote to another."""
    width = len(header.cells)
    if quoted or width == 1 or (cells_found == width and header.delimiter in QUOTING_DELIMITERS):
        return False
    return taken[0].count(header.delimiter) == taken[-1].count(header.delimiter) == width - 1


def csv_rows(
    lines: Lines, header: Header, fields: Sequence[Field], spelling: Spelling, quoted: bool | None
) -> Iterator[FileRow]:
    columns = columns_of(header, fields)
    names = [column.name for column in columns]
    unnamed = [column.name for column in columns if column.unnamed]
    # Where the comma is the decimal mark, spreadsheets separate cells by something else.
    prefer_point = header.delimiter == ","
    patterns = [cells.ready_pattern(column.field, spelling, prefer_point=prefer_point) for column in columns]
    all_ready = re.compile(cells.GAP.join(patterns)).fullmatch
    typed = [
        (column.field, re.compile(pattern).fullmatch)
        for column, pattern in zip(columns, patterns, strict=True)
        if column.field
    ]
    missing = spelling.missing
    feed = _RowLines(lines)
    reader = csv.reader(
        feed, delimiter=header.delimiter, quoting=quoting(quoted), skipinitialspace=True, strict=True
    )
    while True:
        lines.begin_row()
        feed.before, feed.size = lines.number, 0
        line = lines.number + 1
        try:
            found = next(reader)
            if lines.number > line and _joins_rows(lines.since(line - 1), len(found), header, quoted):
                raise csv.Error(
                    f"a quote takes in the rows up to line {lines.number} (quoted=True lets it do so)"
                )
        except StopIteration:
            return
        except (csv.Error, LineTooLong) as error:
            lines.rewind(line)  # The lines that a stray quote took in are rows of their own.
            text = lines.since(line - 1)[0]
            way_out = f"; {_IF_UNQUOTED}" if '"' in text and quoted is None else ""
            yield unreadable(line, text, f"it is not CSV: {error}{way_out}")
            continue
        joined = cells.GAP.join(found)
        if not joined.strip():  # GAP counts as white space.
            continue
        if len(found) != len(names) or found == header.cells:
            ragged = f"it has {len(found)} cells, and the header has {len(names)}"
            reason = "it repeats the header" if found == header.cells else ragged
            yield unreadable(line, "".join(lines.since(line - 1)), reason)
            continue
        row: dict[str, Any] = dict(zip(names, found))  # noqa: B905 (the lengths were just compared)
        for name in unnamed:
            if not row[name]:
                del row[name]
        unclear = None
        if typed and not (all_ready(joined) and missing.isdisjoint(found)):
            unready = [
                field
                for field, is_ready in typed
                if (cell := row[field.name]) in missing or not is_ready(cell)
            ]
            unclear = _prepare(row, unready, spelling, prefer_point=prefer_point)
        try:
            data = orjson.dumps(row, None, orjson.OPT_APPEND_NEWLINE)[:-1]  # The copy frees a 4 KB buffer.
        except orjson.JSONEncodeError:
            yield unreadable(line, "".join(lines.since(line - 1)), _WRONG_ENCODING)
        else:
            yield line, data, unclear or row
