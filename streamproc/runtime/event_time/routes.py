"""Which way event time travels through a topology: who sends watermarks to whom, and about which windows."""

from collections.abc import Iterator

from streamproc.topology.graph import Port, UserTopic
from streamproc.topology.node_plan import NodePlan
from streamproc.topology.plan import Plan
from streamproc.windows.assigners import Awaited
from streamproc.windows.event_time import EventTime


def own_time(node: NodePlan) -> EventTime | None:
    """The rules of a watermark that starts in this node, if it keeps time."""
    if (timing := node.node.timing) is None:
        return None
    origin = node.node.inputs[0].origin
    return timing.own_time or (rules_of(origin) if isinstance(origin, UserTopic) else None)


def rules_of(topic: UserTopic) -> EventTime:
    return topic.event_time or EventTime()


def writer_name(node: NodePlan, topic: str) -> str:
    """What watermarks call the node's partitions of one topic. One that keeps time has one for all."""
    name = node.layout.stored_name
    if node.layout.generation > 1:  # What its former partitions have said must not count for these.
        name += f"@{node.layout.generation}"
    return name if topic == node.layout.in_topic or node.node.timing else f"{name}:{topic}"


def timed_topics(node: NodePlan) -> list[str]:
    """Those whose partitions have a watermark. An entry node's `.in` holds only manual retries."""
    layout = node.layout
    return [*layout.user_topics, *([layout.in_topic] if layout.upstream or not layout.user_topics else [])]


def writers_to(plan: Plan, node: NodePlan) -> dict[str, NodePlan]:
    """A chain's head speaks for all its stages, and they hear nothing."""
    upstream = () if node.layout.chained_to else node.layout.upstream
    feeders = (plan.nodes[plan.nodes[name].layout.chained_to or name] for name, _ in upstream)
    return {writer_name(feeder, topic): feeder for feeder in feeders for topic in timed_topics(feeder)}


def readers_of(plan: Plan, node: NodePlan) -> Iterator[NodePlan]:
    return (plan.nodes[edge.reader] for edges in node.edges.values() for edge in edges if edge.reader)


def readers_with_a_hop(plan: Plan, node: NodePlan) -> Iterator[NodePlan]:
    """Those whose topics the node's task writes to."""
    for reader in readers_of(plan, node):
        yield from readers_with_a_hop(plan, reader) if reader.layout.chained_to else [reader]


def windows_closed_by(plan: Plan, reader: NodePlan) -> set[Awaited]:
    """The windows, here and further on, that wait for the watermarks which this node reads."""
    return set() if own_time(reader) else windows_from(plan, reader)


def windows_from(plan: Plan, node: NodePlan) -> set[Awaited]:
    """The windows that wait for this node's watermark."""
    awaited = node.node.timing and node.node.timing.waits_for
    own = {awaited} if awaited else set()
    return own.union(*(windows_closed_by(plan, reader) for reader in readers_of(plan, node)))


def leads_to_window(plan: Plan, node: NodePlan) -> bool:
    return any(each.node.timing or leads_to_window(plan, each) for each in readers_of(plan, node))


def most_ahead(plan: Plan, node: NodePlan) -> int:
    """How far ahead of the clock the times of the node's items may rightly be, in milliseconds."""
    if rules := own_time(node) or (not node.node.inputs and (node.node.event_time or EventTime())):
        return rules.max_ahead_ms
    limits = []
    for each in node.node.inputs:
        if isinstance(each.origin, Port):
            feeder = plan.nodes[each.origin.node]
            timing = feeder.node.timing
            limits.append(most_ahead(plan, feeder) + (timing.leads_by if timing else 0))
        else:
            limits.append(rules_of(each.origin).max_ahead_ms)
    return max(limits)
