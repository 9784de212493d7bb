"""Records that Kafka takes only when they are compressed."""

from random import Random

import pytest

from streamproc.broker.interface import WriteFailed
from streamproc.broker.kafka import KafkaBroker
from streamproc.broker.kafka.compression import Compression
from tests.broker.bench import Bench, numbered

LIMIT = 200_000
NEAR_REPEATS = b"abcdefgh" * 100_000, None, 0, None
FAR_REPEATS = Random(1).randbytes(150_000) * 10, None, 0, None  # Too far apart for gzip.
LARGE_HEADER = b"", b"key", 0, [("large", b"h" * 500_000)]


def topic_that_takes(bench, *rows):
    [partition] = bench.topic(config={"max.message.bytes": str(LIMIT)})
    limit = bench.broker.max_record_bytes([partition.topic])[partition.topic]
    assert all(bench.broker.takes_compressed(partition.topic, row, limit) for row in rows)
    assert not bench.broker.takes_compressed(
        partition.topic, (Random(2).randbytes(LIMIT), None, 0, None), limit
    )
    return partition


@pytest.mark.parametrize("transactional", [True, False])
def test_they_are_written_once_and_in_order_among_others(brokers, unique, transactional):
    with Bench(KafkaBroker(brokers, {"compression.type": "lz4"}), unique) as bench:
        rows = [*numbered(2), LARGE_HEADER, NEAR_REPEATS, *numbered(2), FAR_REPEATS, NEAR_REPEATS]
        partition = topic_that_takes(bench, LARGE_HEADER, NEAR_REPEATS, FAR_REPEATS)
        producer = bench.producer(transactional=transactional)
        for row in rows:
            producer.write(partition.topic, [row])
        producer.commit()
        assert bench.values(partition) == [row[0] for row in rows]


def test_a_transaction_too_large_to_take_over_fails_and_then_works(kafka):
    partition, producer = topic_that_takes(kafka, NEAR_REPEATS), kafka.producer()
    many = [(b"x" * 100_000, None, 0, None)] * 100
    producer.write(partition.topic, many)
    with pytest.raises(WriteFailed, match="needs compressing"):
        producer.write(partition.topic, [NEAR_REPEATS])
    producer.reset()
    producer.write(partition.topic, many)
    producer.write(partition.topic, [NEAR_REPEATS])
    producer.commit()
    assert len(kafka.values(partition)) == 101


def test_compressing_ends_between_commits_a_minute_after_the_last_need():
    compression = Compression({"t": LIMIT})
    assert compression.changes_for("t", [NEAR_REPEATS], 100, first_write=True)
    assert compression.settings["compression.codec"] == "gzip"
    assert not compression.changes_for("t", numbered(1), 150, first_write=True)
    assert not compression.changes_for("t", numbered(1), 170, first_write=False)
    assert compression.changes_for("t", numbered(1), 170, first_write=True)
    assert compression.settings == {}
