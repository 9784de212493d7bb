"""A job with every kind of node that release 112796d has, and nothing that it lacks."""

from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

from streamproc import (
    Backoff,
    Breaker,
    Files,
    ItemRetry,
    Lineage,
    RateLimit,
    Topology,
    Transient,
    Tumbling,
)


@dataclass
class Sale:
    n: int
    shop: str
    at: int
    cents: int


@dataclass
class Total:
    sales: int = 0
    amount: Decimal = Decimal(0)


def parse(row: Sale) -> Sale:
    return row


def charge(row: Sale, ctx):
    if row.n % 10 == 3 and not ctx.is_manual_retry:
        raise ValueError("declined")
    if row.n % 10 == 8 and not Path(f"free-{row.n}").exists():
        Path(f"tried-{row.n}-{ctx.idempotency_key}").touch()
        raise Transient("busy")
    return {"n": row.n, "id": ctx.idempotency_key}


def add(total: Total, row: Sale) -> Total:
    return Total(total.sales + 1, total.amount + Decimal(row.cents) / 100)


def rank(row: Sale, ctx):
    ctx.state["seen"] = ctx.state.get("seen", 0) + 1
    return [row.n, ctx.state["seen"]]


def build(params):
    name = params["name"]
    timing = {"event_time": lambda row: int(row["at"]), "max_out_of_orderness": 0, "idle_timeout": 3600}
    app = Topology(name, lineage=Lineage(sample_every=1))
    rows = app.source("rows", Files("sales-*.csv", every=0.1, key="shop"), **timing)
    sales = rows.transform("parse", parse, partitions=2)
    sales.errors().to_topic(f"{name}-rejects")
    sales.transform(
        "charge",
        charge,
        order="none",
        item_retry=ItemRetry(max_retries=100_000, backoff=Backoff.constant(0.3)),
        breaker=Breaker(name, consecutive_failures=100_000),
        rate_limit=RateLimit(name, calls=200),
        on_item_failure="dead_letter",
    ).to_jsonl("charges", "charges.jsonl")
    sales.aggregate("total", window=Tumbling(100), initial=Total, fold=add).to_topic(f"{name}-totals")
    sales.transform("rank", rank, state=True).to_topic(f"{name}-ranks")
    sales.lookup("place", app.table(f"{name}-towns")).to_topic(f"{name}-places")
    refunds = app.topic(f"{name}-refunds", start=datetime.fromtimestamp(int(params["start"]), UTC), **timing)
    sales.join("match", refunds, window=Tumbling(100), how="left").to_topic(f"{name}-matches")
    return app
