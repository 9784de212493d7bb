"""Where every source's records enter the topology, and where it says that it has no more."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Final

from streamproc.metadata.extra import EXHAUSTED, PROBLEMS, PROGRESS
from streamproc.model.chance import chance
from streamproc.model.records import Row
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.items import Write
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.core.seams import CommitHook, Observer
from streamproc.runtime.event_time.source_time import SourceTime
from streamproc.runtime.sources.rows import RowMaker, SourceRows

_BEAT_SECONDS: Final = 1.0
_PROBLEMS_ROOM: Final = 400  # Characters of the checkpoint.


@dataclass
class Problems:
    """What a source could not read in one poll. The log has them all."""

    first: str = ""
    count: int = 0

    def add(self, problem: str) -> None:
        self.first, self.count = self.first or problem, self.count + 1

    def summary(self) -> list[str]:
        """As much as the checkpoint has room for."""
        first = self.first[:_PROBLEMS_ROOM]
        while len(json.dumps(first)) > _PROBLEMS_ROOM:
            first = first[:-10] + "..."
        return [first, f"and {self.count - 1:,} more; see the log"][: self.count]


class Ingress(CommitHook):
    saves_much = True

    def __init__(
        self, node: NodeContext, task: TaskState, observer: Observer | None, source_time: SourceTime | None
    ) -> None:
        self.observer = observer
        self._source_time = source_time
        self._node = node
        self._task = task
        self.rows = RowMaker(node, source_time)
        self._resting: PartitionState | None = None
        self._beat_at = 0.0

    def enter(self, batch: SourceRows) -> None:
        if times := self._source_time:
            rows = [*batch.alike, *(writes[0][1] if writes else None for writes in batch.each)]
            times.enter(rows, lambda part: self._write(batch.alike[part], batch.each[part]))
        else:
            self._write(batch.alike, batch.each)

    def set_waiting(self, waiting: bool) -> None:
        """Only the time in which a source has nothing to give counts toward `idle_timeout`."""
        if times := self._source_time:
            times.waiting = waiting

    def rest(self, partition: PartitionState, problems: Problems) -> None:
        """The source has given all that there is for now, which is what `--until-done` waits for."""
        self._resting = partition
        self.set_waiting(True)
        if EXHAUSTED not in partition.extra:
            self._task.outbox.urgent = True
        partition.save(PROBLEMS, problems.summary())
        self._beat()

    def stir(self) -> None:
        self._resting = None

    def assigned(self, partition: PartitionState) -> None:
        for key in (EXHAUSTED, PROBLEMS, PROGRESS):
            partition.save(key, None)

    def dropped(self, partition: PartitionState, *, clean: bool) -> None:
        self._resting = None

    def tick(self, now: float, *, suspended: bool) -> None:
        if not suspended:
            self._beat()

    def _write(self, alike: Sequence[Row], each: Sequence[Sequence[Write]]) -> None:
        topics = self.rows.topics
        if self.observer:
            for writes in each or ([(topic, row) for topic in topics] for row in alike):
                self._task.outbox.add(self.observer.entered(writes))
        else:
            for topic in topics if alike else ():
                self._task.outbox.extend(topic, alike)
            self._task.outbox.add(chain.from_iterable(each))

    def _beat(self) -> None:
        """A worker that starts later believes only a value that it has seen change."""
        partition = self._resting
        if partition and (
            EXHAUSTED not in partition.extra or self._node.monotonic() - self._beat_at > _BEAT_SECONDS
        ):
            partition.save(EXHAUSTED, chance.randbytes(4).hex())
            self._beat_at = self._node.monotonic()
