"""Members that hold numbers together, beside members that assign in another way."""

from contextlib import closing

import pytest
from confluent_kafka import Consumer

from streamproc.broker.interface import BrokerError
from streamproc.broker.kafka import KafkaBroker, consumer
from streamproc.broker.kafka.groups import assignors
from streamproc.broker.kafka.groups.assignors import Negotiation, Offer
from streamproc.broker.sqlite import membership
from tests.broker.bench import Bench, poll_until
from tests.support.waiting import wait_until


def test_a_member_of_the_consumer_protocol_reads_nothing_that_a_sticky_member_holds(kafka, brokers):
    topics = kafka.topic("a", 4), kafka.topic("b", 4)
    sticky = kafka.member(*topics, together=True)
    poll_until(lambda: len(sticky.next) == 8, sticky)
    with Bench(KafkaBroker(brokers, {"group.protocol": "consumer"}), kafka.name) as other:
        joiner = other.member(*topics, together=True)

        def shared():
            assert not sticky.next.keys() & joiner.next.keys()
            return len(sticky.next) == len(joiner.next) == 4

        poll_until(shared, joiner, sticky)


@pytest.mark.parametrize("together", [False, True])
def test_what_a_static_member_was_giving_up_when_it_died_finds_an_owner(kafka, monkeypatch, together):
    monkeypatch.setattr(consumer, "_HAND_OVER_SECONDS", 0.2)
    topic = kafka.topic(partitions=4)
    giver = kafka.member(topic, together=together, instance_id="a")
    poll_until(lambda: len(giver.next) == 4, giver)
    taker, rounds = kafka.member(topic, together=together), []
    taker.assigned = lambda partitions: rounds.append(partitions) or {}
    poll_until(lambda: rounds, taker)  # The giver is told of it, and never polls again.
    del taker.assigned
    heir = kafka.member(topic, together=together, instance_id="a")
    poll_until(lambda: len(heir.next) == len(taker.next) == 2, heir, taker)


def test_a_static_member_that_is_back_in_time_disturbs_nobody(kafka, monkeypatch):
    monkeypatch.setattr(consumer, "_HAND_OVER_SECONDS", 0)
    topics = kafka.topic("a", 2), kafka.topic("b", 2)
    first, other = kafka.member(*topics, together=True, instance_id="a"), kafka.member(*topics, together=True)
    poll_until(lambda: len(first.next) == len(other.next) == 2, first, other)
    first.close()
    other.events.clear()
    again = kafka.member(*topics, together=True, instance_id="a")
    poll_until(lambda: len(again.caught_up) == 2, again, other)
    again.poll(), again.poll()
    assert [how for how, _ in again.events] == ["assigned"] * 2 and not other.events


def test_a_group_that_takes_none_of_our_assignors_is_an_error_and_no_endless_wait(
    kafka, brokers, monkeypatch
):
    monkeypatch.setattr(assignors, "_CHANGE_SECONDS", 0)
    monkeypatch.setattr(assignors, "_MOST_CHANGES", 0)
    topic = kafka.topic()
    settings = {"bootstrap.servers": brokers, "group.id": kafka.name, "heartbeat.interval.ms": 100}
    with closing(Consumer(settings | {"partition.assignment.strategy": "roundrobin"})) as stranger:
        stranger.subscribe([topic[0].topic])
        wait_until(lambda: stranger.poll(0.05) or stranger.assignment())
        member = kafka.member(topic, together=True)
        with pytest.raises(BrokerError, match="Inconsistent group protocol"):
            poll_until(lambda: stranger.poll(0), member)


def test_a_member_insists_on_the_change_for_a_while_and_gives_up_one_that_keeps_failing():
    negotiation = Negotiation()
    assert negotiation.refused(0) and negotiation.offer is Offer.RANGE_FOR_NOW
    negotiation.group_chose("range", 0)
    for now in (10, 20, 30):
        assert negotiation.offer is Offer.RANGE_FOR_NOW
        negotiation.admitted()
        negotiation.group_chose("roundrobin", now)
        assert negotiation.refused(now + 1) and negotiation.offer is Offer.STICKY
        assert negotiation.refused(now + 6)
    negotiation.group_chose("roundrobin", 40)
    assert negotiation.offer is Offer.RANGE


def test_the_embedded_log_deals_in_turn_while_a_member_knows_no_other_way(embedded, monkeypatch):
    topic = embedded.topic(partitions=4)
    with monkeypatch.context() as patch:
        patch.setattr(membership, "_STICKY", topic[0].topic)  # It lists only its topic, as the release does.
        old = embedded.member(topic, together=True)
    new = embedded.member(topic, together=True)
    poll_until(lambda: len(old.next) == len(new.next) == 2, old, new)
    assert sorted(partition.number for partition in new.next) == [1, 3]
