"""Telling a partitioned sink's new writers which of the moved items its store has already.

A worker that was killed, or that stopped as its input grew, has written rows whose items never settled.
Only the old writers' positions name them, and a new generation has new writers.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

from streamproc.broker.interface import Broker
from streamproc.connectors.partitioned import PartitionWriter, SinkBatch
from streamproc.model.envelope import unseal
from streamproc.model.errors import DefinitionError, describe
from streamproc.model.identity import Appearance, first_appearance
from streamproc.model.records import Partition
from streamproc.ops.reading import read_between
from streamproc.progress.checkpoint import Checkpoint
from streamproc.repartition.scratch import Entries
from streamproc.repartition.standing import Standing
from streamproc.repartition.state import place_of
from streamproc.runtime.sinks.ownership import WRITER, new_writer, saved_writer, sink_partition
from streamproc.runtime.sinks.rows import origin_of
from streamproc.runtime.sinks.write_log import WriteLog
from streamproc.topology.node_plan import NodePlan
from streamproc.windows.held_keys import ParkedItem, is_last_part, is_parked, key_in
from streamproc.windows.layout import Changes


class StoredItems:
    """`node` is the plan in the new generation. For a node without writers, it does nothing."""

    def __init__(self, topology: str, old: Standing, node: NodePlan, partitions: int) -> None:
        self._topology = topology
        self._node = node
        self._partitions = partitions
        self._stored = defaultdict[str, set[int]](set)
        self._logs = defaultdict[int, WriteLog](lambda: WriteLog(0))  # Of the new writers that inherit any.
        if getattr(node.node.spec, "keeps_position", True):
            self._ask_writers(old)

    def noting_parked(self, entries: Entries) -> Entries:
        """Passes the state on as it is. A released item stays there until it has settled."""
        parts: Changes = {}
        for entry, value in entries:
            if self._stored and is_parked(entry):
                parts[entry] = value
                if is_last_part(value):
                    key = key_in(entry)
                    self._note(ParkedItem.of(key, parts).origin, place_of(key, self._partitions))
                    parts = {}
            yield entry, value

    def hand_over(self, broker: Broker, starts: dict[Partition, Checkpoint]) -> None:
        """Once the items have been copied. It gives those of `starts` a writer that inherit any."""
        if not self._stored:
            return
        bounds = broker.offsets(list(starts), "earliest"), broker.offsets(list(starts), "end")
        for partition, messages, _, _ in read_between(broker, *bounds):
            for message in messages:
                envelope = unseal(message.headers())[0]
                self._note(first_appearance(partition, message, envelope), partition.number)
        for number, log in self._logs.items():
            at = Partition(self._node.layout.in_topic, number)
            saved = new_writer() | {"epoch": 1, "write": 1, "opened": True}
            with self._writer(at, saved) as writer:
                writer.write(SinkBatch([], log.position_after({}), [].__getitem__))
            starts[at] = replace(starts[at], extra={**starts[at].extra, WRITER: saved})

    def _ask_writers(self, old: Standing) -> None:
        for at, checkpoint in old.checkpoints.items():
            topic_id = old.topic_ids.get(at.topic)
            if saved := saved_writer(old.node.name, checkpoint.extra, checkpoint.offset, topic_id):
                log = WriteLog(saved["write"])
                # With the next owner's epoch, so that a frozen worker can add nothing.
                with self._writer(at, saved | {"epoch": saved["epoch"] + 1}) as writer:
                    log.load(writer.position)
                for origin, offsets in log.unclaimed.items():
                    self._stored[origin] |= offsets

    def _note(self, first: Appearance, number: int) -> None:
        origin = origin_of(Partition(first.topic, first.partition))
        if first.offset in self._stored.get(origin, ()):
            self._logs[number].unclaimed.setdefault(origin, set()).add(first.offset)

    @contextmanager
    def _writer(self, at: Partition, saved: Mapping[str, Any]) -> Iterator[PartitionWriter]:
        partition = sink_partition(self._topology, self._node, at, saved)
        try:
            with closing(self._node.node.spec.open_partition(partition)) as writer:
                yield writer
        except Exception as error:
            raise DefinitionError(
                f'node "{self._node.name}" cannot be moved without its store, which knows the items that it '
                f"has written: {describe(error)}"
            ) from error
