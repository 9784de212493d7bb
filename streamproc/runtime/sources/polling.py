"""Asks a source for one chunk after another, and commits each with the position that follows it."""

from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Final

from streamproc.broker.interface import BrokerUnavailable
from streamproc.connectors.protocols import Source
from streamproc.metadata.dead_letters import clip
from streamproc.metadata.extra import PROGRESS
from streamproc.model.errors import CodecUnavailable, describe
from streamproc.model.records import Outcome
from streamproc.model.side_thread import SideThread
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.decisions import delay_of_next_setup
from streamproc.runtime.core.items import FILTERED, Continuation
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.core.seams import CODEC_WAIT, CommitHook, Operator
from streamproc.runtime.sources.ingress import Ingress, Problems
from streamproc.runtime.sources.position import StoredPosition
from streamproc.runtime.sources.reading import Reading, SourceRaised, Taken

_FIRST_INTERVAL: Final = 5.0  # For an endless source that fails before it has named one.
_NOTE_BYTES: Final = 500


@dataclass
class _Ownership:
    """Lasts as long as the partition does."""

    partition: PartitionState
    stored: StoredPosition
    reading: Reading
    asked: Future[Taken | None] | None = None  # Only one chunk is ever on its way.
    ask_at: float | None = 0.0  # `None` once the source has ended.
    set_up: bool = False
    setup_failures: int = 0


class Polled(Operator):
    """The operator of a source that is polled. Nothing of ours writes to its node's topic."""

    def __init__(self, node: NodeContext, task: TaskState, ingress: Ingress) -> None:
        self.hooks = [SourcePoller(node, task, node.spec, ingress), ingress]

    def process(self, continuation: Continuation) -> None:
        continuation.result = FILTERED


class SourcePoller(CommitHook):
    def __init__(self, node: NodeContext, task: TaskState, source: Source, ingress: Ingress) -> None:
        self._task = task
        self._node = node
        self._source = source
        self._ingress = ingress
        self._thread = SideThread(f"{node.name}-source", task.wake.set)
        self._ownership: _Ownership | None = None
        self._last_asked: Future[Taken | None] | None = None
        self._suspended = True
        self._interval = _FIRST_INTERVAL
        self._note: str | None = None

    def assigned(self, partition: PartitionState) -> None:
        stored = StoredPosition(self._node, self._task, partition)
        self._ownership = _Ownership(
            partition, stored, Reading(self._node, self._source, self._ingress.rows, stored)
        )

    def dropped(self, partition: PartitionState, *, clean: bool) -> None:
        if self._ownership:
            self._thread.submit(self._ownership.reading.close)
            self._ownership = None

    def tick(self, now: float, *, suspended: bool) -> None:
        self._suspended, ownership = suspended, self._ownership
        if suspended or ownership is None or not ownership.partition.committed:
            return
        if ownership.asked and ownership.asked.done():
            asked, ownership.asked = ownership.asked, None
            self._collect(ownership, asked, now)
        if ownership.asked is None and ownership.ask_at is not None and now >= ownership.ask_at:
            self._ingress.stir()
            ownership.asked = self._last_asked = self._thread.submit(ownership.reading.next)

    def next_at(self) -> float | None:
        ownership = self._ownership
        return ownership.ask_at if ownership and not ownership.asked and not self._suspended else None

    @property
    def busy(self) -> bool:
        return bool(self._ownership and self._ownership.asked and not self._suspended)

    def committed(self) -> None:
        if self._ownership:
            self._ownership.stored.flush()

    def report(self) -> Mapping[str, Any]:
        return {"note": self._note}

    def close(self, seconds: float) -> None:
        # A source may block for ever, and nothing that it gives now would be committed.
        self._thread.close(min(seconds, 0.2) if self._last_asked and not self._last_asked.done() else seconds)

    def _collect(self, ownership: _Ownership, asked: Future[Taken | None], now: float) -> None:
        try:
            taken = asked.result()
        except (BrokerUnavailable, CodecUnavailable) as error:
            self._node.log.warning('node "%s" will try again: %s', self._node.name, error)
            ownership.ask_at = now + CODEC_WAIT
        except SourceRaised as raised:
            self._failed(ownership, raised.__cause__ or raised, now)
        else:
            ownership.set_up = True
            if taken is None:
                return self._end_poll(ownership, last=True)
            self._enter(ownership, taken)
            ownership.ask_at = now + taken.wait
            if taken.ends_poll:
                self._interval = taken.wait
                self._end_poll(ownership, last=self._node.services.settings.until_done)
        return None

    def _enter(self, ownership: _Ownership, taken: Taken) -> None:
        partition, batch = ownership.partition, taken.batch
        if batch or batch.lost:
            self._ingress.enter(batch)
            partition.count({Outcome.PROCESSED: len(batch), Outcome.SKIPPED: len(batch.lost)})
        self._ingress.set_waiting(taken.wait > 0)
        if taken.entries:
            ownership.stored.update(taken.entries)
        if taken.progress is not None:
            partition.save(PROGRESS, round(float(taken.progress), 3))

    def _failed(self, ownership: _Ownership, error: BaseException, now: float) -> None:
        if not ownership.set_up:
            ownership.setup_failures += 1
            ownership.ask_at = now + delay_of_next_setup(self._node, error, ownership.setup_failures)
            return
        ownership.reading.report(f"stopped reading after {describe(error)}")
        ownership.ask_at = now + self._interval
        self._end_poll(ownership, last=self._source.finite or self._node.services.settings.until_done)

    def _end_poll(self, ownership: _Ownership, *, last: bool) -> None:
        problems, ownership.reading.problems = ownership.reading.problems, Problems()
        self._note = clip(problems.first, _NOTE_BYTES) or None
        if last:
            ownership.ask_at = None
            self._thread.submit(ownership.reading.close)
        self._ingress.rest(ownership.partition, problems)
