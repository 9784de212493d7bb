"""Topologies and streams at a prompt and in a notebook. Nothing is checked, so unfinished ones show too."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from graphlib import CycleError
from typing import Any, Final

from streamproc.model.text import inert, shorten
from streamproc.topology.checks import in_order
from streamproc.topology.diagram import TOPIC, Box, diagram_of
from streamproc.topology.graph import BRANCH, ERRORS, LATE, MAIN, Graph, Node, Port, UserTopic
from streamproc.topology.layout import TABLE, Layout, NodeLayout
from streamproc.topology.svg import svg

_MOST_LISTED: Final = 12
_LONGEST_TYPE: Final = 80
_PORTS: Final = {MAIN: "", ERRORS: "the errors of ", LATE: "the late items of "}
_QUALIFIERS: Final = re.compile(r"(?:[\w<>]+\.)+(?=[A-Za-z_])")


class ShownNode:
    """For what `route` and `deliver` return."""

    _node: Any  # The stream of its main port.
    _branches: Sequence[str] = ()

    def __repr__(self) -> str:
        listed = f": branches {_listed(self._branches)}" if self._branches else ""
        return inert(f"<{type(self).__name__} of {_place(self._node._graph, self._node._origin)}{listed}>")

    def _repr_svg_(self) -> str | None:
        return picture(self._node._graph, self._node._origin)


def topology_text(graph: Graph) -> str:
    origins = [each.origin for node in graph.nodes for each in node.inputs]
    read = [origin.name for origin in origins if isinstance(origin, UserTopic)]
    read += [node.details[TABLE] for node in graph.nodes if TABLE in node.details]
    parts = {
        "nodes": [f"{node.name} ({node.kind})" for node in graph.nodes],
        "reads": read,
        "writes": [output.topic for output in graph.outputs],
    }
    listed = "; ".join(f"{what} {_listed(names)}" for what, names in parts.items() if names)
    return inert(f'<Topology "{graph.name}": {listed or "no nodes"}>')


def stream_text(graph: Graph, origin: UserTopic | Port, value_type: Any) -> str:
    typed = "" if value_type is Any else f"[{_type_name(value_type)}]"
    return inert(f"<Stream{typed} from {_place(graph, origin)}>")


def picture(graph: Graph, origin: UserTopic | Port | None = None) -> str | None:
    """As SVG, with the box at `origin` marked. `None` if there is nothing to draw."""
    diagram, marked = diagram_of(_sketch(graph)), None
    if isinstance(origin, Port):
        marked = Box(str(origin.node), graph.node(origin.node).kind)
    elif origin:
        marked = Box(str(origin.name), TOPIC)
    if marked and marked not in diagram.boxes:  # A topic that no node reads yet.
        diagram = replace(diagram, boxes=[marked, *diagram.boxes])
    notes = {Box(str(node.name), node.kind): _notes(node) for node in graph.nodes}
    return svg(diagram, notes, marked) if diagram.boxes else None


def _place(graph: Graph, origin: UserTopic | Port) -> str:
    if isinstance(origin, UserTopic):
        return f'topic "{origin.name}" in topology "{graph.name}"'
    port = _PORTS.get(origin.name, f'branch "{origin.name.removeprefix(BRANCH)}" of ')
    return f'{port}node "{origin.node}" ({graph.node(origin.node).kind}) in topology "{graph.name}"'


def _listed(names: Iterable[object]) -> str:
    texts = list(dict.fromkeys(map(str, names)))
    more = f" and {len(texts) - _MOST_LISTED} more" if len(texts) > _MOST_LISTED else ""
    return ", ".join(texts[:_MOST_LISTED]) + more


def _type_name(annotation: Any) -> str:
    name = annotation.__name__ if isinstance(annotation, type) else _QUALIFIERS.sub("", str(annotation))
    return shorten(name, _LONGEST_TYPE)


def _notes(node: Node) -> list[str]:
    steps = ", ".join(str(step.name) for step in node.steps)
    details = (node.details.get(name) for name in ("window", "how"))
    return [str(note) for note in (steps, *details, "with state" if steps and node.stateful else "") if note]


def _sketch(graph: Graph) -> Layout:
    """As much of a layout as a diagram needs. A name that `check` would refuse may be of any type."""
    nodes = graph.nodes
    with suppress(CycleError, TypeError):
        nodes = in_order(graph)
    return Layout(str(graph.name), [_sketch_of(graph, node) for node in nodes])


def _sketch_of(graph: Graph, node: Node) -> NodeLayout:
    origins = [each.origin for each in node.inputs]
    return NodeLayout(
        str(node.name),
        node.kind,
        group="",
        user_topics=[str(origin.name) for origin in origins if isinstance(origin, UserTopic)],
        upstream=[[str(origin.node), origin.name] for origin in origins if isinstance(origin, Port)],
        outputs=[
            [output.origin.name, str(output.topic)]
            for output in graph.outputs
            if isinstance(output.origin, Port) and output.origin.node == node.name
        ],
        dead_letter_topic=None,
        details={TABLE: str(node.details[TABLE])} if TABLE in node.details else {},
    )
