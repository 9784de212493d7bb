"""What a connection meets over months: resets, throttled logins and an id that the broker has forgotten."""

import time
from contextlib import suppress

import pytest
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from streamproc.broker.interface import BrokerError, BrokerUnavailable, WriteFailed
from streamproc.broker.kafka import KafkaBroker, broker, login
from streamproc.broker.kafka.login import Login
from tests.broker.bench import Bench, numbered, poll_until
from tests.broker.relay import CONSUMER_GROUP_HEARTBEAT
from tests.broker.wire import knows_transactional_id
from tests.support.waiting import wait_until

LOGIN = {
    "security.protocol": "SASL_PLAINTEXT",
    "sasl.mechanism": "PLAIN",
    "sasl.username": "app",
    "sasl.password": "dummy-word",
}
THROTTLED = "[446c81dc]: Too many connects"


@pytest.fixture
def bench(strict_kafka, relay, unique):
    relay.refused.clear()
    with Bench(KafkaBroker(relay.address, LOGIN | {"transaction.timeout.ms": 60_000}), unique) as bench:
        yield bench
        relay.refusal = None


class Copier:
    """A member, and a producer that puts its checkpoints in each transaction."""

    def __init__(self, bench):
        self.broker = bench.broker
        self.input, [self.output] = bench.topic("in", records=1), bench.topic("out")
        self.member = bench.member(self.input)
        poll_until(lambda: self.member.caught_up, self.member)
        self.producer = bench.producer("a")

    def begin(self, value):
        """An open transaction also keeps this broker from forgetting the id."""
        self.producer.write(self.output.topic, [(value, None, 0, None)])
        wait_until(lambda: self.broker.offsets([self.output], "end")[self.output] > 2)

    def commit(self, *values):
        self.producer.write(self.output.topic, [(value, None, 0, None) for value in values])
        self.producer.commit(self.member.consumer, self.member.checkpoints())


def wait_until_forgotten(cluster, transactional_id):
    wait_until(lambda: not knows_transactional_id(cluster.brokers, transactional_id))


@pytest.mark.parametrize("values", [[b"late"], []], ids=["with output", "offsets alone"])
def test_a_producer_whose_id_has_expired_commits_again_after_one_reset(strict_kafka, bench, values):
    copier = Copier(bench)
    copier.commit(b"early")
    bench.fill(copier.input, numbered(1))
    poll_until(lambda: copier.member.next[copier.input[0]] == 2, copier.member)
    wait_until_forgotten(strict_kafka, f"{bench.name}.a")
    with pytest.raises(WriteFailed):
        copier.commit(*values)
    copier.producer.reset()
    copier.commit(*values)
    assert bench.values(copier.output) == [b"early", *values]
    assert bench.broker.committed(bench.name, copier.input)[copier.input[0]].offset == 2


def test_a_zombie_cannot_commit_even_when_its_successors_id_has_expired(strict_kafka, bench):
    """To the zombie this looks like its own id's expiry. The group is what still refuses it."""
    topic, [output] = bench.topic(records=1), bench.topic("out")
    zombie, producer = bench.member(topic, instance_id="same"), bench.producer()
    poll_until(lambda: zombie.caught_up, zombie)
    proof = zombie.consumer.proof_of_membership(topic)
    zombie.consumer.proof_of_membership = lambda _: proof  # As if it were frozen, and had heard nothing.
    successor = bench.member(topic, instance_id="same")
    poll_until(lambda: successor.caught_up, successor)
    bench.producer()
    wait_until_forgotten(strict_kafka, f"{bench.name}.")
    for refusal in ["(?i)producer", "(?i)static consumer fenced"]:
        with pytest.raises(WriteFailed, match=refusal):
            producer.write(output.topic, numbered(1))
            producer.commit(zombie.consumer, zombie.checkpoints())
        producer.reset()
    assert (bench.values(output), bench.broker.committed(bench.name, topic)) == ([], {})


def test_the_first_commit_after_a_connection_reset_succeeds(bench, relay):
    copier = Copier(bench)
    copier.commit(b"before")
    copier.begin(b"after")
    relay.reset()
    copier.commit()
    assert bench.values(copier.output) == [b"before", b"after"]


@pytest.mark.parametrize("refusal", [THROTTLED, "the identity provider does not answer"])
def test_every_client_outlasts_refusals_of_a_login_that_has_worked(bench, relay, caplog, refusal):
    copier = Copier(bench)
    reader = bench.reader({copier.output: 0})
    copier.commit(b"before")
    copier.begin(b"after")
    bench.broker.committed(bench.name, copier.input)
    relay.refusal = refusal
    began = time.monotonic()
    relay.reset()
    wait_until(lambda: copier.member.poll() or relay.refused.count("test") >= 8)
    assert time.monotonic() - began > 0.9, "the logins came with no backoff"
    relay.refusal = None
    assert bench.broker.partition_counts([copier.output.topic]) == {copier.output.topic: 1}
    assert bench.broker.committed(bench.name, copier.input) == copier.member.checkpoints()
    bench.producer("new")
    copier.commit()
    wait_until(lambda: any(m.value() == b"after" for batch in reader.poll(9, 0.1) for m in batch.messages))
    assert "Kafka refused a login" in caplog.text
    assert refusal in caplog.text


@pytest.mark.parametrize("refusal, kind", [(THROTTLED, BrokerUnavailable), ("wrong password", BrokerError)])
def test_a_first_login_is_tried_again_only_if_it_was_throttled(bench, relay, monkeypatch, refusal, kind):
    monkeypatch.setattr(broker, "_FIRST_CONTACT_SECONDS", 1.5)
    relay.refusal = refusal
    with (
        Bench(KafkaBroker(relay.address, LOGIN), "first") as first,
        pytest.raises(BrokerError, match=refusal[-14:]) as raised,
    ):
        first.broker.partition_counts(["any"])
    assert raised.type is kind


def test_a_login_that_stays_refused_ends_the_reading(bench, relay, monkeypatch):
    monkeypatch.setattr(login, "_GIVE_UP_SECONDS", 0)
    member = Copier(bench).member
    relay.refusal = "the password has been replaced"
    relay.reset()
    with pytest.raises(BrokerError, match=r"check the sasl settings.*replaced"):
        poll_until(lambda: False, member)


@pytest.mark.parametrize(
    "refusal, apart, passing", [("wrong password", 30, 11), ("wrong password", 90, 40), (THROTTLED, 30, 40)]
)
def test_only_five_minutes_of_refusals_in_a_row_are_final_and_throttling_never_is(refusal, apart, passing):
    login = Login()
    login.has_worked = True
    assert sum(login.may_pass(refusal, n * apart) for n in range(40)) == passing


def test_a_member_that_is_slow_to_take_its_partitions_cannot_commit_those_that_went_to_another(
    strict_kafka, relay, unique
):
    """After a failed heartbeat it reports what it owns so far, which passes for giving up the rest."""
    config = {"group.protocol": "consumer"}
    with (
        Bench(KafkaBroker(relay.address, LOGIN | config), unique) as relayed,
        Bench(KafkaBroker(strict_kafka.brokers, config), unique) as direct,
    ):
        partitions = direct.topic(partitions=4, records=1)
        slow = relayed.member(partitions)
        admin = AdminClient({"bootstrap.servers": strict_kafka.brokers})

        def granted():
            with suppress(KafkaException):
                members = admin.describe_consumer_groups([unique])[unique].result().members
                return sorted(len(each.assignment.topic_partitions) for each in members)

        wait_until(lambda: granted() == [4])
        time.sleep(1)  # For two heartbeats, which bring the client its assignment.
        other = direct.member(partitions)
        wait_until(lambda: granted() == [0, 2])
        relay.cut_at = CONSUMER_GROUP_HEARTBEAT
        poll_until(lambda: len(other.next) == 2, other)
        producer, refused = relayed.producer(), []

        def commit_last_time(going):
            try:
                producer.commit(slow.consumer, slow.checkpoints(going))
            except WriteFailed:
                refused.extend(going)

        slow.on_revoke = commit_last_time
        poll_until(lambda: len(slow.next) == 2, slow, other)
        assert refused == sorted(other.next)
        assert not direct.broker.committed(unique, partitions)
        slow.on_revoke = lambda going: None
        producer.reset()
        producer.commit(slow.consumer, slow.checkpoints())
        wait_until(lambda: direct.broker.committed(unique, partitions).keys() == slow.next.keys())
