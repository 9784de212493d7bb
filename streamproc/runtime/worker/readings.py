"""A node's metrics, read from another thread than its loop's."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, Final

from streamproc.model.records import Partition
from streamproc.runtime.task.status import TaskStatus
from streamproc.runtime.task.stream_task import StreamTask
from streamproc.telemetry.metrics import Metric, Sample
from streamproc.topology.layout import NodeLayout

_BREAKER_STATES: Final = ("closed", "open", "half-open")
_IN_THE_REPORT: Final = {
    Metric.WINDOW_FILL: "window_fill",
    Metric.OLDEST_UNSETTLED: "oldest_unsettled",
    Metric.OLDEST_CALL: "oldest_call",
    Metric.RUNNING: "running",
    Metric.WAITING: "waiting_retry",
    Metric.SUSPECTS: "suspects",
    Metric.HELD_KEYS: "held_keys",
    Metric.PARKED: "parked",
    Metric.MOST_PARKED: "most_parked",
    Metric.WATERMARK: "watermark",
    Metric.RESTORE: "restore_progress",
    Metric.FILES: "files_published",
    Metric.FILES_WAITING: "files_waiting",
}


_ADDED_UP: Final = ("running", "waiting_retry", "suspects", "unsettled", "waiting", "notes")
_AGES: Final = ("oldest_unsettled", "oldest_call")


def statuses_by_node(tasks: Iterable[StreamTask]) -> dict[str, TaskStatus]:
    """A chained node works in the tasks of the nodes before it as well as in its own."""
    statuses = {task.node.name: task.status for task in tasks}
    for status in list(statuses.values()):
        for name, stage in status.stages.items():
            statuses[name] = _with_stage(statuses[name], stage) if name in statuses else stage
    return statuses


def _with_stage(own: TaskStatus, stage: TaskStatus) -> TaskStatus:
    report: dict[str, Any] = {**stage.report, **own.report}
    if own.report and stage.report:
        report |= {name: own.report[name] + stage.report[name] for name in _ADDED_UP}
        report["blocked"] = own.report["blocked"] or stage.report["blocked"]
        report |= {name: max(own.report[name], stage.report[name]) for name in _AGES}
    return replace(
        own,
        report=report,
        counts={outcome: own.counts.get(outcome, 0) + stage.counts[outcome] for outcome in stage.counts},
        retries=own.retries + stage.retries,
        restarts=own.restarts + stage.restarts,
    )


def node_samples(
    labels: dict[str, str],
    node: NodeLayout,
    status: TaskStatus,
    metric: Metric,
    ends: Mapping[Partition, int],
) -> Iterator[Sample]:
    if metric is Metric.ITEMS:
        for outcome, count in status.counts.items():
            yield Sample(count, labels | {"outcome": outcome.value})
    elif metric is Metric.TIMERS:
        for name, count in status.report.get("timers", {}).items():
            yield Sample(count, labels | {"outcome": name})
    elif metric is Metric.LIMIT_WAITING:
        for name, awaited in status.report.get("rate_limits", {}).items():
            yield Sample(int(awaited), labels | {"limit": name})
    elif metric is Metric.BREAKER_STATE and (current := status.breaker_state):
        for state in _BREAKER_STATES:
            yield Sample(int(state == current), labels | {"breaker": str(node.breaker), "state": state})
    elif (value := _value(status, metric, ends)) is not None:
        yield Sample(value, labels)


def _value(status: TaskStatus, metric: Metric, ends: Mapping[Partition, int]) -> float | None:
    match metric:
        case Metric.RETRIES:
            return status.retries
        case Metric.RESTARTS:
            return status.restarts
        case Metric.COMMITS:
            return status.commits
        case Metric.COMMIT_TIME:
            return status.commit_seconds
        case Metric.BLOCKED:
            return int(bool(status.report.get("blocked")))
        case Metric.LAG:
            positions, ends = status.positions.items(), {**ends, **status.ends}
            return sum(max(ends.get(each, 0), read) - committed for each, (committed, read) in positions)
    return status.report.get(_IN_THE_REPORT.get(metric, ""))
