"""A node's metrics, read from another thread than its loop's."""

from collections.abc import Iterator, Mapping
from typing import Final

from streamproc.model.records import Partition
from streamproc.runtime.observe.counts import CommittedCounts
from streamproc.runtime.task.stream_task import StreamTask
from streamproc.telemetry.metrics import Metric, Sample

_BREAKER_STATES: Final = ("closed", "open", "half-open")
_IN_THE_REPORT: Final = {
    Metric.WINDOW_FILL: "window_fill",
    Metric.OLDEST_UNSETTLED: "oldest_unsettled",
    Metric.RUNNING: "running",
    Metric.WAITING: "waiting_retry",
    Metric.WATERMARK: "watermark",
    Metric.RESTORE: "restore_progress",
}


def node_samples(task: StreamTask, metric: Metric, ends: Mapping[Partition, int]) -> Iterator[Sample]:
    labels = {"topology": task.host.scope.topology, "node": task.host.name}
    if metric is Metric.ITEMS:
        tally = next(each for each in task.host.hooks if isinstance(each, CommittedCounts))
        for outcome, count in tally.totals.items():
            yield Sample(count, labels | {"outcome": outcome.value})
    elif metric is Metric.BREAKER_STATE and (circuit := task.gate.circuit):
        current = circuit.state
        for state in _BREAKER_STATES:
            yield Sample(int(state == current), labels | {"breaker": circuit.settings.name, "state": state})
    elif (value := _value(task, metric, ends)) is not None:
        yield Sample(value, labels)


def _value(task: StreamTask, metric: Metric, ends: Mapping[Partition, int]) -> float | None:
    match metric:
        case Metric.RETRIES:
            return task.failures.retries
        case Metric.RESTARTS:
            return task.supervisor.restarts
        case Metric.COMMITS:
            return task.member.commits
        case Metric.COMMIT_TIME:
            return task.member.commit_seconds
        case Metric.BLOCKED:
            return int(bool(task.report.get("blocked")))
        case Metric.LAG:
            return sum(
                max(ends.get(partition.id, 0), partition.end) - partition.committed.offset
                for partition in list(task.host.partitions.values())
                if partition.committed
            )
    return task.report.get(_IN_THE_REPORT.get(metric, ""))
