"""A worker as others see it: its health, its metrics, and warnings about its machine."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from http import HTTPStatus
from pathlib import Path
from typing import Final, Self

from streamproc.broker.interface import BrokerError
from streamproc.metadata import control
from streamproc.model.records import Partition
from streamproc.runtime.core.services import Services
from streamproc.runtime.core.settings import RunSettings
from streamproc.runtime.task.hooks.commit_health import CommitTrouble
from streamproc.runtime.task.stream_task import StreamTask
from streamproc.runtime.worker.readings import node_samples, statuses_by_node
from streamproc.runtime.worker.reports import memory_bytes
from streamproc.telemetry import metrics, otlp
from streamproc.telemetry.metrics import Metric, Sample
from streamproc.telemetry.system import Shortages, disk_room
from streamproc.topology.node_plan import NodePlan
from streamproc.topology.plan import Plan

# A loop runs no step, and each of its calls to the broker gives up well before this.
STUCK_SECONDS = 60.0
UNREADY_SECONDS = 60.0  # Of failing commits. Far longer than a broker or a leader takes to be replaced.
_LOOK_SECONDS: Final = 2.0


class WorkerMonitor:
    """It answers from its entry on, before the broker has been reached. `watch` gives it the nodes.

    Its threads need no lock: they read each task's frozen status, and walk over copies of the tables.
    """

    def __init__(self, plan: Plan, settings: RunSettings, nodes: Sequence[NodePlan], data_dir: Path) -> None:
        self._plan = plan
        self._settings = settings
        self._names = [node.name for node in nodes]
        files = (getattr(node.node.spec, "path", None) for node in nodes if node.node.kind == "sink")
        self._folders = {data_dir, *(Path(file).absolute().parent for file in files if file)}
        self._services: Services | None = None
        self._tasks: Mapping[str, StreamTask] = {}
        self._seen: dict[str, StreamTask] = {}  # A node that has ended keeps its counters.
        self._unstarted: dict[str, CommitTrouble] = {}
        self._ends: Mapping[Partition, int] = {}
        self._exported = False
        self._stack = ExitStack()
        self.routes = {"/healthz": self._health, "/readyz": self._readiness, "/metrics": self._metrics}

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            last_exports = self._start_exports()
            stack.callback(otlp.export_last, *last_exports)
            if self._settings.http is not None:
                from streamproc.telemetry.endpoints import Endpoints, parse_address

                address = parse_address(self._settings.http, self._settings.process)
                stack.enter_context(closing(Endpoints(*address, self.routes)))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def adopt(self, plan: Plan, nodes: Sequence[NodePlan]) -> None:
        """A repartition may have added nodes to those of the code."""
        self._plan, self._names = plan, [node.name for node in nodes]

    def started(self, task: StreamTask) -> None:
        self._seen[task.node.name] = task
        self._unstarted.pop(task.node.name, None)

    def cannot_start(self, name: str, reason: str) -> None:
        """The node's task could not be made, for want of the broker."""
        self._unstarted.setdefault(name, CommitTrouble(reason, time.monotonic()))

    def watch(self, services: Services, tasks: Mapping[str, StreamTask]) -> None:
        """Takes a thread until the worker stops. `tasks` are those that run at any moment."""
        self._services, self._tasks = services, tasks
        shortages = Shortages(self._folders)
        while True:
            shortages.check(time.monotonic())
            if self._exported or self._settings.http:
                # Not as the metrics are read: they matter most when the broker does not answer.
                with suppress(BrokerError):
                    owned = [each for task in list(tasks.values()) for each in task.status.positions]
                    self._ends = services.broker.offsets(set(owned), "end") if owned else {}
            if services.shutdown.requested.wait(_LOOK_SECONDS):
                return

    def read(self, metric: Metric) -> Iterator[Sample]:
        labels = {"topology": self._plan.layout.name}
        if metric is Metric.MEMORY:
            yield Sample(memory_bytes(), labels)
        elif metric is Metric.DISK_FREE:
            yield Sample(min(disk_room(folder).free for folder in self._folders), labels)
        elif metric is Metric.HALTED and self._services:
            yield Sample(int(control.HALT in self._services.control.entries), labels)
        elif metric is Metric.COMMIT_FAILING:
            for name in self._names:
                yield Sample(self._failing(name)[0], labels | {"node": name})
        else:
            for name, status in statuses_by_node(list(self._seen.values())).items():
                node = self._plan.layout.node(name)
                yield from node_samples(labels | {"node": name}, node, status, metric, self._ends)

    def _start_exports(self) -> list[Callable[[], object]]:
        context, topology = self._plan.context, self._plan.layout.name
        last_exports: list[Callable[[], object]] = []
        if context.tracer is None and otlp.is_configured("TRACES"):
            from streamproc.telemetry.tracing import exported_tracing

            last_exports.append(exported_tracing(topology).flush)
        provider = context.meter_provider
        if provider is None and otlp.is_configured("METRICS"):
            provider = ours = otlp.meter_provider(topology)
            last_exports.append(ours.shutdown)
        if provider is not None:
            metrics.register(provider, self.read)
            self._exported = True
        return last_exports

    def _health(self) -> tuple[HTTPStatus, bytes]:
        ages = {name: time.monotonic() - task.status.ran_at for name, task in list(self._tasks.items())}
        stuck = {name: age for name, age in ages.items() if age > STUCK_SECONDS}
        return _verdict([f'node "{name}" has been stuck for {age:.0f} s' for name, age in stuck.items()])

    def _readiness(self) -> tuple[HTTPStatus, bytes]:
        if self._services and self._services.shutdown.requested.is_set():
            return _verdict(["the worker is stopping"])
        return _verdict([f'node "{name}" {why}' for name in self._names if (why := self._why_unready(name))])

    def _why_unready(self, name: str) -> str | None:
        task, (seconds, reason) = self._seen.get(name), self._failing(name)
        if task and task.status.outgrown:
            return f"has stopped: {task.status.outgrown}"
        if seconds > UNREADY_SECONDS:
            return f"has been unable to commit for {seconds:.0f} s: {reason}"
        return None if task and task.status.ready else "is not set up"

    def _failing(self, name: str) -> tuple[float, str]:
        """For how many seconds the node has been unable to commit, and why."""
        task, now = self._tasks.get(name), time.monotonic()
        trouble = task.status.commit_trouble if task else self._unstarted.get(name)
        if task and now - (ran_at := task.status.ran_at) > STUCK_SECONDS:
            trouble = CommitTrouble("its loop is stuck", trouble.since if trouble else ran_at)
        return (trouble.seconds(now), trouble.reason) if trouble else (0, "")

    def _metrics(self) -> tuple[HTTPStatus, bytes]:
        return HTTPStatus.OK, metrics.prometheus_page(self.read)


def _verdict(problems: Sequence[str]) -> tuple[HTTPStatus, bytes]:
    status = HTTPStatus.SERVICE_UNAVAILABLE if problems else HTTPStatus.OK
    return status, "".join(f"{line}\n" for line in problems or ["ok"]).encode()
