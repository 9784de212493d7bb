"""Traces: a span for each item in each node, by the messaging semantic conventions."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Final

from opentelemetry import trace
from opentelemetry.trace import Tracer

from streamproc.telemetry import otel_variables as variables
from streamproc.telemetry import otlp
from streamproc.telemetry.sampling import Sampler

if TYPE_CHECKING:
    from streamproc.telemetry.item_spans import ItemTracer

_SALT: Final = 0x7ACE
_RATIOS: Final[Mapping[str, float | None]] = {"always_on": 1, "always_off": 0, "traceidratio": None}
_BATCH_BOUNDS: Final = {"OTEL_BSP_MAX_EXPORT_BATCH_SIZE": 512, "OTEL_BSP_MAX_QUEUE_SIZE": 2048}
_lock: Final = threading.Lock()


@dataclass(frozen=True)
class Tracing:
    """Even a span that is sampled out costs as much as an item, so items are chosen before one is made."""

    tracer: "Tracer | ItemTracer"
    roots: Sampler | None  # Which of the items that arrive with no trace begin one.
    follows_callers: bool = True  # An arriving `traceparent` decides for its item.
    sees_all: bool = False  # The tracer's own sampler decides, for every item.
    flush: Callable[[], object] = lambda: None


def tracing_with(tracer: Tracer) -> Tracing:
    return Tracing(tracer, Sampler(1), sees_all=True)


def exported_tracing(topology: str) -> Tracing:
    """Made once, and kept. The first also sets the global tracer provider, unless the user has."""
    with _lock:
        return _exported_tracing(topology)


@cache
def _exported_tracing(topology: str) -> Tracing:
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
    from opentelemetry.sdk.trace.sampling import DEFAULT_OFF, DEFAULT_ON

    from streamproc.telemetry.item_spans import ItemTracer, TimedExporter

    ratio, follows_callers = _sampling()
    if "tracecontext" not in (variables.text("OTEL_PROPAGATORS").lower() or "tracecontext"):
        variables.warn_once("OTEL_PROPAGATORS does not apply to records, which carry W3C's traceparent")
    exporter = TimedExporter(otlp.exporter("TRACES"))
    # The SDK refuses a queue that is shorter than a batch, even than its default one.
    batch = min(int(variables.text(name) or usual) for name, usual in _BATCH_BOUNDS.items())
    resource, processor = otlp.resource(topology), BatchSpanProcessor(exporter, max_export_batch_size=batch)
    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        # For `ctx.tracer` and instrumented libraries. The steps of an item with no trace begin none.
        steps = TracerProvider(DEFAULT_ON if ratio == 1 else DEFAULT_OFF, resource, shutdown_on_exit=False)
        steps.add_span_processor(processor)
        trace.set_tracer_provider(steps)
    roots = Sampler(1 / max(ratio, 1e-12), _SALT) if ratio else None

    def flush() -> None:
        if exporter.waited() < otlp.LAST_EXPORT_SECONDS:  # Or the last spans would wait in vain behind these.
            processor.force_flush()

    return Tracing(ItemTracer(processor, resource), roots, follows_callers, flush=flush)


def _sampling() -> tuple[float, bool]:
    names = [*_RATIOS, *(f"parentbased_{root}" for root in _RATIOS)]
    name = variables.choice("OTEL_TRACES_SAMPLER", names) or "parentbased_always_on"
    root = name.removeprefix("parentbased_")
    if (ratio := _RATIOS[root]) is None:
        ratio = variables.number("OTEL_TRACES_SAMPLER_ARG", 0, 1)
    return 1 if ratio is None else ratio, root != name
