"""Follows values through the nodes that pass them on as they are."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, get_args, get_origin

from streamproc.connectors.files import Files
from streamproc.connectors.http import Http
from streamproc.topology.graph import ERRORS, LATE, Graph, Input, Node, Port
from streamproc.topology.state_specs import TableJoinSpec
from streamproc.windows.joins import Joined


def typed_readers(graph: Graph, node: Node, by: Input) -> Iterator[tuple[str, Any]]:
    """The nodes whose steps or fold get what enters this one by that input, each with its annotation."""
    if node.steps:
        yield node.name, node.steps[0].input_type
    elif node.kind == "aggregate":
        yield node.name, node.spec.item_type
    elif isinstance(spec := node.spec, TableJoinSpec) and not spec.is_last:
        if node.timing and spec.part == "subscribe":
            yield node.name, node.timing.item_type
        last = next(each for each in graph.nodes[_place(graph, node) :] if each.name == spec.join)
        yield from typed_readers(graph, last, replace(by, side="right" if spec.part == "match" else "left"))
    else:
        for reader in graph.nodes[_place(graph, node) + 1 :]:
            for each in reader.inputs:
                if isinstance(port := each.origin, Port) and port.node == node.name and port.name != ERRORS:
                    for name, annotation in typed_readers(graph, reader, each):
                        paired = node.kind in ("join", "lookup") and port.name != LATE
                        yield name, _side(annotation, by) if paired else annotation


def _side(annotation: Any, by: Input) -> Any:
    return get_args(annotation)[by.side == "right"] if get_origin(annotation) is Joined else Any


def gets_typed_values(graph: Graph, node: Node) -> bool:
    """Whether users' code has made some of what other nodes send this one."""
    names = {each.origin.node for each in node.inputs if isinstance(each.origin, Port)}
    writers = [each for each in graph.nodes[: _place(graph, node)] if each.name in names]
    return any(_makes_values(writer) or gets_typed_values(graph, writer) for writer in writers)


def _place(graph: Graph, node: Node) -> int:
    """Its writers stand before it and its readers after. By names alone, a duplicate would make a loop."""
    return next(place for place, each in enumerate(graph.nodes) if each is node)


def _makes_values(node: Node) -> bool:
    if node.kind == "source":  # The built-in ones hand on others' bytes.
        return not isinstance(node.spec, Files | Http)
    return bool(node.steps) or node.kind == "aggregate"
