"""One partition's state: a write-back cache over RocksDB."""

from bisect import bisect_left, insort
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Final

from streamproc.runtime.state.local import LocalCopy
from streamproc.windows.layout import Changes

# What Python spends on a cached entry beside its bytes: two objects, and their places in a dict and a list.
ENTRY_OVERHEAD: Final = 150
CACHE_BYTES: Final = 32 << 20  # For all of a node's partitions in one worker.
_PAGE: Final = 1000
_FEW: Final = 64  # New keys, up to which placing each is quicker than a sort.


class Store:
    """Ordered bytes; an empty value is a deletion. Any thread may `get`, and only the loop thread the rest.

    The disk only ever receives committed changes, so it is never ahead of the changelog. Without a
    local copy everything stays in the cache.
    """

    def __init__(self, copy: LocalCopy | None) -> None:
        self.cached_bytes = 0  # An upper bound: a key that is written twice counts twice.
        self._copy = copy
        self._cache: Changes = {}
        self._ordered: list[bytes] = []  # The cache's keys, as far as they were there at the last scan.
        self._uncommitted: Changes = {}
        self._disk = copy if copy and copy.exists else None  # Once it has entries.

    @property
    def changed(self) -> bool:
        return bool(self._uncommitted)

    def get(self, key: bytes) -> bytes:
        value = self._cache.get(key)
        if value is None:
            disk = self._disk
            return b"" if disk is None else disk.get(key)
        return value

    def put(self, key: bytes, value: bytes) -> None:
        self._cache[key] = self._uncommitted[key] = value
        self.cached_bytes += len(key) + len(value) + ENTRY_OVERHEAD

    def update(self, changes: Changes) -> None:
        self._uncommitted.update(changes)
        self.load(changes)

    def load(self, committed: Changes) -> None:
        """Take in what the changelog holds already."""
        self._cache.update(committed)
        self.cached_bytes += size_of(committed) + ENTRY_OVERHEAD * len(committed)

    def recount(self) -> None:
        self.cached_bytes = size_of(self._cache) + ENTRY_OVERHEAD * len(self._cache)

    def take_changes(self) -> Changes:
        """What the next commit has to carry. If that commit fails, `close` without `write_back`."""
        changes, self._uncommitted = self._uncommitted, {}
        return changes

    def scan(self, start: bytes, stop: bytes) -> Iterator[tuple[bytes, bytes]]:
        """The entries in [start, stop), in order. Those already yielded may be changed meanwhile."""
        new = list(islice(reversed(self._cache), len(self._cache) - len(self._ordered)))
        if len(new) > _FEW:
            self._ordered += reversed(new)
            self._ordered.sort()
        else:
            for key in new:
                insort(self._ordered, key)
        while start < stop:
            page = dict(self._disk.scan(start, stop, _PAGE)) if self._disk else {}
            until = next(reversed(page)) + b"\0" if len(page) == _PAGE else stop
            first = bisect_left(self._ordered, start)
            if first + _PAGE < len(self._ordered):
                until = min(until, self._ordered[first + _PAGE])
            for key in self._ordered[first : bisect_left(self._ordered, until)]:
                page[key] = self._cache[key]
            yield from (entry for entry in sorted(page.items()) if entry[1] and entry[0] < until)
            start = until

    def write_back(self) -> None:
        """Empty the cache, all of which must be committed."""
        assert not self._uncommitted
        cache = self._cache if self._disk else {key: value for key, value in self._cache.items() if value}
        if self._copy and cache:
            self._copy.write(cache)
            self._disk = self._copy
            cache = {}
        self._cache, self._ordered, self.cached_bytes = cache, [], 0

    def clear(self) -> None:
        """Forget everything, on the disk too."""
        if self._copy:
            self._copy.clear()
        self._disk, self._cache, self._ordered, self._uncommitted, self.cached_bytes = None, {}, [], {}, 0

    def close(self) -> None:
        """Whatever was not written back is dropped."""
        if self._disk:
            self._disk.close()


def relieve(stores: Mapping[Store, Callable[[], None]]) -> None:
    """Keep the caches within their bound. With each store comes the way to write it back."""
    if sum(store.cached_bytes for store in stores) <= CACHE_BYTES:
        return
    for store in stores:
        store.recount()
    for store in sorted(stores, key=lambda store: -store.cached_bytes):
        if sum(each.cached_bytes for each in stores) > CACHE_BYTES // 2:
            stores[store]()


def size_of(changes: Changes) -> int:
    return sum(map(len, changes)) + sum(map(len, changes.values()))
