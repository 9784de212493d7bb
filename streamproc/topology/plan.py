"""Turns a graph into what the runtime runs: checked, with every default filled in."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from streamproc.connectors.codecs import Codec, codec_name, resolve_codec
from streamproc.connectors.typed import arrival_checks, decoder
from streamproc.model.context import RunContext
from streamproc.model.errors import DefinitionError
from streamproc.resilience.options import resolve
from streamproc.resilience.policy import choose_policy
from streamproc.resilience.settings import Resilience
from streamproc.topology import checks
from streamproc.topology.chains import chained
from streamproc.topology.graph import DeadLetters, Graph, Node, Port, UserTopic
from streamproc.topology.hold import can_hold, hold_problems
from streamproc.topology.layout import GENERATION, HOLD, Layout, NodeLayout, own_topic
from streamproc.topology.node_plan import Edge, Inlet, NodePlan
from streamproc.topology.options import DEFAULTS, NodeKeywords, resilience_of
from streamproc.topology.stateful import parameter_type
from streamproc.topology.value_types import gets_typed_values, typed_readers


@dataclass(frozen=True)
class Plan:
    graph: Graph
    layout: Layout
    nodes: Mapping[str, NodePlan]  # In the layout's order.
    context: RunContext
    as_written: "Plan | None" = None  # Of the code alone, if a repartition has made this one differ.


def make_plan(graph: Graph, context: RunContext) -> Plan:
    """Raises one `DefinitionError` with all that is wrong."""
    problems = list(checks.graph_problems(graph))
    plans = {}
    for node in graph.nodes:
        try:
            plans[node.name] = _plan_node(graph, node, context)
        except DefinitionError as error:
            problems += [f'node "{node.name}": {problem}' for problem in error.problems]
    if problems:
        raise DefinitionError(*problems)
    nodes = chained(graph, {node.name: plans[node.name] for node in checks.in_order(graph)})
    layout = Layout(
        graph.name,
        [plan.layout for plan in nodes.values()],
        graph.guarantee,
        graph.replication_factor,
        f"{graph.name}.lineage" if graph.lineage else None,
    )
    return Plan(graph, layout, nodes, context)


def _plan_node(graph: Graph, node: Node, context: RunContext) -> NodePlan:
    keywords = _keywords(graph, node)
    resilience = _resilience(graph, node, context)
    dead_letters = _dead_letters(graph, context)
    problems = list(checks.node_problems(graph, node, resilience, dead_letters))
    if resilience.on_item_failure == "hold":
        problems += hold_problems(graph, node, dead_letters)
        if not can_hold(node):
            resilience = replace(resilience, on_item_failure="dead_letter")
    try:
        inlets = {inlet.topic: inlet for inlet in _inlets(graph, node)}
        edges: dict[str, list[Edge]] = {}
        for port, edge in _edges(graph, node):
            edges.setdefault(port, []).append(edge)
            if not all(getattr(codec, "can_encode", True) for codec in (edge.codec, edge.key_codec)):
                problems.append(
                    f'it writes to topic "{edge.topic}" with a codec that has no schema; give one'
                )
        if node.steps:
            decoder(inlets[_in_topic(graph, node)].codec, node.steps[0].input_type)
        for limit in resilience.rate_limits:
            decoder(inlets[_in_topic(graph, node)].codec, parameter_type(limit.cost))
    except DefinitionError as error:
        problems += error.problems
    if problems:
        raise DefinitionError(*problems)
    order = keywords["order"]
    wants_resources = any(step.takes_context for step in node.all_steps)
    return NodePlan(
        node,
        _layout(graph, node, resilience, edges, dead_letters),
        inlets,
        edges,
        resilience,
        choose_policy(node.keywords.get("policy"), graph.keywords.get("policy"), context.policy),
        concurrency=keywords["concurrency"] if node.is_transform else 1,
        order=("key" if order == "event_time" else order) if node.is_transform else "partition",
        max_buffer_bytes=keywords["max_buffer_bytes"],
        resources=keywords.get("resources", graph.resources if wants_resources else ()),
        dead_letter_sink=dead_letters if callable(dead_letters) else None,
    )


def _keywords(graph: Graph, node: Node) -> NodeKeywords:
    return {**DEFAULTS, **graph.keywords, **node.keywords}


def _resilience(graph: Graph, node: Node, context: RunContext) -> Resilience:
    found = resolve(
        graph.profile or context.profile, resilience_of(graph.keywords), resilience_of(node.keywords)
    )
    if node.error_fields:
        found = replace(found, on_item_failure="error_hop")
    if node.is_transform:
        return found
    return replace(
        found,
        item_retry=replace(found.item_retry, max_retries=0),
        node_restart=replace(found.node_restart, max_restarts=0),
        breaker=None,
        rate_limit=None,
        timeout=None,
    )


def _dead_letters(graph: Graph, context: RunContext) -> DeadLetters:
    if isinstance(graph.dead_letters, str) or callable(graph.dead_letters):
        return graph.dead_letters
    return context.dead_letters or graph.dead_letters


def _in_topic(graph: Graph, node: Node) -> str:
    return own_topic(f"{graph.name}.{checks.stored_name(node)}", node.details.get(GENERATION, 1), "in")


def _codecs(
    topic: str, defaults: NodeKeywords, codec: Any = None, key_codec: Any = None
) -> tuple[Codec, Codec]:
    return (
        resolve_codec(codec or defaults["codec"], topic),
        resolve_codec(key_codec or defaults["key_codec"], topic, is_key=True),
    )


def topic_codecs(graph: Graph, topic: str, codec: Any, key_codec: Any) -> tuple[Codec, Codec]:
    """Of a topic that is no node's own. Those that are `None` are the topology's."""
    return _codecs(topic, {**DEFAULTS, **graph.keywords}, codec, key_codec)


def _inlets(graph: Graph, node: Node) -> Iterator[Inlet]:
    keywords = _keywords(graph, node)
    for each in node.inputs:
        if isinstance(topic := each.origin, UserTopic):
            yield Inlet(topic.name, *_codecs(topic.name, keywords, topic.codec, topic.key_codec), topic)
    own = _in_topic(graph, node)
    yield Inlet(own, *_codecs(own, keywords), None, gets_typed_values(graph, node))


def _edges(graph: Graph, node: Node) -> Iterator[tuple[str, Edge]]:
    for reader in graph.nodes:
        for each in reader.inputs:
            if isinstance(each.origin, Port) and each.origin.node == node.name:
                topic = _in_topic(graph, reader)
                codecs = _codecs(topic, _keywords(graph, reader))
                arrives = arrival_checks(codecs[0], typed_readers(graph, reader, each))
                yield each.origin.name, Edge(topic, *codecs, reader.name, each.key, each.side, arrives)
    for output in graph.outputs:
        if isinstance(output.origin, Port) and output.origin.node == node.name:
            codecs = topic_codecs(graph, output.topic, output.codec, output.key_codec)
            yield output.origin.name, Edge(output.topic, *codecs)


def _layout(
    graph: Graph,
    node: Node,
    resilience: Resilience,
    edges: Mapping[str, Sequence[Edge]],
    dead_letters: DeadLetters,
) -> NodeLayout:
    group = f"{graph.name}.{checks.stored_name(node)}"
    keywords = _keywords(graph, node)
    origins = [each.origin for each in node.inputs]
    dead_letter_topic = f"{group}.dlq" if dead_letters is True else dead_letters
    holds = resilience.on_item_failure == "hold"
    hold = {HOLD: "beside state" if node.stateful else "alone"} if holds else {}
    return NodeLayout(
        node.name,
        node.kind,
        group,
        user_topics=[origin.name for origin in origins if isinstance(origin, UserTopic)],
        upstream=[[origin.node, origin.name] for origin in origins if isinstance(origin, Port)],
        outputs=[[port, edge.topic] for port in edges for edge in edges[port] if edge.reader is None],
        dead_letter_topic=dead_letter_topic if isinstance(dead_letter_topic, str) and origins else None,
        stateful=node.stateful or holds,
        finite=node.kind == "source" and getattr(node.spec, "finite", False),
        partitions=keywords.get("partitions"),
        steps=[step.name for step in node.steps],
        breaker=resilience.breaker.name if resilience.breaker else None,
        details={**node.details, **node.bounds, **hold},
        codec=codec_name(keywords["codec"]),
    )
