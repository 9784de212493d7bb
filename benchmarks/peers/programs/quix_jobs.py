# mypy: ignore-errors
"""W1, W3, W4 and upserts in Quix Streams. Its JSON codec is orjson."""

import json
import sys

from quixstreams import Application
from quixstreams.dataframe.windows import Count
from w4_logic import enrich, error_row, is_large, price, screen, validate

job = json.loads(sys.argv[1])
app = Application(
    broker_address=job["brokers"],
    consumer_group=job["name"],
    auto_offset_reset="earliest",
    processing_guarantee="exactly-once",
    consumer_extra_config={"fetch.queue.backoff.ms": 10, "enable.metrics.push": False},
    producer_extra_config={"linger.ms": 50, "enable.metrics.push": False},
    state_dir=job["folder"],
    loglevel="WARNING",
)
orders = app.dataframe(app.topic(job["source"]))


def add_cent(order):
    order["cents"] += 1


def process_order(order):
    """One step with one way out, because Quix Streams copies a value for each branch."""
    try:
        kept = screen(enrich(price(validate(order))))
    except ValueError as error:
        return [error_row(order, error) if job["failures"] == "error_row" else order | {"error": repr(error)}]
    return [] if kept is None else [kept]


def error_as_header(order, key, timestamp, headers):
    return [("error", order.pop("error"))] if "error" in order else headers


def topic_of(order, key, timestamp, headers):
    return failed if "total" not in order else large if is_large(order) else small


if job["job"] == "w4":
    large, small, failed = (app.topic(f"{job['target']}-{end}") for end in ("large", "small", "failed"))
    orders.apply(process_order, expand=True).set_headers(error_as_header).to_topic(topic_of)
    outputs = job["results"]
elif job["job"] == "postgres":
    from quixstreams.sinks.community.postgresql import PostgreSQLSink

    place = "127.0.0.1", job["port"], "postgres", "postgres", "", "orders"
    keyed = {"primary_key_columns": "id", "upsert_on_primary_key": True}
    orders.sink(PostgreSQLSink(*place, schema_auto_update=False, **keyed))
    outputs = job["records"]
elif job["job"] == "w1":
    orders.update(add_cent).to_topic(app.topic(job["target"]))
    outputs = job["records"]
else:
    counts = orders.tumbling_window(job["window_ms"]).agg(value=Count()).final("partition")
    counts.to_topic(app.topic(job["target"]))
    outputs = job["results"]
app.run(count=outputs, collect=False)
