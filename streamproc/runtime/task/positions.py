"""Where a node starts in a partition, and what it does when that place has gone."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Final

from streamproc.broker.interface import BrokerError, BrokerUnavailable, Commit, Consumer, Where
from streamproc.metadata import control
from streamproc.metadata.extra import STARTING
from streamproc.metadata.provision import partitions_of
from streamproc.model.errors import NodeFailed, RecordsGone
from streamproc.model.records import Partition
from streamproc.progress import checkpoint
from streamproc.progress.checkpoint import Checkpoint, ForeignMetadata
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.decisions import refuse_unless_accepted
from streamproc.runtime.core.partition import PartitionState
from streamproc.topology.graph import Group

RESET: Final = "use kafka-consumer-groups --reset-offsets"


def load_checkpoints(
    node: NodeContext, consumer: Consumer, partitions: Sequence[Partition]
) -> dict[Partition, Checkpoint]:
    found = {}
    for partition, commit in consumer.committed(partitions).items():
        try:
            found[partition] = checkpoint.decode(*commit)
        except ForeignMetadata:
            node.log.warning(
                'node "%s" ignores foreign metadata in its commit for %s, and goes on at offset %d',
                *(node.name, partition, commit.offset),
            )
            found[partition] = Checkpoint(commit.offset)
    new: dict[Where | Group, list[Partition]] = {}
    for partition in partitions:
        if partition not in found:
            new.setdefault(_first_position(node, partition), []).append(partition)
    for where, starting in new.items():
        if isinstance(where, Group):
            found |= _take_over(node, where.name, starting)
        elif isinstance(where, int):
            found |= _checkpoints_at_time(node, where, starting)
        else:
            found |= _checkpoints_at(node, where, starting)
    return found


def note_first_commits(node: NodeContext, task: TaskState) -> None:
    """Record in the control topic that these checkpoints exist, so that their loss will be noticed.

    The view learns of a note only from the topic, so one that was rolled back is written again.
    """
    services = node.services
    for id, partition in task.partitions.items():
        key = f"{control.ran_key(node.layout.stored_name, partition.id.topic)}{partition.id.number}"
        if partition.committed and key not in services.control.entries:
            entry = {"partitions": services.partition_counts[id.topic]}
            rows = [control.control_row(key, entry)]
            task.outbox.extend(services.plan.layout.control_topic, rows, control.STEERING)


def position_after_loss(node: NodeContext, partition: PartitionState) -> int:
    """The position is outside the log. Raises `RecordsGone`, unless the operator accepts that."""
    id, broker = partition.id, node.services.broker
    earliest = broker.offsets([id], "earliest")[id]
    if partition.end < earliest:
        loss = f"offsets {partition.end} to {earliest - 1} of {id} were deleted before it had settled them"
    else:
        loss = f"its checkpoint {partition.end} is past the end of {id}, which was cut short or made anew"
    refuse_unless_accepted(node, RecordsGone, loss, f"go on at offset {earliest}", RESET)
    return earliest


def _first_position(node: NodeContext, partition: Partition) -> Where | Group:
    view, prefix = node.services.control, control.ran_key(node.layout.stored_name, partition.topic)
    ran = {int(number): view.entries[prefix + number] for number in view.keys_under(prefix)}
    if partition.number in ran:
        refuse_unless_accepted(
            node,
            NodeFailed,
            f"it has run before, but its checkpoint for {partition} is gone (offsets expire, or the group "
            "was deleted)",
            "start from the earliest record",
            RESET,
        )
        return "earliest"
    topic = node.plan.inlets[partition.topic].user_topic
    added_since = any(partition.number >= entry["partitions"] for entry in ran.values())
    if topic is None or topic.start == "earliest" or added_since:
        return "earliest"
    if isinstance(topic.start, Group):
        return topic.start
    return int(topic.start.timestamp() * 1000) if isinstance(topic.start, datetime) else "stable"


def _checkpoints_at(
    node: NodeContext, where: Where, starting: list[Partition]
) -> dict[Partition, Checkpoint]:
    return {
        each: Checkpoint(offset) for each, offset in node.services.broker.offsets(starting, where).items()
    }


def _checkpoints_at_time(
    node: NodeContext, time: int, starting: list[Partition]
) -> dict[Partition, Checkpoint]:
    """Kafka's look-up also stops at transaction markers and aborted records. `Intake` goes on from there."""
    if time > node.clock.now() * 1000:
        node.log.warning(
            'node "%s" does not wait for start=%s, which is still to come: it takes all that is written from '
            "now on, and so overlaps with a job that has that time as its end=",
            *(node.name, datetime.fromtimestamp(time / 1000, UTC)),
        )
    offsets, ends = (
        node.services.broker.offsets(starting, time),
        node.services.broker.offsets(starting, "end"),
    )
    return {
        each: Checkpoint(offset, extra={STARTING: [time, ends[each]]} if offset < ends[each] else {})
        for each, offset in offsets.items()
    }


def _take_over(node: NodeContext, group: str, starting: list[Partition]) -> dict[Partition, Checkpoint]:
    """Raises `NodeFailed` unless the group has read these partitions' topics, and has stopped."""
    broker, topics = node.services.broker, sorted({partition.topic for partition in starting})
    everything = partitions_of(topics, {**node.services.partition_counts, **broker.partition_counts(topics)})
    commits = broker.committed(group, everything)
    # A consumer that assigns itself its partitions is no member, and shows only by its commits.
    if broker.has_members(group) or broker.committed(group, everything) != commits:
        raise NodeFailed(
            node.name,
            f'it is to start where group "{group}" has stopped, but that group is still active; '
            "stop its consumers, wait until they have left it, and start again",
        )
    for topic in topics:
        if not any(partition.topic == topic for partition in commits):
            raise NodeFailed(
                node.name,
                f'it is to start where group "{group}" has stopped, but that group has no offsets for topic '
                f'"{topic}" (they expire); check its name, or give the topic another start=',
            )
    _refuse_if_overtaken(node, group, commits)
    found = _checkpoints_at(node, "earliest", [each for each in starting if each not in commits])
    for partition in found:
        node.log.warning(
            'node "%s" reads %s from its start, as group "%s" has no offset there',
            node.name,
            partition,
            group,
        )
    return found | {each: _position_in(commits[each]) for each in starting if each in commits}


def _refuse_if_overtaken(node: NodeContext, group: str, commits: Mapping[Partition, Commit]) -> None:
    """A node that is repartitioned leaves its topic to `<name>-rekey`, and its own offsets there go stale."""
    if "." not in group:
        return
    try:
        later = node.services.broker.committed(f"{group}-rekey", list(commits))
    except BrokerUnavailable:
        raise
    except BrokerError:  # The worker need have no right to that group.
        return
    if any(commit.offset > commits[partition].offset for partition, commit in later.items()):
        raise NodeFailed(
            node.name,
            f'it is to start where group "{group}" has stopped, but "{group}-rekey" has read on in its place '
            "since a repartition or an import; let that topology finish what it has read, and give "
            f'start=Group("{group}-rekey")',
        )


def _position_in(commit: Commit) -> Checkpoint:
    """A node's commit also says what it has settled beyond the offset. Its counts and state stay its own."""
    try:
        found = checkpoint.decode(*commit)
    except ForeignMetadata:
        return Checkpoint(commit.offset)
    return Checkpoint(found.offset, found.span, found.unsettled, topic_id=found.topic_id)
