"""Finds out which manual retries have settled, from the nodes' checkpoints. Workers write nothing for it."""

from collections.abc import Callable, Mapping

import orjson

from streamproc.metadata.provision import partitions_of, read_checkpoints
from streamproc.model.envelope import unseal
from streamproc.model.records import Partition
from streamproc.ops.letter_index import AT_PLACE, LetterIndex
from streamproc.ops.letters import FINISHED, QUEUED, Selection, place_of
from streamproc.ops.reading import read_between
from streamproc.ops.target import Target
from streamproc.progress.checkpoint import Checkpoint
from streamproc.topology.layout import NodeLayout

_QUEUED_IN_NODE = f"status = '{QUEUED}' AND node = ?"


class RetryTracker:
    """One thread at a time."""

    def __init__(self, target: Target, index: LetterIndex) -> None:
        self._broker = target.broker
        self._layout = target.layout
        self._index = index
        self._searched: dict[tuple[str, Partition], int] = {}  # How far, for each action.

    def update(self, read_letters: Callable[[], None]) -> None:
        for name in {node for _, node, _ in self._index.tallies(Selection(status=QUEUED))}:
            node = self._layout.node(name)
            partitions = partitions_of([node.in_topic], self._broker.partition_counts([node.in_topic]))
            checkpoints = read_checkpoints(self._broker, node, partitions)
            query = f"SELECT DISTINCT action FROM letters WHERE {_QUEUED_IN_NODE} AND in_offset IS NULL"
            for (action,) in self._index.read(query, name):
                self._locate(node, action, partitions, checkpoints)
            self._searched = {  # No search begins before a checkpoint, so what that has passed can go.
                (action, at): end
                for (action, at), end in self._searched.items()
                if end > checkpoints.get(at, Checkpoint(0)).offset
            }
            read_letters()  # What these checkpoints have settled may have failed again.
            settled = [
                (name, partition.number, each.offset + each.span, orjson.dumps(list(each.unsettled)).decode())
                for partition, each in checkpoints.items()
            ]
            self._index.write(
                f"UPDATE letters SET status = '{FINISHED}' WHERE {_QUEUED_IN_NODE} "
                "AND in_partition IN (?, -1) AND in_offset < ? "
                "AND in_offset NOT IN (SELECT value FROM json_each(?))",
                settled,
            )

    def _locate(
        self,
        node: NodeLayout,
        action: str,
        partitions: list[Partition],
        checkpoints: Mapping[Partition, Checkpoint],
    ) -> None:
        """Reads only what the node has yet to settle of what was written while the action ran."""
        facts = self._index.action(action) or {}
        before, after = (
            dict(enumerate(facts.get(name, {}).get(node.in_topic, ()))) for name in ("from", "to")
        )
        ends = {
            at: min(end, after.get(at.number, end))
            for at, end in self._broker.offsets(partitions, "end").items()
        }
        starts = {
            at: max(
                before.get(at.number, 0),
                checkpoints.get(at, Checkpoint(0)).offset,
                self._searched.get((action, at), 0),
            )
            for at in partitions
        }
        for fetched in read_between(self._broker, starts, ends):
            found = [
                (fetched.partition.number, message.offset(), node.name, *place_of(letter_id)[1:])
                for message in fetched.messages
                if (letter_id := unseal(message.headers())[0].get("retry", {}).get("letter"))
            ]
            self._index.write(f"UPDATE letters SET in_partition = ?, in_offset = ? WHERE {AT_PLACE}", found)
            self._searched[action, fetched.partition] = fetched.end
        self._index.write(
            "UPDATE letters SET in_partition = -1, in_offset = -1 "
            f"WHERE {_QUEUED_IN_NODE} AND action = ? AND in_offset IS NULL",
            [(node.name, action)],
        )
