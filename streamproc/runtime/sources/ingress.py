"""Where every source's records enter the topology, and where it says that it has no more."""

import json
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Final

from streamproc.model.records import Row
from streamproc.runtime.core.context import Host
from streamproc.runtime.core.items import Write
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.core.seams import CommitHook
from streamproc.runtime.sources.rows import RowMaker, SourceRows
from streamproc.runtime.worker.completion import EXHAUSTED, PROBLEMS, PROGRESS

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
    def __init__(self, host: Host) -> None:
        self._host = host
        self.rows = RowMaker(host)
        self._resting: PartitionState | None = None
        self._beat_at = 0.0

    def enter(self, batch: SourceRows) -> None:
        if times := self._host.inlets.source_time:
            rows = [*batch.alike, *(writes[0][1] if writes else None for writes in batch.each)]
            times.enter(rows, lambda part: self._write(batch.alike[part], batch.each[part]))
        else:
            self._write(batch.alike, batch.each)

    def set_waiting(self, waiting: bool) -> None:
        """Only the time in which a source has nothing to give counts toward `idle_timeout`."""
        if times := self._host.inlets.source_time:
            times.waiting = waiting

    def rest(self, partition: PartitionState, problems: Problems) -> None:
        """The source has given all that there is for now, which is what `--until-done` waits for."""
        self._resting = partition
        self.set_waiting(True)
        if EXHAUSTED not in partition.extra:
            self._host.outbox.urgent = True
        if (summary := problems.summary()) != partition.extra.get(PROBLEMS):
            partition.extra[PROBLEMS], partition.changed = summary, True
        self._beat()

    def stir(self) -> None:
        self._resting = None

    def assigned(self, partition: PartitionState) -> None:
        for key in (EXHAUSTED, PROBLEMS, PROGRESS):
            partition.extra.pop(key, None)

    def dropped(self, partition: PartitionState, *, clean: bool) -> None:
        self._resting = None

    def tick(self, now: float, *, held: bool) -> None:
        if not held:
            self._beat()

    def _write(self, alike: Sequence[Row], each: Sequence[Sequence[Write]]) -> None:
        host, topics = self._host, self.rows.topics
        if host.observer:
            for writes in each or ([(topic, row) for topic in topics] for row in alike):
                host.outbox.add(host.observer.entered(writes))
        else:
            for topic in topics if alike else ():
                host.outbox.extend(topic, alike)
            host.outbox.add(chain.from_iterable(each))

    def _beat(self) -> None:
        """A worker that starts later believes only a value that it has seen change."""
        partition = self._resting
        if partition and (
            EXHAUSTED not in partition.extra or time.monotonic() - self._beat_at > _BEAT_SECONDS
        ):
            partition.extra[EXHAUSTED], partition.changed = secrets.token_hex(4), True
            self._beat_at = time.monotonic()
