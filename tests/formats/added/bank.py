"""The topologies and the input behind the fixtures of the formats that release 112796d did not have."""

import json
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from streamproc import ItemError, Postgres, State, Topology, Tumbling, Within
from streamproc.broker.interface import TopicSpec
from streamproc.broker.settings import Connection, open_broker

FAR = 9_000_000_000  # A time that the clock will not reach.
EXPORTED = ("watch", "balance", "running", "near", "recent", "ever", "named")
EXPORTED += ("served-subscribe", "served-match", "served")
TABLE = "CREATE TABLE entries (n integer, at integer, cents integer)"


@dataclass
class Entry:
    n: int
    at: int
    cents: int


@dataclass
class Account:
    cents: int = 0


def entry(key, n, at, cents):
    return key, at, {"n": n, "at": at, "cents": cents}


# By topic: each record's key, timestamp and value. The watermark stays 20 behind, so at first at 30.
EARLIER = {
    "entries": [
        entry("ann", 1, 10, 100),
        entry("bob", 2, 20, -5),
        entry("bob", 3, 50, 30),
        entry("ann", 4, 40, 7),
    ],
    "receipts": [("ann", 45, {"n": 11, "at": 45})],
    "owners": [("ann", 1, {"branch": "x"}), ("bob", 1, {"branch": "x"})],
    "names": [("ann", 1, "Ann")],
    "branches": [("x", 1, "Oslo")],
}
LATER = {
    "entries": [entry("ann", 5, 35, 1), entry("bob", 6, 200, 2)],
    "receipts": [("bob", 55, {"n": 12, "at": 55})],
    "owners": [("ann", 2, {"branch": "y"})],
    "branches": [("x", 2, "Bergen")],
}


def send(records):
    with closing(open_broker(Connection.resolve(None, None, Path(".streamproc")))) as broker:
        broker.create_topics([TopicSpec(topic, 1, None, {}) for topic in records])
        with closing(broker.producer(None)) as producer:
            for topic, each in records.items():
                rows = [
                    (json.dumps(value).encode(), key.encode(), at * 1000, None) for key, at, value in each
                ]
                producer.write(topic, rows)
            producer.commit()


def book(row: Entry, ctx):
    if row.cents < 0 and not ctx.is_manual_retry:
        raise ItemError("a negative amount")
    return [row.n, ctx.idempotency_key]


def watch(row: Entry, ctx):
    ctx.state["seen"] = [*ctx.state.get("seen", []), row.n]
    ctx.timers["silent"] = row.at + 100
    ctx.clock_timers["audit"] = FAR


def alert(timer, ctx):
    return [ctx.key, timer.at, ctx.state["seen"]]


def deposit(row: Entry, ctx):
    account = ctx.state.setdefault("account", Account())
    account.cents += row.cents
    return [row.n, account.cents]


def never(old, version):
    raise AssertionError(f"state of version 2 was taken for version {version}")


def add(total, row):
    return total + row["cents"]


def bank():
    app = Topology("bank", chain=True)
    timing = {"max_out_of_orderness": 20, "idle_timeout": FAR}
    entries, receipts = app.topic("entries", **timing), app.topic("receipts", **timing)

    valid = entries.transform("head", lambda row: row)
    valid.transform("stage", book, on_item_failure="dead_letter").to_topic("staged")
    entries.transform("book", book, on_item_failure="hold").to_topic("booked")

    timers = State(on_timer=alert, ttl=1000, ttl_time="event")
    entries.transform("watch", watch, state=timers, order="event_time").to_topic("alerts")
    versioned = State(types=[Account], version=2, migrate=never)
    entries.transform("balance", deposit, state=versioned).to_topic("balances")
    entries.aggregate("running", window=None, initial=int, fold=add, emit="updates", ttl=1000).to_topic(
        "sums"
    )

    entries.join("near", receipts, window=Within(0, 10), how="left").to_topic("near")
    entries.join("recent", receipts, window=None, ttl=30).to_topic("recent")
    entries.join("ever", receipts, window=None).to_topic("ever")
    owners = app.topic("owners")
    owners.join_table("named", app.topic("names")).to_topic("named")
    owners.join_table("served", app.topic("branches"), foreign_key=lambda row: row["branch"]).to_topic(
        "served"
    )

    entries.to_parquet("lake", "lake", window=Tumbling(3600), schema=Entry)
    return app


def backfill():
    app = Topology("backfill")
    start, end = (datetime.fromtimestamp(at, UTC) for at in (20, 45))
    app.topic("entries", start=start, end=end).transform("copy", lambda row: row["n"]).to_topic("copied")
    return app


def broken():
    app = Topology("broken")
    app.topic("entries").deliver("book", book)
    return app


def archive(dsn):
    app = Topology("archive")
    app.topic("entries").to_sink("store", Postgres(dsn, "entries"))
    return app
