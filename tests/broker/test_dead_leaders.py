"""Requests outlast the death of a partition's leader."""

import threading
from concurrent.futures import Future

import pytest
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from tests.broker.leaders import DOOMED, LIVE, placed_on, two_brokers


def test_a_leader_that_falls_silent_neither_gives_an_offset_nor_uses_up_the_time(tmp_path, unique):
    with two_brokers(tmp_path, unique) as (cluster, bench):
        partition, leader = placed_on(cluster, bench, [DOOMED, LIVE])
        assert (bench.broker.offsets([partition], "end"), leader()) == ({partition: 3}, DOOMED)
        cluster.nodes[1].freeze()
        try:
            assert bench.broker.offsets([partition], "end") == {partition: 3}
        finally:
            cluster.nodes[1].thaw()


@pytest.mark.parametrize("code", [KafkaError._NOENT, KafkaError._TIMED_OUT], ids=["gone", "unreachable"])
def test_a_request_for_a_leader_that_has_just_died_is_sent_again_in_time(kafka, monkeypatch, code):
    """librdkafka says "No leaders found" at once, or else waits for as long as it is allowed to."""
    [partition], real = kafka.topic(records=3), AdminClient.list_offsets

    def fail_once(admin, request, request_timeout, **options):
        monkeypatch.setattr(AdminClient, "list_offsets", real)
        failed, seconds = Future(), request_timeout if code == KafkaError._TIMED_OUT else 0
        threading.Timer(seconds, failed.set_exception, [KafkaException(KafkaError(code))]).start()
        return dict.fromkeys(request, failed)

    monkeypatch.setattr(AdminClient, "list_offsets", fail_once)
    assert kafka.broker.offsets([partition], "end") == {partition: 3}
