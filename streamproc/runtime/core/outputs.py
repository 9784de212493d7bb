"""From a node's results to rows that are known to fit their topics."""

import time
from collections.abc import Callable, Mapping
from typing import Any, Final, NamedTuple

from streamproc.broker.interface import record_size
from streamproc.connectors.codecs import JSON, BytesCodec, Codec, TextCodec, encoder
from streamproc.connectors.typed import checked_encoder
from streamproc.connectors.values.keys import canonical, canonical_json
from streamproc.metadata.provision import HEADER_ROOM
from streamproc.model.copies import on_a_copy
from streamproc.model.envelope import ENVELOPE, Envelope, seal
from streamproc.model.errors import ItemError
from streamproc.model.records import CARRIED, Headers, Record, Row
from streamproc.runtime.core.items import Write
from streamproc.runtime.core.services import Services
from streamproc.topology.graph import ERRORS, LATE
from streamproc.topology.node_plan import Edge, NodePlan
from streamproc.topology.steps import Function
from streamproc.windows.event_time import to_milliseconds

# Kafka refuses a timestamp over an hour ahead by default, and the whole transaction with it.
_MOST_AHEAD_MS: Final = 55 * 60 * 1000
_LARGEST_TIMESTAMP: Final = 2**63 - 1


class Carried(NamedTuple):
    """What an output takes over from its input, unless a `Record` says otherwise."""

    key: bytes | None = None
    timestamp: int = 0
    headers: Headers | None = None
    key_codec: Codec | None = None


class Outlet(NamedTuple):
    edge: Edge
    encode: Callable[[Any], bytes]
    encode_key: Callable[[Any], bytes]
    limit: int  # For `record_size`.
    key: Function | None  # The edge's, which leaves its argument alone.
    canonical: bool  # Its reader gets one spelling for equal keys.

    def carries_over(self, key_codec: Codec) -> bool:
        """Whether an output goes there with its key and headers as they came."""
        edge = self.edge
        respells = self.canonical and edge.key_codec is JSON
        return not (edge.key or edge.side or respells or changes_keys(key_codec, edge))

    def address(
        self, chosen: Any, key: bytes | None, headers: Headers | None, key_codec: Codec | None
    ) -> tuple[bytes | None, Headers | None]:
        """A row's key and headers. `chosen` is a new key or `CARRIED`, and the rest is the input's."""
        edge = self.edge
        if chosen is CARRIED and key is not None and key_codec and changes_keys(key_codec, edge):
            chosen = key_codec.decode(key)
        placed = written = key if chosen is CARRIED else None if chosen is None else self.encode_key(chosen)
        if self.canonical and written is not None:
            if chosen is not CARRIED:
                placed = canonical(edge.key_codec, chosen, written)
            elif edge.key_codec is JSON:
                placed = canonical_json(written)
        if headers or edge.side or placed != written:
            headers = _sealed(edge, headers, None if placed == written else written)
        return placed, headers


class Outputs:
    """Safe in any thread. What its methods raise is the item's failure."""

    def __init__(self, plan: NodePlan, services: Services) -> None:
        self._services = services
        self._reads_topics = plan.node.kind != "source"
        self.ports = {
            port: [
                # In our own topics, room stays for the headers of a dead letter or a manual retry.
                Outlet(
                    edge,
                    checked_encoder(edge.codec, edge.checks),
                    encoder(edge.key_codec),
                    services.record_limits[edge.topic] - (HEADER_ROOM if edge.reader else 0),
                    edge.key and on_a_copy(edge.key),
                    _has_canonical_keys(edge, services),
                )
                for edge in edges
            ]
            for port, edges in plan.edges.items()
        }

    def emit(
        self,
        port: str,
        output: Any,
        carried: Carried,
        encoded: tuple[Codec, bytes] | None = None,
        call: Callable[[Function], Any] | None = None,
    ) -> list[Write]:
        """`output` is a value or a `Record`. `encoded` spares edges of that codec a lossy round trip.

        `call` calls a key function, where that has to get something other than the output.
        """
        key, timestamp, headers, key_codec = carried
        value, new_key, tombstone = output, CARRIED, False
        if type(output) is Record:
            value, new_key, tombstone = output.value, output.key, output.value is None
            if output.headers is not CARRIED:
                headers = encode_headers(output.headers)
            if output.timestamp is not CARRIED:
                timestamp = encode_timestamp(output.timestamp)
        # What an input topic took may have been compressed, and has to be able to go on.
        is_input = port in (ERRORS, LATE) or (encoded is not None and self._reads_topics)
        writes, last_encode = [], None
        for outlet in self.ports.get(port, ()):
            edge, encode, _, limit, key_of, _ = outlet
            if tombstone:
                data = None
            elif encoded and encoded[0] is edge.codec:
                data, last_encode = encoded[1], None
            elif encode is not last_encode:  # Outlets that have one codec and no checks have one function.
                data, last_encode = encode(value), encode
            chosen = new_key
            if edge.key and key_of and not tombstone:
                chosen = call(edge.key) if call else key_of(value)
            placed, sent = outlet.address(chosen, key, headers, key_codec)
            row = data, placed, timestamp if edge.reader or timestamp <= latest_timestamp() else 0, sent
            self.check(row, limit, edge.topic, is_input=is_input)
            writes.append((edge.topic, row))
        return writes

    def quick(self, port: str, key_codec: Codec) -> "Callable[[Any, bytes | None, int], list[Write]]":
        """As `emit`, for values that are no `Record`s, each with a key and a timestamp, and no headers."""

        def emit(value: Any, key: bytes | None, timestamp: int) -> list[Write]:
            return self.emit(port, value, Carried(key, timestamp, None, key_codec))

        outlets = self.ports.get(port, ())
        if len(outlets) != 1 or not outlets[0].carries_over(key_codec):
            return emit
        ((edge, encode, _, limit, _, _),) = outlets

        def emit_one(value: Any, key: bytes | None, timestamp: int) -> list[Write]:
            data = encode(value)
            if key and len(data) + len(key) <= limit and (edge.reader or timestamp <= latest_timestamp()):
                return [(edge.topic, (data, key, timestamp, None))]
            return emit(value, key, timestamp)

        return emit_one

    def takes_dicts(self, port: str) -> bool:
        """Whether a dict of a dataclass's fields comes to the same rows there, as it is quicker to write."""
        edges = (outlet.edge for outlet in self.ports.get(port, ()))
        return all(edge.codec is JSON and not (edge.checks or edge.key) for edge in edges)

    def check(self, row: Row, limit: int, topic: str, *, is_input: bool) -> None:
        """Raises `ItemError` if the topic would refuse the row, and with it the whole commit."""
        if row[1] is None and topic in self._services.compacted:
            raise ItemError(f'topic "{topic}" is compacted, and takes only records with a key', code="no_key")
        if record_size(row) > limit and not (
            is_input and self._services.broker.takes_compressed(topic, row, limit)
        ):
            check_size(row, limit, topic)


def changes_keys(read_with: Codec, edge: Edge) -> bool:
    """Keys go on byte for byte, unless the edge names a structured format that they are not in."""
    return (
        edge.key_codec is not read_with
        and not isinstance(edge.key_codec, TextCodec | BytesCodec)
        and not isinstance(read_with, BytesCodec)
    )


def latest_timestamp() -> int:
    """A row for a user's topic with a later one is stamped with the time of writing."""
    return int(time.time() * 1000) + _MOST_AHEAD_MS


def check_size(row: Row, limit: int, topic: str) -> None:
    if (size := record_size(row)) > limit:
        raise ItemError(
            f'an output of {size:,} bytes is over the {limit:,} that topic "{topic}" takes', code="too_large"
        )


def written_key(envelope: Envelope) -> bytes | None:
    """An aggregate's key as it was first written, if the record has the canonical one in its place."""
    return str(envelope["key"]).encode("latin-1") if "key" in envelope else None


def _has_canonical_keys(edge: Edge, services: Services) -> bool:
    if edge.reader is None or edge.reader not in services.canonical_keys:
        return False
    if _read_a_topic(edge.reader, services):
        return False
    # A record's own key in any format but JSON stays as it is, so the other side of a join has to as well.
    sides = services.plan.nodes[edge.reader].node.inputs
    return not edge.side or edge.key_codec is JSON or all(side.key for side in sides)


def _read_a_topic(node: str, services: Services) -> bool:
    """Before its repartition. Its state then has the keys as their producers wrote them."""
    return any(inlet.user_topic for inlet in services.plan.nodes[node].inlets.values())


def _sealed(edge: Edge, headers: Headers | None, written: bytes | None) -> Headers | None:
    if edge.side:
        return seal({"side": edge.side}, headers)
    if written is not None:
        return seal({"key": written.decode("latin-1")}, headers)
    if headers and edge.reader and headers[0][0] == ENVELOPE:  # Or the reader would believe it.
        return seal({}, headers)
    return headers


def encode_headers(given: Any) -> Headers | None:
    headers: Headers = []
    for name, value in given.items() if isinstance(given, Mapping) else given or ():
        if not isinstance(name, str) or "\0" in name or not isinstance(value, str | bytes | None):
            raise ItemError(f"header {name!r:.80} needs a text name, and text, bytes or None as its value")
        name.encode()  # A lone surrogate has to fail here, not in the producer.
        headers.append((name, value.encode() if isinstance(value, str) else value))
    return headers or None


def encode_timestamp(given: object) -> int:
    try:
        timestamp = to_milliseconds(given)
    except ItemError:
        timestamp = -1
    if not 0 <= timestamp <= _LARGEST_TIMESTAMP:
        raise ItemError(f"a timestamp is a datetime or epoch seconds, from 1970 on, not {given!r:.80}")
    return max(timestamp, 1)  # To the producer, 0 means now.
