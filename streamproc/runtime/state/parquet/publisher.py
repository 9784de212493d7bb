"""Takes each closed file from the state to the store, once a commit has named it.

A commit fixes a file's name and rows. So it does not matter who publishes it, or how often: a worker that
was killed, the next owner, or one that wakes after it has lost the partition.
"""

from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any, Final, NamedTuple

from streamproc.connectors.parquet import chunks
from streamproc.connectors.parquet.lake import Lake
from streamproc.metadata.extra import BUSY
from streamproc.metadata.held_keys import Figures
from streamproc.model.errors import DefinitionError, NodeFailed, without_secrets
from streamproc.model.side_thread import SideThread
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.due import ReleasedPartition
from streamproc.runtime.core.items import Item, Result
from streamproc.runtime.core.jobs import RecordBatch
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.core.seams import CommitHook
from streamproc.runtime.state.manager import StateManager
from streamproc.runtime.state.parquet.files import File, PartitionFiles, parts_of
from streamproc.runtime.state.timekeeping import Timekeeper
from streamproc.topology.state_specs import ParquetSpec
from streamproc.windows.values import StateError

_FIRST_PAUSE: Final = 0.5
_LONGEST_PAUSE: Final = 15.0
# With more than this waiting for the store, input is left in its topic.
_MOST_WAITING_FILES = 1000
_MOST_WAITING_BYTES: Final = 1 << 30


class _Call(NamedTuple):
    future: Future[None]
    files: PartitionFiles | None = None  # `None` for a look at the store.
    id: bytes = b""


class Publisher(CommitHook):
    """Owns the partitions' files. It has to come after the `Timekeeper`, whose `BUSY` it adds to."""

    def __init__(
        self, node: NodeContext, task: TaskState, manager: StateManager, timekeeper: Timekeeper
    ) -> None:
        self._node = node
        self._task = task
        self._manager = manager
        self._timekeeper = timekeeper
        self._spec: ParquetSpec = node.spec
        self._schema: bytes = self._spec.schema.serialize().to_pybytes()
        self._lake = Lake(self._spec.location, self._spec.filesystem, self._spec.compression)
        self._thread = SideThread(f"{node.name}-parquet", task.wake.set)
        self._call: _Call | None = None
        self._has_looked = False
        self._trouble: str | None = None  # Why the last call failed.
        self._retry_at, self._pause = 0.0, _FIRST_PAUSE
        self._ended: set[int] = set()  # Partitions that have come to the end of an `--until-done` run.
        self._count = 0
        self.files: dict[int, PartitionFiles] = {}

    def dropped(self, partition: PartitionState, *, clean: bool) -> None:
        self.files.pop(partition.id.number, None)
        self._ended.discard(partition.id.number)

    def ready(self, partition: PartitionState) -> bool:
        return partition.id.number in self.files

    @property
    def busy(self) -> bool:
        may_start = not self._trouble and any(each.closed for each in self.files.values())
        return (self._call is not None or may_start) and not self._node.stopping

    @property
    def blocked(self) -> str | None:
        count, size = self._waiting, sum(each.waiting_bytes for each in self.files.values())
        if count < _MOST_WAITING_FILES and size < max(_MOST_WAITING_BYTES, 2 * self._spec.max_bytes):
            return None
        return f"{count:,} files wait for {self._spec.shown_location}"

    def next_at(self) -> float | None:
        return self._retry_at if self._trouble and not self._call else None

    def tick(self, now: float, *, suspended: bool) -> None:
        for number, line in self._timekeeper.timelines.items():
            if number not in self.files:
                try:
                    files = PartitionFiles(line, self._spec, self._schema, self._manager.entry_limit)
                except StateError as error:
                    raise NodeFailed(self._node.name, str(error)) from error
                self.files[number] = files
        if self._call and self._call.future.done():
            call, self._call = self._call, None
            self._conclude(call, now)
        if not (self._call or self._node.stopping) and (not self._trouble or now >= self._retry_at):
            self._call = self._next_call()
        self._close_late_files_at_the_end()

    def settled(self, item: Item, result: Result) -> None:
        self._settled_in(item.partition)

    def harvested(self, batch: RecordBatch, start: int, stop: int) -> None:
        self._settled_in(batch.partition)

    def prepare(self) -> None:
        for number, files in self.files.items():
            owes_late = number not in self._ended and any(each.is_late for each in files.open.values())
            if files.unfinished or owes_late:
                files.home.save(BUSY, 1)

    def committed(self) -> None:
        for files in self.files.values():
            files.committed()
        if self.busy:
            self._task.wake.set()

    def report(self) -> Mapping[str, Any]:
        facts: dict[str, Any] = {
            "files_open": sum(len(each.open) for each in self.files.values()),
            "files_waiting": self._waiting,
            "files_published": self._count,
        }
        return facts | {"note": self._trouble} if self._trouble else facts

    def close(self, seconds: float) -> None:
        self._thread.close(seconds)

    @property
    def _waiting(self) -> int:
        return sum(each.waiting for each in self.files.values())

    def _next_call(self) -> _Call | None:
        """The oldest file comes first. With none, only a look can tell that an outage is over."""
        firsts = {next(iter(each.closed)): each for each in self.files.values() if each.closed}
        if not firsts:
            is_well = self._has_looked and not self._trouble
            return None if is_well else _Call(self._thread.submit(self._lake.look))
        files = firsts[id := min(firsts)]
        publish = partial(self._publish, files, id, files.closed[id], again=id in files.inherited)
        return _Call(self._thread.submit(publish), files, id)

    def _publish(self, files: PartitionFiles, id: bytes, file: File, *, again: bool) -> None:
        """On the side thread. Nothing of a closed file changes until this has returned."""
        parts = parts_of(files.store, id, file.pieces)
        schema = chunks.schema_from(next(parts))

        def while_ours() -> Iterator[bytes]:
            for part in parts:
                if files.home.dropped:
                    raise StateError("the partition has gone")
                yield part

        self._lake.publish(file.name, schema, partial(chunks.row_groups, schema, while_ours()), again=again)

    def _conclude(self, call: _Call, now: float) -> None:
        node, error, where = self._node, call.future.exception(), self._spec.shown_location
        if call.files and call.files.home.dropped:
            return
        if error is None:
            if self._trouble:
                node.log.info('node "%s" reaches %s again', node.name, where)
            self._has_looked, self._trouble, self._pause = True, None, _FIRST_PAUSE
            if call.files:
                call.files.published(call.id)
                self._count += 1
            return
        problem = (
            f"cannot write to {where}: {without_secrets(str(error).replace(self._spec.location, where))}"
        )
        if isinstance(error, DefinitionError | StateError):
            raise NodeFailed(node.name, problem)
        if call.files:
            call.files.inherited.add(call.id)
        node.log.warning('node "%s" %s; it keeps the rows, and tries again', node.name, problem)
        self._trouble, self._retry_at = problem, now + self._pause
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)

    def _settled_in(self, partition: PartitionState) -> None:
        """Parked rows are released after the input's end, and the run owes them too."""
        if type(partition) is ReleasedPartition:
            self._ended.discard(partition.id.number)

    def _close_late_files_at_the_end(self) -> None:
        """Their windows have closed, so `--until-done` owes them, and has no reason to wait for more."""
        if not (ends := self._node.services.input_ends.ends_of(self._node.name)):
            self._ended.clear()
            return
        for number, files in self.files.items():
            if number in self._ended or Figures.of(files.home.extra).moving:
                continue
            if all(each.window.offset >= ends[each.id] for each in self._manager.partitions_of(number)):
                self._ended.add(number)
                for id in [id for id, file in files.open.items() if file.is_late]:
                    files.close(id)
