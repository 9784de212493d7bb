"""Topics that are made anew, that take only keys, or that count compressed bytes."""

import json
from random import Random

from tests.hazards.job import items
from tests.hazards.test_positions import commit_by_hand

COMPACTED = {"cleanup.policy": "compact"}
COPYING = """
    from streamproc import Topology

    async def waiting(value):
        return value

    def build(params):
        name = params["name"]
        app = Topology(name, on_item_failure="dead_letter")
        numbers = app.topic(f"{name}-in")
        numbers.transform("plain", lambda value: value).to_topic(f"{name}-plain")
        numbers.transform("waiting", waiting, concurrency=2).to_topic(f"{name}-waiting")
        return app
"""
REFUSING = """
    from pathlib import Path

    from streamproc import Topology

    def measure(item):
        if "text" in item and not Path("mended").exists():
            raise ValueError("not yet")
        return len(item.get("text", ""))

    def build(params):
        name = params["name"]
        app = Topology(name, on_item_failure="dead_letter")
        texts = app.topic(f"{name}-in")
        texts.transform("work", measure).to_topic(f"{name}-out")
        errors = texts.transform("hop", measure).errors()
        errors.to_topic(f"{name}-errors")
        errors.transform("handle", lambda row: len(row["text"])).to_topic(f"{name}-handled")
        return app
"""
LOOKING_UP = """
    from streamproc import Topology
    from streamproc.runtime.task.hooks import topic_watch

    def build(params):
        name, topic_watch._IDS_SECONDS = params["name"], 0.2
        app = Topology(name)
        app.topic(f"{name}-flights").lookup("work", app.table(f"{name}-in")).to_topic(f"{name}-out")
        return app
"""


def make_anew(job, ids):
    job.topics.admin.delete_topics([job.input])[job.input].result(60)
    job.until(lambda: not job.topics.partitions(job.input), "the topic to go")
    job.topics.create(job.input)
    job.send(items(ids))


def test_an_input_made_anew_under_a_running_worker_fails_it(job):
    job.create()
    job.send(items(range(10)))
    worker = job.start(kafka={"session.timeout.ms": 30_000})
    job.outputs(10)
    worker.freeze()  # So that the new topic is longer than the old one when the worker looks.
    make_anew(job, range(100, 115))
    worker.thaw()
    worker.wait_for_log(f'topic "{job.input}" was deleted and made anew')
    assert worker.wait() == 1
    job.finish("--accept-data-loss")
    assert job.outputs()[-15:] == list(range(100, 115))


def test_a_checkpoint_of_an_earlier_topic_starts_no_item_after_a_restart(job):
    job.create()
    job.send(items(range(10)))
    job.finish()
    old = job.topics.commits(job.group, job.input)[0]
    make_anew(job, range(100, 115))
    commit_by_hand(job, old.offset, old.metadata.rstrip("\0"))  # As a worker's last commit would.
    assert f'topic "{job.input}" was deleted and made anew' in job.refusal()
    assert job.calls() == list(range(10))
    job.finish("--accept-data-loss")
    job.finish()
    assert job.outputs() == [*range(10), *range(100, 115)]


def test_a_table_made_anew_fails_its_lookup(job):
    job.create()
    job.topics.produce(job.topics.create(job.site.topic("flights")), [1], key="k")
    worker = job.site.start(job.site.write(LOOKING_UP))
    job.topics.wait_for(job.output, 1)
    make_anew(job, [0])
    assert worker.wait() == 1
    assert f'table topic "{job.input}" was deleted and made anew' in worker.stderr


def test_a_dead_letter_that_cannot_fit_fails_the_node_and_is_not_logged_as_written(job):
    job.create()
    job.topics.create(job.dlq, config={"max.message.bytes": "5000"})
    job.send([{"id": 0, "bad": 1, "noise": Random(1).randbytes(10_000).hex()}])
    worker = job.start()
    assert worker.wait() == 1
    assert "raise its max.message.bytes" in worker.stderr and "dead-lettered" not in worker.stderr


def test_a_record_without_a_key_for_a_compacted_output_fails_only_its_item(site):
    site.topics.create(site.topic("in"))
    site.topics.create(site.topic("plain"), config=COMPACTED)
    site.topics.create(site.topic("waiting"), config=COMPACTED)
    site.topics.produce(site.topic("in"), range(5), key=lambda n: None if n == 2 else str(n))
    site.finish(site.write(COPYING))
    for node in "plain", "waiting":
        assert sorted(site.topics.values(site.topic(node))) == [0, 1, 3, 4]
        [letter] = site.topics.read(f"{site.name}.{node}.dlq")
        assert b"is compacted" in dict(letter.headers())["__connect.errors.exception.message"]
    assert "goes back to its checkpoint" not in site.processes[-1].stderr


def test_an_output_that_becomes_compacted_under_a_running_worker_does_not_hold_it(job):
    job.create()
    job.send(items([0]))
    worker = job.start()
    job.outputs(1)
    job.topics.configure(job.output, COMPACTED)

    def refused():  # The broker takes a moment to apply it.
        job.send([{"id": 1, "key": None}])
        return "goes back to its checkpoint" in worker.stderr

    job.until(refused, "a refusal")
    job.send(items([2]))
    job.until(lambda: job.outputs()[-1] == 2, "the next item")
    assert job.topics.values(job.dlq)[0] == {"id": 1, "key": None}


def test_what_the_input_took_compressed_fits_a_dead_letter_a_retry_and_an_error_hop(site):
    large = {"text": Random(1).randbytes(150_000).hex() * 10}  # Only zstd finds repeats this far apart.
    file, producer = site.write(REFUSING), site.topics.producer({"compression.type": "zstd"})
    site.topics.create(site.topic("in"))
    for value in large, {}:
        producer.produce(site.topic("in"), json.dumps(value))
    assert producer.flush(60) == 0
    site.finish(file)
    assert site.topics.values(f"{site.name}.work.dlq") == [large]
    assert [row["text"] for row in site.topics.values(site.topic("errors"))] == [large["text"]]
    assert site.topics.values(site.topic("handled")) == [3_000_000]
    (site.folder / "mended").touch()
    site.cli("dlq", "retry", "--topology", site.name, "--all")
    site.finish(file)
    assert site.topics.values(site.topic("out")) == [0, 3_000_000]
