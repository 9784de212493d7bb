"""The checkpoints with which a new generation begins, and committing them from outside a worker."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any, Final

from streamproc.broker.interface import Broker, Commit, Consumer, Producer
from streamproc.metadata.changelog_position import POSITION, Position
from streamproc.metadata.counts import (
    STAGES,
    TIMERS,
    Counts,
    stage_counts,
    stored_counts,
    stored_outcomes,
    timer_counts,
)
from streamproc.metadata.extra import BUSY
from streamproc.metadata.held_keys import FIGURES, Figures
from streamproc.model.errors import StreamprocError
from streamproc.model.records import Partition
from streamproc.progress.checkpoint import Checkpoint, encode
from streamproc.repartition.standing import Standing
from streamproc.runtime.event_time.emitter import TIME
from streamproc.runtime.state.manager import SHAPE
from streamproc.topology.layout import NodeLayout
from streamproc.windows.watermarks import NEVER

_JOIN_SECONDS: Final = 90  # A killed member keeps its place in the group for its session.


def of_node(
    old: Standing, node: NodeLayout, shape: str, positions: Sequence[Position]
) -> dict[Partition, Checkpoint]:
    """Each partition has keys of all the old ones, so it has the lowest of their watermarks."""
    times = [old.home(number).extra.get(TIME, [NEVER])[0] for number in range(old.width)]
    common: dict[str, Any] = {SHAPE: shape}
    if node.keeps_time:  # Busy until a worker has seen what is due.
        common |= {TIME: [min(times, default=NEVER), 0], BUSY: 1}
    counts, others = _totals(old)
    if any(figures := Figures.total(old.checkpoints.values())):
        # Each partition counts its own as it starts. Until then --until-done has to wait for it.
        common[FIGURES], others[FIGURES] = Figures(moving=1).stored(), figures._replace(moving=1).stored()
    return {
        Partition(node.in_topic, number): Checkpoint(
            0,
            counts={} if number else counts,
            extra=common | ({} if number else others) | ({POSITION: each.to_json()} if each.last else {}),
        )
        for number, each in enumerate(positions)
    }


def of_rekeying(old: Standing, watermarks: Mapping[Partition, int]) -> dict[Partition, Checkpoint]:
    """It goes on in the user's topic where the copied items end."""
    found = {}
    for partition, end in old.ends.items():
        if partition.topic != old.node.in_topic:
            # A node that keeps time has it beside its state, and any other with the user's partition.
            saved = [old.home(partition.number), old.checkpoints.get(partition, Checkpoint(0))]
            times = [watermarks.get(partition, NEVER), *(each.extra.get(TIME, [NEVER])[0] for each in saved)]
            if (
                partition.number >= old.width
            ):  # Its keys come from the others, so it need not wait for its own.
                times.append(_lowest_watermark(old))
            extra = {TIME: [max(times), 0]} if max(times) > NEVER else {}
            found[partition] = Checkpoint(end, extra=extra, topic_id=old.topic_ids.get(partition.topic))
    return found


def _lowest_watermark(old: Standing) -> int:
    times = [
        each.extra[TIME][0]
        for at, each in old.checkpoints.items()
        if at.number < old.width and TIME in each.extra
    ]
    return int(min(times, default=NEVER))


def _totals(old: Standing) -> tuple[Counts, dict[str, Any]]:
    counts: Counts = Counter()
    timers: Counts = Counter()
    stages: defaultdict[str, Counts] = defaultdict(Counter)
    for checkpoint in old.checkpoints.values():
        counts.update(checkpoint.counts)
        timers.update(timer_counts(checkpoint.extra))
        for name, each in stage_counts(checkpoint.extra).items():
            stages[name].update(each)
    extra = {TIMERS: stored_outcomes(timers), STAGES: stored_counts(stages) if stages else None}
    return counts, {name: value for name, value in extra.items() if value}


class _Assignment:
    def __init__(self, checkpoints: Mapping[Partition, Checkpoint]) -> None:
        self._checkpoints = checkpoints
        self.owned: set[Partition] = set()

    def assigned(self, partitions: Sequence[Partition]) -> Mapping[Partition, int]:
        self.owned.update(partitions)
        return {each: self._checkpoints.get(each, Checkpoint(0)).offset for each in partitions}

    def revoked(self, partitions: Sequence[Partition]) -> None:
        self.owned.difference_update(partitions)

    lost = revoked


@contextmanager
def in_group(
    broker: Broker, node: NodeLayout, checkpoints: Mapping[Partition, Checkpoint]
) -> Iterator[Consumer]:
    """A member of the node's group that holds those partitions, as only a member may commit."""
    assignment, topics = _Assignment(checkpoints), sorted({partition.topic for partition in checkpoints})
    client_id, deadline = f"{node.group}.move", time.monotonic() + _JOIN_SECONDS
    with closing(
        broker.consumer(node.group, topics, assignment, client_id=client_id, together=node.stateful)
    ) as member:
        while not assignment.owned >= checkpoints.keys():
            if time.monotonic() > deadline:
                raise StreamprocError(
                    f'group "{node.group}" still has other members; stop them, and run this again'
                )
            member.poll(1, 0.05)
        yield member


def commit(producer: Producer, member: Consumer, checkpoints: Mapping[Partition, Checkpoint]) -> None:
    producer.commit(member, {at: Commit(each.offset, encode(each)) for at, each in checkpoints.items()})
