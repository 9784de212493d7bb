"""Sources and sinks on Kafka, in workers that die, freeze and share the work."""

from collections import Counter

from tests.support.waiting import wait_until

COUNTING = """
from streamproc import Chunk, Topology

class Numbers:
    finite = True

    def __init__(self, count):
        self.count = count

    def read(self, position, context):
        # The twin is too large for the checkpoint, and has to stay in step with it.
        assert position.get("twin", [0])[0] == position.get("next", 0)
        for start in range(position.get("next", 0), self.count, 10):
            end = start + 10
            yield Chunk(range(start, end), {"twin": [end, "x" * 600], "next": end}, wait=0.01)

def build(params):
    app = Topology(params["name"])
    app.source("count", Numbers(int(params["count"]))).to_csv("store", "out.csv")
    return app
"""

FROM_A_TOPIC = """
from streamproc import Topology

def build(params):
    app = Topology(params["name"])
    app.topic(app.name + "-in").to_jsonl("store", "out.jsonl")
    return app
"""


def lines(path):
    return path.read_text().split() if path.exists() else []


def test_a_worker_that_froze_while_it_held_source_and_file_repeats_nothing(site):
    file, out, endless = site.write(COUNTING), site.folder / "out.csv", {"count": 10**9}
    first = site.start(file, params=endless)
    wait_until(lambda: len(lines(out)) > 100, 120)
    first.freeze()
    second = site.start(file, params=endless)
    second.wait_for_log("is locked by another sink or worker")
    written = len(lines(out))
    first.thaw()
    wait_until(lambda: len(lines(out)) > written + 500, 120)
    first.kill()
    second.kill()
    count = site.status()["count"]["read"] + 1000
    assert site.finish(file, params={"count": count})["store"]["processed"] == count
    assert lines(out) == ["value", *map(str, range(count))]


def test_a_sink_gets_every_partition_of_a_topic_that_two_workers_share(site):
    file, topic = site.write(FROM_A_TOPIC), site.topics.create(site.topic("in"), partitions=4)
    workers = [site.start(file) for _ in range(2)]
    group = f"{site.name}.store-gather"
    wait_until(lambda: len([held for held in site.topics.members(group).values() if held]) == 2, 120)
    site.topics.produce(topic, range(200), key=str)
    wait_until(lambda: len(lines(site.folder / "out.jsonl")) >= 200, 120)
    assert [worker.stop() for worker in workers] == [0, 0]
    assert sorted(map(int, lines(site.folder / "out.jsonl"))) == list(range(200))


HALF_OPEN = """
from types import SimpleNamespace

from streamproc import Backoff, NodeRetry, Topology

class Store:
    def open_partition(self, partition):
        if not (partition.topic.endswith("-in") and partition.number == 0):
            print(partition.id, flush=True)
            raise ConnectionError("the store is down")
        return SimpleNamespace(position=None, write=lambda batch: None, close=lambda: None)

def build(params):
    app = Topology(params["name"])
    once = NodeRetry(max_retries=1, backoff=Backoff.constant(1))  # For those that come before partition 0.
    app.topic(app.name + "-in").to_sink("store", Store(), node_retry=once)
    return app
"""


def test_an_outage_is_waited_out_by_a_worker_none_of_whose_partitions_has_reached_the_store(site):
    site.topics.produce(topic := site.topics.create(site.topic("in"), partitions=4), range(40), key=str)
    first = site.start(file := site.write(HALF_OPEN))
    wait_until(
        lambda: any(commit.offset > 0 for commit in site.topics.commits(f"{site.name}.store", topic).values())
    )
    second = site.start(file)

    def has_tried_thrice():
        assert (first.returncode, second.returncode) == (None, None), first.stderr + second.stderr
        return any(count >= 3 for count in Counter(second.stdout.split()).values())

    wait_until(has_tried_thrice)
