"""A file's lines, counted and bounded."""

import codecs
import gzip
import io
import sys
import zipfile
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, Final, Self

MAX_LINE: Final = 1_000_000  # Characters.
_KEPT: Final = 500_000
ARCHIVES: Final = (".gz", ".zip")


class UnreadableFile(Exception):
    """The file as a whole cannot be read. It is left for a later try."""


class LineTooLong(Exception):
    def __init__(self) -> None:
        super().__init__(f"the row is longer than the limit of {MAX_LINE:,} characters")


class Unfinished(Exception):
    """The file ends within a row, and its writer may not be done."""


# zipfile raises RuntimeError for a password and for a method of compression that it lacks.
FILE_ERRORS: Final = (
    UnreadableFile,
    OSError,
    EOFError,
    UnicodeError,
    zlib.error,
    zipfile.BadZipFile,
    RuntimeError,
)


@contextmanager
def unpacked(stored: IO[bytes], path: Path) -> Iterator[IO[bytes]]:
    with ExitStack() as stack:
        if path.suffix.lower() == ".gz":
            yield stack.enter_context(gzip.GzipFile(fileobj=stored))  # type: ignore[arg-type]
        elif path.suffix.lower() == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(stored))
            files = [each.filename for each in archive.infolist() if not each.is_dir()]
            names = [name for name in files if not name.startswith("__MACOSX/")]
            if len(names) != 1:
                raise UnreadableFile(f"the archive holds {len(names)} files; it has to hold one")
            yield stack.enter_context(archive.open(names[0]))
        else:
            yield stored


class _UpTo(io.RawIOBase):
    """Ends after `size` bytes, or where the file first did: what is appended then is no line of its own."""

    def __init__(self, data: IO[bytes], size: int) -> None:
        self._data = data
        self._left = size

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1, /) -> bytes:
        data = self._data.read(min(size, self._left))
        self._left = self._left - len(data) if data else 0
        return data


def _escape(error: Any) -> tuple[str | bytes, int]:
    """A byte that is wrong for the encoding survives as a surrogate, and fails its own row only."""
    try:
        return codecs.lookup_error("surrogateescape")(error)
    except UnicodeDecodeError as refused:  # It takes no byte below 128, such as half a character of UTF-16.
        return "\udcff", refused.end


codecs.register_error("streamproc.escape", _escape)


class Lines:
    """An iterator that can take lines back, and that goes on after `LineTooLong`."""

    def __init__(self, data: IO[bytes], encoding: str, size: int = sys.maxsize) -> None:
        self._text = io.TextIOWrapper(_UpTo(data, size), encoding, "streamproc.escape", newline="")  # type: ignore[type-var]
        self._returned = deque(filter(None, [self._read().removeprefix("\ufeff")]))
        self._checksum = 0
        self.number = 0  # Of the last line that was taken.
        self._taken: list[str] = []  # Since the last checksum.
        self._size = 0  # Of those, roughly.
        self._before_row = 0
        self.patient = False  # Whether to raise `Unfinished`.
        self.unfinished: int | None = None  # The first line of the first row that the file ends within.

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        line = self._returned.popleft() if self._returned else self._read()
        if not line:
            raise StopIteration
        self.number += 1
        self._taken.append(line)
        self._size += len(line)
        if len(line) > MAX_LINE:
            raise LineTooLong
        if line[-1] not in "\r\n":
            self.cut_short()
        return line

    def _read(self) -> str:
        line = rest = self._text.readline(MAX_LINE + 1)
        while len(rest) > MAX_LINE and rest[-1] not in "\r\n":
            rest = self._text.readline(MAX_LINE + 1)
        return line

    def cut_short(self) -> None:
        """Say that the file ends within the row that was begun."""
        self.unfinished = self.unfinished or self._before_row + 1
        if self.patient:
            raise Unfinished

    def begin_row(self) -> None:
        """No line so far will be asked for again, which keeps memory bounded."""
        self._before_row = self.number
        if self._size > _KEPT:
            self.checksum()

    def since(self, number: int) -> list[str]:
        """The lines taken after that one, back to the last `begin_row` or `checksum`."""
        return self._taken[len(self._taken) - (self.number - number) :]

    def rewind(self, number: int) -> None:
        """Take back the lines after that one."""
        while self.number > number:
            self._returned.appendleft(self._taken.pop())
            self.number -= 1

    def skip(self) -> bool:
        """Pass over one line, however long. False at the end."""
        try:
            return next(self, None) is not None
        except LineTooLong:
            return True

    def checksum(self, *, keep: bool = False) -> int:
        """Of all lines taken, less their ends: the last may get one later. `keep` allows a `rewind`."""
        text = "".join(self._taken).replace("\r", "").replace("\n", "")
        checksum = zlib.crc32(text.encode(errors="surrogatepass"), self._checksum)
        if not keep:
            self._taken, self._size, self._checksum = [], 0, checksum
        return checksum
