"""The topology under test. An order's `fate` says how it has to end, and its `snag` where it is held."""

import asyncio
from collections.abc import Iterator, Mapping
from typing import Any

from streamproc import (
    Backoff,
    Breaker,
    Context,
    ItemError,
    ItemRetry,
    Postgres,
    State,
    Stream,
    Timer,
    Topology,
    Transient,
    Tumbling,
)

Order = dict[str, Any]

_LAKE_COLUMNS = {
    **dict.fromkeys(("id", "time", "cents", "weight"), int),
    **dict.fromkeys(("customer", "fate", "region", "snag"), str),
    "manual": bool,
}


def validate(order: Order) -> Order | None:
    if order["fate"] == "invalid":
        raise ItemError("not a real amount", field="cents")
    return None if order["fate"] == "void" else order


async def enrich(order: Order, ctx: Context) -> Order:
    if order["fate"] == "hopeless":
        raise ValueError("no retry will help")
    if order["fate"] == "stuck" and not ctx.is_manual_retry:
        raise LookupError("an operator has to retry this")
    reader, writer = await asyncio.open_connection("127.0.0.1", int(ctx.params["port"]))
    try:
        writer.write(f"{ctx.params['worker']} {order['id']} {order['fate']} {ctx.idempotency_key}\n".encode())
        if await reader.readline() != b"ok\n":
            raise Transient("the service gave no answer")
    finally:
        writer.close()
    return order | {"manual": ctx.is_manual_retry}


def book(order: Order, ctx: Context) -> Order:
    if order["fate"] == "flaky" and ctx.attempt == 1:
        raise Transient("later orders of this customer have to wait")
    return order


def split(order: Order) -> Iterator[Order]:
    yield order | {"part": 1}
    if order["fate"] == "flaky":
        raise ItemError("the first part must not come out either")
    yield order | {"part": 2}


async def post(order: Order, ctx: Context) -> Order:
    ctx.state["balance"] = ctx.state.get("balance", 0) + order["cents"]  # A failure has to undo this.
    await asyncio.sleep(0)
    if order["snag"].startswith("post") and not (order["snag"] == "post retry" and ctx.is_manual_retry):
        raise ItemError("later orders of this customer have to wait for an operator")
    if order["fate"] == "flaky" and ctx.attempt == 1:
        raise Transient("later orders of this customer have to wait")
    return order | {"balance": ctx.state["balance"]}


def watch(order: Order, ctx: Context) -> Order:
    ctx.state["last"] = order
    ctx.timers["quiet"] = (order["time"] + int(ctx.params["quiet_ms"])) / 1000
    return order | {"quiet": False}


def fall_quiet(timer: Timer, ctx: Context) -> Order:
    return {**ctx.state.pop("last"), "quiet": True}


def build(params: Mapping[str, str]) -> Topology:
    name, disorder = params["name"], int(params["disorder_ms"]) / 1000
    # Long enough that a fault always finds work uncommitted, and that two cores can carry the brokers.
    app = Topology(name, commit_interval=0.5)

    # Two chains: one on the fast path of "validate", and one behind the concurrent calls of "enrich".
    checked = app.topic(f"{name}-orders", max_out_of_orderness=disorder).transform("validate", validate)
    checked.errors().transform("explain", lambda row: row, chain=True).to_topic(f"{name}-rejected")
    valid = checked.route("admit", {"paying": lambda order: order["cents"] > 0}, chain=True)["paying"]

    enriched = valid.transform(
        "enrich",
        enrich,
        concurrency=20,
        item_retry=ItemRetry(max_retries=5, backoff=Backoff.exponential(0.05, max_delay=1)),
        breaker=Breaker(name, consecutive_failures=5, open_duration=0.5, when_open="pause", max_pause=None),
        on_item_failure="dead_letter",
    ).transform("book", book, item_retry=ItemRetry(backoff=Backoff.exponential(0.05)), chain=True)
    enriched.to_topic(f"{name}-enriched")
    enriched.transform("split", split, on_item_failure="skip", chain=True).to_topic(f"{name}-parts")
    enriched.to_jsonl("archive", params["file"])

    if "windows" in params["branches"]:
        _add_windows(app, valid, enriched, params)
    if "holds" in params["branches"]:
        _add_holds(valid, enriched, params)
    return app


def _add_windows(app: Topology, valid: Stream[Any], enriched: Stream[Any], params: Mapping[str, str]) -> None:
    name, window, disorder = params["name"], _window(params), int(params["disorder_ms"]) / 1000
    revenue = enriched.aggregate(
        "revenue",
        key=lambda order: order["region"],
        window=window,
        initial=lambda: [0, 0],
        fold=lambda total, order: [total[0] + 1, total[1] + order["cents"]],
    )
    revenue.to_topic(f"{name}-revenue")
    revenue.late().to_topic(f"{name}-late")

    valid.join(
        "paid",
        app.topic(f"{name}-payments", max_out_of_orderness=disorder),
        window=window,
        how="outer",
        key=lambda order: str(order["id"]),
        right_key=lambda payment: str(payment["order"]),
    ).to_topic(f"{name}-paid")


def _add_holds(valid: Stream[Any], enriched: Stream[Any], params: Mapping[str, str]) -> None:
    name, window = params["name"], _window(params)
    enriched.to_parquet("lake", params["lake"], window=window, schema=_LAKE_COLUMNS, on_item_failure="hold")

    valid.to_sink("ledger", Postgres(params["dsn"], "ledger"), on_item_failure="hold")
    valid.to_sink("latest", Postgres(params["dsn"], "latest", key="customer"), on_item_failure="hold")
    valid.transform(
        "post",
        post,
        state=True,
        concurrency=20,
        item_retry=ItemRetry(backoff=Backoff.exponential(0.05)),
        on_item_failure="hold",
    ).to_topic(f"{name}-posted")
    timeline = valid.transform("watch", watch, state=State(on_timer=fall_quiet), order="event_time")
    timeline.to_topic(f"{name}-timeline")


def _window(params: Mapping[str, str]) -> Tumbling:
    return Tumbling(int(params["window_ms"]) / 1000)
