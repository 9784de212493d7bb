"""Items' spans. The SDK's own check, lock and bound each attribute, which takes as long as twenty items."""

import random
import time
import traceback
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, Final

from opentelemetry import trace
from opentelemetry.attributes import BoundedAttributes
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan, SpanLimits, SpanProcessor
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import NonRecordingSpan, SpanContext, SpanKind, Status, StatusCode, TraceFlags

from streamproc.model.errors import message_of, without_secrets

_SCOPE: Final = InstrumentationScope("streamproc")
_SAMPLED: Final = TraceFlags(TraceFlags.SAMPLED)
_UNSET: Final = Status()


class _QuickResource(Resource):
    """The exporter hashes each span's resource, which the SDK does by writing it out as JSON."""

    def __hash__(self) -> int:
        return id(self)


class PlainSpan(ReadableSpan):
    """An item's that has ended with no event, no status and no attribute dropped."""


def _bounded(attributes: dict[str, Any], most: int | None, longest: int | None) -> Mapping[str, Any]:
    """Only a span that may break a limit pays for the SDK's checks."""
    if longest is None and (most is None or len(attributes) <= most):
        return attributes
    return BoundedAttributes(most, attributes, max_value_len=longest)


class TimedExporter(SpanExporter):
    """Knows how long the collector has kept the export under way waiting. Any thread may ask."""

    def __init__(self, inner: SpanExporter) -> None:
        self._inner = inner
        self._began: float | None = None  # No lock: the processor makes one export at a time.

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        self._began = time.monotonic()
        try:
            return self._inner.export(spans)
        finally:
            self._began = None

    def waited(self) -> float:
        return 0 if (began := self._began) is None else time.monotonic() - began

    def shutdown(self) -> None:
        self._inner.shutdown()


class ItemTracer:
    """Every span that it starts is sampled, and goes to the processor as it ends."""

    def __init__(self, processor: SpanProcessor, resource: Resource) -> None:
        self.processor = processor
        self.resource = _QuickResource(resource.attributes, resource.schema_url)
        self.limits = SpanLimits()  # As the environment sets them.
        self._bits = random.Random().getrandbits  # A step may seed the module's generator.

    def start_span(
        self, name: str, context: Context, kind: SpanKind, attributes: Any, *, start_time: int | None = None
    ) -> "ItemSpan":
        parent = trace.get_current_span(context).get_span_context() if context else None
        trace_id, state = (parent.trace_id, parent.trace_state) if parent else (self._bits(128), None)
        ours = SpanContext(trace_id, self._bits(64) or 1, False, _SAMPLED, state)
        return ItemSpan(self, ours, parent, name, kind, attributes, start_time or time.time_ns())


class ItemSpan(NonRecordingSpan):
    """A step that asks for the current span gets this, and can add to it as to any."""

    _status = _UNSET
    _events: "deque[Event] | None" = None
    _ended = False

    def __init__(
        self,
        tracer: ItemTracer,
        context: SpanContext,
        parent: SpanContext | None,
        name: str,
        kind: SpanKind,
        attributes: dict[str, Any],
        start_time: int,
    ) -> None:
        super().__init__(context)
        self._tracer, self._parent, self._name, self._kind = tracer, parent, name, kind
        self._attributes, self._start_time = attributes, start_time

    def is_recording(self) -> bool:
        return not self._ended

    def update_name(self, name: str) -> None:
        self._name = name

    def set_attribute(self, key: str, value: Any) -> None:
        if not self._ended:  # No lock: the exporter's thread gets them at the end, and only reads.
            self._attributes[key] = value

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        for key, value in attributes.items():
            self.set_attribute(key, value)

    def set_status(self, status: Status | StatusCode, description: str | None = None) -> None:
        self._status = status if isinstance(status, Status) else Status(status, description)

    def add_event(self, name: str, attributes: Any = None, timestamp: int | None = None) -> None:
        limits = self._tracer.limits
        facts = _bounded(dict(attributes or ()), limits.max_event_attributes, limits.max_attribute_length)
        self._events = self._events or deque(maxlen=limits.max_events)
        self._events.append(Event(name, facts, timestamp))

    def record_exception(
        self,
        exception: BaseException,
        attributes: Any = None,
        timestamp: int | None = None,
        escaped: bool = False,
    ) -> None:
        facts = {
            "exception.type": type(exception).__qualname__,
            "exception.message": message_of(exception),
            "exception.stacktrace": without_secrets("".join(traceback.format_exception(exception))),
        }
        self.add_event("exception", facts | dict(attributes or ()), timestamp)

    def end(self, end_time: int | None = None) -> None:
        if self._ended:
            return
        self._ended = True
        limits = self._tracer.limits
        attributes = _bounded(self._attributes, limits.max_span_attributes, limits.max_span_attribute_length)
        plain = attributes is self._attributes and self._events is None and self._status is _UNSET
        self._tracer.processor.on_end(
            (PlainSpan if plain else ReadableSpan)(
                self._name,
                self.get_span_context(),
                self._parent,
                self._tracer.resource,
                attributes,
                tuple(self._events or ()),
                kind=self._kind,
                status=self._status,
                start_time=self._start_time,
                end_time=end_time or time.time_ns(),
                instrumentation_scope=_SCOPE,
            )
        )
