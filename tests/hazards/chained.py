"""A concurrent head, three nodes that can run in its task, and a window behind them."""

import asyncio
import json
import time
from pathlib import Path

from streamproc import Context, ItemError, Topology, Tumbling


def note(node, item, ctx):
    with Path("calls.jsonl").open("a") as calls:
        calls.write(json.dumps({"node": node, "id": item["id"], "key": ctx.idempotency_key}) + "\n")


async def fetch(item, ctx: Context):
    await asyncio.sleep(0.001 * (item["id"] % 5))
    note("fetch", item, ctx)
    return item


def split(item):
    yield item | {"id": 2 * item["id"]}
    yield item | {"id": 2 * item["id"] + 1, "bad": False}


def check(item, ctx: Context):
    note("check", item, ctx)
    if item["bad"] and not ctx.is_manual_retry:
        raise ItemError("an operator has to retry this")
    return item


def store(item, ctx: Context):
    note("store", item, ctx)
    time.sleep(float(ctx.params.get("store_seconds", 0)))
    return item


def build(params):
    name = params["name"]
    app = Topology(name, chain=params["chain"] == "on", on_item_failure="dead_letter")
    stored = (
        app.topic(f"{name}-in", event_time=lambda item: item["time"], max_out_of_orderness=0)
        .transform("fetch", fetch, concurrency=8)
        .transform("split", split)
        .transform("check", check)
        .transform("store", store)
    )
    stored.to_topic(f"{name}-out")
    if params.get("window"):
        stored.aggregate(
            "count", key=lambda _: "all", window=Tumbling(50), initial=int, fold=lambda count, _: count + 1
        ).to_topic(f"{name}-counts")
    return app
