"""Finding the place in a file where its reading was left."""

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import AbstractContextManager
from itertools import chain
from typing import Any, Final, TypeVar

from streamproc.connectors.reading.lines import Lines, UnreadableFile
from streamproc.connectors.reading.rows import FileRow, unreadable

T = TypeVar("T")
Entry = Mapping[str, Any]  # A file's, in the source's position. docs/connectors.md has its fields.
Reopen = Callable[[int], AbstractContextManager[Lines]]  # Gives the lines of the file's first so many bytes.
_GROWN: Final = (
    "the row has grown since its beginning was ingested as a whole row; "
    "undo what came of that, and have the writer write whole rows"
)


class Changed(UnreadableFile):
    """Lines that were ingested are no longer what they were."""


def resume(
    lines: Lines, rows: Iterator[FileRow], entry: Entry, reopen: Reopen | None, pause: T
) -> Generator[T, None, Iterator[FileRow]]:
    """Returns the rows after `entry`, and yields `pause` now and then on the way there.

    Counting lines works for any encoding and compression, and proves that they have not changed.
    Given `reopen`, the last of them may have grown.
    """
    last = entry["line"]
    # An older worker notes no unfinished row. If there was one, it ended where the file did.
    unfinished = entry.get("unfinished") or {"line": last, "size": entry["done"] and entry["done"][0]}
    yield from _skip(lines, unfinished["line"] - 1, pause)
    lines.begin_row()
    start = lines.number
    while lines.number < last and lines.skip():
        pass
    grown = (lines.number, lines.checksum(keep=True)) != (last, entry["checksum"])
    if grown and not (reopen and (yield from _began_as_ingested(reopen, unfinished["size"], entry, pause))):
        raise Changed(
            f"its first {last:,} lines were ingested and have changed since; "
            "to ingest it from the start, rename it or set Files(reread_changed=True)"
        )
    if not grown and "unfinished" not in entry:
        return rows
    lines.rewind(start)
    return chain(_past(last, lines, rows, grown=grown), rows)


def _skip(lines: Lines, last: int, pause: T) -> Iterator[T]:
    while lines.number < last and lines.skip():
        lines.begin_row()
        if lines.number % 50_000 == 0:
            yield pause


def _began_as_ingested(reopen: Reopen, size: int | None, entry: Entry, pause: T) -> Generator[T, None, bool]:
    if not size:
        return False
    with reopen(size) as lines:
        yield from _skip(lines, entry["line"], pause)
        return (lines.number, lines.checksum()) == (entry["line"], entry["checksum"])


def _past(last: int, lines: Lines, rows: Iterator[FileRow], *, grown: bool) -> Iterator[FileRow]:
    """Up to the first new row: drop those that were ingested, and fail one that was only in part."""
    for row in rows:
        if (line := row[0]) > last:
            yield row
            return
        if lines.number > last or (grown and lines.number == last):
            yield unreadable(line, "".join(lines.since(line - 1)), _GROWN)
