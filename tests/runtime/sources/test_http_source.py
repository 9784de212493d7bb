"""The Http source, in real workers and through real requests."""

import http.client
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import count

import pytest

from tests.support.waiting import wait_until
from tests.support.workers import Site

TOPOLOGY = """
from streamproc import Http, Topology

def build(params):
    app = Topology(params["name"])
    source = Http("/orders", port=int(params["port"]), token=params.get("token"), key="id", max_body=1000)
    app.source("orders", source).to_topic(app.name + "-out")
    return app
"""


class Service:
    def __init__(self, site, **params):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.site, self.file, self.params = site, site.write(TOPOLOGY), {"port": self.port, **params}

    def start(self, *options, listeners=1):
        worker = self.site.start(self.file, *options, params=self.params)
        worker.wait_for_log("listens on")
        wait_until(lambda: worker.stderr.count("listens on") == listeners, 120)
        return worker

    def post(self, body, headers=None, method="POST", path="/orders"):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(
                method, path, json.dumps(body) if isinstance(body, dict) else body, headers or {}
            )
            response = connection.getresponse()
            response.text = response.read().decode()
            return response


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("http"), "guarded") as site:
        service = Service(site, token="s3cret")
        service.worker = service.start()
        yield service


BEARER = {"Authorization": "Bearer s3cret"}


@pytest.mark.parametrize(
    ("body", "headers", "status", "reason"),
    [
        ({"id": 1}, BEARER, 202, ""),
        ({"id": 1}, {}, 401, "bearer token"),
        ({"id": 1}, {"Authorization": "Bearer other"}, 401, "bearer token"),
        (b"{oops", BEARER, 400, "bad body"),
        (b"", BEARER, 400, "bad body"),
        (b"\xff", BEARER, 400, "bad body"),
        ({"no": "key"}, BEARER, 400, "no field 'id'"),
        ({"id": "x" * 1000}, BEARER, 413, "limit of 1,000 bytes"),
        ([b" " * 600, b" " * 600], BEARER, 413, "limit of 1,000 bytes"),  # Chunked, so of no stated length.
    ],
)
def test_each_request_gets_the_answer_that_it_deserves(guarded, body, headers, status, reason):
    response = guarded.post(body, headers)
    assert (response.status, reason in response.text) == (status, True)
    assert "Traceback" not in guarded.worker.stderr
    assert "s3cret" not in guarded.worker.stderr


def test_only_post_and_only_the_path_are_served(guarded):
    assert guarded.post(None, BEARER, "GET").status == 405
    assert guarded.post({"id": 1}, BEARER, path="/other").status == 404


def test_it_listens_on_loopback_unless_told_otherwise(guarded):
    assert f"listens on 127.0.0.1:{guarded.port}" in guarded.worker.stderr


def test_another_topology_cannot_share_the_port(guarded, embedded_site):
    failed = embedded_site.cli("run", guarded.file, params={"port": guarded.port}, status=1)
    assert '"guarded.orders" has; give each Http its own port=' in failed.stderr


def test_a_port_that_another_program_has_is_one_clear_error(embedded_site):
    service = Service(embedded_site)
    with socket.create_server(("127.0.0.1", service.port)):
        failed = embedded_site.cli("run", service.file, params=service.params, status=1)
    assert "cannot listen on" in failed.stderr
    assert "Traceback" not in failed.stderr


def test_a_paused_topology_answers_503_and_a_browser_needs_a_token(embedded_site):
    service = Service(embedded_site)
    service.start()
    assert service.post({"id": 1}, {"Origin": "https://example.org"}).status == 403
    embedded_site.cli("pause", service.file, params=service.params)
    wait_until(lambda: service.post({"id": 1}).status == 503)
    assert service.post({"id": 1}).getheader("Retry-After") == "1"
    embedded_site.cli("resume", service.file, params=service.params)
    wait_until(lambda: service.post({"id": 1}).status == 202)


def test_a_renamed_source_obeys_a_pause_of_its_node(embedded_site):
    service = Service(embedded_site)
    embedded_site.write(TOPOLOGY.replace('"orders", source', '"orders", source, renamed_from="sales"'))
    service.start()
    embedded_site.cli("pause", service.file, "--node", "orders", params=service.params)
    wait_until(lambda: service.post({"id": 1}).status == 503)


def test_every_accepted_request_survives_a_kill_and_comes_out_once(site):
    service, numbers, accepted = Service(site), count(), []

    def send_until_it_dies(_):
        with suppress(OSError, http.client.HTTPException):
            for number in numbers:
                if service.post({"id": number}).status == 202:
                    accepted.append(number)

    worker = service.start()
    with ThreadPoolExecutor(8) as pool:
        pool.map(send_until_it_dies, range(8))
        try:
            wait_until(lambda: len(accepted) > 300, 120)
        finally:
            worker.kill()
    counts = site.finish(service.file, params=service.params)
    found = [int(message.key()) for message in site.topics.read(site.topic("out"))]
    assert set(accepted) <= set(found)
    assert len(found) == len(set(found)) == counts["orders"]["processed"]


def test_all_processes_listen_on_the_one_port_and_are_counted_together(site):
    service = Service(site)
    worker = service.start("--processes", 2, listeners=2)
    assert {service.post({"id": number}).status for number in range(50)} == {202}
    assert sorted(row["id"] for row in site.topics.wait_for(site.topic("out"), 50)) == list(range(50))
    assert worker.stop() == 0
    assert site.status()["orders"]["processed"] == 50
