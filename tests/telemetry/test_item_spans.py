from types import SimpleNamespace

from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.trace import SpanKind

from streamproc.telemetry.item_spans import ItemTracer


def test_an_exception_that_a_step_records_has_its_urls_secrets_masked():
    ended = []
    tracer = ItemTracer(SimpleNamespace(on_end=ended.append), Resource({}))
    span = tracer.start_span("process", Context(), SpanKind.CONSUMER, {})
    span.record_exception(ValueError("https://me:hunter2@crm.example/x?token=hunter2"))
    span.end()
    facts = repr(dict(ended[0].events[0].attributes))
    assert (facts.count("crm.example"), facts.count("hunter2")) == (2, 0)


def test_the_environments_span_limits_apply(monkeypatch):
    monkeypatch.setenv("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "2")
    monkeypatch.setenv("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "3")
    monkeypatch.setenv("OTEL_SPAN_EVENT_COUNT_LIMIT", "1")
    ended = []
    tracer = ItemTracer(SimpleNamespace(on_end=ended.append), Resource({}))
    span = tracer.start_span("process", Context(), SpanKind.CONSUMER, dict.fromkeys("abc", "long"))
    for name in ("first", "last"):
        span.add_event(name, {"text": "long"})
    span.end()
    assert (list(ended[0].attributes.values()), ended[0].dropped_attributes) == (["lon", "lon"], 1)
    assert [(each.name, dict(each.attributes)) for each in ended[0].events] == [("last", {"text": "lon"})]
