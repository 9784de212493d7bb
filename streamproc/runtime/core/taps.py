"""Where the test driver finds what each stream has carried.

Mostly that is a topic which the stream has to itself. Any other stream gets a tap: one more edge, to a topic
of its own, so that its rows commit or are lost with the item. A tap refuses nothing, and so fails no item.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import Any, Final

from streamproc.broker.interface import TopicSpec
from streamproc.connectors.codecs import JSON, Codec, TextCodec, encoder, resolve_codec
from streamproc.model.copies import copied
from streamproc.model.envelope import is_watermark, unseal
from streamproc.model.records import Message, Record
from streamproc.runtime.core.outputs import changes_keys, written_key
from streamproc.topology.graph import BRANCH, ERRORS, LATE, MAIN, Node, Port
from streamproc.topology.node_plan import Edge, NodePlan
from streamproc.topology.plan import Plan
from streamproc.topology.streams import Branches

_ROOM: Final = 2**31 - 1
_TICKET: Final = b"\0streamproc tap\0"


class _Keeper(TextCodec):
    """Keeps each value as `like` writes it, or else a copy, and gives a ticket for it. For any thread.

    It is a `TextCodec` so that keys which are carried over reach it byte for byte. `carried` reads those.
    """

    keeps_digits = True  # Or the node's other edges would lose them.

    def __init__(self, like: Codec, carried: Codec) -> None:
        self._like, self._carried, self._encode = like, carried, encoder(like)
        self._numbers = count()
        self._written: dict[bytes, bytes] = {}
        self._unwritable: dict[bytes, Any] = {}

    def encode(self, value: Any) -> bytes:
        ticket = b"%b%d" % (_TICKET, next(self._numbers))
        try:
            self._written[ticket] = self._encode(value)
        except Exception:
            with suppress(Exception):
                value = copied(value)
            self._unwritable[ticket] = value
        return ticket

    def decode(self, data: bytes) -> Any:
        if data in self._written:
            return _decoded(self._like, self._written[data])
        return self._unwritable[data] if data in self._unwritable else self._carried.decode(data)


class Taps:
    """`plan` is the given one with its taps, whose `topics` have to exist. `edges` has one for each port.

    A stream keeps the tap that it had in the `earlier` code.
    """

    def __init__(self, plan: Plan, earlier: "Taps | None" = None) -> None:
        self.edges: dict[Port, Edge] = {}
        self.topics: list[TopicSpec] = list(earlier.topics) if earlier else []
        self._earlier = {port: edge for port, edge in earlier.edges.items() if edge.is_tap} if earlier else {}
        self._original = plan
        self._shared = _shared_topics(plan)
        self.plan = replace(plan, nodes={name: self._tapped(node) for name, node in plan.nodes.items()})

    def _tapped(self, node: NodePlan) -> NodePlan:
        edges = dict(node.edges)
        for port in _ports(node.node):
            others = edges.get(port, ())
            if edge := self._earlier.get(Port(node.name, port)):
                edges[port] = [*others, edge]
            elif (edge := next(filter(self._shows_all, others), None)) is None:
                edge = self._tap(node, others[0] if others else None)
                edges[port] = [*others, edge]
                self.topics.append(TopicSpec(edge.topic, 1, None, {"max.message.bytes": str(_ROOM)}))
            self.edges[Port(node.name, port)] = edge
        return replace(node, edges=edges)

    def _shows_all(self, edge: Edge) -> bool:
        """Whether its topic gets each of the stream's records with the stream's key, and no other."""
        chained = edge.reader and self._original.nodes[edge.reader].layout.chained_to
        return not (chained or edge.key or edge.topic in self._shared)

    def _tap(self, node: NodePlan, like: Edge | None) -> Edge:
        topic = f"{node.layout.group}.tap.{len(self.topics)}"
        if like and node.node.kind == "source":  # Another codec would make it parse what it only hands on.
            return Edge(topic, like.codec, like.key_codec, is_tap=True)
        read_with, options = node.inlets[node.layout.topics[0]].key_codec, self._original.graph.keywords
        like = like or Edge(
            topic,
            _by_name(options.get("codec")) or JSON,
            _by_name(options.get("key_codec", "text")) or JSON,
        )
        carried = read_with if changes_keys(read_with, like) else like.key_codec
        return Edge(topic, _Keeper(like.codec, like.codec), _Keeper(like.key_codec, carried), is_tap=True)


def records_of(edge: Edge, messages: Iterable[Message]) -> Iterator[Record[Any]]:
    """The stream's records among those of its edge's topic. What does not decode stays bytes."""
    for message in messages:
        envelope, headers = unseal(message.headers()) if edge.reader else ({}, message.headers())
        if not is_watermark(envelope) and "unreadable" not in envelope:
            yield Record(
                _decoded(edge.codec, message.value()),
                key=_decoded(edge.key_codec, written_key(envelope) or message.key()),
                headers=headers or [],
                timestamp=message.timestamp()[1] / 1000,
            )


def _ports(node: Node) -> list[str]:
    """Those of which the user can hold a stream."""
    if node.kind in ("rekey", "sink"):
        return []
    if isinstance(spec := node.spec, Branches):
        ports = [BRANCH + name for name in dict.fromkeys([*spec.conditions, spec.otherwise]) if name]
    else:
        ports = [] if node.kind in ("deliver", "parquet") else [MAIN]
    return [*ports, *([ERRORS] if node.error_fields else []), *([LATE] if node.stateful else [])]


def _shared_topics(plan: Plan) -> set[str]:
    """Those with several writers, of which the test is one where the topology reads the topic."""
    writers: Counter[str | None] = Counter()
    for node in plan.nodes.values():
        layout = node.layout
        writers.update(edge.topic for edges in node.edges.values() for edge in edges)
        writers.update([*layout.user_topics, layout.table_topic, layout.dead_letter_topic])
    return {topic for topic, number in writers.items() if topic and number > 1}


def _by_name(codec: object) -> Codec | None:
    """Any other may be a registry's, which would register a schema for the tap."""
    return resolve_codec(codec, "") if isinstance(codec, str) else None


def _decoded(codec: Codec, data: bytes | None) -> Any:
    try:
        return None if data is None else codec.decode(data)
    except Exception:
        return data
