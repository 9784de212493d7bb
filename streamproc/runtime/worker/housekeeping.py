"""A worker's chores: publishing the layout and its reports, and purging what its nodes have read."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any, Final

from streamproc.broker.interface import BrokerError, Producer
from streamproc.metadata import control
from streamproc.model.records import Partition, Row
from streamproc.runtime.core.services import Services
from streamproc.runtime.task.status import TaskStatus
from streamproc.runtime.task.stream_task import StreamTask
from streamproc.runtime.worker.failure_log import FailureLog
from streamproc.runtime.worker.readings import statuses_by_node
from streamproc.runtime.worker.reports import describe_breakers, describe_worker, worker_name
from streamproc.runtime.worker.rollout import Rollout
from streamproc.runtime.worker.stalls import WatermarkStalls

REPORT_SECONDS: Final = 2.0
_PURGE_SECONDS: Final = 30.0


class Housekeeping:
    """Belongs to one thread. Its methods raise `BrokerError`, and can be called again."""

    def __init__(self, services: Services, rollout: Rollout, folder: Path) -> None:
        self._services = services
        self._rollout = rollout
        self._folder = folder
        self._name = worker_name(services)
        self._stalls = WatermarkStalls()
        self._producer: Producer | None = None
        self._reported = False
        self._purged: dict[Partition, int] = {}
        self._purged_at = self._services.clock.monotonic()

    def publish_layout(self) -> None:
        for name, classes in self._rollout.classes_due().items():
            self._write(control.control_row(name, classes), control.STEERING)
        if entries := self._rollout.due():
            if not self._reported:  # Or an old worker that restarts now would take itself for a rollback.
                self.report(())
            for key, entry in entries.items():
                self._write(control.control_row(key, entry), control.STEERING)
            self._rollout.published()

    def publish_failures(self, failures: FailureLog, nodes: Collection[str], *, ended: bool) -> None:
        for key, entry in failures.due(nodes, ended=ended):
            self._write(control.control_row(key, entry), control.STEERING)

    def report(self, tasks: Collection[StreamTask]) -> None:
        statuses = statuses_by_node(tasks).items()
        nodes = {name: self._describe(name, status) for name, status in statuses if status.report}
        self._reported = True
        entry = describe_worker(nodes, self._folder, self._services.clock.now()) | {
            "layout": self._rollout.id,
            "life": self._services.poison_pills.life,
            "breakers": describe_breakers(self._services, tasks),
        }
        self._write(control.control_row(self._name, entry), control.WORKERS)

    def purge(self, tasks: Collection[StreamTask], *, at_once: bool = False) -> None:
        if not at_once and self._services.clock.monotonic() - self._purged_at < _PURGE_SECONDS:
            return
        self._purged_at = self._services.clock.monotonic()
        behind = {
            partition: offset
            for task in tasks
            for partition, offset in task.status.purgeable.items()
            if offset > self._purged.get(partition, 0)
        }
        if behind:
            self._services.broker.purge(behind)
            self._purged |= behind

    def close(self) -> None:
        with suppress(BrokerError):
            if self._reported:
                self._write(control.control_row(self._name, None), control.WORKERS)
        if self._producer:
            self._producer.close()

    def _describe(self, node: str, status: TaskStatus) -> dict[str, Any]:
        report = {**status.report, "retries": status.retries}
        if "watermark_note" in report and "watermark" in report:
            items, now = sum(status.counts.values()), self._services.clock.monotonic()
            report["watermark_stalled"] = self._stalls.is_stalled(node, report["watermark"], items, now)
        return report

    def _write(self, row: Row, partition: int) -> None:
        producer = self._producer = self._producer or self._services.broker.producer(None)
        try:
            producer.write(self._services.plan.layout.control_topic, [row], partition)
            producer.commit()
        except BrokerError:
            self._producer = None
            producer.close()
            raise
