"""A worker's chores: publishing the layout and its reports, and purging what its nodes have read."""

import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Final

from streamproc.broker.interface import BrokerError, Producer
from streamproc.metadata import control
from streamproc.model.records import Partition, Row
from streamproc.runtime.core.context import Shared
from streamproc.runtime.task.reports import describe_worker
from streamproc.runtime.task.stream_task import StreamTask

REPORT_SECONDS: Final = 2.0
_PURGE_SECONDS: Final = 30.0


class Housekeeping:
    """Belongs to one thread. Its methods raise `BrokerError`, and can be called again."""

    def __init__(self, shared: Shared, folder: Path) -> None:
        self._shared = shared
        self._rollout = shared.control
        self._folder = folder
        self._name = f"{shared.worker_id}.{shared.settings.process}"
        self._producer: Producer | None = None
        self._reported = False
        self._purged: dict[Partition, int] = {}
        self._purged_at = time.monotonic()

    def publish_layout(self) -> None:
        if entries := self._rollout.due():
            if not self._reported:  # Or an old worker that restarts now would take itself for a rollback.
                self.report(())
            for key, entry in entries.items():
                self._write(control.control_row(key, entry), control.STEERING)
            self._rollout.published()

    def report(self, tasks: Collection[StreamTask]) -> None:
        nodes = {task.host.name: task.report for task in tasks if task.report}
        self._reported = True
        entry = describe_worker(nodes, self._folder) | {"layout": self._rollout.id}
        self._write(control.control_row(self._name, entry), control.WORKERS)

    def purge(self, tasks: Collection[StreamTask], *, at_once: bool = False) -> None:
        if not at_once and time.monotonic() - self._purged_at < _PURGE_SECONDS:
            return
        self._purged_at = time.monotonic()
        behind = {
            partition: offset
            for task in tasks
            for partition, offset in dict(task.member.read_for_good).items()
            if offset > self._purged.get(partition, 0)
        }
        if behind:
            self._shared.broker.purge(behind)
            self._purged |= behind

    def close(self) -> None:
        with suppress(BrokerError):
            if self._reported:
                self._write(control.control_row(self._name, None), control.WORKERS)
        if self._producer:
            self._producer.close()

    def _write(self, row: Row, partition: int) -> None:
        producer = self._producer = self._producer or self._shared.broker.producer(None)
        try:
            producer.write(self._shared.plan.layout.control_topic, [row], partition)
            producer.commit()
        except BrokerError:
            self._producer = None
            producer.close()
            raise
