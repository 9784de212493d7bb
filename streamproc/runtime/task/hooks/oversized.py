"""Finds the item whose outputs take longer to write than a transaction may last.

Going back to the checkpoint would not help with that one: it would stop every key for ever.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Final

from streamproc.broker.interface import BrokerUnavailable
from streamproc.metadata.provision import partitions_of
from streamproc.model.errors import ItemError
from streamproc.model.identity import FIRST_DUE
from streamproc.model.records import Partition
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.items import Status
from streamproc.runtime.core.outbox import Bulk
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.core.seams import BATCH_BYTES, CommitHook
from streamproc.runtime.core.spool import TOO_MANY

_TRIES: Final = 3


@dataclass
class _Suspect:
    bulk: Bulk
    expired: bool = False  # It had the last transaction to itself, and that has not been judged yet.
    strikes: int = 0
    ends: Mapping[str, int] = field(default_factory=dict)  # Of its topics, after its last transaction.


class OversizedItems(CommitHook):
    """An outage ends transactions too. So one counts against an item only if rows were getting through."""

    def __init__(self, node: NodeContext, task: TaskState) -> None:
        self._node = node
        self._task = task
        self._suspects: dict[tuple[Partition, int], _Suspect] = {}

    def expired(self, bulks: Sequence[Bulk]) -> None:
        """The transaction that had these has run out of time."""
        for bulk in (each for each in bulks if each.offset < FIRST_DUE):
            suspect = self._suspects.setdefault((bulk.partition, bulk.offset), _Suspect(bulk))
            suspect.bulk, suspect.expired = bulk, len(bulks) == 1 and bulk.weight >= BATCH_BYTES

    def assigned(self, partition: PartitionState) -> None:
        for (id, offset), suspect in self._suspects.items():
            if id == partition.id:
                if suspect.expired:
                    self._judge(suspect)
                if suspect.strikes >= _TRIES:
                    problem = (
                        f"the item's {suspect.bulk.rows:,} outputs could not be written within a transaction "
                        f"in {_TRIES} tries; make fewer, or raise transaction.timeout.ms"
                    )
                    partition.refused[offset] = ItemError(problem, code=TOO_MANY)

    def allowance(self) -> int | None:
        """While a suspect is about to run, items go one by one, which gives it a transaction of its own."""
        return 1 if any(self._is_due(*place) for place in self._suspects) else None

    def committed(self) -> None:
        for id, offset in list(self._suspects):
            partition = self._task.partitions.get(id)
            if partition is None or partition.window.has_settled(offset):
                del self._suspects[id, offset]

    def _is_due(self, id: Partition, offset: int) -> bool:
        if (partition := self._task.partitions.get(id)) is None or partition.window.has_settled(offset):
            return False
        item = partition.items.get(offset)
        return not partition.stalled if item is None else item.status in (Status.READY, Status.RUNNING)

    def _judge(self, suspect: _Suspect) -> None:
        """This asks the broker, which has just answered, and no transaction is open."""
        services, before = self._node.services, suspect.ends
        suspect.expired, suspect.ends = False, Counter()
        try:
            sizes = services.broker.partition_counts(suspect.bulk.topics)
            for id, end in services.broker.offsets(partitions_of(suspect.bulk.topics, sizes), "end").items():
                suspect.ends[id.topic] += end
        except BrokerUnavailable:
            return
        # An aborted transaction adds a marker to each partition, whether or not any of its rows came.
        grown = [end - before[topic] > sizes[topic] for topic, end in suspect.ends.items() if topic in before]
        suspect.strikes = suspect.strikes + 1 if grown and all(grown) else 1
