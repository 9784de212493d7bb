"""Enriches orders from a flaky HTTP service, and stores them in a database in batches.

    python topologies/orders.py | streamproc produce topologies/orders.py orders.raw --key customer_id
    streamproc run topologies/orders.py --until-done
    streamproc dlq list topologies/orders.py --node enrich --group-by error

Run as a program, this file prints 1,000 orders. Thirty of them name a customer that does not exist.

Parameters:
    name       the topology's name (orders); it reads the topic <name>.raw
    out        the folder for orders.sqlite (out/<name>)
    flakiness  the share of requests that the service fails (0.1)
"""

import json
import sqlite3
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import aiohttp
from orders_service import customer_service

from streamproc import Backoff, Context, ItemRetry, NodeRestart, Topology, batch


@dataclass
class Order:
    id: int
    customer_id: int
    cents: int


@dataclass
class Enriched:
    order: Order
    country: str


def build(params: Mapping[str, str]) -> Topology:
    app = Topology(params.get("name", "orders"), chain=True, on_item_failure="dead_letter")
    out = Path(params.get("out", f"out/{app.name}"))

    @asynccontextmanager
    async def open_crm() -> AsyncIterator[aiohttp.ClientSession]:
        with customer_service(float(params.get("flakiness", 0.1))) as address:
            async with aiohttp.ClientSession(address, raise_for_status=True) as session:
                yield session

    @contextmanager
    def open_database() -> Iterator[sqlite3.Connection]:
        out.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(out / "orders.sqlite", timeout=30)) as connection:
            connection.execute("CREATE TABLE IF NOT EXISTS orders (item PRIMARY KEY, id, country, cents)")
            yield connection

    crm, database = app.resource(open_crm), app.resource(open_database)

    async def enrich(order: Order, ctx: Context) -> Enriched:
        # A 503 is transient, and is retried. A 404 is permanent, and becomes a dead letter at once.
        async with ctx[crm].get(f"/customers/{order.customer_id}") as response:
            return Enriched(order, (await response.json())["country"])

    def store(orders: list[Enriched], ctx: Context) -> None:
        # A step may run again after a crash. The key makes the second time change nothing.
        rows = [
            (item.idempotency_key, each.order.id, each.country, each.order.cents)
            for each, item in zip(orders, ctx.members, strict=True)
        ]
        with ctx[database] as connection:
            connection.executemany("INSERT OR IGNORE INTO orders VALUES (?, ?, ?, ?)", rows)

    enriched = app.topic(f"{app.name}.raw").transform(
        "enrich",
        enrich,
        resources=[crm],
        concurrency=50,
        timeout=5,
        item_retry=ItemRetry(max_retries=10, backoff=Backoff.exponential(0.05, max_delay=2)),
    )
    enriched.deliver(
        "store",
        batch(store, max_size=200, max_wait=0.1),
        resources=[database],
        node_restart=NodeRestart(max_restarts=3),
    )
    return app


if __name__ == "__main__":
    for number in range(1000):
        print(json.dumps({"id": number, "customer_id": number % 100, "cents": 100 + number}))
