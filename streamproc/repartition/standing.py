"""Where a stopped node stands in the generation that it is to leave."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

from streamproc.broker.interface import Broker
from streamproc.metadata import control
from streamproc.metadata.changelog_position import POSITION, Position
from streamproc.metadata.control import Entry
from streamproc.metadata.provision import partitions_of, read_checkpoints
from streamproc.model.records import Partition
from streamproc.progress.checkpoint import Checkpoint
from streamproc.runtime.state.manager import SHAPE
from streamproc.topology.layout import NodeLayout


@dataclass(frozen=True)
class Standing:
    node: NodeLayout
    width: int  # Of its state. 0 if it has no topics yet.
    checkpoints: Mapping[Partition, Checkpoint]
    earliest: Mapping[Partition, int]
    ends: Mapping[Partition, int]  # Of all that holds unread items, as far as the move takes them.
    topic_ids: Mapping[str, str]

    @classmethod
    def of(cls, broker: Broker, node: NodeLayout) -> Self:
        counts = broker.partition_counts([*node.topics, node.changelog_topic])
        own = partitions_of([node.in_topic], counts)
        users = partitions_of(list(node.user_topics), counts)
        checkpoints = read_checkpoints(broker, node, [*users, *own])
        if not checkpoints:  # It has never run, so the topic's `start=` says where to begin.
            users = []
        # A user's open transaction may last long, and is left to the workers. Those in our own are dead.
        ends = broker.offsets(own, "end") | broker.offsets(users, "stable")
        width = counts.get(node.changelog_topic, 0)
        return cls(node, width, checkpoints, broker.offsets(ends, "earliest"), ends, broker.topic_ids(counts))

    def home(self, number: int) -> Checkpoint:
        return self.checkpoints.get(Partition(self.node.in_topic, number), Checkpoint(0))

    def position(self, number: int) -> Position | None:
        return Position.from_json(saved) if (saved := self.home(number).extra.get(POSITION)) else None

    @property
    def shape(self) -> str | None:
        homes = (self.home(number).extra for number in range(self.width))
        return next((extra[SHAPE] for extra in homes if POSITION in extra), None)

    def unread_from(self, partition: Partition) -> Checkpoint:
        if self._loss_in(partition) or partition not in self.checkpoints:
            return Checkpoint(self.earliest[partition])
        return self.checkpoints[partition]

    def losses(self, steering: Mapping[str, Entry]) -> Iterator[str]:
        """What a worker too would refuse to go on from."""
        for partition in self.ends:
            checkpoint = self.checkpoints.get(partition)
            ran = f"{control.ran_key(self.node.stored_name, partition.topic)}{partition.number}" in steering
            if loss := self._loss_in(partition):
                yield loss
            elif checkpoint is None and ran:
                yield f"its checkpoint for {partition} is gone, so items could count twice"
            elif checkpoint and SHAPE not in checkpoint.extra and self.position(partition.number):
                yield f"its checkpoint for {partition} was reset, so items could count twice"

    def has_changed(self, broker: Broker) -> bool:
        """Whether anything has been committed or sent to the node since."""
        own = [partition for partition in self.ends if partition.topic == self.node.in_topic]
        now = Standing.of(broker, self.node)
        return now.checkpoints != self.checkpoints or any(now.ends.get(p) != self.ends[p] for p in own)

    def _loss_in(self, partition: Partition) -> str | None:
        if (checkpoint := self.checkpoints.get(partition)) is None:
            return None
        if checkpoint.topic_id not in (None, self.topic_ids.get(partition.topic, checkpoint.topic_id)):
            return f'topic "{partition.topic}" was deleted and made anew since its checkpoint for {partition}'
        if checkpoint.offset < (earliest := self.earliest[partition]):
            return f"offsets {checkpoint.offset} to {earliest - 1} of {partition} were deleted unread"
        if checkpoint.offset > self.ends[partition]:
            return f"its checkpoint {checkpoint.offset} is past the end of {partition}"
        return None
