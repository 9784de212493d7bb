"""The source that reads CSV, JSON Lines and Parquet files."""

import glob
import logging
import math
import os
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Final, get_args

from streamproc.connectors.encoded import EncodedChunk
from streamproc.connectors.protocols import Chunk, SourceContext
from streamproc.connectors.reading.fields import Field, fields_of
from streamproc.connectors.reading.header import is_delimiter
from streamproc.connectors.reading.ingest import Format, Found, Layout, format_of, ingest, stamp_of
from streamproc.connectors.reading.lines import FILE_ERRORS, Unfinished
from streamproc.connectors.reading.resume import Changed
from streamproc.connectors.reading.spelling import DecimalMark, Spelling
from streamproc.connectors.schedule import Cron
from streamproc.model.clock import Duration, seconds
from streamproc.model.errors import DefinitionError, message_of

log = logging.getLogger("streamproc.engine")

_DUE: Final = "due"  # The position's entry for the next cron time. The others are absolute paths.
_LEAST_WAIT: Final = 0.001  # A wait is what tells that a poll has ended.
_PATIENCE: Final = (
    60.0  # Seconds that a polled file has to rest before its unfinished last row counts as whole.
)


@dataclass
class _Progress:
    """What one call of `read` has learnt."""

    known: dict[str, Any]  # The position.
    fields: Sequence[Field]
    context: SourceContext
    # The files whose last row was left, each with the time from which it is read as it is.
    resting: dict[Found, float] = field(default_factory=dict)


class Files:
    """Each row of each file that matches a glob, once. Files are never changed or deleted.

    It is finite unless `every` or `cron` makes it look again. docs/connectors.md has the options.
    """

    def __init__(
        self,
        pattern: str | os.PathLike[str],
        *,
        every: Duration | None = None,
        cron: str | None = None,
        time_zone: str = "UTC",
        stable_for: Duration = 0,
        reread_changed: bool = False,
        format: Format | None = None,
        encoding: str = "utf-8",
        delimiter: str | None = None,
        header_line: int | None = None,
        quoted: bool | None = None,
        decimal: DecimalMark | None = None,
        day_first: bool | None = None,
        two_digit_years_from: int = 1950,
        missing: Collection[str] = (),
        key: str | None = None,
    ) -> None:
        _require(isinstance(pattern, str | os.PathLike), "the pattern must be a path or a glob", pattern)
        _require(every is None or cron is None, "with every=, cron must be None", cron)
        _require(format in (None, *get_args(Format)), 'format must be "csv", "jsonl" or "parquet"', format)
        _require(decimal in (None, ".", ","), 'decimal must be "." or ","', decimal)
        _require(day_first in (None, True, False), "day_first must be True or False", day_first)
        _require(quoted in (None, True, False), "quoted must be True or False", quoted)
        _require(
            isinstance(two_digit_years_from, int) and 1000 <= two_digit_years_from <= 9900,
            "two_digit_years_from must be a year such as 1930",
            two_digit_years_from,
        )
        _require(key is None or isinstance(key, str), "key must be a field's name", key)
        _require(_is_encoding(encoding), 'encoding must be a name such as "cp1252"', encoding)
        _require(delimiter is None or is_delimiter(delimiter), "delimiter must be one character", delimiter)
        _require(
            header_line is None or (isinstance(header_line, int) and header_line > 0),
            "header_line must be a line number, from 1",
            header_line,
        )
        _require(
            isinstance(missing, list | tuple | set | frozenset) and all(isinstance(m, str) for m in missing),
            'missing must be a list of texts, such as ["NA"]',
            missing,
        )
        self.pattern = os.fspath(pattern)
        self._every = None if every is None else seconds(every, "every", positive=True)
        self._cron = None if cron is None else Cron(cron, time_zone)
        self._stable_for = seconds(stable_for, "stable_for")
        spelling = Spelling(decimal, day_first, two_digit_years_from, frozenset({"", *missing}))
        self._layout = Layout(format, encoding, delimiter, header_line, quoted, key, spelling, reread_changed)
        if format_of(Path(self.pattern), self._layout) == "parquet":
            self._needs_extra = ("pyarrow", "parquet")

    def __repr__(self) -> str:
        return f"Files({self.pattern!r})"

    @property
    def finite(self) -> bool:
        return self._every is None and self._cron is None

    def check(self) -> None:
        """Refuse a source that can never have anything to read, and warn of one that has nothing yet."""
        where = os.path.abspath(self.pattern)
        if os.path.isdir(self.pattern):
            raise DefinitionError(
                f'no file matches {where}, which is a folder; add a pattern such as "/*.csv"'
            )
        if next(self._matches(), None) is None:
            if self.finite:
                raise DefinitionError(f"no file matches {where}; mend it, or poll with every= or cron=")
            log.warning("no file matches %s yet", where)

    def read(self, position: Mapping[str, Any], context: SourceContext) -> Iterator[Chunk]:
        progress = _Progress(dict(position), fields_of(context.annotations), context)
        now = context.clock.now
        if context.until_done and not self.finite:
            yield from self._poll(progress, next_poll=math.inf)
            return
        if self._cron:
            # A time that came while no worker ran is still due, and so is a poll that was cut short.
            due = min(position.get(_DUE, math.inf), self._cron.after(now()))
            while True:
                yield Chunk(position={_DUE: due}, wait=max(0, due - now()))
                due = self._cron.after(max(due, now()))
                yield from self._poll(progress, next_poll=due)
        while True:
            next_poll = now() + (self._every or 0)
            unstable = yield from self._poll(progress, next_poll)
            if self._every:
                yield Chunk(wait=max(_LEAST_WAIT, next_poll - now()))
            elif not unstable:
                return

    def _matches(self) -> Iterator[Found]:
        # A name with brackets in it would not match itself.
        paths = [self.pattern] if os.path.isfile(self.pattern) else glob.glob(self.pattern, recursive=True)
        for path in sorted(set(map(os.path.abspath, filter(os.path.isfile, paths)))):
            try:
                yield Found(
                    Path(path), os.fsencode(path).decode(errors="backslashreplace"), stamp_of(Path(path))
                )
            except FileNotFoundError:
                continue

    def _poll(self, progress: _Progress, next_poll: float) -> Generator[Chunk, None, bool]:
        """Ingest what is new. Returns whether a file was left because it is still being written."""
        known, now = progress.known, progress.context.clock.now
        new = [file for file in self._matches() if known.get(file.name, {}).get("done") != list(file.stamp)]
        resting = progress.resting = {
            file: progress.resting[file] for file in new if file in progress.resting
        }
        new = [file for file in new if resting.get(file, -math.inf) <= now()]
        if self._stable_for and any(file not in resting for file in new):
            yield EncodedChunk(wait=self._stable_for)
        unstable = yield from self._read_files(new, progress)
        # The next poll may be a day away, and a finished file's last row should not wait for it.
        if rested := [file for file, at in resting.items() if at < next_poll]:
            yield EncodedChunk(wait=max(0, max(resting[file] for file in rested) - now()))
            yield from self._read_files(rested, progress)
        return unstable

    def _read_files(self, files: Sequence[Found], progress: _Progress) -> Generator[Chunk, None, bool]:
        total = sum(file.stamp.size for file in files) or 1
        passed = 0
        unstable = False
        for file in files:
            patient = progress.resting.pop(file, None) is None and not self.finite
            try:
                if stamp_of(file.path) != file.stamp:
                    unstable = True
                    continue
                with closing(self._ingest(file, progress, patient=patient)) as chunks:
                    for chunk, offset in chunks:
                        progress.known.update(chunk.position)
                        yield replace(chunk, progress=min(1, (passed + offset) / total))
            except Unfinished as unfinished:
                progress.resting[file] = progress.context.clock.now() + _PATIENCE
                if progress.context.until_done:
                    why = str(unfinished) or "ends within a row or without a line end"
                    log.warning("%s %s; waiting a minute", file.name, why)
            except FILE_ERRORS as error:
                progress.context.report(f"cannot read {file.name}: {message_of(error)}")
            passed += file.stamp.size
        return unstable

    def _ingest(self, file: Found, progress: _Progress, *, patient: bool) -> Generator[tuple[Chunk, int]]:
        entry = progress.known.get(file.name)
        try:
            yield from ingest(file, entry, self._layout, progress.fields, patient=patient)
        except Changed:
            if not self._layout.reread_changed:
                raise
            yield from ingest(file, None, self._layout, progress.fields, patient=patient)


def _require(holds: bool, rule: str, given: object) -> None:
    if not holds:
        raise DefinitionError(f"Files: {rule}, not {given!r}")


def _is_encoding(name: str) -> bool:
    try:
        "a".encode(name)
    except (LookupError, TypeError):
        return False
    return True
