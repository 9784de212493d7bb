"""Opens a sink in the worker that holds its one partition, and keeps its position in the checkpoint."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from enum import IntEnum, auto
from functools import partial
from typing import Any, Final

from streamproc.connectors.appending import Locked
from streamproc.model.errors import NewerFormat, NodeFailed
from streamproc.model.side_thread import SideThread
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.decisions import delay_of_next_setup
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.core.seams import CommitHook
from streamproc.runtime.sinks.writing import Writing

POSITION: Final = "sink"  # The key in a checkpoint's `extra`.
VERSION: Final = 1
_LOCK_WAIT: Final = 0.25


class _Stage(IntEnum):
    """A commit comes before each.

    The one after LOCK proves that the position is still ours, or a worker that had stood still could cut
    off what its successor wrote. The one after OPEN records where the first write will begin.
    """

    LOCK = auto()
    OPEN = auto()
    READY = auto()


@dataclass
class _Ownership:
    partition: PartitionState
    writing: Writing
    stage: _Stage = _Stage.LOCK
    proven: bool = False  # A commit has been made since the last stage ended.
    asked: Future[Any] | None = None
    ask_at: float = 0.0
    failures: int = 0
    note: str | None = None


class SinkManager(CommitHook):
    saves_much = True

    def __init__(self, node: NodeContext, task: TaskState) -> None:
        self._node = node
        self._task = task
        self._thread = SideThread(f"{node.name}-sink", task.wake.set)
        self._ownership: _Ownership | None = None

    def write(self, partition: PartitionState, store: Callable[[], Any]) -> Callable[[], None]:
        """In the executor. Returns what puts the new position into the checkpoint.

        No lock: if the loop has just ended this ownership, the sink's thread refuses the write.
        """
        ownership = self._ownership
        if ownership is None or partition.dropped:
            raise NodeFailed(self._node.name, "its partition has gone to another worker")
        position = self._thread.submit(partial(ownership.writing.write, store)).result()
        return partial(_keep, partition, position)

    def assigned(self, partition: PartitionState) -> None:
        stored = partition.extra.get(POSITION, {"v": VERSION, "at": None})
        if stored["v"] > VERSION:
            raise NewerFormat(f'the position of sink "{self._node.name}"', stored["v"], VERSION)
        self._ownership = _Ownership(partition, Writing(self._node, stored["at"]))

    def dropped(self, partition: PartitionState, *, clean: bool) -> None:
        if self._ownership:
            self._thread.submit(self._ownership.writing.end)
            self._ownership = None

    def ready(self, partition: PartitionState) -> bool:
        return bool(self._ownership and self._ownership.stage is _Stage.READY and self._ownership.proven)

    def tick(self, now: float, *, suspended: bool) -> None:
        ownership = self._ownership
        if ownership is None or ownership.stage is _Stage.READY or self._node.stopping:
            return
        if ownership.asked and ownership.asked.done():
            asked, ownership.asked = ownership.asked, None
            self._collect(ownership, asked, now)
        elif not ownership.asked and ownership.proven and now >= ownership.ask_at:
            writing = ownership.writing
            ownership.asked = self._thread.submit(
                writing.lock if ownership.stage is _Stage.LOCK else writing.open
            )

    def committed(self) -> None:
        if self._ownership and not self._ownership.proven:
            self._ownership.proven = True
            self._task.wake.set()

    def next_at(self) -> float | None:
        ownership = self._ownership
        waits = ownership and ownership.stage is not _Stage.READY and ownership.proven and not ownership.asked
        return ownership.ask_at if ownership and waits else None

    @property
    def busy(self) -> bool:
        return bool(self._ownership and self._ownership.asked and not self._node.stopping)

    def report(self) -> Mapping[str, Any]:
        return {"note": self._ownership and self._ownership.note}

    def close(self, seconds: float) -> None:
        self._thread.close(seconds)

    def _collect(self, ownership: _Ownership, asked: Future[Any], now: float) -> None:
        node = self._node
        try:
            position = asked.result()
        except Locked as error:
            if ownership.note is None:
                node.log.warning('node "%s" waits: %s', node.name, error)
            ownership.note, ownership.ask_at = f"waits: {error}", now + _LOCK_WAIT
        except NodeFailed:
            raise
        except Exception as error:
            ownership.failures += 1
            ownership.ask_at = now + delay_of_next_setup(node, error, ownership.failures)
            ownership.stage = _Stage.LOCK
        else:
            if ownership.stage is _Stage.OPEN:
                _keep(ownership.partition, position)
            ownership.stage, ownership.proven, ownership.note = _Stage(ownership.stage + 1), False, None
            self._task.outbox.urgent = True


def _keep(partition: PartitionState, position: Any) -> None:
    partition.save(POSITION, {"v": VERSION, "at": position})
