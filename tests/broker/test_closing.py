"""Kafka's clients end within a time limit and on a side thread, whatever the broker does."""

import gc
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import confluent_kafka
import pytest

from streamproc.broker.interface import BrokerUnavailable, WriteFailed
from streamproc.broker.kafka import KafkaBroker, closing, producer, producer_client
from tests.broker.bench import Bench, numbered, poll_until
from tests.support.waiting import wait_until


@pytest.fixture
def destroyed_on(monkeypatch):
    """The threads that destroyed librdkafka's producers. The garbage collector is off."""
    threads = []

    class Watched(confluent_kafka.Producer):
        def __del__(self):
            threads.append(threading.current_thread().name)

    monkeypatch.setattr(confluent_kafka, "Producer", Watched)
    gc.disable()
    yield threads
    gc.enable()


def test_a_client_that_never_answers_is_replaced_and_its_writes_are_aborted(
    brokers, unique, destroyed_on, monkeypatch
):
    released = threading.Event()

    def never_commit(client, timeout):
        client.flush(timeout)
        released.wait()

    with Bench(KafkaBroker(brokers, {"transaction.timeout.ms": 5000}), unique) as bench:
        [partition], writer = bench.topic(), bench.producer()
        with monkeypatch.context() as patch, pytest.raises(WriteFailed, match="no answer"):
            patch.setattr(confluent_kafka.Producer, "commit_transaction", never_commit)
            patch.setattr(producer_client, "_OVERTIME_SECONDS", -4)
            writer.write(partition.topic, numbered(1))
            writer.commit()
        writer.reset()
        writer.write(partition.topic, numbered(1, start=2))
        writer.commit()
        assert bench.values(partition) == [b"2"]
        released.set()
        assert wait_until(lambda: destroyed_on) == ["streamproc-kafka-producer"]


@pytest.mark.parametrize("failing", ["write", "commit"])
def test_a_failed_client_is_destroyed_on_its_own_thread_though_its_error_is_kept(
    kafka, destroyed_on, failing
):
    [partition], fenced = kafka.topic(), kafka.producer()
    fenced.write(partition.topic, numbered(1))
    kafka.producer()
    with pytest.raises(WriteFailed) as kept:
        fenced.write(partition.topic, numbered(1), 7 if failing == "write" else 0)
        fenced.commit()
    fenced.close()
    assert (destroyed_on, kept.traceback[1].name) == (["streamproc-kafka-producer"], failing)


def test_a_producer_that_cannot_take_its_id_leaves_no_client(kafka, destroyed_on, monkeypatch):
    def time_out(client, timeout):
        del client
        raise confluent_kafka.KafkaException(
            confluent_kafka.KafkaError(confluent_kafka.KafkaError._TIMED_OUT)
        )

    monkeypatch.setattr(confluent_kafka.Producer, "init_transactions", time_out)
    monkeypatch.setattr(producer, "_START_SECONDS", 0)
    with pytest.raises(BrokerUnavailable):
        kafka.producer()
    assert destroyed_on == ["streamproc-kafka-producer"]


def test_the_listener_hears_of_a_close_on_the_thread_that_closes(kafka):
    member, threads = kafka.member(kafka.topic()), []
    member.on_revoke = lambda _: threads.append(threading.current_thread())
    poll_until(lambda: member.next, member)
    member.close()
    assert threads == [threading.current_thread()]


def test_every_client_closes_while_the_broker_is_frozen(strict_kafka, unique, monkeypatch):
    monkeypatch.setattr(closing, "CLOSE_SECONDS", 0.5)
    monkeypatch.setattr(producer, "_ABORT_SECONDS", 0.5)
    # With these, librdkafka itself would not give up within the test.
    patient = {"socket.timeout.ms": 120_000, "session.timeout.ms": 120_000, "transaction.timeout.ms": 120_000}
    with Bench(KafkaBroker(strict_kafka.brokers, patient), unique) as bench, ThreadPoolExecutor(9) as pool:
        topic = bench.topic(records=1)
        member, reader = bench.member(topic), bench.reader({topic[0]: 0})
        writers = [bench.producer(), bench.producer(transactional=False)]
        poll_until(lambda: member.caught_up, member)
        bench.broker.committed(unique, topic)
        for writer in writers:
            writer.write(topic[0].topic, numbered(1))
        strict_kafka.freeze()
        try:
            for writer in writers:
                writer.write(topic[0].topic, numbered(1))
            asking = pool.submit(bench.broker.committed, unique, topic)
            wait_until(asking.running)
            closes = [pool.submit(client.close) for client in (member, reader, *writers, bench.broker)]
            assert [future.result() for future in wait(closes, 20).done] == [None] * 5
        finally:
            strict_kafka.thaw()


UNPOLLED = """
import sys
from confluent_kafka.admin import AdminClient
from streamproc.broker.kafka import KafkaBroker
from tests.broker.bench import Bench, Member
from tests.support.waiting import wait_until

brokers, name = sys.argv[1:]
admin, groups = AdminClient({"bootstrap.servers": brokers}), [f"{name}.{n}" for n in range(12)]

def all_are_assigned():
    answers = admin.describe_consumer_groups(groups).values()
    found = [each.result().members for each in answers if not each.exception()]
    return sum(bool(each and each[0].assignment.topic_partitions) for each in found) == len(groups)

with Bench(KafkaBroker(brokers, {}), name) as bench:
    topic = bench.topic(partitions=4)[0].topic
    members = [Member(bench.broker, group, [topic], instance_id="static") for group in groups]
    wait_until(all_are_assigned)
    for member in members:
        member.close()
"""


def test_a_static_member_closes_while_its_assignment_waits_for_a_poll(brokers, unique):
    """In a process of its own, because the hang holds the GIL."""
    subprocess.run([sys.executable, "-c", UNPOLLED, brokers, unique], check=True, timeout=60)
