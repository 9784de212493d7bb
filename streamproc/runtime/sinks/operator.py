"""A sink's node. An item settles once the sink has stored it, together with the position after it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from streamproc.connectors.codecs import JSON, encode_json
from streamproc.connectors.sinks import FileSink, JsonlSink
from streamproc.model.envelope import ENVELOPE
from streamproc.model.records import Record
from streamproc.runtime.core.context import Host
from streamproc.runtime.core.items import FILTERED, PROCESSED, Flow, Item, Result
from streamproc.runtime.core.jobs import Run
from streamproc.runtime.core.partition import Lane
from streamproc.runtime.core.seams import Operator
from streamproc.runtime.sinks.manager import SinkKeeper
from streamproc.runtime.sinks.writing import BadValue


def sink_operator(host: Host) -> Operator:
    """Also adds the participant that opens and closes the sink."""
    keeper = SinkKeeper(host)
    host.participants.append(keeper)
    return SinkWriter(host, keeper)


class SinkWriter(Operator):
    def __init__(self, host: Host, keeper: SinkKeeper) -> None:
        sink = host.plan.node.spec
        self._host = host
        self._keeper = keeper
        self._decoders = host.inlets.decoders(Any)
        self._to_file = isinstance(sink, FileSink)
        self._as_lines = isinstance(sink, JsonlSink)
        self._store: Callable[[Sequence[Any]], Any] = sink.write_lines if self._as_lines else sink.write

    def process(self, flow: Flow) -> None:
        piece = self._prepare(flow)
        if flow.error is None:
            results, error = self._write(flow.item.lane, [piece])
            if error:
                flow.fail(error, "write")
            else:
                (flow.result,) = results

    def run(self, run: Run) -> None:
        lane, pieces, failure = run.lane, [], None
        copies = self._as_lines and self._host.plan.inlets[lane.partition.topic].codec is JSON
        for message in run.messages:
            headers = message.headers()
            if copies and not (headers and headers[0][0] == ENVELOPE) and _is_line(data := message.value()):
                pieces.append(data)
                continue
            flow = Flow(Item(lane, message))
            if "mark" in flow.item.envelope:
                break
            piece = self._prepare(flow)
            if flow.error is not None:
                failure = flow
                break
            pieces.append(piece)
        results, error = self._write(lane, pieces) if pieces else ([], None)
        if error:
            run.failure = Flow(Item(lane, run.messages[0]))
            run.failure.fail(error, "write")
        elif len(results) == len(pieces):
            run.failure = failure
        run.plain = False
        run.results.extend(results)  # At once: the loop must not take some of them without the position.

    def _prepare(self, flow: Flow) -> Any:
        """What the sink gets for the item. A file has no place for a tombstone, which gives `None`."""
        item, inlets = flow.item, self._host.inlets
        try:
            value, data = inlets.decode(flow, self._decoders), item.message.value()
            if self._to_file and data is None:
                return None
            if self._as_lines:
                return data if inlets.of(item).codec is JSON and _is_line(data) else encode_json(value)
            if self._to_file:
                return Record(value)
            key = item.message.key()
            return Record(
                value,
                key=None if key is None else inlets.of(item).key_codec.decode(key),
                headers=list(item.headers or ()),
                timestamp=max(flow.timestamp, 0) / 1000,
            )
        except Exception as error:
            return flow.fail(error, "decode")

    def _write(self, lane: Lane, pieces: list[Any]) -> tuple[list[Result], BaseException | None]:
        """Store as many as can be, from the first on. With none stored, the error is the first one's."""
        while True:
            try:
                keep = self._keeper.write(lane, partial(self._store, [p for p in pieces if p is not None]))
                break
            except BadValue as bad:
                if len(pieces) == 1 or not bad.permanent:
                    return [], bad.error
                pieces = pieces[: len(pieces) // 2]
        results = [FILTERED if piece is None else PROCESSED for piece in pieces]
        results[-1] = results[-1]._replace(apply=keep)
        return results, None


def _is_line(data: bytes | None) -> bool:
    try:
        JSON.decode(data)  # type: ignore[arg-type]
    except ValueError:
        return False
    return b"\n" not in data and b"\r" not in data  # type: ignore[operator]
