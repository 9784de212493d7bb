"""What a node has yet to read, and whether it has state."""

import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Final

from streamproc.broker.interface import Broker, BrokerUnavailable, OffsetOutOfRange
from streamproc.metadata.held_keys import Figures
from streamproc.metadata.provision import partitions_of, read_checkpoints
from streamproc.model.envelope import is_watermark, unseal
from streamproc.model.records import Message, Partition
from streamproc.progress.checkpoint import Checkpoint
from streamproc.topology.layout import NodeLayout

MOST_COUNTED: Final = 10_000
_READ_SECONDS: Final = 30
_SOURCE_POSITION: Final = "source"  # In a checkpoint's `extra`.


def unread(broker: Broker, node: NodeLayout, topics: Sequence[str]) -> int:
    """Up to `MOST_COUNTED`. Lag would not do: it also counts transaction markers and watermarks."""
    partitions = partitions_of(list(topics), broker.partition_counts(topics))
    if not partitions:
        return 0
    while True:
        checkpoints = read_checkpoints(broker, node, partitions)
        earliest, ends = broker.offsets(partitions, "earliest"), broker.offsets(partitions, "stable")
        starts = {each: max(earliest[each], checkpoints.get(each, Checkpoint(0)).offset) for each in ends}
        try:
            return _count(
                broker, {at: start for at, start in starts.items() if start < ends[at]}, checkpoints
            )
        except OffsetOutOfRange:  # A running worker has moved on, and purged behind itself.
            continue


def remembers(broker: Broker, node: NodeLayout) -> bool:
    """Whether it has state or, if it is a source, a position."""
    if node.kind == "source":
        partitions = partitions_of([node.in_topic], broker.partition_counts([node.in_topic]))
        return any(
            _SOURCE_POSITION in each.extra for each in read_checkpoints(broker, node, partitions).values()
        )
    if node.stateful and not node.has_own_state:
        return any(hold_figures(broker, node))
    topics = [node.changelog_topic] if node.stateful else []
    partitions = partitions_of(topics, broker.partition_counts(topics))
    return broker.offsets(partitions, "earliest") != broker.offsets(partitions, "end")


def what_it_remembers(broker: Broker, node: NodeLayout) -> str:
    if not (node.holds and any(figures := hold_figures(broker, node))):
        return "state" if node.stateful else "a position in its input"
    return f"state, {figures}" if node.has_own_state else str(figures)


def hold_figures(broker: Broker, node: NodeLayout) -> Figures:
    partitions = partitions_of([node.in_topic], broker.partition_counts([node.in_topic]))
    return Figures.total(read_checkpoints(broker, node, partitions).values())


def in_words(count: int) -> str:
    return f"{count:,}{' or more' if count >= MOST_COUNTED else ''} unread item{'' if count == 1 else 's'}"


def _count(
    broker: Broker, starts: Mapping[Partition, int], checkpoints: Mapping[Partition, Checkpoint]
) -> int:
    if not starts:
        return 0
    count, left, deadline = 0, set(starts), time.monotonic() + _READ_SECONDS
    with closing(broker.reader(starts)) as reader:
        while left and count < MOST_COUNTED:
            if time.monotonic() > deadline:
                raise BrokerUnavailable(f"could not read {min(left)} in {_READ_SECONDS} s")
            for fetched in reader.poll(MOST_COUNTED, 0.1):
                count += _unsettled(fetched.messages, checkpoints.get(fetched.partition, Checkpoint(0)))
                if fetched.caught_up:
                    left.discard(fetched.partition)
    return min(count, MOST_COUNTED)


def _unsettled(messages: Sequence[Message], checkpoint: Checkpoint) -> int:
    beyond, still_open = checkpoint.offset + checkpoint.span, set(checkpoint.unsettled)
    return sum(
        (message.offset() >= beyond or message.offset() in still_open)
        and not is_watermark(unseal(message.headers())[0])
        for message in messages
    )
