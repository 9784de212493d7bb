"""The topology of the hazard tests. Each item says what its call does, and calls are noted in a file.

An item is {"id": n} and any of: "sleep" (seconds), "wait_for" (a file), "flaky" (failed attempts),
"down_until" (a file), "bad" (the length of the error's message), "die", "copies" and "output".
"""

import asyncio
import ctypes
import json
import os
import resource
import time
from contextlib import closing
from datetime import datetime
from pathlib import Path

from streamproc import Backoff, ItemRetry, NodeRestart, Record, Topology, Transient

OUTPUTS = {
    "too large": lambda: "x" * 2_000_000,
    "large header": lambda: Record(1, headers={"h": b"x" * 2_000_000}),
    "object": object,
    "surrogate": lambda: "\ud800",
    "huge number": lambda: 10**5000,  # More digits than Python reads.
    "bad key": lambda: Record(1, key=object()),
}


def note(event, item, ctx):
    with open("calls.jsonl", "a") as calls:
        call = {"event": event, "id": item["id"], "key": ctx.key, "attempt": ctx.attempt, "pid": os.getpid()}
        calls.write(json.dumps(call | {"idempotency_key": ctx.idempotency_key}) + "\n")


def script(item, ctx):
    """Yields how long to sleep."""
    note("begin", item, ctx)
    try:
        while not Path(item.get("wait_for", ".")).exists():
            yield 0.02
        if "sleep" in item:
            yield item["sleep"]
        if ctx.attempt <= item.get("flaky", 0) or not Path(item.get("down_until", ".")).exists():
            raise Transient("try later")
        if "bad" in item:
            raise ValueError("e" * item["bad"])
        if item.get("die") == "exit":
            os._exit(70)
        if item.get("die") == "hang":  # With the GIL, so that no Python code runs any more.
            while not Path("stopping").exists():
                yield 0.02
            time.sleep(1)
            ctypes.PyDLL(None).sleep(600)
        if item.get("die") == "segfault":
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            ctypes.string_at(0)
    finally:
        note("end", item, ctx)


def plain(item, ctx):
    for seconds in script(item, ctx):
        time.sleep(seconds)
    return item


async def awaiting(item, ctx):
    with closing(script(item, ctx)) as delays:
        for seconds in delays:
            await asyncio.sleep(seconds)
    return item


def emit(item):
    if "copies" in item:
        return ({"id": item["id"], "copy": number} for number in range(item["copies"]))
    return OUTPUTS[item["output"]]() if "output" in item else {"id": item["id"]}


def build(params):
    name, start = params["name"], params.get("start", "earliest")
    app = Topology(name, guarantee=params.get("guarantee", "exactly_once"))
    stream = app.topic(f"{name}-in", start=start if start.isalpha() else datetime.fromisoformat(start))
    if "relay" in params:
        stream = stream.transform("relay", lambda item: item)
    stream.transform(
        "work",
        awaiting if params.get("step") == "async" else plain,
        emit,
        concurrency=int(params.get("concurrency", 1)),
        item_retry=ItemRetry(
            max_retries=100_000, backoff=Backoff.constant(float(params.get("backoff", 0.05)))
        ),
        node_restart=NodeRestart(max_replay_window=int(params.get("window", 10_000))),
        on_item_failure=params.get("on_item_failure", "dead_letter"),
    ).to_topic(f"{name}-out")
    return app
