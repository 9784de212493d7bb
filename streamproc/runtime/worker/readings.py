"""A node's metrics, read from another thread than its loop's."""

from collections.abc import Iterator, Mapping
from typing import Final

from streamproc.model.records import Partition
from streamproc.runtime.observe.counts import Tally
from streamproc.runtime.task.stream_task import NodeLoop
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


def node_samples(loop: NodeLoop, metric: Metric, ends: Mapping[Partition, int]) -> Iterator[Sample]:
    labels = {"topology": loop.host.scope.topology, "node": loop.host.name}
    if metric is Metric.ITEMS:
        tally = next(each for each in loop.host.participants if isinstance(each, Tally))
        for outcome, count in tally.totals.items():
            yield Sample(count, labels | {"outcome": outcome.value})
    elif metric is Metric.BREAKER_STATE and (circuit := loop.gate.circuit):
        current = circuit.state
        for state in _BREAKER_STATES:
            yield Sample(int(state == current), labels | {"breaker": circuit.settings.name, "state": state})
    elif (value := _value(loop, metric, ends)) is not None:
        yield Sample(value, labels)


def _value(loop: NodeLoop, metric: Metric, ends: Mapping[Partition, int]) -> float | None:
    match metric:
        case Metric.RETRIES:
            return loop.failures.retries
        case Metric.RESTARTS:
            return loop.supervisor.restarts
        case Metric.COMMITS:
            return loop.session.commits
        case Metric.COMMIT_TIME:
            return loop.session.commit_seconds
        case Metric.BLOCKED:
            return int(bool(loop.report.get("blocked")))
        case Metric.LAG:
            return sum(
                max(ends.get(lane.partition, 0), lane.end) - lane.committed.offset
                for lane in list(loop.host.lanes.values())
                if lane.committed
            )
    return loop.report.get(_IN_THE_REPORT.get(metric, ""))
