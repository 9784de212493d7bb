"""A node's metrics, read from another thread than its loop's."""

from collections.abc import Iterator, Mapping
from typing import Final

from streamproc.model.records import Partition
from streamproc.runtime.task.stream_task import StreamTask
from streamproc.telemetry.metrics import Metric, Sample

_BREAKER_STATES: Final = ("closed", "open", "half-open")
_IN_THE_REPORT: Final = {
    Metric.WINDOW_FILL: "window_fill",
    Metric.OLDEST_UNSETTLED: "oldest_unsettled",
    Metric.RUNNING: "running",
    Metric.WAITING: "waiting_retry",
    Metric.SUSPECTS: "suspects",
    Metric.WATERMARK: "watermark",
    Metric.RESTORE: "restore_progress",
}


def node_samples(task: StreamTask, metric: Metric, ends: Mapping[Partition, int]) -> Iterator[Sample]:
    labels = {"topology": task.node.scope.topology, "node": task.node.name}
    if metric is Metric.ITEMS:
        for outcome, count in task.status.counts.items():
            yield Sample(count, labels | {"outcome": outcome.value})
    elif metric is Metric.BREAKER_STATE and (current := task.status.breaker_state):
        for state in _BREAKER_STATES:
            yield Sample(
                int(state == current), labels | {"breaker": str(task.node.layout.breaker), "state": state}
            )
    elif (value := _value(task, metric, ends)) is not None:
        yield Sample(value, labels)


def _value(task: StreamTask, metric: Metric, ends: Mapping[Partition, int]) -> float | None:
    match metric:
        case Metric.RETRIES:
            return task.status.retries
        case Metric.RESTARTS:
            return task.status.restarts
        case Metric.COMMITS:
            return task.status.commits
        case Metric.COMMIT_TIME:
            return task.status.commit_seconds
        case Metric.BLOCKED:
            return int(bool(task.status.report.get("blocked")))
        case Metric.LAG:
            positions = task.status.positions.items()
            return sum(max(ends.get(each, 0), read) - committed for each, (committed, read) in positions)
    return task.status.report.get(_IN_THE_REPORT.get(metric, ""))
