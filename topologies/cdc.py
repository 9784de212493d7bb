"""Keeps a PostgreSQL table of orders with their customers, from Debezium's change events for both.

    export PGHOST=localhost PGUSER=postgres
    python topologies/cdc.py table | psql
    python topologies/cdc.py customers | streamproc produce topologies/cdc.py shop.customers --key id
    python topologies/cdc.py orders | streamproc produce topologies/cdc.py shop.orders --key id
    streamproc run topologies/cdc.py --until-done
    streamproc dlq list topologies/cdc.py --node store

Run as a program, this file prints the table's definition, or events as Debezium writes them without schemas,
with the key beside each. The table refuses order 13, whose total is negative.

Parameters:
    name  the topology's name (shop); it reads the topics <name>.orders and <name>.customers
    dsn   the database; by default libpq's variables say which, and PGPASSWORD is the place for a password
"""

import json
import sys
from base64 import b64encode
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any, Final

from streamproc import Joined, Postgres, Topology, debezium

TABLE: Final = """
CREATE TABLE order_view (
    id bigint PRIMARY KEY,
    total numeric(12, 2) NOT NULL CHECK (total >= 0),
    placed timestamp NOT NULL,
    customer text,
    email text
)"""


@dataclass
class Order:
    id: int
    customer_id: int
    total: Decimal
    placed: datetime


@dataclass
class Customer:
    name: str
    email: str | None


@dataclass
class OrderView:
    id: int
    total: Decimal
    placed: datetime
    customer: str | None
    email: str | None


def flatten(pair: Joined[Order, Customer | None]) -> OrderView:
    order, customer = pair.left, pair.right
    name, email = (customer.name, customer.email) if customer else (None, None)
    return OrderView(order.id, order.total, order.placed, name, email)


def build(params: Mapping[str, str]) -> Topology:
    app = Topology(params.get("name", "shop"), chain=True, on_item_failure="dead_letter")
    # Events that carry their schemas need no types.
    order_types = {"total": "Decimal(2)", "placed": "MicroTimestamp"}
    orders = app.topic(f"{app.name}.orders").transform("orders", debezium(types=order_types))
    customers = app.topic(f"{app.name}.customers").transform("customers", debezium())
    joined = orders.join_table("view", customers, foreign_key=lambda order: order["customer_id"], how="left")
    table = Postgres(params.get("dsn", ""), "order_view", key="id")
    joined.transform("flatten", flatten).to_sink("store", table, on_item_failure="hold")
    return app


def sample_events(table: str) -> Iterator[dict[str, Any]]:
    """A snapshot of 10 customers or 100 orders. Then customer 1 is renamed, and order 100 is deleted."""
    if table == "customers":
        for id in range(1, 11):
            yield {"id": id, "op": "r", "after": {"id": id, "name": f"Customer {id}", "email": None}}
        yield {"id": 1, "op": "u", "after": {"id": 1, "name": "Ann", "email": "ann@example.org"}}
        return
    for id in range(1, 101):
        total = b64encode((-1 if id == 13 else id * 101).to_bytes(2, signed=True)).decode()
        order = {"id": id, "customer_id": id % 10 + 1, "total": total, "placed": 1_700_000_000_000_000 + id}
        yield {"id": id, "op": "r", "after": order}
    yield {"id": 100, "op": "d", "before": {"id": 100}, "after": None}


if __name__ == "__main__":
    if sys.argv[1:] not in (["table"], ["customers"], ["orders"]):
        sys.exit("usage: python cdc.py table | customers | orders")
    print(TABLE if sys.argv[1] == "table" else "\n".join(map(json.dumps, sample_events(sys.argv[1]))))
