"""Which topics a topology needs, and making sure that they are there."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Final

from streamproc.broker.interface import Broker, TopicSpec
from streamproc.metadata import control
from streamproc.metadata.generations import how_to_repartition, outgrown
from streamproc.metadata.widening import to_widen
from streamproc.model.errors import StreamprocError
from streamproc.model.records import Partition
from streamproc.progress import checkpoint
from streamproc.progress.checkpoint import Checkpoint, ForeignMetadata
from streamproc.topology.layout import PARTITIONED, Layout, NodeLayout

DEFAULT_RECORD_BYTES: Final = 1024 * 1024
# Our topics take this much more than an ordinary record, so that any input fits with our headers.
HEADER_ROOM: Final = 128 * 1024

# Unread data never expires, however old or new its event time.
_KEPT: Final = {"retention.ms": "-1", "retention.bytes": "-1", "message.timestamp.type": "CreateTime"}
_ANY_TIME: Final = {"message.timestamp.after.max.ms": str(2**63 - 1)}
# Only closed segments are compacted, so these close often.
_COMPACTED: Final = {"cleanup.policy": "compact", "segment.ms": "600000"}
_LINEAGE_RETENTION_MS: Final = 7 * 24 * 3600 * 1000


def topic_specs(layout: Layout, counts: Mapping[str, int], record_bytes: int) -> list[TopicSpec]:
    """Every topic that the topology writes. `counts` has the partitions of the topics that exist."""
    counts = dict(counts)
    specs: dict[str, TopicSpec] = {}
    size = {"max.message.bytes": str(record_bytes + HEADER_ROOM)}
    kept = {"cleanup.policy": "delete", **_KEPT, **_ANY_TIME, **size}

    def need(topic: str, partitions: int, config: Mapping[str, str]) -> None:
        counts.setdefault(topic, partitions)
        specs.setdefault(topic, TopicSpec(topic, partitions, layout.replication_factor, config))

    need(layout.control_topic, control.PARTITIONS, _COMPACTED)
    if layout.lineage_topic:
        need(layout.lineage_topic, 1, {"retention.ms": str(_LINEAGE_RETENTION_MS), **size})
    widths: dict[str, int] = {}
    for node in layout.nodes:
        width = widths[node.name] = _width(node, counts, widths)
        only_manual_retries = node.user_topics and not node.upstream and not node.stateful
        need(node.in_topic, 1 if only_manual_retries else width, kept)
        if node.stateful:
            need(node.changelog_topic, width, kept)
        if node.kind == "source":
            need(node.changelog_topic, 1, _COMPACTED | size)
        if node.dead_letter_topic:
            need(node.dead_letter_topic, 1, kept)
        for _, topic in node.outputs:
            # Outputs keep their inputs' timestamps, and Kafka would delete old ones at once.
            need(topic, node.partitions or width, {"retention.ms": "-1"})
    return list(specs.values())


def needed_topics(broker: Broker, layout: Layout) -> tuple[list[TopicSpec], dict[str, int]]:
    """`topic_specs` for this broker, and the partition counts of the topics that exist already."""
    inputs = {topic for node in layout.nodes for topic in node.user_topics}
    names = {spec.name for spec in topic_specs(layout, {}, DEFAULT_RECORD_BYTES)}
    counts = broker.partition_counts(inputs | names)
    record_bytes = DEFAULT_RECORD_BYTES
    if names - counts.keys() and (present := inputs & counts.keys()):
        record_bytes = max(record_bytes, *broker.max_record_bytes(present).values())
    return topic_specs(layout, counts, record_bytes), counts


def topic_problems(
    broker: Broker, layout: Layout, specs: Sequence[TopicSpec], counts: Mapping[str, int]
) -> Iterator[str]:
    """What would be wrong even with all of `specs` created."""
    planned = {spec.name: spec.partitions for spec in specs} | dict(counts) | to_widen(layout, specs, counts)
    for node in layout.nodes:
        absent = [topic for topic in node.user_topics if topic not in planned]
        for topic in absent:
            yield (
                f'node "{node.name}": input topic "{topic}" does not exist at {broker.location}; '
                "create it, or fill it with streamproc produce"
            )
        if node.stateful and not absent:
            yield from _width_problems(node, planned)


def create_missing(
    broker: Broker, specs: Sequence[TopicSpec], counts: Mapping[str, int], *, allowed: bool
) -> dict[str, int]:
    """Returns the partition count of every topic that the topology reads or writes."""
    missing = [spec for spec in specs if spec.name not in counts]
    if not missing:
        return dict(counts)
    if not allowed:
        names = ", ".join(spec.name for spec in missing)
        raise StreamprocError(f"create_topics=False, and these are missing: {names}; see streamproc topics")
    broker.create_topics(missing)
    return {**counts, **broker.partition_counts([spec.name for spec in missing])}


def partitions_of(topics: list[str], counts: Mapping[str, int]) -> list[Partition]:
    return [Partition(topic, number) for topic in topics for number in range(counts.get(topic, 0))]


def read_checkpoints(
    broker: Broker, node: NodeLayout, partitions: list[Partition]
) -> dict[Partition, Checkpoint]:
    """A node's checkpoints as an onlooker sees them. Partitions without one are left out."""
    found = {}
    for partition, commit in broker.committed(node.group, partitions).items():
        try:
            found[partition] = checkpoint.decode(*commit)
        except ForeignMetadata:
            found[partition] = Checkpoint(commit.offset)
    return found


def _width(node: NodeLayout, counts: Mapping[str, int], widths: Mapping[str, int]) -> int:
    if node.kind in ("source", "sink") and PARTITIONED not in node.details:
        return 1
    read = [counts.get(topic, 1) for topic in node.user_topics]
    if read and node.stateful:
        return max(read)
    if node.holds and not node.partitions and node.in_topic in counts:  # It may have run without state.
        return counts[node.in_topic]
    return node.partitions or max([*read, *(widths[name] for name, _ in node.upstream)])


def _width_problems(node: NodeLayout, counts: Mapping[str, int]) -> Iterator[str]:
    fixed = counts[node.changelog_topic]
    if problem := outgrown(node, counts):
        yield f'node "{node.name}": {problem}'
    elif node.partitions not in (None, fixed) and not node.user_topics:
        yield (
            f'node "{node.name}" keeps its state in {fixed} partitions, not partitions={node.partitions}; '
            f"go back to that count, or {how_to_repartition(node, node.partitions or fixed)}"
        )
