"""A test's values on their way into the driver's topics, and out of them."""

from collections.abc import Iterable
from contextlib import closing
from typing import Any

from streamproc.broker.sqlite import SqliteBroker
from streamproc.connectors.codecs import JSON, Codec, TextCodec
from streamproc.metadata.provision import partitions_of
from streamproc.model.errors import DefinitionError
from streamproc.model.records import CARRIED, Message, Record, Row
from streamproc.runtime.core.outputs import encode_headers, encode_timestamp
from streamproc.runtime.core.taps import Taps, records_of
from streamproc.testing.clock import FakeClock
from streamproc.topology.graph import ERRORS, Graph, UserTopic
from streamproc.topology.node_plan import Edge
from streamproc.topology.plan import topic_codecs
from streamproc.topology.state_specs import LookupSpec, Table
from streamproc.topology.streams import Stream


class Topics:
    def __init__(self, graph: Graph, taps: Taps, broker: SqliteBroker, clock: FakeClock) -> None:
        self._graph, self._taps, self._plan = graph, taps, taps.plan
        self._broker = broker
        self._clock = clock

    def rows(self, topic: str, values: Iterable[Any], key: Any) -> list[Row]:
        codecs = self._input_codecs(topic)
        return [self._row(value, key, *codecs) for value in values]

    def read(self, topic: str | Stream[Any]) -> list[Record[Any]]:
        if not isinstance(topic, str):
            edge = self._edge_of(topic)
            return list(records_of(edge, self.messages(edge.topic))) if edge else []
        codec, key_codec = self._codecs(topic)
        return [
            Record(
                None if (value := message.value()) is None else codec.decode(value),
                key=None if (key := message.key()) is None else key_codec.decode(key),
                headers=message.headers() or [],
                timestamp=message.timestamp()[1] / 1000,
            )
            for message in self.messages(topic)
        ]

    def messages(self, topic: str) -> list[Message]:
        messages: list[Message] = []
        partitions = partitions_of([topic], self._broker.partition_counts([topic]))
        for partition, start in self._broker.offsets(partitions, "earliest").items():
            with closing(self._broker.reader({partition: start})) as reader:
                while batches := reader.poll(10_000, 0):
                    messages += batches[0].messages
        return messages

    def _edge_of(self, stream: object) -> Edge | None:
        """`None` for an error hop that is not enabled."""
        if not isinstance(stream, Stream):
            raise DefinitionError(
                f"read takes a topic's name or a stream, such as a route's branch or errors(), not {stream!r}"
            )
        if stream._graph is not self._graph:
            raise DefinitionError(f"{stream!r} is not of the Topology object that this driver runs")
        if isinstance(origin := stream._origin, UserTopic):
            self._codecs(origin.name)
            inlets = (inlet for node in self._plan.nodes.values() for inlet in node.inlets.values())
            found = ((each.codec, each.key_codec) for each in inlets if each.user_topic is origin)
            declared = topic_codecs(self._graph, origin.name, origin.codec, origin.key_codec)
            return Edge(origin.name, *next(found, declared))
        if origin in self._taps.edges:
            return self._taps.edges[origin]
        if origin.name == ERRORS and not self._graph.node(origin.node).error_fields:
            return None
        raise DefinitionError(f"{stream!r} was added after the driver was made; add it before")

    def _input_codecs(self, topic: str) -> tuple[Codec, Codec]:
        """What a table names comes first: a node that reads its topic too may only have the defaults."""
        codec, key_codec = self._codecs(topic)
        if table := self._table(topic):
            own = topic_codecs(self._graph, topic, table.codec, table.key_codec)
            return own[0] if table.codec else codec, own[1] if table.key_codec else key_codec
        return codec, key_codec

    def _table(self, topic: str) -> Table | None:
        specs = (node.node.spec for node in self._plan.nodes.values())
        tables = (spec.table for spec in specs if isinstance(spec, LookupSpec))
        return next((table for table in tables if table.topic == topic), None)

    def _codecs(self, topic: str) -> tuple[Codec, Codec]:
        for node in self._plan.nodes.values():
            edges = (edge for edges in node.edges.values() for edge in edges)
            for each in (*node.inlets.values(), *edges):
                if each.topic == topic:  # type: ignore[attr-defined]
                    return each.codec, each.key_codec  # type: ignore[attr-defined]
        if table := self._table(topic):
            return topic_codecs(self._graph, topic, table.codec, table.key_codec)
        if not self._broker.partition_counts([topic]):
            raise DefinitionError(f'topology "{self._plan.layout.name}" neither reads nor writes "{topic}"')
        return JSON, TextCodec()

    def _row(self, value: Any, key: Any, codec: Codec, key_codec: Codec) -> Row:
        headers, timestamp, tombstone = None, encode_timestamp(self._clock.time), False
        if isinstance(value, Record):
            key = key if value.key is CARRIED else value.key
            headers = None if value.headers is CARRIED else encode_headers(value.headers)
            timestamp = timestamp if value.timestamp is CARRIED else encode_timestamp(value.timestamp)
            value, tombstone = value.value, value.value is None
        data = value if tombstone or isinstance(value, bytes) else codec.encode(value)
        return (
            data,
            key if key is None or isinstance(key, bytes) else key_codec.encode(key),
            timestamp,
            headers,
        )
