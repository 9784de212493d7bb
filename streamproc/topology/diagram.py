"""A topology as boxes and arrows, and those as Mermaid or DOT text."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Final, NamedTuple

from streamproc.model.text import inert
from streamproc.topology.graph import BRANCH, ERRORS, MAIN
from streamproc.topology.layout import Layout

TOPIC: Final = "topic"


class Box(NamedTuple):
    name: str
    kind: str  # A node's kind, or TOPIC.


class Arrow(NamedTuple):
    start: Box
    end: Box
    port: str

    @property
    def label(self) -> str:
        return "" if self.port == MAIN else inert(self.port.removeprefix(BRANCH))

    @property
    def is_error_hop(self) -> bool:
        return self.port == ERRORS


@dataclass(frozen=True)
class Diagram:
    name: str
    boxes: Sequence[Box]  # Each stands after those that point to it.
    arrows: Sequence[Arrow]
    chains: Mapping[Box, Sequence[Box]]  # Each head's stages.
    hop_reasons: Mapping[str, str]  # Why a node is in no chain.


def diagram_of(layout: Layout) -> Diagram:
    nodes = {node.name: Box(node.name, node.kind) for node in layout.nodes}
    boxes, arrows = [], []
    for node in layout.nodes:
        box = nodes[node.name]
        inputs = [Box(topic, TOPIC) for topic in node.user_topics]
        tables = [Box(node.table_topic, TOPIC)] if node.table_topic else []
        boxes += [*inputs, *tables, box]
        arrows += [Arrow(topic, box, "table") for topic in tables]
        arrows += [Arrow(topic, box, MAIN) for topic in inputs]
        arrows += [Arrow(nodes[name], box, port) for name, port in node.upstream]
        arrows += [Arrow(box, Box(topic, TOPIC), port) for port, topic in node.outputs]
    boxes += [arrow.end for arrow in arrows]
    chains = {nodes[head]: [nodes[name] for name in stages] for head, stages in layout.chains().items()}
    return Diagram(layout.name, list(dict.fromkeys(boxes)), arrows, chains, layout.hop_reasons())


def mermaid(diagram: Diagram) -> Iterator[str]:
    ids = _ids(diagram)
    yield "flowchart LR"
    for box, name in ids.items():
        label = "<br>".join([box.name, f"({box.kind})", *map(_entities, _remarks(diagram, box))])
        yield f'  {name}[("{box.name}")]' if box.kind == TOPIC else f'  {name}["{label}"]'
    for head, stages in diagram.chains.items():
        yield f'  subgraph chain_{ids[head]} ["chain"]'
        yield from (f"    {ids[box]}" for box in (head, *stages))
        yield "  end"
    for number, arrow in enumerate(diagram.arrows):
        label = f'|"{_entities(arrow.label)}"|' if arrow.label else ""
        yield f"  {ids[arrow.start]} -->{label} {ids[arrow.end]}"
        if arrow.is_error_hop:
            yield f"  linkStyle {number} stroke:red,color:red"


def dot(diagram: Diagram) -> Iterator[str]:
    ids = _ids(diagram)
    yield f'digraph "{diagram.name}" {{'
    yield "  rankdir=LR"
    for box, name in ids.items():
        label = "\\n".join([box.name, f"({box.kind})", *map(_escaped, _remarks(diagram, box))])
        shape, label = ("cylinder", box.name) if box.kind == TOPIC else ("box", label)
        yield f'  {name} [shape={shape}, label="{label}"]'
    for head, stages in diagram.chains.items():
        members = "; ".join(ids[box] for box in (head, *stages))
        yield f'  subgraph cluster_{ids[head]} {{ label="chain"; {members} }}'
    for arrow in diagram.arrows:
        label = _escaped(arrow.label)
        colour = ", color=red, fontcolor=red" if arrow.is_error_hop else ""
        yield f'  {ids[arrow.start]} -> {ids[arrow.end]} [label="{label}"{colour}]'
    yield "}"


def _remarks(diagram: Diagram, box: Box) -> list[str]:
    reason = diagram.hop_reasons.get(box.name)
    return [f"in no chain, as {inert(reason)}"] if reason else []


def _entities(text: str) -> str:
    """A branch's name may be any text, so all but letters and digits go as entity codes."""
    return "".join(char if char.isalnum() or char == " " else f"#{ord(char)};" for char in text)


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"')


def _ids(diagram: Diagram) -> dict[Box, str]:
    return {box: f"n{number}" for number, box in enumerate(diagram.boxes)}
