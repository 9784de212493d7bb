"""What is allowed in a graph, but is unlikely to do what its author meant, or cannot run here."""

from collections.abc import Iterator

from streamproc.connectors.extras import missing_extra
from streamproc.model.errors import DefinitionError
from streamproc.topology.graph import Graph, Node, Port, UserTopic

_NO_EFFECT = (
    "event_time= and its options have no effect, as no aggregate, join or timer goes by them; steps get "
    'items as they come, with their records\' timestamps. For order of time, give order="event_time"'
)


def require_extras(graph: Graph) -> None:
    """It is no part of making a plan, as the operator's commands work without them."""
    found = ((node.name, missing_extra(node.spec)) for node in graph.nodes)
    if problems := [f'node "{name}": {problem}' for name, problem in found if problem]:
        raise DefinitionError(*problems)


def warnings_about(graph: Graph) -> Iterator[str]:
    used: dict[str, bool] = {}
    for node in graph.nodes:
        if node.event_time:
            used[f'source "{node.name}"'] = _leads_to_time(graph, node)
        for each in node.inputs:
            if isinstance(topic := each.origin, UserTopic) and topic.event_time:
                name = f'topic "{topic.name}"'
                used[name] = used.get(name, False) or _leads_to_time(graph, node)
    return (f"{name}: {_NO_EFFECT}" for name, is_used in used.items() if not is_used)


def _leads_to_time(graph: Graph, node: Node) -> bool:
    readers = (
        reader
        for reader in graph.nodes
        if any(isinstance(each.origin, Port) and each.origin.node == node.name for each in reader.inputs)
    )
    return bool(node.timing) or any(_leads_to_time(graph, reader) for reader in readers)
