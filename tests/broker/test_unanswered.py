"""After a broker's loss, librdkafka's admin client may leave a request unanswered for good."""

from concurrent.futures import Future

from confluent_kafka.admin import AdminClient

from streamproc.broker.kafka import KafkaBroker
from streamproc.broker.kafka.groups import description
from tests.broker.bench import Bench


def test_a_request_that_is_never_answered_is_sent_again(brokers, unique, monkeypatch):
    with Bench(KafkaBroker(brokers, {}), unique) as bench:
        (partition,) = bench.topic(records=3)

        def lose_it(self, request, **_):
            monkeypatch.undo()
            return {each: Future() for each in request}

        monkeypatch.setattr(AdminClient, "list_offsets", lose_it)
        assert bench.broker.offsets([partition], "end") == {partition: 3}


def test_a_group_that_is_never_described_does_not_hang_its_member(brokers, unique, monkeypatch):
    monkeypatch.setattr(description, "_ASK_SECONDS", 0.2)
    monkeypatch.setattr(AdminClient, "describe_consumer_groups", lambda *_, **__: {unique: Future()})
    with Bench(KafkaBroker(brokers, {}), unique) as bench:
        (partition,) = bench.topic()
        assert description.describe(bench.broker._watch, unique, [partition.topic]) is None
