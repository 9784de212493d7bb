"""Finds everything that is wrong with a graph, so that it can be reported at once."""

import re
from collections import Counter
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from streamproc.connectors.http import Http
from streamproc.model.errors import DefinitionError
from streamproc.resilience.settings import Resilience
from streamproc.topology.graph import DeadLetters, Graph, Node, Port, UserTopic
from streamproc.topology.layout import PARTITIONED
from streamproc.topology.options import TRANSFORM_ONLY

# Two names and our longest suffix stay within Kafka's 249 characters.
_NAME = re.compile(r"[A-Za-z0-9_-]{1,100}")
_TOPIC = re.compile(r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}")


def check_name(name: object, what: str) -> None:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise DefinitionError(f"{what} name {name!r} is not allowed: use 1 to 100 letters, digits, - and _")


def stored_name(node: Node) -> str:
    former = node.keywords.get("renamed_from")
    if former is None:
        return node.name
    # A re-keying node has the keywords of the node that it serves, and that node's name plus a suffix.
    return f"{former}-{node.name.rpartition('-')[2]}" if node.kind == "rekey" else former


def graph_problems(graph: Graph) -> Iterator[str]:
    for what, name in [("topology", graph.name), *(("node", node.name) for node in graph.nodes)]:
        try:
            check_name(name, what)
        except DefinitionError as error:
            yield str(error)
    if not graph.nodes:
        yield f'topology "{graph.name}" has no nodes'
    for name, count in Counter(str(node.name) for node in graph.nodes).items():
        if count > 1:
            yield f'node name "{name}" is used {count} times; it names a checkpoint, so make each unique'
    if graph.keywords.get("order") == "event_time":
        yield f'topology "{graph.name}": order="event_time" is for a node with state=; set it on that node'
    yield from _rename_problems(graph)
    yield from _topic_problems(graph)
    yield from _sharing_problems(graph)
    for output in graph.outputs:
        if isinstance(output.origin, UserTopic):
            yield (
                f'topic "{output.origin.name}" goes straight to topic "{output.topic}"; '
                "put a node between them, such as .transform(name)"
            )
    try:
        in_order(graph)
    except CycleError as error:
        yield f"the topology has a cycle through its own output topic: {' -> '.join(error.args[1])}"


def in_order(graph: Graph) -> list[Node]:
    """Each node after those that feed it, and otherwise as written."""
    feeders = {node.name: set(_feeders(graph, node)) for node in graph.nodes}
    TopologicalSorter(feeders).prepare()
    ordered: dict[str, Node] = {}

    def place(node: Node) -> None:
        if node.name not in ordered:
            for name in sorted(feeders[node.name]):
                place(graph.node(name))
            ordered[node.name] = node

    for node in graph.nodes:
        place(node)
    return list(ordered.values())


def node_problems(
    graph: Graph, node: Node, resilience: Resilience, dead_letters: DeadLetters
) -> Iterator[str]:
    if not node.is_transform:
        for keyword in TRANSFORM_ONLY:
            if node.keywords.get(keyword) is not None:
                yield f"{keyword}= is for transform and deliver, not for a {node.kind}; remove it"
    if resilience.node_restart.max_restarts and any(step.kind == "stream" for step in node.steps):
        yield (
            "node_restart cannot resume a whole-stream function (NP0425); "
            "use a step per item, or NodeRestart(max_restarts=0)"
        )
    if node.error_fields and "on_item_failure" in node.keywords:
        yield "errors() and on_item_failure= both say where a failed item goes; remove one"
    if node.error_fields and node.kind == "source":
        yield "a source has no error hop; a row that it cannot read fails in the node after it"
    has_letters = (choice := resilience.on_item_failure) in ("dead_letter", "hold")
    if node.kind != "source" and has_letters and not dead_letters:
        yield f'on_item_failure="{choice}" needs a dead-letter sink (NP0424); remove dead_letters=None'
    if node.stateful and graph.guarantee == "at_least_once":
        yield 'a node with state needs guarantee="exactly_once"'
    is_single = node.kind in ("source", "sink") and PARTITIONED not in node.details
    if is_single and node.keywords.get("partitions", 1) != 1:
        yield f"a {node.kind} has one partition; set partitions= on the nodes that do the work"
    topics = [each.origin.name for each in node.inputs if isinstance(each.origin, UserTopic)]
    if len(topics) != len(set(topics)):
        yield "it reads the same topic twice"
    if dead_letters in topics and has_letters:
        yield f'it would read its own dead letters from "{dead_letters}"; give it on_item_failure="skip"'


def _rename_problems(graph: Graph) -> Iterator[str]:
    if "renamed_from" in graph.keywords:
        yield f'topology "{graph.name}": renamed_from= is for a node; a topology cannot be renamed'
    for node in graph.nodes:
        if (former := node.keywords.get("renamed_from")) is None or node.kind == "rekey":
            continue
        try:
            check_name(former, f'node "{node.name}": the renamed_from=')
        except DefinitionError as error:
            yield str(error)
        for other in graph.nodes:
            if other is not node and stored_name(other) == former:
                yield (
                    f'node "{node.name}": renamed_from="{former}" keeps that name\'s topics and checkpoint, '
                    f'and node "{other.name}" would share them; give that node a name that was never used'
                )


def _sharing_problems(graph: Graph) -> Iterator[str]:
    users: dict[str, str] = {}
    for node in graph.nodes:
        if isinstance(node.spec, Http):
            used = f"port {node.spec.port}"
        elif node.kind == "sink" and isinstance(path := getattr(node.spec, "path", None), Path):
            used = f"the file {path.resolve()}"
        else:
            continue
        if (first := users.setdefault(used, node.name)) != node.name:
            yield f'nodes "{first}" and "{node.name}" both use {used}; give each its own'


def _topic_problems(graph: Graph) -> Iterator[str]:
    read = [
        each.origin.name for node in graph.nodes for each in node.inputs if isinstance(each.origin, UserTopic)
    ]
    shared = [graph.dead_letters] if isinstance(graph.dead_letters, str) else []
    written = [*(output.topic for output in graph.outputs), *shared]
    groups = [f"{graph.name}.{stored_name(node)}" for node in graph.nodes]
    ours = {f"{group}.{suffix}" for group in groups for suffix in ("in", "changelog")}
    ours.add(f"{graph.name}.control")
    for topic in dict.fromkeys([*read, *written]):
        if not isinstance(topic, str) or not _TOPIC.fullmatch(topic):
            yield f"topic name {topic!r} is not allowed: use 1 to 249 letters, digits, '.', '-' and '_'"
        elif topic in ours:
            yield f'topic "{topic}" is one of the topology\'s own; choose another name'


def _feeders(graph: Graph, node: Node) -> Iterator[str]:
    for each in node.inputs:
        if isinstance(each.origin, Port):
            if each.origin.node != node.name:  # Only a duplicate name does that, and it has its own message.
                yield each.origin.node
            continue
        for output in graph.outputs:
            if output.topic == each.origin.name and isinstance(output.origin, Port):
                yield output.origin.node
