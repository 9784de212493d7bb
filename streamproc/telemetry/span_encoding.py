"""Items' spans as OTLP. The SDK's encoder makes and copies two messages for each attribute.

This one fills the request in place, for the spans that have nothing unusual, and leaves the rest to the SDK.
"""

from collections.abc import Sequence
from typing import Any, Final

from opentelemetry.exporter.otlp.proto.common import trace_encoder
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, SpanFlags
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import SpanKind

from streamproc.telemetry.item_spans import PlainSpan

_KINDS: Final = {kind: Span.SpanKind.Value(f"SPAN_KIND_{kind.name}") for kind in SpanKind}
_LOCAL_PARENT: Final = SpanFlags.SPAN_FLAGS_CONTEXT_HAS_IS_REMOTE_MASK
_REMOTE_PARENT: Final = _LOCAL_PARENT | SpanFlags.SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK


def encode_spans(spans: Sequence[ReadableSpan]) -> ExportTraceServiceRequest:
    """A request that says the same as the SDK's, for any spans."""
    first = next((span for span in spans if type(span) is PlainSpan), None)
    if first is None:
        return trace_encoder.encode_spans(spans)
    request, others, resource = trace_encoder.encode_spans([first]), [], first.resource
    encoded = request.resource_spans[0].scope_spans[0].spans
    for span in spans:
        if type(span) is not PlainSpan or span.resource is not resource:
            others.append(span)
        elif span is not first:
            try:
                _fill(encoded.add(), span)
            except (TypeError, ValueError):  # A step has set an attribute that is no text or small integer.
                del encoded[-1]
                others.append(span)
    request.MergeFrom(trace_encoder.encode_spans(others))
    return request


def _fill(encoded: Span, span: Any) -> None:
    context, parent = span.context, span.parent
    encoded.trace_id, encoded.span_id = context.trace_id.to_bytes(16), context.span_id.to_bytes(8)
    encoded.name, encoded.kind = span.name, _KINDS[span.kind]
    encoded.start_time_unix_nano, encoded.end_time_unix_nano = span.start_time, span.end_time
    encoded.flags = _REMOTE_PARENT if parent and parent.is_remote else _LOCAL_PARENT
    encoded.status.SetInParent()
    if parent:
        encoded.parent_span_id = parent.span_id.to_bytes(8)
        encoded.trace_state = context.trace_state.to_header()
    add = encoded.attributes.add
    for key, value in span.attributes.items():
        attribute = add()
        attribute.key = key
        if type(value) is str:
            attribute.value.string_value = value
        elif type(value) is int:
            attribute.value.int_value = value
        else:
            raise TypeError(key)
