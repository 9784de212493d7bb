"""Each node's rate, lag and failures over the last hour, from successive readings of the status."""

from collections import deque
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Final, NamedTuple

from streamproc.model.records import Outcome
from streamproc.ops.status import NodeStatus, Status

HISTORY_SECONDS: Final = 3600
STEP_SECONDS: Final = 10
_SMOOTHED_OVER: Final = 4  # Readings. Counts move only with commits, so one interval alone would jump about.
_FAILED: Final = (Outcome.SKIPPED, Outcome.ERROR_ROW, Outcome.DEAD_LETTERED)


class Point(NamedTuple):
    """The time from `start` to `end`."""

    start: float
    end: float
    rate: float  # Items a second.
    lag: int
    failures: float  # A minute: attempts that were retried, and items that failed for good.


class _Figures(NamedTuple):
    read: int
    lag: int
    failures: int


class _Reading(NamedTuple):
    time: float
    nodes: Mapping[str, _Figures]


class Rates:
    """One thread adds; any may read."""

    def __init__(self) -> None:
        self._recent: deque[_Reading] = deque(maxlen=_SMOOTHED_OVER)
        self._kept: deque[_Reading] = deque()
        self._retries: dict[str, tuple[int, dict[str, int]]] = {}  # By node: so far, and each worker's count.

    def add(self, status: Status) -> None:
        reading = _Reading(status.time, {each.node.name: self._figures(each) for each in status.nodes})
        self._recent.append(reading)
        if not self._kept or reading.time - self._kept[-1].time >= STEP_SECONDS:
            self._kept.append(reading)
        while self._kept[0].time < reading.time - HISTORY_SECONDS:
            self._kept.popleft()

    def of(self, node: str) -> float:
        """Items a second."""
        recent = [each for each in list(self._recent) if node in each.nodes]
        return _between(node, recent[0], recent[-1]).rate if len(recent) > 1 else 0.0

    def history(self, nodes: Sequence[str], most: int = HISTORY_SECONDS) -> dict[str, list[Point]]:
        """The same times for each node, oldest first. A time without readings is left out."""
        kept, recent = list(self._kept), list(self._recent)
        if not (kept and recent):
            return {node: [] for node in nodes}
        # The last point ends now, and is no shorter than the others.
        readings = [*(kept[:-1] or kept), recent[-1]]
        spans = [each for each in pairwise(readings) if 0 < each[1].time - each[0].time < 3 * STEP_SECONDS]
        every = max(-(-len(spans) // most), 1)
        spans = [(spans[n][0], spans[n : n + every][-1][1]) for n in range(0, len(spans), every)]
        return {node: [_between(node, *span) for span in spans] for node in nodes}

    def _figures(self, node: NodeStatus) -> _Figures:
        """Workers count retries from their own start, so only what each has added since is taken."""
        retries, before = self._retries.get(node.node.name, (0, {}))
        now = {worker: report.get("retries", 0) for worker, report in node.reports.items()}
        retries += sum(max(count - before.get(worker, count), 0) for worker, count in now.items())
        self._retries[node.node.name] = retries, now
        return _Figures(node.read, node.backlog.items, retries + sum(node.counts[each] for each in _FAILED))


def _between(node: str, earlier: _Reading, later: _Reading) -> Point:
    last = later.nodes.get(node, _Figures(0, 0, 0))
    first, seconds = earlier.nodes.get(node, last), max(later.time - earlier.time, 1e-3)
    read, failures = max(last.read - first.read, 0), max(last.failures - first.failures, 0)
    return Point(earlier.time, later.time, read / seconds, last.lag, 60 * failures / seconds)
