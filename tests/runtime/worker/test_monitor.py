"""Health, readiness and counters, with the worker in this process."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from localservices.ports import free_port
from streamproc import Chunk, DefinitionError, ErrorLimits, Policy, RunContext, StreamprocError, Topology
from streamproc.runtime.worker import monitor
from streamproc.telemetry.endpoints import parse_address
from tests.support.waiting import wait_until
from tests.telemetry.support import get, metric, same, wait_for_status


class Numbers:
    finite = True

    def __init__(self, count):
        self.count = count

    def read(self, position, context):
        yield Chunk(range(position.get("next", 0), self.count), position={"next": self.count})


def feeding(step, count=1, **options):
    app = Topology("t")
    app.source("numbers", Numbers(count)).deliver("work", step, **options)
    return app


@contextmanager
def running(app, folder, release=None):
    context, port = RunContext(), free_port()
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(app.run, context=context, data_dir=folder, http=str(port))
        try:
            yield port
        finally:
            if release:
                release.set()
            context.cancellation.set()
        run.result()
    assert get(port, "/healthz") is None


def test_a_worker_is_healthy_at_once_and_ready_after_its_setup(tmp_path):
    release = threading.Event()

    @contextmanager
    def slow():
        yield release.wait()

    app = feeding(lambda n, ctx: None)
    app.resource(slow)
    with running(app, tmp_path, release) as port:
        wait_for_status(port, "/healthz", 200)
        wait_until(lambda: get(port, "/readyz") == (503, 'node "work" is not set up\n'))
        release.set()
        wait_for_status(port, "/readyz", 200)


def test_health_fails_while_a_loop_is_stuck(tmp_path, monkeypatch):
    monkeypatch.setattr(monitor, "STUCK_SECONDS", 0.5)
    release = threading.Event()

    class Hanging(Policy):
        def on_item_failure(self, failure):
            release.wait()
            return "skip"

    with running(feeding(lambda n: 1 / n, policy=Hanging()), tmp_path, release) as port:
        wait_until(lambda: 'node "work" has been stuck' in wait_for_status(port, "/healthz", 503))
        release.set()
        wait_for_status(port, "/healthz", 200)


def test_a_step_that_hangs_is_no_stuck_loop(tmp_path, monkeypatch):
    monkeypatch.setattr(monitor, "STUCK_SECONDS", 0.5)
    release = threading.Event()
    with running(feeding(lambda n: release.wait(), timeout=3600), tmp_path, release) as port:
        wait_for_status(port, "/readyz", 200)
        wait_until(lambda: (metric(port, "streamproc_oldest_unsettled_seconds", node="work") or 0) > 1)
        wait_for_status(port, "/healthz", 200)


def test_a_halted_worker_is_healthy_and_ready(tmp_path):
    app = feeding(lambda n: 1 / n, on_item_failure="skip", error_limits=ErrorLimits(max_errors=0))
    with running(app, tmp_path) as port:
        wait_for_status(port, "/readyz", 200)
        wait_until(lambda: metric(port, "streamproc_halted") and metric(port, "streamproc_blocked"))
        assert get(port, "/healthz") == get(port, "/readyz") == (200, "ok\n")


def test_a_meter_provider_gets_only_what_this_worker_has_committed(tmp_path):
    def processed_in_a_run(count):
        reader = InMemoryMetricReader()
        context = RunContext(meter_provider=MeterProvider([reader], shutdown_on_exit=False))
        feeding(same, count).run(context=context, data_dir=tmp_path, until_done=True)
        metrics = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
        (items,) = (each for each in metrics if each.name == "streamproc.items")
        return {point.attributes["node"]: point.value for point in items.data.data_points if point.value}

    assert processed_in_a_run(30) == {"numbers": 30, "work": 30}
    assert processed_in_a_run(35) == {"numbers": 5, "work": 5}


def test_a_port_that_is_taken_is_refused_before_anything_runs(tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(StreamprocError, match="cannot listen"),
    ):
        feeding(same).run(data_dir=tmp_path, http=str(taken.getsockname()[1]))
    assert list(tmp_path.iterdir()) == []


def test_an_address_is_on_loopback_unless_it_says_otherwise():
    assert parse_address("8080") == ("127.0.0.1", 8080)
    assert parse_address(":8080", process=2) == ("", 8082)
    assert parse_address("[::1]:8080") == ("::1", 8080)
    for bad in ("", "localhost", "0", "65536", "x:-1", "x:²"):
        with pytest.raises(DefinitionError, match="--http takes"):
            parse_address(bad)
