"""One file, from where it was left to its end."""

import os
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Final, Literal, NamedTuple

from streamproc.connectors.encoded import EncodedChunk, key_from, unreadable_row
from streamproc.connectors.reading.fields import Field
from streamproc.connectors.reading.header import find_header
from streamproc.connectors.reading.lines import ARCHIVES, Lines, Unfinished, UnreadableFile, unpacked
from streamproc.connectors.reading.resume import Changed, Entry, resume
from streamproc.connectors.reading.rows import FileRow, Unreadable, csv_rows, jsonl_rows
from streamproc.connectors.reading.spelling import Spelling
from streamproc.model.records import Headers, Row

Format = Literal["csv", "jsonl", "parquet"]
_FORMATS: Final[Mapping[str, Format]] = {
    ".csv": "csv",
    ".tsv": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
}
CHUNK_ROWS: Final = 2000
CHUNK_BYTES: Final = 1 << 20


@dataclass(frozen=True)
class Layout:
    """How to read a file."""

    format: Format | None
    encoding: str
    delimiter: str | None
    header_line: int | None
    quoted: bool | None
    key: str | None
    spelling: Spelling
    reread_changed: bool


class Stamp(NamedTuple):
    """While this stays the same, so does the file."""

    size: int
    modified_ns: int


class Found(NamedTuple):
    path: Path
    name: str  # The absolute path as valid text, which is what a file is known by.
    stamp: Stamp


def stamp_of(path: Path) -> Stamp:
    status = os.stat(path)
    return Stamp(status.st_size, status.st_mtime_ns)


def format_of(path: Path, layout: Layout) -> Format | None:
    inner = path.with_suffix("") if path.suffix.lower() in ARCHIVES else path
    return layout.format or _FORMATS.get(inner.suffix.lower())


def ingest(
    file: Found, entry: Entry | None, layout: Layout, fields: Sequence[Field], *, patient: bool
) -> Generator[tuple[EncodedChunk, int]]:
    """Yield chunks, each with the bytes read so far.

    If `patient`, a row that the file ends within is left, and `Unfinished` is raised after the others.
    """
    packed = file.path.suffix.lower() in ARCHIVES
    if (form := format_of(file.path, layout)) is None:
        raise UnreadableFile(
            f'its name ends in none of {", ".join(_FORMATS)}; set Files(format="csv"), "jsonl" or "parquet"'
        )
    if form == "parquet":
        yield from _ingest_parquet(file, entry, layout.key, patient=patient)
        return
    if packed:
        # An archive's checksum stands at its end, and no row of a damaged one may get out before that.
        with file.path.open("rb") as stored, unpacked(stored, file.path) as data:
            while data.read(8 * CHUNK_BYTES):
                yield EncodedChunk(), 0
    with file.path.open("rb") as stored, unpacked(stored, file.path) as data:
        lines = Lines(data, layout.encoding)
        # A file that gave no rows is free to change: its header may be all that was written so far.
        entry = entry if entry and entry["rows"] else None
        patient = patient and not packed  # An archive that passed its check is whole.
        lines.patient = patient and not entry
        rows = _rows(lines, form, layout, fields)
        if entry:
            reopen = None if packed or layout.reread_changed else partial(_first_bytes, file.path, layout)
            rows = yield from resume(lines, rows, entry, reopen, (EncodedChunk(), 0))
        lines.patient, lines.unfinished = patient, None
        count, start = (entry["rows"], entry["line"]) if entry else (0, 0)
        more = True
        while more:
            batch, more = _batch(rows, file.name, layout.key)
            count += len(batch)
            left = lines.unfinished if patient else None
            if left:
                lines.rewind(left - 1)
            stamp = None if more or left else list(file.stamp)
            reached: dict[str, Any] = {
                "rows": count,
                "line": lines.number,
                "checksum": lines.checksum(),
                "done": stamp,
            }
            if lines.unfinished and not left:
                reached["unfinished"] = {"line": lines.unfinished, "size": stored.tell()}
            if lines.number >= start:  # Or else the row that is left was ingested in part before.
                yield EncodedChunk(batch, {file.name: reached}), stored.tell()
        if left:
            raise Unfinished


def _ingest_parquet(
    file: Found, entry: Entry | None, key: str | None, *, patient: bool
) -> Generator[tuple[EncodedChunk, int]]:
    if file.path.suffix.lower() in ARCHIVES:
        raise UnreadableFile("a Parquet file cannot be read within an archive; unpack it")
    if find_spec("pyarrow") is None:
        raise UnreadableFile("Parquet needs pyarrow; run pip install 'streamproc[parquet]'")
    from streamproc.connectors.reading.parquet import ParquetRows, checksum_of

    with file.path.open("rb") as stored:
        checksum = yield from checksum_of(stored, (EncodedChunk(), 0), patient=patient)
        count = entry["rows"] if entry else 0
        if entry and count and entry["checksum"] != checksum:
            raise Changed(
                f"{count:,} of its rows were ingested, and it has changed since; "
                "to ingest it from the start, rename it or set Files(reread_changed=True)"
            )
        source = ParquetRows(stored)
        rows, more = source.after(count), True
        while more:
            batch, more = _batch(rows, file.name, key)
            count += len(batch)
            stamp = None if more else list(file.stamp)
            reached = {"rows": count, "line": count, "checksum": checksum, "done": stamp}
            yield EncodedChunk(batch, {file.name: reached}), file.stamp.size * count // (source.total or 1)


@contextmanager
def _first_bytes(path: Path, layout: Layout, size: int) -> Iterator[Lines]:
    with path.open("rb") as stored:
        yield Lines(stored, layout.encoding, size)


def _rows(lines: Lines, form: Format, layout: Layout, fields: Sequence[Field]) -> Iterator[FileRow]:
    if form == "jsonl":
        return jsonl_rows(lines, fields, layout.spelling)
    header = find_header(lines, fields, layout.delimiter, layout.header_line, layout.quoted)
    return csv_rows(lines, header, fields, layout.spelling, layout.quoted) if header else iter(())


def _batch(rows: Iterator[FileRow], name: str, key_field: str | None) -> tuple[list[Row], bool]:
    """The next records, and whether more may follow."""
    batch: list[Row] = []
    size = 0
    file_header = ("file", name.encode())
    with suppress(Unfinished):
        for line, data, value in rows:
            headers: Headers = [file_header, ("line", b"%d" % line)]
            key = None
            if key_field is not None and type(value) is not Unreadable:
                try:
                    key = key_from(value, key_field)
                except ValueError as error:
                    value = Unreadable({key_field: str(error)})
            if type(value) is Unreadable:
                batch.append(unreadable_row(data, f"{name}, line {line}", value.problems, headers))
            else:
                batch.append((data, key, 0, headers))
            size += len(data)
            if len(batch) == CHUNK_ROWS or size > CHUNK_BYTES:
                return batch, True
    return batch, False
