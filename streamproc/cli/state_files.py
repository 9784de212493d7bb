"""The files that `state import` reads and `state export` writes."""

import gzip
import os
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, cast

import click

from streamproc.connectors.reading.lines import FILE_ERRORS, unpacked
from streamproc.model.errors import DefinitionError, StreamprocError


@contextmanager
def opened(data: str) -> Iterator[IO[bytes]]:
    try:
        with click.open_file(data, "rb") as stored, unpacked(stored, Path(data)) as file:
            yield file
    except FILE_ERRORS as error:
        raise DefinitionError(f"cannot read {data}: {getattr(error, 'strerror', None) or error}") from None


def has_content(path: str) -> bool:
    """An empty file, as `mktemp` makes it, has nothing to lose. Nor has a pipe or a device."""
    return os.path.isfile(path) and os.path.getsize(path) > 0


@contextmanager
def written(path: Path) -> Iterator[IO[bytes]]:
    with _replacing(path) as stored, _packed(stored, path) as file:
        yield file


@contextmanager
def _packed(stored: IO[bytes], path: Path) -> Iterator[IO[bytes]]:
    """As its name says, which is what an import goes by."""
    if path.suffix.lower() == ".gz":
        with gzip.GzipFile(path.name, "wb", compresslevel=6, fileobj=stored) as file:
            yield cast("IO[bytes]", file)
    elif path.suffix.lower() == ".zip":
        with (
            zipfile.ZipFile(stored, "w", zipfile.ZIP_DEFLATED) as archive,
            archive.open(path.stem, "w", force_zip64=True) as member,
        ):
            yield member
    else:
        yield stored


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    """An export that was cut short must not pass for a whole one. A pipe or a device is written as it is."""
    try:
        if path.exists() and not path.is_file():
            with path.open("wb") as file:
                yield file
            return
        path = path.resolve()
        draft = path.with_name(f".{path.name}.{os.getpid()}.partial")
        try:
            with draft.open("wb") as file:
                with suppress(FileNotFoundError):  # A private file stays private.
                    shutil.copymode(path, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise StreamprocError(f"cannot write {path}: {error.strerror}") from None
