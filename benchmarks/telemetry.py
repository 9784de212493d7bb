"""What metrics, lineage and traces cost on W1, and that a dead collector costs nothing more."""

import os
import socket
import threading
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks.harness import PROGRAMS, Bench, Figures, Target, WrongOutput
from benchmarks.w1 import PARTITIONS, W1

HOST = "127.0.0.1"
SCRAPE_SECONDS = 1.0
EVERY = 100


def measure(bench: Bench) -> Iterator[Target]:
    work = bench.shared(W1)
    medians = bench.compare(
        "W1 with telemetry",
        {
            "none": partial(_run, work),
            "metrics": partial(_with_metrics, work),
            "lineage": partial(_with_lineage, work),
            "traces": partial(_with_traces, work),
            "dead collector": partial(_with_dead_collector, work),
        },
    )
    for name, most in (("metrics", 3), ("lineage", 15), ("traces", 15), ("dead collector", 15)):
        cost = 100 * (1 - medians[name]["records/s"] / medians["none"]["records/s"])
        yield Target(f"W1, % of throughput lost with {name}", cost, at_most=most)


def _run(
    work: W1, name: str | None = None, *options: str, env: Mapping[str, str] = {}, **params: object
) -> Figures:
    file, params["name"] = PROGRAMS / "w1_lineage.py", name or work.bench.name()
    worker = partial(work.bench.worker, file, "--until-done", *options, source=work.source, **params)
    return work.run(lambda target: worker(target=target), env={**os.environ, **env})


def _with_metrics(work: W1) -> Figures:
    port, pages, done = _free_port(), [], threading.Event()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def scrape() -> None:
        while not done.wait(SCRAPE_SECONDS):
            with suppress(OSError), opener.open(f"http://{HOST}:{port}/metrics") as response:
                pages.append(response.read())

    threading.Thread(target=scrape, daemon=True).start()
    try:
        figures = _run(work, None, "--http", str(port))
    finally:
        done.set()
    if work.bench.scale >= 1 and not any(b"streamproc_items_total" in page for page in pages):
        raise WrongOutput("the worker was never scraped")
    return figures


def _with_lineage(work: W1) -> Figures:
    name = work.bench.name()
    figures = _run(work, name, lineage=True)
    _check_share(sum(1 for _ in work.bench.read(f"{name}.lineage")), work, "lineage records")
    return figures


def _with_traces(work: W1) -> Figures:
    with _collector() as (port, bodies):
        figures = _run(work, env=_exporting_to(port))
    requests = map(ExportTraceServiceRequest.FromString, bodies)
    scopes = [scope for each in requests for spans in each.resource_spans for scope in spans.scope_spans]
    _check_share(sum(len(scope.spans) for scope in scopes), work, "spans")
    return figures


def _with_dead_collector(work: W1) -> Figures:
    with socket.create_server((HOST, 0)) as silent:  # It takes connections, and never answers.
        return _run(work, env=_exporting_to(silent.getsockname()[1]))


def _exporting_to(port: int) -> dict[str, str]:
    return {
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"http://{HOST}:{port}/v1/traces",
        "OTEL_TRACES_SAMPLER": "parentbased_traceidratio",
        "OTEL_TRACES_SAMPLER_ARG": str(1 / EVERY),
    }


def _check_share(count: int, work: W1, what: str) -> None:
    if abs(count - work.records / EVERY) > PARTITIONS:
        raise WrongOutput(f"{work.records:,} records gave {count:,} {what}")


@contextmanager
def _collector() -> Iterator[tuple[int, list[bytes]]]:
    bodies: list[bytes] = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response_only(200)
            self.end_headers()

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port, bodies
        finally:
            server.shutdown()


def _free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])
