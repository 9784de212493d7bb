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
from streamproc.runtime.core.context import Host
from streamproc.runtime.core.decisions import delay_of_next_setup
from streamproc.runtime.core.partition import Lane
from streamproc.runtime.core.seams import Participant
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
class _Tenure:
    lane: Lane
    writing: Writing
    stage: _Stage = _Stage.LOCK
    proven: bool = False  # A commit has been made since the last stage ended.
    asked: Future[Any] | None = None
    ask_at: float = 0.0
    failures: int = 0
    note: str | None = None


class SinkKeeper(Participant):
    def __init__(self, host: Host) -> None:
        self._host = host
        self._thread = SideThread(f"{host.name}-sink", host.wake.set)
        self._tenure: _Tenure | None = None

    def write(self, lane: Lane, store: Callable[[], Any]) -> Callable[[], None]:
        """In the executor. Returns what puts the new position into the checkpoint."""
        tenure = self._tenure
        if tenure is None or lane.dropped:
            raise NodeFailed(self._host.name, "its partition has gone to another worker")
        position = self._thread.submit(partial(tenure.writing.write, store)).result()
        return partial(_keep, lane, position)

    def assigned(self, lane: Lane) -> None:
        stored = lane.extra.get(POSITION, {"v": VERSION, "at": None})
        if stored["v"] > VERSION:
            raise NewerFormat(f'the position of sink "{self._host.name}"', stored["v"], VERSION)
        self._tenure = _Tenure(lane, Writing(self._host, stored["at"]))

    def dropped(self, lane: Lane, *, clean: bool) -> None:
        if self._tenure:
            self._thread.submit(self._tenure.writing.end)
            self._tenure = None

    def ready(self, lane: Lane) -> bool:
        return bool(self._tenure and self._tenure.stage is _Stage.READY and self._tenure.proven)

    def tick(self, now: float, *, held: bool) -> None:
        tenure = self._tenure
        if tenure is None or tenure.stage is _Stage.READY or self._host.shared.stopping.is_set():
            return
        if tenure.asked and tenure.asked.done():
            asked, tenure.asked = tenure.asked, None
            self._collect(tenure, asked, now)
        elif not tenure.asked and tenure.proven and now >= tenure.ask_at:
            writing = tenure.writing
            tenure.asked = self._thread.submit(writing.lock if tenure.stage is _Stage.LOCK else writing.open)

    def committed(self) -> None:
        if self._tenure and not self._tenure.proven:
            self._tenure.proven = True
            self._host.wake.set()

    def next_at(self) -> float | None:
        tenure = self._tenure
        waits = tenure and tenure.stage is not _Stage.READY and tenure.proven and not tenure.asked
        return tenure.ask_at if tenure and waits else None

    @property
    def busy(self) -> bool:
        return bool(self._tenure and self._tenure.asked and not self._host.shared.stopping.is_set())

    def report(self) -> Mapping[str, Any]:
        return {"note": self._tenure and self._tenure.note}

    def close(self) -> None:
        self._thread.close()

    def _collect(self, tenure: _Tenure, asked: Future[Any], now: float) -> None:
        host = self._host
        try:
            position = asked.result()
        except Locked as error:
            if tenure.note is None:
                host.log.warning('node "%s" waits: %s', host.name, error)
            tenure.note, tenure.ask_at = f"waits: {error}", now + _LOCK_WAIT
        except NodeFailed:
            raise
        except Exception as error:
            tenure.failures += 1
            tenure.ask_at = now + delay_of_next_setup(host, error, tenure.failures)
            tenure.stage = _Stage.LOCK
        else:
            if tenure.stage is _Stage.OPEN:
                _keep(tenure.lane, position)
            tenure.stage, tenure.proven, tenure.note = _Stage(tenure.stage + 1), False, None
            tenure.lane.changed = host.outbox.urgent = True


def _keep(lane: Lane, position: Any) -> None:
    lane.extra[POSITION] = {"v": VERSION, "at": position}
    lane.changed = True
