"""Each node's accounting. A chained node's is partly in the checkpoints of the node that ran it."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any, Final

from streamproc.broker.interface import Broker
from streamproc.metadata.provision import partitions_of, read_checkpoints
from streamproc.model.errors import NewerFormat
from streamproc.model.records import Outcome, Partition
from streamproc.progress.checkpoint import Checkpoint
from streamproc.topology.layout import Layout

# Keys of a checkpoint's `extra`.
STAGES: Final = "stages"
TIMERS: Final = "timers"  # How the node's timers and windows have ended.
VERSION: Final = 1

Counts = Counter[Outcome]


def stage_counts(extra: Mapping[str, Any]) -> dict[str, Counts]:
    """By stored name."""
    version, stored = extra.get(STAGES, (VERSION, {}))
    if version > VERSION:
        raise NewerFormat("the counts of a chain", version, VERSION)
    return {name: Counter(dict(zip(Outcome, counts, strict=False))) for name, counts in stored.items()}


def stored_counts(stages: Mapping[str, Counts]) -> list[Any]:
    return [VERSION, {name: stored_outcomes(counts) for name, counts in stages.items() if counts}]


def timer_counts(extra: Mapping[str, Any]) -> Counts:
    return Counter(dict(zip(Outcome, extra.get(TIMERS, ()), strict=False)))


def stored_outcomes(counts: Counts) -> list[int]:
    stored = [counts[outcome] for outcome in Outcome]
    while stored and not stored[-1]:
        stored.pop()
    return stored


def read_all_checkpoints(
    broker: Broker, layout: Layout, sizes: Mapping[str, int]
) -> dict[str, dict[Partition, Checkpoint]]:
    return {
        node.name: read_checkpoints(broker, node, partitions)
        if (partitions := partitions_of(node.topics, sizes))
        else {}
        for node in layout.nodes
    }


def counts_in(layout: Layout, checkpoints: Mapping[str, Mapping[Partition, Checkpoint]]) -> dict[str, Counts]:
    """By node name. Counts stay where they were committed when a chain is turned off or changes."""
    totals: defaultdict[str, Counts] = defaultdict(Counter)
    for node in layout.nodes:
        for checkpoint in checkpoints[node.name].values():
            totals[node.stored_name].update(checkpoint.counts)
            for name, counts in stage_counts(checkpoint.extra).items():
                totals[name].update(counts)
    return {node.name: totals[node.stored_name] for node in layout.nodes}


def read_counts(broker: Broker, layout: Layout) -> dict[str, Counts]:
    sizes = broker.partition_counts({topic for node in layout.nodes for topic in node.topics})
    return counts_in(layout, read_all_checkpoints(broker, layout, sizes))
