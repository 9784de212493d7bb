"""W4 as a bare exactly-once loop. Its one argument is the job, as JSON.

It is told how many records there are, and of a failure it keeps the error's text alone.
"""

import sys
import time
from typing import Any

import orjson
from confluent_kafka import Consumer, Producer
from w4_logic import enrich, error_row, is_large, price, screen, validate

COMMIT_SECONDS = 0.1
READING = {"auto.offset.reset": "earliest", "enable.auto.commit": False, "fetch.queue.backoff.ms": 10}
WRITING = {"linger.ms": 10, "queue.buffering.max.messages": 0}  # No limit, as it handles no full queue.


def main(job: dict[str, Any]) -> None:
    place = {"bootstrap.servers": job["brokers"]}
    consumer: Any = Consumer(place | READING | {"group.id": job["name"]})
    producer: Any = Producer(place | WRITING | {"transactional.id": job["name"]})
    large, small, failed = topics = [f"{job['target']}-{end}" for end in ("large", "small", "failed")]
    for topic in topics:
        producer.list_topics(topic)  # Or its first write would wait for a timer.
    producer.init_transactions()
    consumer.subscribe([job["source"]])
    produce, loads, dumps = producer.produce, orjson.loads, orjson.dumps
    left, as_rows = job["records"], job["failures"] == "error_row"
    while left:
        producer.begin_transaction()
        due = time.monotonic() + COMMIT_SECONDS
        before = left
        while left and (left == before or time.monotonic() < due):
            messages = consumer.consume(2000, 0.01)
            left -= len(messages)
            for message in messages:
                order = loads(message.value())
                try:
                    kept = screen(enrich(price(validate(order))))
                except ValueError as error:
                    if as_rows:
                        produce(failed, dumps(error_row(order, error)), message.key())
                    else:
                        produce(failed, message.value(), message.key(), headers=[("error", repr(error))])
                else:
                    if kept is not None:
                        produce(large if is_large(kept) else small, dumps(kept), message.key())
        offsets = consumer.position(consumer.assignment())
        producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata())
        producer.commit_transaction()
    consumer.close()


if __name__ == "__main__":
    main(orjson.loads(sys.argv[1]))
