"""What both logs promise of topics, writes and reads."""

import time

import pytest

from streamproc.broker.interface import OffsetOutOfRange, TopicSpec, WriteFailed, record_size
from streamproc.broker.sqlite.placement import partition_of
from tests.broker.bench import numbered
from tests.support.waiting import wait_until


def test_creating_a_topic_again_changes_nothing_and_asking_creates_none(bench):
    name = bench.topic(partitions=3)[0].topic
    bench.broker.create_topics([TopicSpec(name, 5, None, {})])
    for _ in range(2):
        assert bench.broker.partition_counts([name, f"{name}.missing"]) == {name: 3}


def test_partitions_are_added_once_and_can_be_written_at_once(bench):
    name = bench.topic(partitions=1)[0].topic
    for count in 3, 3, 2:
        bench.broker.add_partitions({name: count})
        assert bench.broker.partition_counts([name]) == {name: 3}
    producer = bench.producer()
    producer.write(name, [(b"value", None, 0, None)], 2)
    producer.commit()


def test_calls_about_nothing_answer_nothing(bench):
    broker = bench.broker
    broker.create_topics([])
    broker.purge({})
    bench.producer().commit()
    answers = broker.partition_counts([]), broker.max_record_bytes([]), broker.offsets([], "end")
    assert (*answers, broker.committed("nobody", [])) == ({}, {}, {}, {})


@pytest.mark.parametrize("transactional", [True, False])
def test_records_come_back_byte_for_byte(bench, transactional):
    [partition] = bench.topic(config={"retention.ms": "-1"})
    rows = [
        (None, None, 1, None),
        (b"", b"", 1_000, [("empty", b""), ("null", None), ("twice", b"1"), ("twice", b"2")]),
        (b"\xff\x00", b"\xfe\x00", 1_600_000_000_000, [("é", b"\xff"), ("", b"nameless")]),
        (b"no timestamp", None, -1, None),
    ]
    producer = bench.producer(transactional=transactional)
    producer.write(partition.topic, rows)
    producer.commit()
    messages = bench.read([partition])[partition]
    assert [(m.value(), m.key(), m.timestamp()[1], m.headers()) for m in messages] == rows
    assert [len(message) for message in messages] == [0, 0, 2, 12]


def test_timestamp_zero_means_now(bench):
    before = int(time.time() * 1000)
    [partition] = bench.topic(records=1)
    [message] = bench.read([partition])[partition]
    assert before <= message.timestamp()[1] <= time.time() * 1000 + 1


def test_h18_every_log_places_keys_alike(bench):
    partitions = bench.topic(partitions=50)
    keys = [b"", *(f"key-{'é' * (n % 5)}{n}".encode() for n in range(999))]
    producer = bench.producer()
    producer.write(partitions[0].topic, [(b"", key, 0, None) for key in keys])
    producer.commit()
    placed = {m.key(): p.number for p, messages in bench.read(partitions).items() for m in messages}
    assert placed == {key: partition_of(key, 50) for key in keys}


def test_what_was_reset_or_left_open_is_never_read(bench):
    [partition] = bench.topic()
    producer = bench.producer()
    producer.write(partition.topic, numbered(3))
    producer.reset()
    producer.write(partition.topic, numbered(1, start=7))
    producer.commit()
    producer.write(partition.topic, numbered(3))
    producer.close()
    assert bench.values(partition) == [b"7"]


def test_a_newer_producer_fences_the_older_until_that_resets(bench):
    [partition] = bench.topic()
    older = bench.producer()
    older.write(partition.topic, numbered(1))
    newer = bench.producer()
    with pytest.raises(WriteFailed):
        older.commit()
    newer.write(partition.topic, numbered(1, start=1))
    newer.commit()
    older.reset()
    older.write(partition.topic, numbered(1, start=2))
    older.commit()
    assert bench.values(partition) == [b"1", b"2"]


@pytest.mark.parametrize("limit", [2_000, 3_000_000])
def test_records_of_the_promised_size_fit_even_several_at_once(bench, limit):
    [partition] = bench.topic(config={"max.message.bytes": str(limit)})
    promised = bench.broker.max_record_bytes([partition.topic])[partition.topic]
    assert limit - 200 < promised < limit
    headers = [("name", b"content")] * 20
    row = (b"x" * (promised - record_size((None, b"key", 0, headers))), b"key", 0, headers)
    producer = bench.producer()
    producer.write(partition.topic, [row] * 3)
    producer.commit()
    assert bench.values(partition) == [row[0]] * 3


@pytest.mark.parametrize("transactional", [True, False])
@pytest.mark.parametrize("fault", ["too large", "no such topic"])
def test_a_refused_write_fails_and_the_producer_recovers(bench, transactional, fault):
    [partition] = bench.topic(config={"max.message.bytes": "1000"})
    producer = bench.producer(transactional=transactional)
    topic = partition.topic if fault == "too large" else f"{partition.topic}.missing"
    with pytest.raises(WriteFailed, match=topic):
        producer.write(topic, [(b"x" * 2000, None, 0, None)])
        producer.commit()
    producer.reset()
    producer.write(partition.topic, numbered(1))
    producer.commit()
    assert bench.values(partition) == [b"0"]


def test_compacted_topics_are_told_from_others(bench):
    policies = "delete", "compact", "compact,delete"
    topics = [
        bench.topic(str(n), config={"cleanup.policy": each})[0].topic for n, each in enumerate(policies)
    ]
    assert bench.broker.compacted([*topics, f"{bench.name}.missing"]) == set(topics[1:])


def test_offsets_are_found_by_place_and_by_time(bench):
    [partition] = bench.topic(config={"retention.ms": "-1"})
    bench.fill([partition], [(b"", None, timestamp, None) for timestamp in (1000, 3000, 2000, 4000)])
    wheres = ["earliest", "stable", "end", 0, 2000, 4000, 4001]
    assert [bench.broker.offsets([partition], w)[partition] for w in wheres] == [0, 4, 4, 0, 1, 3, 4]


def test_a_reader_reports_the_end_of_every_partition_once(bench):
    full, empty = bench.topic(partitions=2)
    producer = bench.producer()
    producer.write(full.topic, numbered(5), full.number)
    producer.commit()
    reader = bench.reader({full: 0, empty: 0})
    ends = {}

    def caught_up():
        ends.update({batch.partition: batch.end for batch in reader.poll(2, 0.1) if batch.caught_up})
        return ends == bench.broker.offsets([full, empty], "end") and ends.get(full, 0) >= 5

    wait_until(caught_up)
    assert not any(batch.messages or batch.partition == empty for batch in reader.poll(2, 0.2))


@pytest.mark.parametrize("position", [2, 99])
def test_a_position_outside_the_log_is_reported_and_a_seek_mends_it(bench, position):
    [partition] = bench.topic(records=10)
    bench.broker.purge({partition: 4})
    assert bench.broker.offsets([partition], "earliest") == {partition: 4}
    reader = bench.reader({partition: position})
    with pytest.raises(OffsetOutOfRange) as raised:
        wait_until(lambda: reader.poll(10, 0.1))
    assert raised.value.partition == partition
    assert reader.poll(10, 0.2) == []
    reader.seek(partition, 4)
    assert wait_until(lambda: reader.poll(10, 0.1))[0].messages[0].value() == b"4"
