"""`--until-done`: judged from the committed offsets alone, so that every worker comes to the same answer."""

import math
from collections.abc import Collection, Mapping
from typing import Any

from streamproc.metadata.extra import ALARM_AT, BUSY, EXHAUSTED, FLUSHED, PROBLEMS, PROGRESS
from streamproc.metadata.provision import partitions_of, read_checkpoints
from streamproc.model.records import Partition
from streamproc.progress.checkpoint import Checkpoint
from streamproc.runtime.core.services import Services
from streamproc.topology.layout import Layout, NodeLayout


class Completion:
    """Follows the nodes in graph order. A node's end is fixed only once all that feed it are done.

    When a windowed node has read to that end, its input is over, and it is asked to close its
    windows. That happens if it is fed by finite sources alone, or with `--flush`.
    """

    def __init__(self, services: Services, nodes: Collection[str]) -> None:
        broker, layout, counts = services.broker, services.plan.layout, services.partition_counts
        self._services = services
        self._layout = layout
        self._unread: set[str] = set()  # Nodes that have left input for a later run.
        self._broker = broker
        self._counts = counts
        self._pending = _with_feeders(layout, nodes)
        self._total = len(self._pending)
        foreign = {
            topic for node in self._pending for topic in node.user_topics if not layout.writers_of(topic)
        }
        self._ends_at_start = (
            broker.offsets(partitions_of(sorted(foreign), counts), "stable") if foreign else {}
        )
        # An earlier run's end says nothing about the files that are there now.
        self._exhausted_before = {
            node.name: self._source_extra(node).get(EXHAUSTED)
            for node in self._pending
            if node.kind == "source" and (node.finite or node.name in nodes)
        }
        self._ends: dict[Partition, int] | None = None
        self._ended_at = 0.0  # Clock timers that were not due by then are left for a later run.
        self._most_left = 0
        self._share = 0.0  # Of the first pending node.

    @property
    def progress(self) -> tuple[float, float, str]:
        done = self._total - len(self._pending) + self._share
        return done, self._total, self._pending[0].name if self._pending else "done"

    def is_done(self, given_up: Collection[str] = ()) -> bool:
        while self._pending:
            node = self._pending[0]
            if node.name in given_up:
                self._unread.add(node.name)
            elif not self._has_finished(node):
                return False
            del self._pending[0]
            self._ends, self._most_left, self._share = None, 0, 0.0
        return True

    def _has_finished(self, node: NodeLayout) -> bool:
        if node.kind == "source":
            return node.name not in self._exhausted_before or self._is_exhausted(node)
        partitions = partitions_of(node.topics, self._counts)
        if self._ends is None:
            ours = [partition for partition in partitions if partition not in self._ends_at_start]
            self._ends = self._ends_at_start | self._broker.offsets(ours, "end")
            self._ended_at = self._services.plan.nodes[node.name].resilience.clock.now() * 1000
            self._services.input_ends.request(node.name, self._ends)
        checkpoints = read_checkpoints(self._broker, node, partitions)
        left = sum(
            max(self._ends[each] - checkpoints.get(each, Checkpoint(0)).offset, 0) for each in partitions
        )
        self._most_left = max(self._most_left, left)
        self._share = 1 - left / self._most_left if left else 0.0
        extras = [checkpoint.extra for checkpoint in checkpoints.values()]
        busy = any(each.get(BUSY) or each.get(ALARM_AT, math.inf) <= self._ended_at for each in extras)
        if len(checkpoints) < len(partitions) or left:
            return False
        # Past the end as it is now, the log was cut short, and the node is about to say so.
        ahead = [each for each in partitions if checkpoints[each].offset > self._ends[each]]
        if ahead and any(
            checkpoints[p].offset > end for p, end in self._broker.offsets(ahead, "end").items()
        ):
            return False
        if node.keeps_time and self._input_is_over(node):
            self._services.flushes.request(node.name, ends := self._ends)
            busy |= any(checkpoints[each].extra.get(FLUSHED, -1) < ends[each] for each in partitions)
        return not busy

    def _input_is_over(self, node: NodeLayout) -> bool:
        return self._services.settings.flush or all(
            feeder.name not in self._unread
            and (feeder.finite or feeder.kind != "source")
            and all(map(self._layout.writers_of, feeder.user_topics))
            for feeder in _with_feeders(self._layout, [node.name])
        )

    def _is_exhausted(self, node: NodeLayout) -> bool:
        extra = self._source_extra(node)
        self._share = extra.get(PROGRESS, 0.0)
        if extra.get(EXHAUSTED) in (None, self._exhausted_before[node.name]):
            return False
        if extra.get(PROBLEMS):
            self._unread.add(node.name)
        for problem in extra.get(PROBLEMS, ()):
            self._services.shutdown.problems.append(f'source "{node.name}": {problem}')
        return True

    def _source_extra(self, node: NodeLayout) -> Mapping[str, Any]:
        found = read_checkpoints(self._broker, node, [Partition(node.in_topic, 0)])
        return next((checkpoint.extra for checkpoint in found.values()), {})


def _with_feeders(layout: Layout, names: Collection[str]) -> list[NodeLayout]:
    wanted = set(names)
    for node in reversed(layout.nodes):
        if node.name in wanted:
            wanted.update(name for name, _ in node.upstream)
            wanted.update(writer.name for topic in node.user_topics for writer in layout.writers_of(topic))
    return [node for node in layout.nodes if node.name in wanted]
