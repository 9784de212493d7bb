"""An item whose outputs cannot be written within a transaction."""

import time

import pytest

from streamproc import Record
from streamproc.broker.interface import TransactionExpired
from streamproc.broker.sqlite.producer import SqliteProducer
from streamproc.runtime.task import group_member
from streamproc.testing import Driver
from tests.support.driving import one_node, outcomes

PAD = "x" * 100_000


class Broker:
    """Lets a transaction with over 150 outputs expire. `arriving` is whether their offsets are used up."""

    def __init__(self, monkeypatch, *, arriving, times=10**6):
        self.expired = 0
        commit, write = SqliteProducer.commit, SqliteProducer.write
        written = []

        def counted(producer, topic, rows, partition=None):
            written.extend(rows if topic == "out" else ())
            write(producer, topic, rows, partition)

        def expiring(producer, *arguments):
            count, written[:] = len(written), []
            if count <= 150 or self.expired == times:
                return commit(producer, *arguments)
            self.expired += 1
            producer.reset()
            if arriving:
                write(producer, "out", [(b'"aborted"', None, 0, None)] * 5)
                commit(producer)
            raise TransactionExpired("too slow")

        monkeypatch.setattr(SqliteProducer, "write", counted)
        monkeypatch.setattr(SqliteProducer, "commit", expiring)
        monkeypatch.setattr(group_member, "_FIRST_PAUSE", 0)


def explode(many):
    for number in range(many):
        yield f"{number}{PAD}"


def run(driver, *items):
    driver.send("in", *[Record(many, key=f"k{number}") for number, many in enumerate(items)])
    deadline = time.monotonic() + 30
    while driver.counts("work")["read"] < len(items) and time.monotonic() < deadline:
        driver.advance()


@pytest.mark.parametrize("concurrency", [1, 4])
def test_it_alone_fails_and_its_large_neighbours_pass(concurrency, monkeypatch):
    Broker(monkeypatch, arriving=True)
    with Driver(one_node(explode, on_item_failure="dead_letter", concurrency=concurrency)) as driver:
        run(driver, 1, 60, 200, 100, 1)
        assert outcomes(driver) == {"processed": 4, "dead_lettered": 1}
        (letter,) = driver.dead_letters("work")
        assert letter.value == b"200"
        assert "200 outputs could not be written within a transaction in 3 tries" in letter.error_message


def test_an_outage_of_the_topic_is_not_held_against_it(monkeypatch):
    broker = Broker(monkeypatch, arriving=False, times=6)
    with Driver(one_node(explode, on_item_failure="dead_letter")) as driver:
        run(driver, 200)
        assert (outcomes(driver), broker.expired) == ({"processed": 1}, 6)


def test_on_kafka_the_keys_behind_it_go_on(site):
    file = site.write("""
        import time

        from streamproc import Topology
        from streamproc.broker.kafka.producer_client import ProducerClient

        produce = ProducerClient.produce

        def over_a_slow_network(self, topic, rows, place):
            produce(self, topic, rows, place)
            time.sleep(0.1 if len(rows) > 5 else 0)

        ProducerClient.produce = over_a_slow_network

        def explode(many):
            for _ in range(many):
                yield "x" * 10_000

        def build(params):
            app, name = Topology(params["name"]), params["name"]
            stream = app.topic(f"{name}-in").transform("work", explode, on_item_failure="dead_letter")
            stream.to_topic(f"{name}-out")
            return app
    """)
    site.topics.create(site.topic("in"))
    site.topics.produce(site.topic("in"), [1, 5000, 2], key=str)  # The large one would take 20 s.
    counts = site.finish(file, kafka={"transaction.timeout.ms": 2000})["work"]
    assert (counts["processed"], counts["dead_lettered"]) == (2, 1)
    assert len(site.topics.read(site.topic("out"))) == 3
