"""Topics on a broker that refuses some of our settings. scripts/test-kafka runs an old one for real."""

from concurrent.futures import Future

import pytest
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, ConfigResource

from streamproc.broker.interface import BrokerError
from tests.support.topics import TIMEOUT, Topics

AHEAD = "message.timestamp.after.max.ms"
WANTED = {"retention.ms": "-1", AHEAD: "7", "segment.ms": "600000", "max.message.bytes": "9000000"}


def refuse(monkeypatch, code, is_refused):
    real = AdminClient.create_topics

    def create_topics(admin, topics, **options):
        futures = {}
        for topic in topics:
            if any(is_refused(*setting) for setting in topic.config.items()):
                futures[topic.topic] = Future()
                futures[topic.topic].set_exception(KafkaException(KafkaError(code, "not on this cluster")))
            else:
                futures |= real(admin, [topic], **options)
        return futures

    monkeypatch.setattr(AdminClient, "create_topics", create_topics)


@pytest.mark.parametrize("code", [KafkaError.INVALID_CONFIG, KafkaError.POLICY_VIOLATION])
@pytest.mark.parametrize("refused", [[], [AHEAD], ["segment.ms"], [AHEAD, "segment.ms", "max.message.bytes"]])
def test_only_what_the_broker_refuses_is_given_up_and_warned_of(
    kafka, brokers, monkeypatch, caplog, code, refused
):
    refuse(monkeypatch, code, lambda name, value: name in refused and value == WANTED[name])
    [partition] = kafka.topic(config=WANTED, records=1)
    admin = Topics(brokers).admin
    [found] = admin.describe_configs([ConfigResource("topic", partition.topic)]).values()
    has = {name: entry.value for name, entry in found.result(TIMEOUT).items()}
    assert [name for name in WANTED if has[name] != WANTED[name]] == refused
    assert int(has["max.message.bytes"]) >= 8 << 20
    assert len(caplog.messages) == len(refused)
    for name, warning in zip(refused, caplog.messages, strict=True):
        assert name in warning and partition.topic in warning


def test_a_refusal_of_what_keeps_data_safe_is_an_error(kafka, monkeypatch):
    refuse(monkeypatch, KafkaError.POLICY_VIOLATION, lambda name, _: name == "retention.ms")
    with pytest.raises(BrokerError, match=f"would not create topic {kafka.name}.a: not on this cluster"):
        kafka.topic(config=WANTED)
    assert kafka.broker.partition_counts([f"{kafka.name}.a"]) == {}
