"""A reader that keeps looking at the Parquet sink's folder, and remembers all that it has seen there."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from chaos.checker import Rows


class LakeWatcher:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._stamps: dict[Path, tuple[int, int, int]] = {}
        self._contents: defaultdict[Path, list[bytes]] = defaultdict(list)

    def look(self) -> None:
        """A file that has gone counts as empty."""
        for path in {*self.folder.rglob("*.parquet"), *self._contents}:
            content = b""
            with suppress(FileNotFoundError):
                facts = path.stat()
                if self._stamps.get(path) == (stamp := (facts.st_ino, facts.st_size, facts.st_mtime_ns)):
                    continue
                self._stamps[path], content = stamp, path.read_bytes()
            if self._contents[path][-1:] != [content]:
                self._contents[path].append(content)

    def versions(self) -> dict[str, list[Rows | None]]:
        """Each file's rows, every time that its bytes were different. `None` is no whole file."""
        self.look()
        return {self._name(path): [*map(_rows, contents)] for path, contents in self._contents.items()}

    def litter(self) -> list[str]:
        files = (path for path in self.folder.rglob("*") if path.is_file())
        return [self._name(path) for path in files if path.suffix != ".parquet"]

    def _name(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()


def _rows(content: bytes) -> Rows | None:
    try:
        file = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
        rows: Rows = file.read().to_pylist()
    except (pa.ArrowException, OSError):
        return None
    return rows
