"""Finding a CSV file's header, and matching its columns to fields."""

import csv
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Final, Literal

from streamproc.connectors.reading.fields import Field, label
from streamproc.connectors.reading.lines import Lines, LineTooLong, Unfinished, UnreadableFile

DELIMITERS: Final = ",;\t|"
HEADER_WITHIN: Final = 100  # Lines.
_HEAD_CHARACTERS: Final = 2_000_000
# Files with these delimiters follow the rules of CSV for quotes. Those with tabs, say, often have no quoting.
QUOTING_DELIMITERS: Final = ",;"


@dataclass(frozen=True)
class Header:
    cells: list[str]
    delimiter: str
    first_line: int
    line: int  # The last one that it takes up.

    @property
    def named(self) -> int:
        return sum(1 for cell in self.cells if cell.strip())


@dataclass(frozen=True)
class Column:
    name: str
    field: Field | None
    unnamed: bool


def find_header(
    lines: Lines, fields: Sequence[Field], delimiter: str | None, at: int | None, quoted: bool | None
) -> Header | None:
    """Take the lines up to the header's end. `None` if the file holds nothing."""
    while at and lines.number < at - 1 and lines.skip():
        lines.begin_row()
    start = lines.number
    head = _head(lines)
    # Stable, so that of two readings of one line the more usual delimiter comes first.
    rows = sorted(
        (row for each in delimiter or DELIMITERS for row in _rows(head, each, start, quoted)),
        key=lambda row: row.line,
    )
    if not rows:
        if lines.skip():
            raise UnreadableFile(f"no header in the first {HEADER_WITHIN} lines; set Files(header_line=)")
        return None
    first = [row for row in rows if row.first_line == rows[0].first_line]
    header = _naming(fields, first if at else rows) if fields else _plain(first, [] if at else rows)
    spans_rows = any(header.delimiter in cell and len(cell.splitlines()) > 1 for cell in header.cells)
    if spans_rows and quoted is None and header.delimiter not in QUOTING_DELIMITERS:
        raise UnreadableFile(
            f"a quote in the header takes in the rows up to line {header.line}; "
            "remove it, or set Files(quoted=False) or quoted=True"
        )
    lines.rewind(header.line)
    return header


def _head(lines: Lines) -> list[str]:
    head: list[str] = []
    size = 0
    try:
        for line in lines:
            head.append(line)
            size += len(line)
            if len(head) == HEADER_WITHIN or size > _HEAD_CHARACTERS:
                break
    except Unfinished:
        lines.rewind(lines.number - 1)
    except LineTooLong as error:
        if not head:
            raise UnreadableFile(f"line {lines.number}: {error}") from None
    return head


def quoting(quoted: bool | None) -> Literal[0, 3]:
    return csv.QUOTE_NONE if quoted is False else csv.QUOTE_MINIMAL


def _rows(head: list[str], delimiter: str, start: int, quoted: bool | None) -> Iterator[Header]:
    reader = csv.reader(head, delimiter=delimiter, quoting=quoting(quoted), skipinitialspace=True)
    before = start
    with suppress(csv.Error):  # The rows before it may still hold the header.
        for cells in reader:
            if "".join(cells).strip(DELIMITERS + " "):
                yield Header(cells, delimiter, before + 1, start + reader.line_num)
            before = start + reader.line_num


def _naming(fields: Sequence[Field], rows: list[Header]) -> Header:
    """The first row that names every required field."""

    def absent(row: Header) -> list[Field]:
        labels = set(map(label, row.cells))
        return [field for field in fields if not field.labels & labels]

    for row in rows:
        lacking = absent(row)
        if len(lacking) < len(fields) and not any(field.required for field in lacking):
            return row
    nearest = min(rows, key=lambda row: (len(absent(row)), row.line, -row.named))
    _check_text(nearest)
    lacking = [field for field in absent(nearest) if field.required] or list(fields)
    raise UnreadableFile(
        f"no row names the columns {', '.join(field.name for field in lacking)}; the nearest is line "
        f"{nearest.line}, {str(nearest.cells)[:300]}. Add or rename them, or set Files(delimiter=)"
    )


def _plain(first: list[Header], rows: list[Header]) -> Header:
    """With no fields to look for, the first row is the header, unless it looks like a title."""
    header = max(first, key=lambda row: len(row.cells))
    _check_text(header)
    if len(header.cells) > 1 and sum(len(row.cells) == len(header.cells) for row in first) > 1:
        raise UnreadableFile(
            f"line {header.line} splits as well by several delimiters; set Files(delimiter=)"
        )
    sparse = header.named == 1 or not header.cells[-1].strip()
    rivals = (row for row in rows if header.named == 1 or row.delimiter == header.delimiter)
    if sparse and any(row.named > header.named for row in rivals):
        raise UnreadableFile(
            f"line {header.line} may be a title rather than the header; "
            "annotate the first step with the row's type, or set Files(header_line=)"
        )
    return header


def _check_text(header: Header) -> None:
    if any(char == "\0" or "\ud800" <= char <= "\udfff" for cell in header.cells for char in cell):
        raise UnreadableFile(f"line {header.line} is not text in the expected encoding; set Files(encoding=)")


def columns_of(header: Header, fields: Sequence[Field]) -> list[Column]:
    _check_text(header)
    exact = {field.name: field for field in fields}
    titles = [cell.strip() for cell in header.cells]
    loose = {each: field for field in fields if field.name not in titles for each in field.labels}
    columns: dict[str, Column] = {}
    for number, title in enumerate(titles, 1):
        field = exact.get(title) or loose.get(label(title))
        name = field.name if field else title or f"column_{number}"
        if name in columns and fields and not field:
            name = f"{name}_{number}"  # No step asks for it, so it does not matter which is which.
        if name in columns:
            raise UnreadableFile(f"line {header.line} names the column {name!r} twice; rename one")
        columns[name] = Column(name, field, unnamed=not title)
    return list(columns.values())


def is_delimiter(value: object) -> bool:
    return isinstance(value, str) and len(value) == 1 and value not in '"\r\n '
