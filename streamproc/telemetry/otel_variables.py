"""The `OTEL_*` variables, read as the specification says.

An empty one is unset, case does not matter, and a value that makes no sense is ignored with a warning.
"""

import logging
import math
import os
from collections.abc import Collection, Mapping
from functools import cache
from typing import Final

log = logging.getLogger(__name__)

_EXPORTERS: Final = ("OTLP", "OTLP_TRACES", "OTLP_METRICS")
_LIMITS: Final = (
    *(f"{scope}ATTRIBUTE_COUNT" for scope in ("", "SPAN_", "EVENT_", "LINK_")),
    *(f"{scope}ATTRIBUTE_VALUE_LENGTH" for scope in ("", "SPAN_")),
    "SPAN_EVENT_COUNT",
    "SPAN_LINK_COUNT",
)
# What the SDK reads by itself: whole numbers with their least values, and choices.
_SDK_NUMBERS: Final[Mapping[str, int]] = {
    **{f"OTEL_{limit}_LIMIT": 0 for limit in _LIMITS},
    "OTEL_BSP_SCHEDULE_DELAY": 1,
    "OTEL_BSP_EXPORT_TIMEOUT": 1,
    "OTEL_BSP_MAX_QUEUE_SIZE": 1,
    "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": 1,
}
_SDK_DURATIONS: Final = (
    "OTEL_METRIC_EXPORT_INTERVAL",
    "OTEL_METRIC_EXPORT_TIMEOUT",
    *(f"OTEL_EXPORTER_{exporter}_TIMEOUT" for exporter in _EXPORTERS),
)
_SDK_CHOICES: Final[Mapping[str, Collection[str]]] = {
    "OTEL_METRICS_EXEMPLAR_FILTER": ("always_on", "always_off", "trace_based"),
    **{f"OTEL_EXPORTER_{exporter}_COMPRESSION": ("gzip", "deflate", "none") for exporter in _EXPORTERS},
    **{f"OTEL_EXPORTER_{exporter}_INSECURE": ("true", "false") for exporter in _EXPORTERS},
}


def text(name: str) -> str:
    return os.environ.get(name, "").strip()


def choice(name: str, among: Collection[str]) -> str | None:
    if (value := text(name).lower()) in among:
        return value
    _ignore(name, f"one of {', '.join(among)}")
    return None


def number(name: str, least: float, most: float = math.inf) -> float | None:
    try:
        if least <= (value := float(text(name))) <= most:
            return value
    except ValueError:
        pass
    _ignore(name, f"a number from {least:g}" + (f" to {most:g}" if most < math.inf else ""))
    return None


def tidy_for_sdk() -> None:
    """Takes out of the environment what the SDK would raise on, since it cannot be told to ignore it."""
    unusable = [name for name in os.environ if name.startswith("OTEL_") and not text(name)]
    unusable += [name for name in _SDK_DURATIONS if number(name, 0.001) is None]
    for name, least in _SDK_NUMBERS.items():
        if not (text(name).isdecimal() and int(text(name)) >= least):
            _ignore(name, f"a whole number from {least}")
            unusable.append(name)
    for name, among in _SDK_CHOICES.items():
        if (value := choice(name, among)) is None:
            unusable.append(name)
        elif value != os.environ[name]:
            os.environ[name] = value
    for name in unusable:
        os.environ.pop(name, None)
    logging.getLogger("opentelemetry.util.re").addFilter(_without_header)


@cache
def warn_once(message: str) -> None:
    """Each node reads the variables again."""
    log.warning("%s", message)


def _ignore(name: str, wanted: str) -> None:
    if text(name):
        warn_once(f"{name} is ignored: it is {text(name)!r}, and has to be {wanted}")


def _without_header(record: logging.LogRecord) -> bool:
    """The SDK quotes a malformed entry of OTEL_EXPORTER_OTLP_HEADERS, which is where API keys go."""
    record.args = tuple("***" for _ in record.args or ())
    return True
