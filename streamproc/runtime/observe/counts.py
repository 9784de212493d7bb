"""What this worker has committed. A lane's own counts include those of the partition's earlier owners."""

from collections import Counter

from streamproc.model.records import Outcome
from streamproc.runtime.core.partition import Lane
from streamproc.runtime.core.seams import Participant


class Tally(Participant):
    def __init__(self) -> None:
        self._counted: dict[Lane, Counter[Outcome]] = {}
        self.totals = dict.fromkeys(Outcome, 0)  # Any thread may read it.

    def assigned(self, lane: Lane) -> None:
        self._counted[lane] = lane.counts.copy()

    def dropped(self, lane: Lane, *, clean: bool) -> None:
        del self._counted[lane]

    def committed(self) -> None:
        for lane, counted in self._counted.items():
            for outcome, count in lane.counts.items():
                self.totals[outcome] += count - counted[outcome]
                counted[outcome] = count
