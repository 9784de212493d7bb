"""Export by OTLP over HTTP or gRPC, set up by the `OTEL_*` variables. Without them nothing is imported."""

import os
import time
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any, Final, Literal

from streamproc.model.errors import DefinitionError
from streamproc.model.side_thread import SideThread
from streamproc.telemetry import otel_variables as variables

if TYPE_CHECKING:
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.resources import Resource

Signal = Literal["TRACES", "METRICS"]

LAST_EXPORT_SECONDS: Final = 1.0
_EXPORTERS: Final = {
    "TRACES": ("trace_exporter", "OTLPSpanExporter"),
    "METRICS": ("metric_exporter", "OTLPMetricExporter"),
}
# The specification's other exporters. Naming one is a choice against OTLP, and no mistake.
_OTHER_EXPORTERS: Final = frozenset({"console", "logging", "otlp/stdout", "prometheus", "zipkin"})
_USUAL_TIMEOUT: Final = 10.0


def is_configured(signal: Signal) -> bool:
    """An export has to be asked for, though the specification's default is to send to localhost."""
    if variables.choice("OTEL_SDK_DISABLED", ("true", "false")) == "true":
        return False
    name = f"OTEL_{signal}_EXPORTER"
    named = {each.strip() for each in variables.text(name).lower().split(",")} - {""}
    if lacking := named - {"otlp", "none"}:
        variables.warn_once(
            f"{name} names {', '.join(sorted(lacking))}, which is ignored: streamproc exports by otlp, "
            "and serves Prometheus at --http"
        )
    if named & {"otlp", "none", *_OTHER_EXPORTERS}:
        return "otlp" in named
    return any(map(variables.text, _names(signal, "ENDPOINT")))


def exporter(signal: Signal) -> Any:
    """Raises `DefinitionError` if gRPC is asked for and not installed."""
    variables.tidy_for_sdk()
    protocols = (variables.choice(name, ("grpc", "http/protobuf")) for name in _names(signal, "PROTOCOL"))
    timeout = float(_setting(signal, "TIMEOUT") or _USUAL_TIMEOUT)
    # The specification counts milliseconds, and Python's SDK seconds. Each one's usual values work.
    options: dict[str, Any] = {"timeout": timeout / 1000 if timeout >= 1000 else timeout}
    if next(filter(None, protocols), None) != "grpc":
        return _exporter_class(signal, "http")(**options)
    try:
        make = _exporter_class(signal, "grpc")
    except ModuleNotFoundError as error:
        raise DefinitionError(
            'OTLP over gRPC needs an extra: pip install "streamproc[grpc]", or set '
            "OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf with the collector's HTTP port (4318 by default)"
        ) from error
    # Left to itself, this exporter refuses the specification's "none".
    compression = {"gzip": "Gzip", "deflate": "Deflate"}.get(_setting(signal, "COMPRESSION"), "NoCompression")
    return make(compression=import_module("grpc").Compression[compression], **options)


def resource(topology: str) -> "Resource":
    """The service is named after the topology, unless the environment names it."""
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource

    ours = Resource.create({"service.name": topology, "process.pid": os.getpid()})
    return ours.merge(OTELResourceDetector().detect())


def meter_provider(topology: str) -> "MeterProvider":
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

    reader = PeriodicExportingMetricReader(exporter("METRICS"))
    return MeterProvider([reader], resource(topology), shutdown_on_exit=False)


def export_last(*exports: Callable[[], object]) -> None:
    """An exporter retries for as long as its own timeout, and a dead collector must not delay a stop."""
    threads = [SideThread("export") for _ in exports]
    for thread, export in zip(threads, exports, strict=True):
        thread.submit(export)
    deadline = time.monotonic() + LAST_EXPORT_SECONDS
    for thread in threads:
        thread.close(max(deadline - time.monotonic(), 0))


def _exporter_class(signal: Signal, transport: str) -> Any:
    module_name, name = _EXPORTERS[signal]
    module: Any = import_module(f"opentelemetry.exporter.otlp.proto.{transport}.{module_name}")
    if signal == "TRACES":
        from streamproc.telemetry.span_encoding import encode_spans

        # An exporter takes no encoder. If a release drops this name, its spans only cost more again.
        module.encode_spans = encode_spans
    return getattr(module, name)


def _names(signal: Signal, option: str) -> tuple[str, str]:
    """The signal's own variable comes before the one for both."""
    return f"OTEL_EXPORTER_OTLP_{signal}_{option}", f"OTEL_EXPORTER_OTLP_{option}"


def _setting(signal: Signal, option: str) -> str:
    return next(filter(None, map(variables.text, _names(signal, option))), "")
