"""Reads a changelog into RocksDB, and does nothing else. Arguments: brokers, topic, folder."""

import struct
import sys
from itertools import accumulate, pairwise

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition
from rocksdict import Options, Rdict, WriteBatch, WriteOptions

HEAD = struct.Struct("<4sBQQI")


def main(brokers: str, topic: str, folder: str) -> None:
    settings = {"group.id": "bare", "enable.partition.eof": True, "fetch.queue.backoff.ms": 10}
    consumer = Consumer({"bootstrap.servers": brokers, "fetch.wait.max.ms": 10, **settings})
    left: set[int | None] = set(consumer.list_topics(topic, timeout=10).topics[topic].partitions)
    consumer.assign([TopicPartition(topic, number or 0, OFFSET_BEGINNING) for number in left])
    database, unlogged = Rdict(folder, Options(raw_mode=True)), WriteOptions()
    unlogged.disable_wal = True  # type: ignore[method-assign, assignment]
    while left:
        for message in consumer.consume(16, 0.005):
            if message.error():
                left.discard(message.partition())
                continue
            record, batch = message.value() or b"", WriteBatch(raw_mode=True)
            count = HEAD.unpack_from(record)[-1]
            lengths = struct.unpack_from(f"<{2 * count}I", record, HEAD.size)
            parts = [record[a:b] for a, b in pairwise(accumulate(lengths, initial=HEAD.size + 8 * count))]
            for key, value in zip(parts[:count], parts[count:], strict=True):
                if value:
                    batch.put(key, value)
                else:
                    batch.delete(key)
            database.write(batch, unlogged)
    database.close()
    consumer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
