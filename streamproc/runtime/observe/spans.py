"""An item's span in one node, and the `traceparent` that leads to the next."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Final

from opentelemetry import context, trace
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from streamproc.broker.interface import record_size
from streamproc.metadata.dead_letters import clip, error_texts
from streamproc.model.envelope import ENVELOPE
from streamproc.model.errors import describe
from streamproc.model.identity import place_of
from streamproc.model.records import Headers, Outcome
from streamproc.runtime.core.context import NodeContext
from streamproc.runtime.core.items import Item, Write
from streamproc.runtime.core.spool import changed
from streamproc.runtime.observe.visits import entered_at
from streamproc.telemetry.tracing import Tracing

_TRACEPARENT: Final = re.compile(rb"(?!ff)[\da-f]{2}-(?!0{32})[\da-f]{32}-(?!0{16})[\da-f]{16}-([\da-f]{2})")
_NAMES: Final = ("traceparent", "tracestate")
_PROPAGATOR: Final = TraceContextTextMapPropagator()
_NO_PARENT: Final = context.Context()
_FAILURES: Final = (Outcome.SKIPPED, Outcome.ERROR_ROW, Outcome.DEAD_LETTERED)
_TEXT_BYTES: Final = 256


class _Current:
    """While it is entered, a step's own spans nest under this one."""

    def __init__(self, span: Span) -> None:
        self._context = trace.set_span_in_context(span)

    def __enter__(self) -> None:
        self._token = context.attach(self._context)

    def __exit__(self, *_: object) -> None:
        context.detach(self._token)


class Spans:
    current = _Current

    def __init__(self, node: NodeContext, tracing: Tracing) -> None:
        self._tracing = tracing
        self._limits = {each.edge.topic: each.limit for port in node.outputs.ports.values() for each in port}
        self.roots = tracing.roots
        self.sees_all = tracing.sees_all
        self._common = {"messaging.system": "kafka", "messaging.consumer.group.name": node.layout.group}
        self._process = self._common | {
            "messaging.operation.name": "process",
            "messaging.operation.type": "process",
        }

    def wants(self, item: Item) -> bool:
        """Whether an item is traced is decided once, where it enters the topology."""
        if self.sees_all or "trace" in item.envelope:
            return True
        sampled = _sampled(item.headers)
        if (place := entered_at(item)) is None or (sampled is not None and self._tracing.follows_callers):
            return bool(sampled)
        return self.roots is not None and self.roots.picks(*place)

    def begin(self, item: Item, start_ns: int | None) -> Span:
        partition, offset, _ = place_of(item.partition.id, item.message)
        attributes: dict[str, Any] = {
            **self._process,
            "messaging.destination.name": partition.topic,
            "messaging.destination.partition.id": str(partition.number),
            "messaging.kafka.offset": offset,
        }
        if (key := item.message.key()) is not None:
            attributes["messaging.kafka.message.key"] = key[:_TEXT_BYTES].decode(errors="backslashreplace")
        if retry := item.envelope.get("retry"):
            attributes["streamproc.manual_retries"] = retry["count"]
        carrier = item.envelope.get("trace") or (item.headers and _carrier(item.headers))
        parent = _PROPAGATOR.extract(carrier) if carrier else _NO_PARENT
        return self._tracing.tracer.start_span(
            f"process {partition.topic}", parent, SpanKind.CONSUMER, attributes, start_time=start_ns
        )

    def attempt_failed(self, span: Span, error: BaseException, at_ns: int | None) -> None:
        kind, message, stack = error_texts(error)
        attributes = {"exception.type": kind, "exception.message": message, "exception.stacktrace": stack}
        span.add_event("exception", attributes, at_ns)

    def end(self, span: Span, item: Item, outcome: Outcome | None) -> None:
        """With no outcome, the item has not settled here, and will run again."""
        span.set_attribute("streamproc.outcome", outcome.value if outcome else "unsettled")
        if item.attempts:
            span.set_attribute("streamproc.failed_attempts", item.attempts)
        if item.error is not None and (outcome is None or outcome in _FAILURES):
            span.set_attribute("error.type", error_texts(item.error)[0])
            span.set_status(StatusCode.ERROR, clip(describe(item.error), _TEXT_BYTES))
        span.end()

    def originate(self, writes: Sequence[Write]) -> Sequence[Write]:
        """Begin a trace for a record that this node makes. One that has a `traceparent` keeps it."""
        if not writes or _sampled(writes[0][1][3]) is not None:
            return writes
        attributes = self._common | {
            "messaging.operation.name": "send",
            "messaging.operation.type": "send",
            "messaging.destination.name": (topic := writes[0][0]),
        }
        span = self._tracing.tracer.start_span(f"send {topic}", _NO_PARENT, SpanKind.PRODUCER, attributes)
        span.end()
        return self.stamp(span, writes)

    def stamp(self, span: Span, writes: Sequence[Write]) -> Sequence[Write]:
        """A dead letter keeps its input's headers, and so does an output that has no room for more."""
        ours: Headers = [(name, value.encode()) for name, value in self.carrier_of(span).items()]
        return changed(writes, partial(self._with_headers, ours))

    def _with_headers(self, ours: Headers, writes: Iterable[Write]) -> Iterator[Write]:
        for topic, row in writes:
            value, key, timestamp, headers = row
            if ours and topic in self._limits:
                kept = [each for each in headers or () if each[0] not in _NAMES]
                if record_size(stamped := (value, key, timestamp, [*kept, *ours])) <= self._limits[topic]:
                    row = stamped
            yield topic, row

    def carrier_of(self, span: Span) -> Mapping[str, str]:
        ours = span.get_span_context()
        if not ours.is_valid:
            return {}
        carrier = {"traceparent": f"00-{ours.trace_id:032x}-{ours.span_id:016x}-{ours.trace_flags:02x}"}
        return carrier | {"tracestate": ours.trace_state.to_header()} if ours.trace_state else carrier

    def may_concern(self, headers: Headers) -> bool:
        """Quick, and never wrong when it says no."""
        return bool(_sampled(headers)) or (headers[0][0] == ENVELOPE and b'"trace"' in (headers[0][1] or b""))


def _sampled(headers: Headers | None) -> bool | None:
    """What the record's `traceparent` says, if it has a valid one."""
    for name, value in reversed(headers or ()):
        if name == "traceparent":
            found = _TRACEPARENT.match(value or b"")
            return bool(int(found[1], 16) & 1) if found else None
    return None


def _carrier(headers: Headers | None) -> dict[str, str]:
    return {name: (value or b"").decode(errors="replace") for name, value in headers or () if name in _NAMES}
