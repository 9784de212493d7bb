"""The folder or bucket that takes the files. Each appears whole, and stays as it is.

A file is written under a hidden name first, on object stores too: pyarrow cannot abort an upload, and
completes it with whatever it has when its stream is dropped.
"""

import os
import secrets
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow.fs import FileSelector, FileSystem, FileType, LocalFileSystem

from streamproc.model.errors import DefinitionError


class Lake:
    """For one thread at a time. Every call may block, and raises `OSError` while the store is down."""

    def __init__(self, location: str, filesystem: Any, compression: str) -> None:
        self._location = location
        self._given = filesystem
        self._compression = compression
        self._opened: tuple[FileSystem, str] | None = None

    def look(self) -> None:
        """Raises `DefinitionError` if the place can never work."""
        files, root = self._open()
        if files.get_file_info(root).type == FileType.File:
            raise NotADirectoryError("it is a file")

    def publish(
        self, name: str, schema: pa.Schema, row_groups: Callable[[], Iterable[pa.Table]], *, again: bool
    ) -> None:
        """A file of that name has these rows already, and is left alone.

        `again` says that an earlier try may have left a hidden file, which is then deleted.
        """
        files, root = self._open()
        folder, _, stem = f"{root}/{name}".rpartition("/")
        path, draft = f"{folder}/{stem}", f"{folder}/.{stem}.{secrets.token_hex(4)}.tmp"
        is_local = isinstance(files, LocalFileSystem)
        if not self._exists(path):
            if files.type_name != "s3":  # There a folder is only an empty object.
                files.create_dir(folder)
            try:
                self._write(draft, schema, row_groups())
                if is_local:
                    _link(draft, path)
                elif self._exists(path):  # This worker was frozen, and the next owner has done it.
                    files.delete_file(draft)
                else:
                    files.move(draft, path)
            except BaseException:
                with suppress(OSError):
                    files.delete_file(draft)
                raise
        for each in files.get_file_info(FileSelector(folder, allow_not_found=True)) if again else ():
            if each.base_name.startswith(f".{stem}."):
                with suppress(FileNotFoundError):
                    files.delete_file(each.path)
        if is_local:  # The rows leave the state next, so the name has to outlast a power cut.
            for parent in Path(path).parents[: name.count("/") + 1]:
                _sync(parent)

    def _open(self) -> tuple[FileSystem, str]:
        if self._opened is None:
            files, root = self._given, self._location
            try:
                if files is None:
                    files, root = FileSystem.from_uri(root) if "://" in root else (LocalFileSystem(), root)
            except (ValueError, NotImplementedError, ImportError) as error:
                raise DefinitionError(str(error)) from None
            self._opened = files, root.rstrip("/")
        return self._opened

    def _exists(self, path: str) -> bool:
        return bool(self._open()[0].get_file_info(path).type == FileType.File)

    def _write(self, path: str, schema: pa.Schema, row_groups: Iterable[pa.Table]) -> None:
        with (
            self._open()[0].open_output_stream(path, compression=None) as stream,
            pq.ParquetWriter(
                stream, schema, compression=self._compression, write_page_checksum=True
            ) as writer,
        ):
            for table in row_groups:
                writer.write_table(table)
                del table  # Before the next one is read.


def _link(draft: str, path: str) -> None:
    """Unlike a rename, a link never replaces a file."""
    _sync(draft)
    try:
        os.link(draft, path)
    except OSError:
        if not os.path.exists(path):  # The file system has no links.
            os.rename(draft, path)
    Path(draft).unlink(missing_ok=True)


def _sync(path: str | Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
