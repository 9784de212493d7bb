"""docker-compose.yml, as far as it can be run without a container engine."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx

from localservices.ports import HOST, free_port
from tests.deploy.tools import program
from tests.support.waiting import wait_until
from tests.support.workers import ROOT


def services():
    command = [program("docker-compose"), "config", "--format", "json"]
    return json.loads(subprocess.run(command, cwd=ROOT, check=True, capture_output=True).stdout)["services"]


def test_the_file_is_valid_and_publishes_ports_on_loopback_only():
    found = services()
    assert set(found) == {"kafka", "redis", "orders", "worker", "console"}
    assert {port["host_ip"] for each in found.values() for port in each.get("ports", ())} == {HOST}


def test_compose_waits_for_the_stacks_of_a_hung_worker():
    worker = services()["worker"]
    (grace,) = (int(word.removeprefix("--grace=")) for word in worker["command"] if "--grace" in word)
    assert int(worker["stop_grace_period"].removesuffix("s")) >= grace + 10


def test_its_commands_run_the_example(site):
    found, name = services(), f"--param=name={site.name}"

    def local(text):
        return text.replace("/app/", f"{ROOT}/").replace("orders.raw", f"{site.name}.raw")

    def serve(service, path, env):
        port = free_port()
        words = [f"--http={HOST}:{port}" if "--http=" in word else local(word) for word in service["command"]]
        process = site.spawn(*words, name, env=env)

        def answers():
            assert process.returncode is None
            with suppress(httpx.TransportError):
                return httpx.get(f"http://{HOST}:{port}{path}", trust_env=False).is_success

        wait_until(answers, 90, path)

    env = {**os.environ, **site.env, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    feed = [*found["orders"]["entrypoint"], f"{local(found['orders']['command'][0])} {name}"]
    subprocess.run(feed, cwd=site.folder, env=env, check=True)
    serve(found["worker"], "/readyz", {})
    token = "STREAMPROC_CONSOLE_TOKEN"
    serve(found["console"], "/healthz", {token: found["console"]["environment"][token]})
    wait_until(lambda: len(site.topics.read(f"{site.name}.enrich.dlq")) == 30, 120, "the unknown customers")
