"""What this worker has committed. A partition's own counts include those of its earlier owners."""

from collections import Counter

from streamproc.model.records import Outcome
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.core.seams import CommitHook


class CommittedCounts(CommitHook):
    def __init__(self) -> None:
        self._counted: dict[PartitionState, Counter[Outcome]] = {}
        self.totals = dict.fromkeys(Outcome, 0)  # Replaced and never changed, for the status.

    def assigned(self, partition: PartitionState) -> None:
        self._counted[partition] = Counter(partition.counts)

    def dropped(self, partition: PartitionState, *, clean: bool) -> None:
        del self._counted[partition]

    def committed(self) -> None:
        totals = dict(self.totals)
        for partition, counted in self._counted.items():
            for outcome, count in partition.counts.items():
                totals[outcome] += count - counted[outcome]
                counted[outcome] = count
        self.totals = totals
