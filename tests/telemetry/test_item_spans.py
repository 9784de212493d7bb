from inspect import isfunction
from itertools import product
from types import SimpleNamespace

import pytest
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.common import trace_encoder
from opentelemetry.sdk.resources import Resource
from opentelemetry.trace import SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from streamproc.telemetry import otlp, span_encoding
from streamproc.telemetry.item_spans import ItemTracer, TimedExporter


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


def _by_span(request):
    return {
        span.span_id: (group.resource, scope.scope, span)
        for group in request.resource_spans
        for scope in group.scope_spans
        for span in scope.spans
    }


def test_our_encoder_says_what_the_sdks_does():
    ended = []
    tracers = [ItemTracer(SimpleNamespace(on_end=ended.append), Resource({"name": name})) for name in "ab"]
    caller = {"traceparent": f"00-{'1' * 32}-{'2' * 16}-01", "tracestate": "shop=1,bank=2"}
    parents = Context(), TraceContextTextMapPropagator().extract(caller)
    values = "é", "", 0, -5, True, 1.5, b"x", ["a"], 2**70, "\ud800"
    for tracer, parent, kind, value in product(tracers, parents, SpanKind, values):
        tracer.start_span("process", parent, kind, {"offset": 7, "value": value}).end()
    for change in (lambda span: span.add_event("e"), lambda span: span.set_status(StatusCode.ERROR, "bad")):
        change(span := tracers[0].start_span("process", Context(), SpanKind.CONSUMER, {}))
        span.end()
    ours = span_encoding.encode_spans(ended)
    assert _by_span(ours) == _by_span(trace_encoder.encode_spans(ended))
    assert sum(len(scope.spans) for group in ours.resource_spans for scope in group.scope_spans) == len(ended)


@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_the_sdks_exporters_look_their_encoder_up_by_the_name_that_we_replace(transport):
    exporter = otlp._exporter_class("TRACES", transport)
    methods = [each for each in vars(exporter).values() if isfunction(each)]
    (user,) = [each for each in methods if "encode_spans" in each.__code__.co_names]
    assert user.__globals__["encode_spans"] is span_encoding.encode_spans


def test_an_exporter_tells_how_long_it_has_waited_only_while_it_waits():
    waited = []
    exporter = TimedExporter(SimpleNamespace(export=lambda spans: waited.append(exporter.waited())))
    exporter.export([])
    assert (waited[0] > 0, exporter.waited()) == (True, 0)
