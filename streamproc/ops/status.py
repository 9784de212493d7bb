"""How each node stands, from its checkpoints, the control topic and its workers' reports."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple

from streamproc.broker.interface import Broker
from streamproc.metadata import control
from streamproc.metadata.control import ControlView, Entry
from streamproc.metadata.counts import Counts, counts_in, read_all_checkpoints, timer_counts
from streamproc.metadata.failures import standing_failure
from streamproc.metadata.generations import outgrown
from streamproc.metadata.input_ends import found_ends
from streamproc.metadata.provision import partitions_of
from streamproc.model.records import Outcome, Partition
from streamproc.ops.backlog import Backlog, BacklogCounter, Unsettled
from streamproc.ops.held_keys import HeldKeys
from streamproc.ops.target import Target
from streamproc.ops.text import duration, moment
from streamproc.progress.checkpoint import Checkpoint
from streamproc.topology.layout import WINDOWED, NodeLayout

REPORT_LIFETIME: Final = 15  # A worker that has been silent for this many seconds is taken for gone.
_LATE_NOTED_SECONDS: Final = 24 * 3600
SLOW_CALL_SECONDS: Final = 10
_SHORT_LAG: Final = 200


class Failure(NamedTuple):
    """The last time that a node failed for good."""

    time: float
    error: str
    worker: str
    running_again: bool

    def __str__(self) -> str:
        again = ", and runs again" if self.running_again else ""
        return f"failed in worker {self.worker} at {moment(self.time)}{again}: {self.error}"


@dataclass(frozen=True)
class NodeStatus:
    node: NodeLayout
    lag: int
    counts: Mapping[Outcome, int]
    suspended: str | None  # Why an operator, a halt or its input's growth keeps it from consuming.
    reports: Mapping[str, Entry]  # What each live worker says of this node.
    last_late: Entry | None = None  # Its last report of late items.
    timers: Mapping[Outcome, int] = field(default_factory=dict)  # How its timers and windows have ended.
    hold: HeldKeys = field(default_factory=HeldKeys)
    failure: Failure | None = None
    counted: Backlog | None = None  # Only if the reader has counted its items.

    @property
    def backlog(self) -> Backlog:
        return self.counted or Backlog(self.lag, exact=False)

    @property
    def oldest_call(self) -> float:
        """Seconds, or 0 if none is under way."""
        return max((report.get("oldest_call", 0) for report in self.reports.values()), default=0)

    @property
    def slow_call(self) -> str | None:
        if self.oldest_call < SLOW_CALL_SECONDS:
            return None
        return f"its oldest call has been running for {duration(self.oldest_call)}"

    @property
    def stalls(self) -> list[str]:
        """What holds its watermark back, in words."""
        return [report["watermark_note"] for report in self.reports.values() if self._is_stalled(report)]

    @property
    def read(self) -> int:
        return sum(self.counts.values())

    @property
    def blocked(self) -> str | None:
        reasons = dict.fromkeys(report["blocked"] for report in self.reports.values() if report["blocked"])
        return self.suspended or "; ".join(reasons) or None

    def total(self, name: str) -> int:
        return sum(report.get(name, 0) for report in self.reports.values())

    @property
    def waiting(self) -> list[Entry]:
        """A sample of the items that wait for an automatic retry."""
        return [item for report in self.reports.values() for item in report["waiting"]]

    @property
    def waits_for_limits(self) -> list[str]:
        limits = (each for report in self.reports.values() for each in report.get("rate_limits", {}).items())
        return sorted({name for name, awaited in limits if awaited})

    @property
    def notes(self) -> list[str]:
        """What an operator should know beyond the figures, the reason for a block and the waiting items."""
        notes = [str(each) for each in (self.failure, self.slow_call) if each]
        notes += [note for report in self.reports.values() for note in self._notes_in(report)]
        if self.backlog.items and not self.reports and not self.suspended:
            notes.append("input is waiting, and no worker is running this node")
        if self.last_late and time.time() - self.last_late["time"] < _LATE_NOTED_SECONDS:
            notes += self.last_late["notes"]
        return list(dict.fromkeys(notes))

    @property
    def timers_in_words(self) -> str | None:
        what = "windows and the like" if self.node.kind in WINDOWED else "timers"
        counts = [
            f"{count:,} {outcome.value.replace('_', ' ')}" for outcome, count in self.timers.items() if count
        ]
        return f"{what}: {', '.join(counts)}" if counts else None

    def to_json(self) -> dict[str, Any]:
        return {
            "node": self.node.name,
            "kind": self.node.kind,
            "chained_to": self.node.chained_to,
            "lag": self.lag,
            "blocked": self.blocked,
            "read": self.read,
            **{outcome.value: self.counts[outcome] for outcome in Outcome},
            "timers": {outcome.value: count for outcome, count in self.timers.items() if count},
            "running": self.total("running"),
            "waiting_retry": self.total("waiting_retry"),
            "suspects": self.total("suspects"),
            **self.hold.to_json(),
            "waiting": self.waiting,
            "waits_for_limits": self.waits_for_limits,
            "notes": self.notes,
            "last_late": self.last_late,
            "failure": self.failure and self.failure._asdict(),
            "oldest_call": self.oldest_call,
            "workers": self.reports,
        }

    def _is_stalled(self, report: Entry) -> bool:
        never_moved = "watermark" not in report and self.read > 0
        return "watermark_note" in report and report.get("watermark_stalled", never_moved)

    def _notes_in(self, report: Entry) -> list[str]:
        """Windows always wait for something. That is news only if it holds them back."""
        notes: list[str] = report.get("notes", [])
        return notes if self._is_stalled(report) else [n for n in notes if n != report.get("watermark_note")]


@dataclass(frozen=True)
class Status:
    time: float
    nodes: Sequence[NodeStatus]
    steering: Mapping[str, Entry]
    workers: Mapping[str, Entry]  # The reports of those that are alive, by worker id.


class StatusReader:
    """Each reading takes in only what is new in the control topic. One thread at a time."""

    def __init__(self, target: Target, *, count_items: bool = True) -> None:
        """Counting items means reading the records that wait.

        Without `count_items`, only a short lag that no worker is at is counted, as it may be all markers.
        """
        self._target = target
        self._count_items = count_items
        self._counter = BacklogCounter(target.broker)
        self._views: dict[int, ControlView] = {}

    def read(self) -> Status:
        broker, layout = self._target.broker, self._target.layout
        steering, reports = self._view(control.STEERING), self._view(control.WORKERS)
        now = time.time()
        heard = sorted(reports.entries.items()) if reports else []
        workers = {name: each for name, each in heard if now - each["time"] < REPORT_LIFETIME}
        changelogs = {node.changelog_topic for node in layout.nodes if node.stateful}
        sizes = broker.partition_counts(
            {topic for node in layout.nodes for topic in node.topics} | changelogs
        )
        checkpoints = read_all_checkpoints(broker, layout, sizes)
        counts, nodes = counts_in(layout, checkpoints), []
        unsettled = {
            node.name: _unsettled(broker, node, sizes, checkpoints[node.name]) for node in layout.nodes
        }
        lags = {name: sum(each.offsets for each in own.values()) for name, own in unsettled.items()}
        told = {node.name: _reports_of(node, workers) for node in layout.nodes}
        wanted = (name for name in lags if self._count_items or (lags[name] <= _SHORT_LAG and not told[name]))
        counted = self._counter.count({name: unsettled[name] for name in wanted})
        for node in layout.nodes:
            lag, said = lags[node.name], told[node.name]
            suspended = steering.why_suspended(node.stored_name) if steering else None
            suspended = outgrown(node, sizes) or suspended
            late = steering.entries.get(control.late_key(node.stored_name)) if steering else None
            timers = sum((timer_counts(each.extra) for each in checkpoints[node.name].values()), Counts())
            hold = HeldKeys.of(checkpoints[node.name].values(), said)
            failure = _failure(node, steering.entries if steering else {}, [workers[name] for name in said])
            facts = late, timers, hold, failure, counted.get(node.name)
            nodes.append(NodeStatus(node, lag, counts[node.name], suspended, said, *facts))
        return Status(now, nodes, dict(steering.entries) if steering else {}, workers)

    def close(self) -> None:
        for view in self._views.values():
            view.close()

    def _view(self, number: int) -> ControlView | None:
        broker, layout = self._target.broker, self._target.layout
        if number not in self._views:
            if not self._target.exists(layout.control_topic):
                return None
            self._views[number] = ControlView(broker, layout.name, number)
        self._views[number].catch_up()
        return self._views[number]


def _reports_of(node: NodeLayout, workers: Mapping[str, Entry]) -> dict[str, Entry]:
    """During a rollout, some workers know a renamed node by its old name."""
    return {
        name: report
        for name, each in workers.items()
        if (report := each["nodes"].get(node.name) or each["nodes"].get(node.stored_name))
    }


def _failure(node: NodeLayout, steering: Mapping[str, Entry], workers: Sequence[Entry]) -> Failure | None:
    """`workers` are those that report on the node. The one that it failed in may do so for a while yet."""
    if (entry := standing_failure(steering, node.stored_name)) is None:
        return None
    running_again = any(each.get("life") != entry["life"] for each in workers)
    return Failure(entry["time"], entry["error"], entry["worker"], running_again)


def _unsettled(
    broker: Broker, node: NodeLayout, sizes: Mapping[str, int], checkpoints: Mapping[Partition, Checkpoint]
) -> dict[Partition, Unsettled]:
    if not (partitions := partitions_of(node.topics, sizes)):
        return {}
    unread = [partition for partition in partitions if partition not in checkpoints]
    first = broker.offsets(unread, "earliest") if unread else {}
    done = {at: Checkpoint(offset) for at, offset in first.items()} | dict(checkpoints)
    return {
        at: Unsettled(
            len(done[at].unsettled), done[at].offset + done[at].span, end, at.topic == node.in_topic
        )
        for at, end in (broker.offsets(partitions, "end") | found_ends(node, checkpoints)).items()
    }
