"""A deployed node that takes on hold needs as many partitions in its `.in` topic as its state will have."""

from collections.abc import Mapping, Sequence

from streamproc.broker.interface import Broker, TopicSpec
from streamproc.model.errors import StreamprocError
from streamproc.topology.layout import Layout


def to_widen(layout: Layout, specs: Sequence[TopicSpec], counts: Mapping[str, int]) -> dict[str, int]:
    """The topics that have to grow before the changelogs are created, each with its new count."""
    planned = {spec.name: spec.partitions for spec in specs}
    return {
        node.in_topic: planned[node.in_topic]
        for node in layout.nodes
        if node.holds
        and node.changelog_topic not in counts
        and 0 < counts.get(node.in_topic, 0) < planned[node.in_topic]
    }


def widen(broker: Broker, counts: dict[str, int], *, allowed: bool) -> dict[str, int]:
    """Only once the deploy is admitted, which says that the topics are drained."""
    if not allowed:
        needs = ", ".join(f"{topic} needs {count} partitions" for topic, count in counts.items())
        raise StreamprocError(f"create_topics=False, and {needs}; add them with kafka-topics --alter")
    broker.add_partitions(counts)
    return counts
