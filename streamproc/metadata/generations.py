"""Which generation of its topics each node uses. The control topic says so, and never the code."""

from collections.abc import Mapping

from streamproc.metadata.control import GENERATION_PREFIX, Entry
from streamproc.topology.generations import Generation, with_generations
from streamproc.topology.layout import NodeLayout
from streamproc.topology.plan import Plan


def generations_in(steering: Mapping[str, Entry]) -> dict[str, Generation]:
    """By stored name."""
    return {
        key.removeprefix(GENERATION_PREFIX): Generation(each["number"], each["partitions"], each["declared"])
        for key, each in list(steering.items())
        if key.startswith(GENERATION_PREFIX)
    }


def as_deployed(plan: Plan, steering: Mapping[str, Entry]) -> Plan:
    return with_generations(plan, generations_in(steering))


def how_to_repartition(node: NodeLayout, partitions: int) -> str:
    command = f"streamproc node repartition FILE --node {node.name} --partitions {partitions}"
    return f"stop the workers and run `{command}`"


def outgrown(node: NodeLayout, counts: Mapping[str, int]) -> str | None:
    """Why a node with state cannot go on, if so. `counts` has its topics and its changelog."""
    width = counts.get(node.changelog_topic) if node.stateful else None
    for topic in node.topics:
        if width and (count := counts.get(topic, width)) != width:
            return (
                f'topic "{topic}" has gone from {width} to {count} partitions, '
                f"so keys have moved away from their state; {how_to_repartition(node, count)}"
            )
    return None
