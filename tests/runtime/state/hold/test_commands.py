"""Held keys under the operator's commands, on the embedded log."""

import json

import pytest

from localservices.ports import free_port
from tests.console.serving import serve
from tests.ops.shop import invoke
from tests.repartition.support import Job
from tests.runtime.state.hold import ledger
from tests.support.waiting import wait_until
from tests.telemetry.support import metric

USERS = ["ann", "bob", "cy", "<b>dee"]


def held_job(site, **params):
    """Each user's second entry is bad."""
    job = Job(site, ledger, **params)
    job.create("in", 2)
    job.send("in", ({"user": USERS[n % 4], "n": n, "bad": n // 4 == 1} for n in range(20)))
    job.finish()
    return job


def figures(job):
    status = job.status()["book"]
    return status["held_keys"], status["parked"], status["lag"]


@pytest.mark.parametrize("params", [{}, {"state": 1}])
def test_held_keys_outlast_a_repartition_and_an_import(embedded_site, params):
    job = held_job(embedded_site, **params)
    assert figures(job) == (4, 12, 0)
    assert "book: 4 held keys and 12 parked items" in job.do("status").stdout
    job.do("dlq", "cancel", "--search", "ann", "--all")  # Its release is unread at the move.
    job.repartition("book", 3)
    if params:
        exported = job.do("state", "export", "--node", "book").stdout
        assert [json.loads(line)["value"] for line in exported.splitlines()] == [{"count": 1}] * 4
        (file := embedded_site.folder / "state.jsonl").write_text(exported)
        invoke(
            embedded_site,
            "state",
            "import",
            "--node",
            "book",
            "--yes",
            ledger.__file__,
            file,
            *(f"--param={k}={v}" for k, v in job.params.items()),
        )
    else:
        assert "no state but its parked items" in job.do("state", "list", "--node", "book", status=2).stderr
    assert figures(job)[:2] == (4, 12)
    job.send("in", ({"user": USERS[n % 4], "n": n} for n in range(20, 24)))
    job.finish()
    assert figures(job) == (3, 12, 0)

    (letter,) = job.do("dlq", "list", "--search", "bob", "--json").rows
    job.do("dlq", "retry", "--id", letter["id"], "--value", '{"n": 5}')
    job.do("dlq", "cancel", "--all")
    job.finish()
    assert figures(job) == (0, 0, 0)
    assert job.read("out") == {
        user: [n for n in range(first, 24, 4) if n not in (4, 6, 7)] for first, user in enumerate(USERS)
    }


def test_status_metrics_and_the_console_show_what_waits_behind_each_key(embedded_site):
    job = held_job(embedded_site)
    job.send("in", [{"user": "<b>dee", "n": 23}])
    job.start("--http", f"127.0.0.1:{(port := free_port())}")
    fullest = {"key": "<b>dee", "parked": 4, "state": "held"}
    wait_until(lambda: job.status()["book"]["holds"][:1] == [fullest])
    console = serve(embedded_site, "--topology", embedded_site.name)
    page = wait_until(lambda: "Held keys of book" in (text := console.get("/").text) and text)
    assert "&lt;b&gt;dee" in page
    assert "<b>dee" not in page
    assert "4 held keys and 13 parked items" in page
    assert [metric(port, f"streamproc_{name}") for name in ("held_keys", "parked", "parked_max")] == [
        4,
        13,
        4,
    ]


def test_a_sink_with_one_writer_is_not_repartitioned(embedded_site):
    job = held_job(embedded_site, file=str(file := embedded_site.folder / "out.jsonl"))
    assert sorted(map(int, file.read_text().split())) == [0, 1, 2, 3]
    assert "a sink with one writer" in job.repartition("store", 2, status=2).stderr
