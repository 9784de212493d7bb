"""Ordered bytes in RocksDB. Only imported once some state has outgrown its cache or is kept for a restart."""

import errno
import functools
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Final

from rocksdict import (
    BlockBasedIndexType,
    BlockBasedOptions,
    Cache,
    Options,
    Rdict,
    WriteBatch,
    WriteBufferManager,
    WriteOptions,
)

from streamproc.telemetry.system import MORE_DESCRIPTORS
from streamproc.windows.layout import Changes
from streamproc.windows.values import StateError

# For the whole process, however many partitions it holds.
BLOCK_CACHE_BYTES: Final = 64 << 20
WRITE_BUFFER_BYTES: Final = 48 << 20


@functools.cache
def _options() -> Options:
    table = BlockBasedOptions()
    table.set_block_cache(Cache(BLOCK_CACHE_BYTES))
    table.set_bloom_filter(10, False)  # A key's first item in a window asks for an entry that is not there.
    table.set_cache_index_and_filter_blocks(True)
    # Whole, the filter of a million entries outgrows a shard of the cache, and each `get` reads it anew.
    table.set_index_type(BlockBasedIndexType.two_level_index_search())
    table.set_partition_filters(True)
    table.set_pin_top_level_index_and_filter(True)
    table.set_pin_l0_filter_and_index_blocks_in_cache(True)
    options = Options(raw_mode=True)  # In any other mode rocksdict unpickles what it reads.
    options.set_block_based_table_factory(table)
    options.set_write_buffer_manager(WriteBufferManager(WRITE_BUFFER_BYTES, False))
    options.set_write_buffer_size(16 << 20)
    options.set_memtable_prefix_bloom_ratio(0.05)
    options.set_memtable_whole_key_filtering(True)
    options.set_target_file_size_base(16 << 20)
    options.set_max_open_files(128)
    options.set_keep_log_file_num(2)
    return options


class Shortage(StateError):
    """The machine lacks something, which says nothing against the files."""


class Disk:
    """Any thread may call any method, even after `close`: a step may outlive its partition."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._lock = threading.Lock()
        with self._guarded():
            directory.mkdir(parents=True, exist_ok=True)
            # Without the family's name, a store that is opened again has no filter, and a cache of its own.
            self._db: Any = Rdict(str(directory), _options(), column_families={"default": _options()})

    def get(self, key: bytes) -> bytes:
        try:
            with self._lock:
                return self._db.get(key) or b""
        except Exception as error:
            raise self._failure(error) from error

    def scan(self, start: bytes, stop: bytes, limit: int) -> list[tuple[bytes, bytes]]:
        with self._guarded():
            cursor = self._db.iter()
            cursor.seek(start)
            found: list[tuple[bytes, bytes]] = []
            while len(found) < limit and cursor.valid() and (key := cursor.key()) < stop:
                found.append((key, cursor.value()))
                cursor.next()
            cursor.status()  # Or an I/O error would pass for the end.
            return found

    def write(self, changes: Changes, prefix: bytes) -> None:
        """All or nothing. A crash may lose the latest writes, which the changelog has too."""
        batch = WriteBatch(raw_mode=True)
        for key in sorted(changes):  # The memtable takes ordered keys far faster.
            if value := changes[key]:
                batch.put(prefix + key, value)
            else:
                batch.delete(prefix + key)
        self._apply(batch)

    def delete(self, start: bytes, stop: bytes) -> None:
        batch = WriteBatch(raw_mode=True)
        batch.delete_range(start, stop)
        self._apply(batch)

    def flush(self) -> None:
        """After this, a crash loses none of the writes so far."""
        with self._guarded():
            self._db.flush()

    def close(self) -> None:
        with self._guarded():
            self._db.close()

    def _apply(self, batch: WriteBatch) -> None:
        unlogged = WriteOptions()
        unlogged.disable_wal = True  # type: ignore[method-assign, assignment]
        with self._guarded():
            self._db.write(batch, unlogged)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except Exception as error:  # rocksdict raises no narrower type.
            raise self._failure(error) from error

    def _failure(self, error: Exception) -> StateError:
        failed = f"local state in {self._directory} failed: {error}"
        if os.strerror(errno.EMFILE) in failed:
            return Shortage(f"{failed}; the worker has run out of file descriptors, so {MORE_DESCRIPTORS}")
        if os.strerror(errno.ENOSPC) in failed:
            return Shortage(f"{failed}; free the disk")
        return StateError(
            f"{failed}; free the disk or delete that directory, which the changelog will fill again"
        )
