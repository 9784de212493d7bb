"""One item's many outputs, in little memory.

They cannot be written as they are made: the item may yet fail, and then none of them counts. So all but
the newest wait on disk, between two steps as values, and for the producer as rows.
"""

import pickle
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from itertools import chain, islice
from operator import itemgetter
from typing import Any, Final, Generic, TypeVar

from streamproc.model.errors import ItemError
from streamproc.model.records import Partition, Row
from streamproc.model.scratch import Parked
from streamproc.model.weights import weight_of_row, weight_of_value

T = TypeVar("T")
Write = tuple[str, Row]  # To which topic, and what.

MOST_OUTPUTS: Final = 5_000_000
MOST_OUTPUT_BYTES: Final = 2 << 30
TOO_MANY: Final = "too_many_outputs"
# Fewer stay a plain list. Of more, one value in this many is weighed: a prime, as they may come in a rhythm.
FEW: Final = 13
CHUNK_BYTES: Final = 256 << 10
_VISITS: Final = 256


class Spool(Sequence[T], Generic[T]):
    """A list that only grows, for one thread at a time. Growing it raises `ItemError` past the limits."""

    def __init__(self, shared: Iterable[object] = ()) -> None:
        self.weight = 0  # What all of it would take in memory.
        self._shared = shared
        self._proven: set[type] = set()
        self._chunks: list[Parked[list[T]] | list[T]] = []
        self._starts = [0]  # Of each chunk, then of the tail.
        self._tail: list[T] = []
        self._tail_weight = 0
        self._parked_bytes = 0
        self._loaded: tuple[int, list[T]] = -1, []

    def __len__(self) -> int:
        return self._starts[-1] + len(self._tail)

    def __iter__(self) -> Iterator[T]:
        return chain.from_iterable(self.chunks())

    def __getitem__(self, index: Any) -> Any:
        chunk, place = self._locate(index)
        return chunk[place]

    def __setitem__(self, index: int, spare: T) -> None:
        """Only for a copy of what was first there, as that may come back from disk in its place."""
        chunk, place = self._locate(index)
        chunk[place] = spare

    def __sizeof__(self) -> int:
        return self._tail_weight + (CHUNK_BYTES if self._loaded[1] else 0)

    def chunks(self) -> Iterator[list[T]]:
        yield from map(_load, self._chunks)
        yield self._tail

    def append(self, value: T) -> None:
        self._tail.append(value)
        if not len(self._tail) % FEW:
            self._grown(self._weigh(self._tail[-FEW:]))

    def extend(self, values: Iterable[T]) -> None:
        values = iter(values)
        while more := list(islice(values, wanted := FEW - len(self._tail) % FEW)):
            self._tail += more
            if len(more) == wanted:
                self._grown(self._weigh(self._tail[-FEW:]))

    def plain(self) -> Sequence[T]:
        """As a list, if it is all in memory."""
        self._check_limits()
        return self if self._chunks else self._tail

    def _weigh(self, newest: list[T]) -> int:
        return len(newest) * weight_of_value(newest[-1], _VISITS)

    def _grown(self, weight: int) -> None:
        self.weight += weight
        self._tail_weight += weight
        if self._tail_weight >= CHUNK_BYTES:
            self._park_tail()

    def _park_tail(self) -> None:
        chunk: Parked[list[T]] | list[T] = self._tail
        try:
            with suppress(pickle.PickleError):  # Such values have to stay in memory.
                chunk = Parked(self._tail, self._shared, self._proven)
        except OSError as error:
            problem = f"the item's outputs do not fit in the temporary folder ({error}); set TMPDIR"
            raise ItemError(problem, code=TOO_MANY) from None
        self._parked_bytes += chunk.length if isinstance(chunk, Parked) else self._tail_weight
        self._chunks.append(chunk)
        self._starts.append(len(self))
        self._tail, self._tail_weight = [], 0
        self._check_limits()

    def _check_limits(self) -> None:
        if len(self) > MOST_OUTPUTS:
            raise ItemError(f"one item may have at most {MOST_OUTPUTS:,} outputs", code=TOO_MANY)
        if self._parked_bytes > MOST_OUTPUT_BYTES:
            raise ItemError(f"one item's outputs may take at most {MOST_OUTPUT_BYTES:,} bytes", code=TOO_MANY)

    def _locate(self, index: int) -> tuple[list[T], int]:
        if index >= self._starts[-1]:
            return self._tail, index - self._starts[-1]
        number = bisect_right(self._starts, index) - 1
        if number != self._loaded[0]:
            self._loaded = number, _load(self._chunks[number])
        return self._loaded[1], index - self._starts[number]


class Writes(Spool[Write]):
    """The rows of the item at this offset."""

    def __init__(self, partition: Partition, offset: int) -> None:
        super().__init__()
        self.partition = partition
        self.offset = offset
        self.parked_by_topic: Counter[str] = Counter()
        self._changes: Sequence[Callable[[Iterable[Write]], Iterable[Write]]] = ()

    def chunks(self) -> Iterator[list[Write]]:
        if not self._changes:
            return super().chunks()
        writes: Iterable[Write] = chain.from_iterable(super().chunks())
        for change in self._changes:
            writes = change(writes)
        remaining, size = iter(writes), len(self) // len(self._starts) + 1
        return iter(lambda: list(islice(remaining, size)), [])

    def _weigh(self, newest: list[Write]) -> int:
        return sum([weight_of_row(row) for _, row in newest])

    def _park_tail(self) -> None:
        self.parked_by_topic.update(map(itemgetter(0), self._tail))
        super()._park_tail()


Growing = list[Any] | Spool[Any]


def gathered(values: Iterable[T], shared: Iterable[object] = ()) -> Sequence[T]:
    first = list(islice(values := iter(values), FEW))
    if len(first) < FEW:
        return first
    spool: Spool[T] = Spool(shared)
    spool.extend(chain(first, values))
    return spool.plain()


def gathered_writes(writes: Iterable[Write], partition: Partition, offset: int) -> Sequence[Write]:
    first = list(islice(writes := iter(writes), FEW))
    if len(first) < FEW:
        return first
    spool = Writes(partition, offset)
    spool.extend(chain(first, writes))
    return spool.plain()


def extended(values: Growing, more: Iterable[Any], shared: Iterable[object] = ()) -> Growing:
    """`values` with `more` added. A spool takes the place of a list that is no longer short."""
    if isinstance(values, list):
        values += islice(more := iter(more), FEW - len(values))
        if len(values) < FEW:
            return values
        values, more = Spool(shared), chain(values, more)
    values.extend(more)
    return values


def changed(writes: Sequence[Write], change: Callable[[Iterable[Write]], Iterable[Write]]) -> Sequence[Write]:
    """`change` gives one write for each. For those on disk, it runs whenever they are read through."""
    if type(writes) is not Writes:
        return list(change(writes))
    view = copy(writes)
    view._changes = [*writes._changes, change]
    return view


def count_by_topic(writes: Sequence[Write]) -> Counter[str]:
    if type(writes) is Writes:
        return writes.parked_by_topic + Counter(map(itemgetter(0), writes._tail))
    return Counter(map(itemgetter(0), writes))


def weight_of_writes(writes: Sequence[Write]) -> int:
    if type(writes) is Writes:
        return writes.weight
    weight = 0
    for _, row in writes:
        weight += weight_of_row(row)
    return weight


def _load(chunk: "Parked[list[T]] | list[T]") -> list[T]:
    return chunk.load() if isinstance(chunk, Parked) else chunk
