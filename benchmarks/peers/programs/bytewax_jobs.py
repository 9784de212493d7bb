# mypy: ignore-errors
"""W1, W3 and W4 in Bytewax, with recovery on, because without it a restart begins from nothing."""

import json
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import bytewax.operators as op
import orjson
from bytewax.connectors.kafka import KafkaSink, KafkaSinkMessage, KafkaSource
from bytewax.dataflow import Dataflow
from bytewax.operators.windowing import EventClock, TumblingWindower, fold_window
from bytewax.recovery import RecoveryConfig, init_db_dir
from bytewax.run import cli_main
from w4_logic import enrich, is_large, price, screen, validate

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def add_cents(messages):
    changed = []
    for message in messages:
        order = orjson.loads(message.value)
        order["cents"] += 1
        changed.append(KafkaSinkMessage(message.key, orjson.dumps(order)))
    return changed


def process_orders(messages):
    large, small, failed = (f"{job['target']}-{end}" for end in ("large", "small", "failed"))
    results = []
    for message in messages:
        try:
            order = screen(enrich(price(validate(orjson.loads(message.value)))))
        except ValueError as error:
            results.append(KafkaSinkMessage(message.key, message.value, failed, [("error", repr(error))]))
        else:
            if order is not None:
                topic = large if is_large(order) else small
                results.append(KafkaSinkMessage(message.key, orjson.dumps(order), topic))
    return results


def decode(messages):
    return [(each.key.decode(), (each.timestamp[1], orjson.loads(each.value))) for each in messages]


def encode(results):
    return [
        KafkaSinkMessage(key.encode(), orjson.dumps({"start": window * job["window_ms"], "value": count}))
        for key, (window, count) in results
    ]


def counts(messages):
    # A backlog's time is in its records alone, so the system's clock stands still and sets no timers.
    clock = EventClock(
        lambda item: datetime.fromtimestamp(item[0] / 1000, UTC),
        wait_for_system_duration=timedelta(0),
        now_getter=lambda: EPOCH,
        to_system_utc=lambda _: None,
    )
    windows = TumblingWindower(timedelta(milliseconds=job["window_ms"]), align_to=EPOCH)
    keyed = op.flat_map_batch("decode", messages, decode)
    counted = fold_window("count", keyed, clock, windows, int, lambda n, _: n + 1, int.__add__, ordered=False)
    return op.flat_map_batch("encode", counted.down, encode)


job = json.loads(sys.argv[1])
quiet = {"enable.metrics.push": "false"}
source = KafkaSource(
    [job["brokers"]],
    [job["source"]],
    tail=False,
    batch_size=5000,
    add_config=quiet | {"fetch.queue.backoff.ms": "10", "fetch.wait.max.ms": "100"},
)
flow = Dataflow("bench")
read = op.input("read", flow, source)
if job["job"] == "w3":
    results = counts(read)
else:
    results = op.flat_map_batch("process", read, add_cents if job["job"] == "w1" else process_orders)
op.output("write", results, KafkaSink([job["brokers"]], job["target"], add_config=quiet))

folder = Path(job["folder"])
folder.mkdir()
init_db_dir(folder, 1)
cli_main(flow, epoch_interval=timedelta(seconds=10), recovery_config=RecoveryConfig(folder))
