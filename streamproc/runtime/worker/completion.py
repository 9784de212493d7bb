"""`--until-done`: judged from the committed offsets alone, so that every worker comes to the same answer."""

import logging
import math
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from typing import Any, Final

from streamproc.metadata.extra import ALARM_AT, BUSY, EXHAUSTED, FLUSHED, PROBLEMS, PROGRESS
from streamproc.metadata.held_keys import Figures
from streamproc.metadata.input_ends import found_ends
from streamproc.metadata.provision import partitions_of, read_checkpoints
from streamproc.model.records import Partition
from streamproc.progress.checkpoint import Checkpoint
from streamproc.runtime.core.services import Services
from streamproc.topology.layout import END_TIMES, Layout, NodeLayout

log = logging.getLogger("streamproc.engine")

_PROGRESS_SECONDS: Final = 10.0


class Completion:
    """Follows the nodes in graph order. A node's end is fixed only once all that feed it are done.

    When a windowed node has read to that end, its input is over, and it is asked to close its
    windows. That happens if it is fed by finite sources and topics with `end=` alone, or with `--flush`.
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
        self._likely_ends: dict[Partition, int] = {}  # By Kafka's look-up of `end=`, for progress alone.
        self._ended_at = 0.0  # Clock timers that were not due by then are left for a later run.
        self._first_seen: dict[Partition, int] = {}  # The checkpoints from which its progress is measured.
        self._logged_at = -math.inf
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
            self._ends, self._first_seen, self._share = None, {}, 0.0
        return True

    def _has_finished(self, node: NodeLayout) -> bool:
        if node.kind == "source":
            return node.name not in self._exhausted_before or self._is_exhausted(node)
        partitions = partitions_of(node.topics, self._counts)
        checkpoints = read_checkpoints(self._broker, node, partitions)
        found = found_ends(node, checkpoints)
        if (fixed := self._ends or self._fix_ends(node, partitions, found)) is None:
            return False
        self._ends = fixed | found
        self._services.input_ends.request(node.name, self._ends)
        left = any(self._ends[each] > checkpoint.offset for each, checkpoint in checkpoints.items())
        # The look-up is known to be wrong once the checkpoint has passed it.
        likely = {
            p: end for p, end in self._likely_ends.items() if end >= checkpoints.get(p, Checkpoint(0)).offset
        }
        self._measure(node, checkpoints, self._ends | likely | found)
        extras = [checkpoint.extra for checkpoint in checkpoints.values()]
        busy = any(each.get(BUSY) or each.get(ALARM_AT, math.inf) <= self._ended_at for each in extras)
        if len(checkpoints) < len(partitions) or left or Figures.total(checkpoints.values()).moving:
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

    def _fix_ends(
        self, node: NodeLayout, partitions: list[Partition], found: Mapping[Partition, int]
    ) -> dict[Partition, int] | None:
        """`None` while a partition may still get records from before its topic's `end=`."""
        now = self._services.plan.nodes[node.name].resilience.clock.now() * 1000
        times = node.details.get(END_TIMES, {})
        open_ended = [each for each in partitions if each.topic in times and each not in found]
        if (last := max((times[each.topic] for each in open_ended), default=now)) > now:
            self._log('node "%s" reads until %s', node.name, datetime.fromtimestamp(last / 1000, UTC))
            return None
        ours = [partition for partition in partitions if partition not in self._ends_at_start]
        foreign = [partition for partition in open_ended if partition not in ours]
        ends = self._ends_at_start | self._broker.offsets(ours, "end")
        self._ended_at, self._likely_ends = now, {}
        if foreign:
            ends |= self._broker.offsets(foreign, "stable")
        for topic, time in times.items():
            self._likely_ends |= self._broker.offsets(
                [each for each in open_ended if each.topic == topic], time
            )
        return ends

    def _measure(
        self, node: NodeLayout, checkpoints: Mapping[Partition, Checkpoint], ends: Mapping[Partition, int]
    ) -> None:
        done = left = 0
        for partition, checkpoint in checkpoints.items():
            done += checkpoint.offset - self._first_seen.setdefault(partition, checkpoint.offset)
            left += max(ends[partition] - checkpoint.offset, 0)
        self._share = done / (done + left) if done > 0 and left else 0.0
        if left and END_TIMES in node.details:
            percent, offsets = self._share * 100, f"{left:,}"
            self._log(
                'node "%s" is %d %% of the way to its end, with %s offsets left', node.name, percent, offsets
            )

    def _log(self, message: str, *arguments: object) -> None:
        """A backfill may run for days, and with no terminal to show a bar."""
        if (now := self._services.clock.monotonic()) - self._logged_at >= _PROGRESS_SECONDS:
            self._logged_at = now
            log.info(message, *arguments)

    def _input_is_over(self, node: NodeLayout) -> bool:
        return self._services.settings.flush or all(
            feeder.name not in self._unread
            and (feeder.finite or feeder.kind != "source")
            and all(
                self._layout.writers_of(topic) or topic in feeder.details.get(END_TIMES, ())
                for topic in feeder.user_topics
            )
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
