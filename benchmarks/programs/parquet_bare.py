"""Orders into Parquet files as a bare loop with pyarrow. Its one argument is JSON.

It spares itself what it can: it checks no value, keeps nothing safe before the end, and handles no error.
"""

import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.parquet as pq
from confluent_kafka import Consumer

ROW_GROUP_ROWS = 100_000
SCHEMA = pa.schema(
    {
        "id": pa.int64(),
        "customer": pa.string(),
        "country": pa.string(),
        "cents": pa.int64(),
        "paid": pa.bool_(),
        "note": pa.string(),
    }
)


def main(job: dict[str, Any]) -> None:
    settings = {"auto.offset.reset": "earliest", "enable.partition.eof": False}
    consumer: Any = Consumer(job["consumer"] | settings)
    consumer.subscribe([job["source"]])
    left, size, loads = job["records"], job["window_ms"], orjson.loads
    held: defaultdict[int, list[Any]] = defaultdict(list)
    writers: dict[int, Any] = {}

    def write(window: int) -> None:
        if window not in writers:
            folder = Path(job["target"], time.strftime("date=%F/hour=%H", time.gmtime(window * size // 1000)))
            folder.mkdir(parents=True, exist_ok=True)
            writers[window] = pq.ParquetWriter(folder / f"{window}.parquet", SCHEMA, compression="zstd")
        writers[window].write_table(pa.Table.from_batches(held.pop(window)))

    while left:
        messages = consumer.consume(min(2000, left), 0.01)
        left -= len(messages)
        rows = defaultdict(list)
        for message in messages:
            rows[message.timestamp()[1] // size].append(loads(message.value()))
        for window, each in rows.items():
            held[window].append(pa.RecordBatch.from_pylist(each, SCHEMA))
            if sum(map(len, held[window])) >= ROW_GROUP_ROWS:
                write(window)
    for window in list(held):
        write(window)
    for writer in writers.values():
        writer.close()
    consumer.commit(offsets=consumer.position(consumer.assignment()), asynchronous=False)
    consumer.close()


if __name__ == "__main__":
    main(orjson.loads(sys.argv[1]))
