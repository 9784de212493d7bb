"""Real workers, the `OTEL_*` variables, and a receiver on loopback."""

import os
import re
import socket
import sys
from collections import Counter
from contextlib import closing

import pytest
import trustme
from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.sdk.metrics import MeterProvider
from prometheus_client import CollectorRegistry, generate_latest

from streamproc import DefinitionError
from streamproc.telemetry import metrics, otlp, tracing
from tests.support.waiting import wait_until
from tests.telemetry.collector import Collector, GrpcCollector

TOPOLOGY = """
    from opentelemetry import trace
    from streamproc import Topology

    def price(n, ctx):
        trace.get_current_span().set_attribute("shop.priced", True)
        with ctx.tracer.start_as_current_span("ask the price"):
            if n == "bad" and not ctx.is_manual_retry:
                raise ValueError("no price")
            return n

    def build(params):
        app = Topology(params["name"], on_item_failure="dead_letter")
        parsed = app.topic(params["name"] + "-in").transform("parse", lambda n: n)
        parsed.transform("price", price).transform("ship", lambda n: n).to_topic(params["name"] + "-out")
        return app
"""
QUICK = {"OTEL_BSP_SCHEDULE_DELAY": "50", "OTEL_METRIC_EXPORT_INTERVAL": "200"}


def wait_for_one_item(site, collector):
    wait_until(lambda: len(collector.spans()) == 4, 90, "four spans")
    counted = {"topology": site.name, "node": "ship", "outcome": "processed"}, 1
    wait_until(lambda: counted in collector.sums("streamproc.items"), 60, "the counter")


@pytest.fixture(autouse=True)
def _no_otel_settings(monkeypatch):
    for variable in [each for each in os.environ if each.startswith("OTEL_")]:
        monkeypatch.delenv(variable)


@pytest.fixture
def collector():
    with Collector() as server:
        yield server


def test_one_trace_crosses_three_nodes_two_processes_a_dead_letter_and_a_manual_retry(site, collector):
    file = site.write(TOPOLOGY)
    site.topics.produce(site.topics.create(site.topic("in")), ["bad"])
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_BSP_SCHEDULE_DELAY": "50"}
    first = site.start(file, "--node", "parse", "--node", "ship", env=env)
    second = site.start(file, "--node", "price", env=env | {"OTEL_METRIC_EXPORT_INTERVAL": "200"})
    site.topics.wait_for(f"{site.name}.price.dlq", 1)
    site.cli("dlq", "retry", file, "--node", "price", "--all", params={})
    wait_until(lambda: len(collector.spans()) == 6, 90, "six spans")

    spans = collector.spans()
    path = [next(span for span in spans if span.name.endswith("ship.in"))]
    while path[0].parent:
        path.insert(0, next(span for span in spans if span.id == path[0].parent))
    assert [(s.attributes["streamproc.outcome"], s.resource["process.pid"]) for s in path] == [
        ("processed", first.pid),
        ("dead_lettered", second.pid),
        ("processed", second.pid),
        ("processed", first.pid),
    ]
    assert (path[1].events, path[1].failed, path[1].attributes["shop.priced"]) == (["exception"], True, True)
    assert (path[2].events, path[2].failed) == ([], False)
    assert {span.parent for span in spans if span.name == "ask the price"} == {path[1].id, path[2].id}
    assert {(span.trace, span.resource["service.name"]) for span in spans} == {(path[0].trace, site.name)}
    counted = {"topology": site.name, "node": "price", "outcome": "dead_lettered"}, 1
    wait_until(lambda: counted in collector.sums("streamproc.items"), 60, "the counter")


def test_a_ratio_samples_whole_traces_and_a_callers_choice_comes_first(site, collector):
    file, topic = site.write(TOPOLOGY), site.topics.create(site.topic("in"))
    site.topics.produce(topic, range(500))
    for flag in ("00", "01"):
        header = {"traceparent": f"00-{flag[1] * 31}f-{'a' * 16}-{flag}"}
        site.topics.produce(topic, range(100 if flag == "00" else 2), headers=header)
    env = {
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{collector.url}/v1/traces",
        "OTEL_TRACES_SAMPLER": "parentbased_traceidratio",
        "OTEL_TRACES_SAMPLER_ARG": "0.01",
        "OTEL_BSP_SCHEDULE_DELAY": "50",
        "OTEL_SERVICE_NAME": "shop",
    }
    site.start(file, env=env)
    site.topics.wait_for(site.topic("out"), 602)
    wait_until(lambda: len(collector.spans()) >= 28, 60, "the spans")
    sizes = Counter(span.trace for span in collector.spans())
    assert sizes.pop("1" * 31 + "f") == 8
    assert list(sizes.values()) == [4] * 5
    assert collector.spans()[0].resource["service.name"] == "shop"
    assert collector.bodies["/v1/metrics"] == []


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_a_collector_that_never_answers_holds_up_neither_the_items_nor_the_exit(embedded_site, protocol):
    site = embedded_site
    file = site.write(TOPOLOGY)
    site.cli("produce", file, site.topic("in"), params={}, stdin="1\n" * 1500)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "3600000",  # Far longer than this test may take.
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
        }
        assert site.finish(file, env=env)["ship"]["processed"] == 1500
        silent.settimeout(0)
        silent.accept()[0].close()


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({}, False),
        ({"OTEL_SERVICE_NAME": "shop", "OTEL_TRACES_SAMPLER": "always_on"}, False),
        ({"OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": "x"}, False),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "x", "OTEL_TRACES_EXPORTER": "none"}, False),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "x", "OTEL_SDK_DISABLED": "true"}, False),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "x"}, True),
        ({"OTEL_TRACES_EXPORTER": "otlp"}, True),
        ({"OTEL_TRACES_EXPORTER": "console, OTLP"}, True),
        ({"OTEL_TRACES_EXPORTER": "otlp/stdout"}, False),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "x", "OTEL_TRACES_EXPORTER": "zipkin"}, False),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "x", "OTEL_SDK_DISABLED": " TRUE"}, False),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "x", "OTEL_SDK_DISABLED": "yes"}, True),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": " "}, False),
    ],
)
def test_nothing_is_exported_unless_that_is_asked_for(env, expected, monkeypatch):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    assert otlp.is_configured("TRACES") is expected


@pytest.mark.parametrize(("tls", "compression"), [(False, "none"), (True, "GZIP")])
def test_traces_and_metrics_go_by_grpc(embedded_site, tmp_path, tls, compression):
    site, authority = embedded_site, trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    file = site.write(TOPOLOGY)
    site.cli("produce", file, site.topic("in"), params={}, stdin="1\n")
    with closing(GrpcCollector(authority.issue_cert("127.0.0.1") if tls else None)) as collector:
        options = {"PROTOCOL": "gRPC", "ENDPOINT": collector.url, "COMPRESSION": compression}
        options |= {"HEADERS": "x-key=sesame", "CERTIFICATE": str(tmp_path / "ca.pem")}
        worker = site.start(file, env=QUICK | {f"OTEL_EXPORTER_OTLP_{k}": v for k, v in options.items()})
        wait_for_one_item(site, collector)
        assert collector.headers["x-key"] == "sesame"
        assert "WARNING" not in worker.stderr


def test_grpc_without_its_extra_is_refused_with_the_way_out(monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_METRICS_PROTOCOL", "grpc")
    monkeypatch.setitem(sys.modules, "grpc", None)
    for module in [each for each in sys.modules if each.startswith("opentelemetry.exporter.otlp.proto.grpc")]:
        monkeypatch.delitem(sys.modules, module)
    with pytest.raises(DefinitionError, match=r'pip install "streamproc\[grpc\]"'):
        otlp.meter_provider("shop")


def test_each_senseless_value_is_ignored_with_one_warning(embedded_site, collector):
    site = embedded_site
    file = site.write(TOPOLOGY)
    site.cli("produce", file, site.topic("in"), params={}, stdin="1\n")
    senseless = {  # Ten, after which the log would summarise.
        "OTEL_TRACES_EXPORTER": "oltp",
        "OTEL_TRACES_SAMPLER": "xray",
        "OTEL_PROPAGATORS": "b3",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/json",
        "OTEL_EXPORTER_OTLP_TIMEOUT": "10s",
        "OTEL_EXPORTER_OTLP_COMPRESSION": "snappy",
        "OTEL_BSP_EXPORT_TIMEOUT": "-1",
        "OTEL_METRIC_EXPORT_TIMEOUT": "nan",
        "OTEL_METRICS_EXEMPLAR_FILTER": "some",
        "OTEL_SPAN_EVENT_COUNT_LIMIT": "many",
    }
    sensible = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
        "OTEL_EXPORTER_OTLP_HEADERS": "authorization: Bearer sesame",  # The SDK itself warns of this colon.
        "OTEL_BSP_MAX_QUEUE_SIZE": "100",
        "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "",
        "OTEL_ATTRIBUTE_COUNT_LIMIT": "",
    }
    worker = site.start(file, env=QUICK | senseless | sensible)
    wait_for_one_item(site, collector)
    assert Counter(re.findall(r"WARNING \S+ (OTEL_\w+)", worker.stderr)) == Counter(list(senseless))
    assert "Header format invalid" in worker.stderr
    assert "sesame" not in worker.stderr


@pytest.mark.parametrize(("given", "ratio"), [("0", 0), (" 0.25", 0.25), ("", 1), ("2", 1), ("half", 1)])
def test_a_ratio_that_is_none_counts_as_unset(monkeypatch, given, ratio):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "TraceIdRatio")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", given)
    assert tracing._sampling() == (ratio, False)


@pytest.mark.parametrize(("given", "seconds"), [("", 10), ("5", 5), ("2500", 2.5)])
def test_a_timeout_is_in_the_specifications_milliseconds_or_pythons_seconds(monkeypatch, given, seconds):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", given)
    monkeypatch.setattr("opentelemetry.exporter.otlp.proto.http.trace_exporter.OTLPSpanExporter", dict)
    assert otlp.exporter("TRACES") == {"timeout": seconds}


def test_no_variable_changes_the_prometheus_page_whose_names_are_opentelemetrys(monkeypatch):
    def read(metric):
        return [metrics.Sample(1.5, {"node": "a"}), metrics.Sample(2, {"node": "b"})]

    registry = CollectorRegistry()
    reader = PrometheusMetricReader(disable_target_info=True, scope_info_enabled=False, registry=registry)
    metrics.register(MeterProvider([reader], shutdown_on_exit=False), read)
    expected = generate_latest(registry)
    assert expected.count(b"# TYPE") == len(metrics.Metric)
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    monkeypatch.setenv("OTEL_METRICS_EXEMPLAR_FILTER", "some")
    assert metrics.prometheus_page(read) == expected
