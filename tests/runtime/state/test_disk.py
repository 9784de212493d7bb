"""What a read costs once a store has outgrown the block cache."""

from contextlib import closing
from pathlib import Path

import pytest

from streamproc.runtime.state import disk

READS = 1000


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


@pytest.fixture
def reopened(tmp_path, monkeypatch):
    """It has the even numbers, in one file whose filter is larger than the cache."""
    monkeypatch.setattr(disk, "BLOCK_CACHE_BYTES", 256 << 10)
    monkeypatch.setattr(disk, "_options", disk._options.__wrapped__)
    with closing(disk.Disk(tmp_path)) as store:
        store.write({b"%07d" % n: b"1" for n in range(0, 800_000, 2)}, b"")
        store._db.compact_range(b"0", b"9")  # A new file's filter is pinned in memory.
    with closing(disk.Disk(tmp_path)) as store:
        yield store


def test_a_read_takes_a_few_blocks_and_a_miss_hardly_any(reopened):
    before = bytes_read()
    assert {reopened.get(b"%07d" % (n * 200 + 1)) for n in range(READS)} == {b""}
    assert (bytes_read() - before) / READS < 300

    before = bytes_read()
    assert {reopened.get(b"%07d" % (n * 798)) for n in range(READS)} == {b"1"}
    assert (bytes_read() - before) / READS < 20_000
