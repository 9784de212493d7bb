"""What a sink of your own has to provide to run in every worker, with a writer for each partition."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from streamproc.model.errors import ItemError
from streamproc.model.records import Record


@dataclass(frozen=True, kw_only=True)
class SinkPartition:
    """What a writer is opened for."""

    topology: str
    node: str  # As it first ran, so a rename does not change it.
    topic: str
    number: int
    # What to store the position and the epoch under. It changes only if the node's offsets are reset.
    id: str
    epoch: int  # Higher than that of any earlier owner of this id.
    value_type: Any  # What the stream is declared to carry, or `Any`. The values themselves are plain data.


@dataclass(frozen=True)
class SinkBatch:
    """Rows to store, in order. There may be none, when only the position changes."""

    values: Sequence[Any]  # `None` is a tombstone.
    position: str  # A writer that stores this with the rows, atomically, is exactly once.
    record: Callable[[int], Record[Any]]  # The value at an index, with its key, headers and timestamp.


class RowRefused(ItemError):
    """Raise this from `write` to say which of the batch's values is at fault."""

    def __init__(
        self, index: int, message: str, *, field: str | None = None, code: str | None = None
    ) -> None:
        super().__init__(message, field=field, code=code)
        self.index = index


class Fenced(Exception):
    """Raise this from `open_partition` or `write` if the store has seen a higher epoch."""


class PartitionWriter(Protocol):
    @property
    def position(self) -> str | None:
        """That of the last batch which was stored under the partition's id. It is read once, on opening."""

    def write(self, batch: SinkBatch) -> None:
        """Store the batch durably: all of it, or none if this raises. It may block."""

    def close(self) -> None: ...


@runtime_checkable
class PartitionedSink(Protocol):
    """Runs in every worker. One thread there makes all of a node's calls, to the sink and to its writers.

    With an attribute `takes_tombstones = False` it gets none, and they are counted as filtered.
    With `keeps_position = False`, a repartition does not open it to learn which items it has.
    """

    def open_partition(self, partition: SinkPartition) -> PartitionWriter:
        """Shut out the writers of lower epochs, and then read the position. It may block."""
