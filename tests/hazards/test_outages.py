"""A broker that refuses, hangs or is not there."""

import socket

import pytest

from localservices.ports import free_port
from tests.hazards.job import EXECUTORS, Job, items
from tests.hazards.test_commit_trouble import IMPATIENT
from tests.support.workers import Site
from tests.telemetry.support import wait_for_status


@pytest.fixture
def private_job(private_kafka, tmp_path, unique):
    with Site(tmp_path, unique, private_kafka.brokers) as site:
        try:
            yield Job(site)
        finally:
            private_kafka.thaw()


@pytest.mark.parametrize("guarantee", ["exactly_once", "at_least_once"])
def test_h2_no_commit_passes_an_output_that_its_topic_rejects(job, guarantee):
    job.create(guarantee=guarantee)
    job.topics.create(
        job.output, config={"message.timestamp.before.max.ms": "86400000", "retention.ms": "-1"}
    )
    job.send(items(range(5)))
    worker = job.start()
    job.until(lambda: job.checkpoint() == 5, "the first commit")
    job.send(items(range(5, 10)), timestamp=1_000_000)
    job.until(lambda: worker.stderr.count(f"writing to {job.output} failed") >= 3, "three refusals")
    assert (job.checkpoint(), job.outputs()) == (5, list(range(5)))
    job.topics.configure(job.output, {"message.timestamp.before.max.ms": 2**63 - 1})
    job.until(lambda: job.checkpoint() == 10, "the commit to move on")
    assert job.outputs() == list(range(10))
    assert job.topics.values(job.dlq) == []


def test_h5_a_frozen_broker_and_a_tiny_queue_pause_intake_and_lose_nothing(private_job, private_kafka):
    job, count = private_job, 1500
    job.create(2, concurrency=2)
    job.send([{"id": 0, "copies": 100}, *items(range(1, count), copies=100, wait_for="go")])
    worker = job.start(kafka={"queue.buffering.max.messages": 500, "transaction.timeout.ms": 4000})
    job.until(lambda: len(job.calls()) >= 2, "calls to be under way")
    private_kafka.freeze()
    job.allow("go")
    worker.wait_for_log("goes back to its checkpoint")
    assert len(job.calls()) < count / 3
    private_kafka.thaw()
    job.until(lambda: job.lag() == 0, "the input to drain")
    written = sorted((value["id"], value["copy"]) for value in job.topics.values(job.output))
    assert written == [(number, copy) for number in range(count) for copy in range(100)]


def test_h19_sigterm_with_a_frozen_broker_ends_within_the_grace_period(private_job, private_kafka):
    job = private_job
    job.create(backoff=3600, **EXECUTORS["threads"])
    job.send([{"id": 0, "flaky": 1}, *items(range(1, 5)), *items(range(5, 10), wait_for="go")])
    worker = job.start("--grace", 2)
    job.outputs(4)
    private_kafka.freeze()
    job.allow("go")
    # Far less than the time limits of the calls to the broker, which add up to half a minute.
    assert worker.stop(timeout=8) == 0
    assert "the grace period is over" in worker.stderr
    private_kafka.thaw()
    assert job.finish() == {"processed": 10}
    assert sorted(job.outputs()) == list(range(10))


def test_an_idle_worker_is_not_ready_while_the_broker_is_silent(private_job, private_kafka):
    job, site, port = private_job, private_job.site, free_port()
    job.create()
    site.start(
        site.write(IMPATIENT), "--http", port, params={"renew": 0.5}, kafka={"transaction.timeout.ms": 1000}
    )
    job.until(lambda: job.checkpoint() == 0, "the first commit")
    private_kafka.freeze()
    assert "unable to commit" in wait_for_status(port, "/readyz", 503)
    private_kafka.thaw()
    wait_for_status(port, "/readyz", 200)


def test_an_unreachable_broker_is_one_clear_error(job):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        worker = job.start("--brokers", address)
        assert worker.wait(30) == 1
    [line] = worker.stderr.splitlines()
    assert line.startswith(f"error: cannot reach Kafka at {address}")


def test_a_missing_input_topic_is_one_clear_error_and_nothing_is_created(job):
    worker = job.start()
    assert worker.wait(30) == 2
    [line] = worker.stderr.splitlines()
    assert line.startswith(f'error: node "work": input topic "{job.input}" does not exist')
    assert not [topic for topic in job.topics.admin.list_topics(timeout=30).topics if job.site.name in topic]
