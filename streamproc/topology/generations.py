"""The plan of a topology in which the state of some nodes has been moved to new topics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Final, cast

from streamproc.connectors.codecs import codec_name
from streamproc.topology.checks import stored_name
from streamproc.topology.graph import MAIN, Input, Node, Port, UserTopic
from streamproc.topology.layout import GENERATION, PLACES_FOR
from streamproc.topology.node_plan import NodePlan
from streamproc.topology.options import TRANSFORM_ONLY, NodeKeywords
from streamproc.topology.plan import Plan, make_plan

_NOT_FOR_REKEYING: Final = (*TRANSFORM_ONLY, "resources")


@dataclass(frozen=True)
class Generation:
    number: int  # From 2 on. A node's first topics have none in their names.
    partitions: int
    declared: Sequence[int] = ()  # What `partitions=` said at the move. The code may go on saying so.


def with_generations(plan: Plan, generations: Mapping[str, Generation]) -> Plan:
    """`generations` is by stored name. A moved node that read a user's topic gets a node that re-keys it."""
    written = plan.as_written or plan
    moved = {
        node.name: generation
        for node in written.graph.nodes
        if written.nodes[node.name].layout.stateful and (generation := generations.get(stored_name(node)))
    }
    if not moved:
        return written
    nodes = [
        each
        for node in written.graph.nodes
        for each in (_moved(node, moved[node.name]) if node.name in moved else [node])
    ]
    planned = make_plan(replace(written.graph, nodes=nodes), written.context)
    plans = dict(planned.nodes)
    for name, generation in moved.items():
        if (layout := plans[name].layout).partitions in (None, *generation.declared):
            plans[name] = replace(plans[name], layout=replace(layout, partitions=generation.partitions))
    for rekey in planned.nodes.values():
        if name := rekey.layout.details.get(PLACES_FOR, ""):
            plans[rekey.name], plans[name] = _in_the_topics_format(rekey, plans[name], written.nodes[name])
    whole = replace(planned.layout, nodes=[each.layout for each in plans.values()])
    return replace(planned, layout=whole, nodes=plans, as_written=written)


def _moved(node: Node, generation: Generation) -> list[Node]:
    node = replace(node, details={**node.details, GENERATION: generation.number})
    if not isinstance(topic := node.inputs[0].origin, UserTopic):
        return [node]
    if node.timing and node.timing.own_time:  # Behind the hop, the partitions' records come mixed up.
        topic = replace(topic, event_time=node.timing.own_time)
        node.timing = replace(node.timing, own_time=None)
    item_type = node.steps[0].input_type if node.steps else getattr(node.spec, "item_type", Any)
    extracts = topic.event_time and topic.event_time.extractor
    keywords = {option: value for option, value in node.keywords.items() if option not in _NOT_FOR_REKEYING}
    rekey = Node(
        f"{node.name}-rekey",
        "rekey",
        [Input(topic, item_type if extracts else Any)],
        cast("NodeKeywords", keywords),
        details={PLACES_FOR: node.name},
    )
    node.inputs = [Input(Port(rekey.name), node.inputs[0].value_type)]
    node.keywords = {**node.keywords, "codec": "json", "key_codec": "json"}  # Its own may be unable to write.
    return [rekey, node]


def _in_the_topics_format(rekey: NodePlan, node: NodePlan, written: NodePlan) -> tuple[NodePlan, NodePlan]:
    """Records cross the hop byte for byte, so keys keep their state, and stored items stay readable.

    The node keeps its inlet for the user's topic, from which it has dead letters and moved items.
    """
    first = rekey.inlets[rekey.layout.user_topics[0]]
    edge = replace(rekey.edges[MAIN][0], codec=first.codec, key_codec=first.key_codec, checks=())
    own = replace(node.inlets[edge.topic], codec=first.codec, key_codec=first.key_codec)
    codec = first.user_topic and first.user_topic.codec
    layout = replace(node.layout, codec=codec_name(codec) if codec else written.layout.codec)
    return (
        replace(rekey, edges={MAIN: [edge]}, layout=replace(rekey.layout, partitions=None)),
        replace(node, inlets={first.topic: first, own.topic: own}, layout=layout),
    )
