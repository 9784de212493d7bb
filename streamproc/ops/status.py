"""How each node stands, from its checkpoints, the control topic and its workers' reports."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Final

from streamproc.broker.interface import Broker
from streamproc.metadata import control
from streamproc.metadata.control import ControlView, Entry
from streamproc.metadata.counts import Counts, counts_in, read_all_checkpoints, timer_counts
from streamproc.metadata.generations import outgrown
from streamproc.metadata.input_ends import found_ends
from streamproc.metadata.provision import partitions_of
from streamproc.model.records import Outcome, Partition
from streamproc.ops.held_keys import HeldKeys
from streamproc.ops.target import Target
from streamproc.progress.checkpoint import Checkpoint
from streamproc.topology.layout import WINDOWED, NodeLayout

REPORT_LIFETIME: Final = 15  # A worker that has been silent for this many seconds is taken for gone.
_LATE_NOTED_SECONDS: Final = 24 * 3600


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
        notes = [note for report in self.reports.values() for note in report.get("notes", ())]
        if self.lag and not self.reports and not self.suspended:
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
            "workers": self.reports,
        }


@dataclass(frozen=True)
class Status:
    time: float
    nodes: Sequence[NodeStatus]
    steering: Mapping[str, Entry]
    workers: Mapping[str, Entry]  # The reports of those that are alive, by worker id.


class StatusReader:
    """Each reading takes in only what is new in the control topic. One thread at a time."""

    def __init__(self, target: Target) -> None:
        self._target = target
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
        for node in layout.nodes:
            partitions = partitions_of(node.topics, sizes)
            lag = _lag(broker, node, partitions, checkpoints[node.name]) if partitions else 0
            said = {name: told for name, each in workers.items() if (told := _report_of(node, each))}
            suspended = steering.why_suspended(node.stored_name) if steering else None
            suspended = outgrown(node, sizes) or suspended
            late = steering.entries.get(control.late_key(node.stored_name)) if steering else None
            timers = sum((timer_counts(each.extra) for each in checkpoints[node.name].values()), Counts())
            hold = HeldKeys.of(checkpoints[node.name].values(), said)
            nodes.append(NodeStatus(node, lag, counts[node.name], suspended, said, late, timers, hold))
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


def _report_of(node: NodeLayout, worker: Entry) -> Entry | None:
    """During a rollout, some workers know a renamed node by its old name."""
    report: Entry | None = worker["nodes"].get(node.name) or worker["nodes"].get(node.stored_name)
    return report


def _lag(
    broker: Broker, node: NodeLayout, partitions: list[Partition], checkpoints: Mapping[Partition, Checkpoint]
) -> int:
    """Offsets still to settle. Like Kafka's own figure, it counts unread transaction markers too."""
    unread = [partition for partition in partitions if partition not in checkpoints]
    done = broker.offsets(unread, "earliest") if unread else {}
    done |= {at: each.offset + each.span - len(each.unsettled) for at, each in checkpoints.items()}
    ends = broker.offsets(partitions, "end") | found_ends(node, checkpoints)
    return sum(max(0, end - done[at]) for at, end in ends.items())
