"""One node in each of the shapes that hold most memory. `--param shape=` chooses."""

import time
from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any

from streamproc import Backoff, ItemRetry, Sliding, Topology, Tumbling, batch


def build(params: Mapping[str, str]) -> Topology:
    app, shape = Topology(params["name"]), params["shape"]
    source = app.topic(params["source"])
    up_at = time.monotonic() + float(params.get("outage", 0))
    retry = ItemRetry(max_retries=1000, backoff=Backoff.constant(3))

    def call(_: Any) -> int:
        if time.monotonic() < up_at:
            raise ConnectionError("the service is down")
        return 1

    def explode(rows: int) -> Iterator[dict[str, int]]:
        for number in range(rows) if rows else count():
            yield {"n": number}

    match shape:
        case "waiting":
            stream = source.transform("work", call, item_retry=retry)
        case "waiting_later":
            stream = source.transform("work", lambda value: value, call, item_retry=retry)
        case "generator":
            stream = source.transform("work", explode, on_item_failure="dead_letter")
        case "batch":
            stream = source.transform("work", explode, batch(lambda rows: rows, max_size=1000))
        case "keyed":
            stream = source.transform("work", explode, lambda row: row["n"], state=True)
        case "join":
            stream = source.join("work", app.topic(params["other"]), window=Tumbling(60))
        case _:
            window = Sliding(int(params["overlap"]), 1)
            stream = source.aggregate("work", window=window, initial=int, fold=lambda total, _: total + 1)
    stream.to_topic(params["target"])
    return app
