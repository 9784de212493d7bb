"""The metrics. The engine counts in plain integers, and these are read only when an exporter asks."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import Enum
from typing import TYPE_CHECKING, Final, Literal, NamedTuple

if TYPE_CHECKING:
    from opentelemetry.metrics import CallbackT, MeterProvider

_UNIT_NAMES: Final = {"s": "seconds", "By": "bytes", "ratio": "ratio"}


class _Definition(NamedTuple):
    instrument: str
    kind: Literal["counter", "gauge"]
    unit: str
    description: str


class Metric(_Definition, Enum):
    """Prometheus gets each name with underscores, its unit, and `_total` for a counter."""

    ITEMS = "streamproc.items", "counter", "{item}", "Items whose outcome is committed."
    TIMERS = "streamproc.timers", "counter", "{timer}", "Timers and windows whose outcome is committed."
    RETRIES = "streamproc.retries", "counter", "{retry}", "Item retries."
    RESTARTS = "streamproc.restarts", "counter", "{restart}", "Node restarts."
    COMMITS = "streamproc.commits", "counter", "{commit}", "Commits."
    COMMIT_TIME = "streamproc.commit", "counter", "s", "Time spent in commits."
    COMMIT_FAILING = "streamproc.commit.failing", "gauge", "s", "How long the node has been unable to commit."
    LAG = "streamproc.lag", "gauge", "{record}", "Offsets past the checkpoints of this worker's partitions."
    WINDOW_FILL = "streamproc.replay_window.fill", "gauge", "ratio", "The fullest replay window, from 0 to 1."
    OLDEST_UNSETTLED = "streamproc.oldest_unsettled", "gauge", "s", "The age of the oldest unsettled item."
    OLDEST_CALL = "streamproc.oldest_call", "gauge", "s", "The age of the oldest call under way."
    RUNNING = "streamproc.running", "gauge", "{job}", "Calls, batches and runs under way."
    WAITING = "streamproc.waiting_retry", "gauge", "{item}", "Items that wait for another attempt."
    SUSPECTS = "streamproc.suspects", "gauge", "{item}", "Items out of retries, and not yet known to be bad."
    HELD_KEYS = "streamproc.held_keys", "gauge", "{key}", "Keys that wait for a dead letter to be resolved."
    PARKED = "streamproc.parked", "gauge", "{item}", "Items that wait on disk behind one of their key."
    MOST_PARKED = "streamproc.parked.max", "gauge", "{item}", "The most that are parked behind one key."
    BLOCKED = "streamproc.blocked", "gauge", "", "1 while the node can start nothing, for any reason."
    BREAKER_STATE = "streamproc.breaker.state", "gauge", "", "1 for the state that the node's breaker is in."
    LIMIT_WAITING = "streamproc.rate_limit.waiting", "gauge", "", "1 for the limit that the node waits for."
    WATERMARK = "streamproc.watermark", "gauge", "s", "The node's watermark, as Unix time."
    RESTORE = "streamproc.restore.progress", "gauge", "ratio", "How much state is restored, from 0 to 1."
    FILES = "streamproc.parquet.files", "counter", "{file}", "Parquet files that have reached the store."
    FILES_WAITING = "streamproc.parquet.files.waiting", "gauge", "{file}", "Closed, and not yet in the store."
    HALTED = "streamproc.halted", "gauge", "", "1 while an error limit has halted the topology."
    MEMORY = "streamproc.memory", "gauge", "By", "The worker's resident memory."
    DISK_FREE = "streamproc.disk.free", "gauge", "By", "Free space on the fullest disk that it writes to."


class Sample(NamedTuple):
    value: float
    labels: Mapping[str, str]


Read = Callable[[Metric], Iterable[Sample]]


def register(provider: "MeterProvider", read: Read) -> None:
    from opentelemetry.metrics import Observation

    def observer(metric: Metric) -> "CallbackT":
        return lambda _: [Observation(*sample) for sample in read(metric)]

    meter = provider.get_meter("streamproc")
    for metric in Metric:
        arguments = metric.instrument, [observer(metric)], metric.unit, metric.description
        if metric.kind == "counter":
            meter.create_observable_counter(*arguments)
        else:
            meter.create_observable_gauge(*arguments)


def prometheus_page(read: Read) -> bytes:
    """The metrics as they stand.

    It leaves OpenTelemetry's SDK out, so that no `OTEL_*` variable can empty or break the page.
    """
    from prometheus_client import generate_latest, metrics_core

    class Page:
        def collect(self) -> Iterator[metrics_core.Metric]:
            for metric in Metric:
                name, unit = metric.instrument.replace(".", "_"), _UNIT_NAMES.get(metric.unit, "")
                family = metrics_core.Metric(name, metric.description, metric.kind, unit)
                series = f"{family.name}_total" if metric.kind == "counter" else family.name
                for sample in read(metric):
                    family.add_sample(series, dict(sample.labels), sample.value)
                if family.samples:
                    yield family

    return generate_latest(Page())
