"""One real worker on Kafka, in trouble of every kind, as Prometheus and an orchestrator see it."""

import json
import re
import subprocess
from urllib.parse import urlencode
from uuid import uuid4

import pytest
import yaml

from localservices.ports import free_port
from streamproc.telemetry.metrics import Metric
from tests.support.waiting import wait_until
from tests.support.workers import ROOT, Site
from tests.telemetry.prometheus import program
from tests.telemetry.support import get, metric, samples, wait_for_status

RULES = ROOT / "deploy/prometheus/alerts.yml"
DASHBOARD = ROOT / "deploy/grafana/streamproc.json"

TOPOLOGY = """
    from streamproc import *

    def check(n):
        if n % 10 == 0:
            raise ValueError("round")
        return n if n % 2 else None

    def call(n):
        raise Transient("down")

    failures = [ValueError("once")]

    def flaky(n):
        if failures:
            raise failures.pop()

    def build(params):
        app = Topology(params["name"])
        numbers = app.topic(params["name"] + "-in", event_time=float, max_out_of_orderness=0)
        numbers.transform("check", check, on_item_failure="dead_letter")
        app.topic(params["name"] + "-in").deliver("keep", lambda n: 1 / n, on_item_failure="hold")
        numbers.deliver("flaky", flaky, node_restart=NodeRestart(max_restarts=1, backoff=Backoff.none()))
        numbers.aggregate("sum", window=Tumbling(10), initial=int, fold=lambda total, n: total + n)
        numbers.deliver(
            "call", call, item_retry=ItemRetry(max_retries=9, backoff=Backoff.none()),
            rate_limit=RateLimit(params["name"], calls=1000),
            breaker=Breaker(params["name"], when_open="pause", max_pause=None, open_duration=3600),
        )
        app.topic(params["name"] + "-rows").to_parquet("lake", "lake", schema={"n": int}, max_wait=0.1)
        return app
"""


@pytest.fixture(scope="module")
def site(brokers, tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site"), f"t{uuid4().hex[:12]}", brokers) as site:
        yield site


@pytest.fixture(scope="module")
def port(site):
    port = free_port()
    site.topics.produce(site.topics.create(site.topic("in")), range(100), key="k")
    site.topics.produce(site.topics.create(site.topic("rows")), [{"n": 1}])
    site.start(site.write(TOPOLOGY), "--http", port)
    wait_for_status(port, "/readyz", 200)
    wait_until(lambda: metric(port, "streamproc_items_total") == 302, 90, "all items")
    wait_until(lambda: metric(port, "streamproc_parquet_files_total") == 1, 60, "the file")
    wait_until(lambda: metric(port, "streamproc_blocked", node="call"), 60, "the breaker")
    wait_until(lambda: metric(port, "streamproc_watermark_seconds", node="sum") == 99, 60, "the watermark")
    return port


def expressions():
    rules = [rule["expr"] for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]]
    panels = [
        each["expr"] for panel in json.loads(DASHBOARD.read_text())["panels"] for each in panel["targets"]
    ]
    return rules + [re.sub(r"\$\w+", ".*", each.replace("$__rate_interval", "1m")) for each in panels]


def test_outcomes_are_named_and_counted_as_in_status(site, port):
    status = site.status()["check"]
    assert (status["processed"], status["filtered"], status["dead_lettered"]) == (50, 40, 10)
    for outcome in ("processed", "filtered", "skipped", "error_rows", "dead_lettered", "late"):
        labels = {"topology": site.name, "node": "check", "outcome": outcome}
        assert metric(port, "streamproc_items_total", **labels) == status[outcome]


def test_the_metrics_say_why_a_node_is_slow(port):
    assert metric(port, "streamproc_breaker_state", node="call", state="open") == 1
    assert metric(port, "streamproc_breaker_state", node="call", state="closed") == 0
    assert [metric(port, "streamproc_lag", node=node) for node in ("call", "check")] == [100, 0]
    for name in ("retries_total", "oldest_unsettled_seconds", "replay_window_fill_ratio", "waiting_retry"):
        assert metric(port, f"streamproc_{name}", node="call") > 0
        wait_until(lambda name=name: metric(port, f"streamproc_{name}", node="check") == 0)
    assert metric(port, "streamproc_restarts_total", node="flaky") == 1
    assert metric(port, "streamproc_restore_progress_ratio", node="sum") == 1
    assert metric(port, "streamproc_commit_seconds_total") > 0


def test_an_open_breaker_leaves_the_worker_healthy_and_ready(port):
    assert get(port, "/healthz") == get(port, "/readyz") == (200, "ok\n")
    assert get(port, "/other")[0] == 404


def test_every_metric_is_served_and_documented_and_deploy_uses_no_other(port):
    served = {sample.name for sample in samples(get(port, "/metrics")[1])}
    assert len(served) == len(Metric)
    assert set(re.findall(r"`(streamproc_\w+)`", (ROOT / "docs/observability.md").read_text())) == served
    assert set(re.findall(r"streamproc_\w+", RULES.read_text() + DASHBOARD.read_text())) <= served


def test_promtool_accepts_the_metrics_and_the_rules(port):
    page = get(port, "/metrics")[1]
    subprocess.run([program("promtool"), "check", "metrics"], input=page, text=True, check=True)
    subprocess.run([program("promtool"), "check", "rules", RULES], check=True)


def test_prometheus_scrapes_the_worker_answers_every_query_and_raises_the_alert(port, tmp_path):
    config, web = tmp_path / "prometheus.yml", free_port()
    job = {"job_name": "streamproc", "static_configs": [{"targets": [f"127.0.0.1:{port}"]}]}
    timing = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config.write_text(json.dumps({"global": timing, "scrape_configs": [job], "rule_files": [str(RULES)]}))
    options = f"--config.file={config}", f"--storage.tsdb.path={tmp_path}", "--log.level=warn"

    def query(expression):
        status, answer = get(web, f"/api/v1/query?{urlencode({'query': expression})}")
        assert status == 200, answer
        return [each["value"][1] for each in json.loads(answer)["data"]["result"]]

    with subprocess.Popen(
        [program("prometheus"), *options, f"--web.listen-address=127.0.0.1:{web}"]
    ) as server:
        try:
            wait_for_status(web, "/-/ready", 200)
            wait_until(lambda: query('ALERTS{alertname="StreamprocBreakerOpen"}'), 90, "the alert")
            assert query('sum(streamproc_items_total{node="check"})') == ["100"]
            for expression in expressions():
                query(expression)
        finally:
            server.kill()


def test_closed_windows_are_counted_apart_from_items(port):
    wait_until(
        lambda: metric(port, "streamproc_timers_total", node="sum", outcome="processed") == 9, 60, "windows"
    )
    assert metric(port, "streamproc_items_total", node="sum") == 100
