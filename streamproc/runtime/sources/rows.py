"""From what a source gives to rows for each of its edges. A bad value fails in the node that reads it."""

import reprlib
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, Final

from streamproc.broker.interface import record_size
from streamproc.connectors.codecs import JSON, Codec, TextCodec
from streamproc.connectors.encoded import unreadable_envelope
from streamproc.connectors.error_rows import problems_by_field
from streamproc.metadata.dead_letters import clip
from streamproc.model.envelope import ENVELOPE, Envelope, seal, unseal
from streamproc.model.errors import CodecUnavailable
from streamproc.model.records import CARRIED, Headers, Record, Row
from streamproc.runtime.core.context import NodeContext
from streamproc.runtime.core.items import Write
from streamproc.runtime.core.outputs import (
    Carried,
    Outlet,
    Outputs,
    changes_keys,
    encode_timestamp,
    latest_timestamp,
)
from streamproc.runtime.event_time.source_time import SourceTime
from streamproc.topology.graph import MAIN

_KEY_CODEC: Final = TextCodec()
_OWN_HEADERS_BYTES: Final = 20_000  # More than a built-in source's headers ever take.
_KEPT_BYTES: Final = 1000  # Of a value that is too large to pass on.


@dataclass
class SourceRows:
    """Its items are either all in `alike` or all in `each`."""

    alike: list[Row] = field(default_factory=list)  # Every edge gets these as they are.
    each: list[list[Write]] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)  # Why further items reached no edge at all.

    def __len__(self) -> int:
        return len(self.alike) + len(self.each)


class RowMaker:
    """For one thread at a time, and not the loop's. Raises `CodecUnavailable` if a codec does."""

    def __init__(self, node: NodeContext, source_time: SourceTime | None) -> None:
        self._source_time = source_time
        self._node = node
        self._outlets = node.outputs.ports.get(MAIN, [])
        # Each edge by itself, so that a value which one cannot take still reaches the others.
        self._outputs = [_only(node.outputs, outlet) for outlet in self._outlets]
        self.topics = [outlet.edge.topic for outlet in self._outlets]

    def from_values(self, values: Sequence[Any]) -> SourceRows:
        batch, now, times = SourceRows(), self._now(), self._source_time
        for output in values:
            record = output if type(output) is Record else None
            try:
                timestamp = encode_timestamp(record.timestamp) if record and _is_timed(record) else now
                if times and not (record and record.value is None):
                    timestamp = max(times.stamp(record.value if record else output, timestamp, False), 1)
            except Exception as error:
                self._add_unreadable(batch, self._blame(error, None), _as_bytes(output), now, None)
            else:
                untimed = replace(record, timestamp=CARRIED) if record and _is_timed(record) else output
                self._add(batch, untimed, Carried(timestamp=timestamp), None)
        return batch

    def from_rows(self, rows: Sequence[Row], codec: Codec = JSON) -> SourceRows:
        """The rows' values are in the codec's format, and their keys are text."""
        now = self._now()
        rows = [(data, key, timestamp or now, headers) for data, key, timestamp, headers in rows]
        if self._source_time:
            rows = [self._stamped(row, codec) for row in rows]
        latest = max((row[2] for row in rows), default=0)
        if latest <= latest_timestamp() and self._go_as_they_are(rows, codec):
            return SourceRows(alike=rows)
        batch, decode = SourceRows(), self._node.inlets.passing(codec)
        for data, key, timestamp, sealed in rows:
            assert data is not None
            envelope, headers = unseal(sealed)
            try:
                value = None if envelope else decode(data)
            except Exception as error:
                envelope = self._blame(error, headers)
            if envelope:
                self._add_unreadable(batch, envelope, data, timestamp, headers)
            else:
                self._add(batch, value, Carried(key, timestamp, headers, _KEY_CODEC), (codec, data))
        return batch

    def _stamped(self, row: Row, codec: Codec) -> Row:
        data, key, timestamp, headers = row
        times = self._source_time
        if times is None or data is None or (headers and headers[0][0] == ENVELOPE):
            return row
        try:
            value = data if codec is JSON else codec.decode(data)
            return data, key, max(times.stamp(value, timestamp, codec is JSON), 1), headers
        except Exception as error:
            return data, None, timestamp, seal(self._blame(error, headers), headers)

    def _go_as_they_are(self, rows: Sequence[Row], codec: Codec) -> bool:
        if any(edge.codec is not codec or changes_keys(_KEY_CODEC, edge) for edge, *_ in self._outlets):
            return False
        compacted = self._node.services.compacted
        if any(topic in compacted for topic in self.topics) and any(row[1] is None for row in rows):
            return False
        room = min((outlet.limit for outlet in self._outlets), default=0) - _OWN_HEADERS_BYTES
        return not any(
            len(data or b"") + len(key or b"") > room or (headers and headers[0][0] == ENVELOPE)
            for data, key, _, headers in rows
        )

    def _add(
        self, batch: SourceRows, output: Any, carried: Carried, encoded: tuple[Codec, bytes] | None
    ) -> None:
        writes, reasons = [], []
        for outlet, outputs in zip(self._outlets, self._outputs, strict=True):
            try:
                writes += outputs.emit(MAIN, output, carried, encoded)
            except Exception as error:
                data, envelope = (
                    encoded[1] if encoded else _as_bytes(output),
                    self._blame(error, carried.headers),
                )
                writes += _unreadable(outlet, envelope, data, carried.timestamp, carried.headers)
                reasons += _left_out([outlet], envelope)
        self._finish(batch, writes, reasons)

    def _add_unreadable(
        self, batch: SourceRows, envelope: Envelope, data: bytes, timestamp: int, headers: Headers | None
    ) -> None:
        outlets = self._outlets
        writes = [
            write for each in outlets for write in _unreadable(each, envelope, data, timestamp, headers)
        ]
        self._finish(batch, writes, _left_out(outlets, envelope))

    def _finish(self, batch: SourceRows, writes: list[Write], reasons: list[str]) -> None:
        for reason in reasons:
            self._node.log.error('node "%s": %s', self._node.name, reason)
        if reasons and not writes:
            batch.lost.append(reasons[0])
        else:
            batch.each.append(writes)

    def _blame(self, error: Exception, headers: Headers | None) -> Envelope:
        if isinstance(error, CodecUnavailable):
            raise error
        named = {name: (value or b"").decode(errors="replace") for name, value in headers or ()}
        where = f"{named['file']}, line {named['line']}" if "file" in named else f'source "{self._node.name}"'
        return unreadable_envelope(where, problems_by_field(error))

    def _now(self) -> int:
        return encode_timestamp(self._node.clock.now())


def _only(outputs: Outputs, outlet: Outlet) -> Outputs:
    single = copy(outputs)
    single.ports = {MAIN: [outlet]}
    return single


def _is_timed(record: Record[Any]) -> bool:
    return record.timestamp is not CARRIED


def _unreadable(
    outlet: Outlet, envelope: Envelope, data: bytes, timestamp: int, headers: Headers | None
) -> list[Write]:
    """A user's topic has no way to say that a record is bad, so it gets none."""
    if not outlet.edge.reader:
        return []
    row: Row = data, None, timestamp, seal(envelope, headers)
    if record_size(row) > outlet.limit:
        brief = {"unreadable": clip(envelope["unreadable"], _KEPT_BYTES)}
        row = data[:_KEPT_BYTES], None, timestamp, seal(brief, headers)
    return [(outlet.edge.topic, row)]


def _left_out(outlets: Sequence[Outlet], envelope: Envelope) -> list[str]:
    topics = (edge.topic for edge, *_ in outlets if not (edge.reader or edge.is_tap))
    return [f'left out of topic "{topic}": {envelope["unreadable"]}' for topic in topics]


def _as_bytes(output: Any) -> bytes:
    value = output.value if type(output) is Record else output
    try:
        return value if isinstance(value, bytes) else JSON.encode(value)
    except Exception:
        return reprlib.repr(value).encode(errors="backslashreplace")
