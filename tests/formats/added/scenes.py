"""Small topologies, each of which is stopped at a moment that `bank` does not show."""

from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

from streamproc import Files, ItemError, Lineage, State, Topology, Tumbling, Within

FAR = 9_000_000_000  # Seconds that the clock will not reach.
HERE = "/proc/self/cwd"  # A source knows a file by its absolute path, and this one is the same in any folder.


@dataclass
class Reading:
    n: int


@dataclass
class Dated:
    n: int
    day: date | None = None


class Span(NamedTuple):
    low: int
    high: int


def refuse(mended):
    if not mended:
        raise ItemError("not yet")


def add(total, row):
    return total + row["n"]


def updates():
    app = Topology("updates")
    rows = app.topic("rows", max_out_of_orderness=0, idle_timeout=FAR)
    for name, window in {"ever": None, "hourly": Tumbling(3600)}.items():
        rows.aggregate(name, window=window, initial=int, fold=add, emit=FAR).to_topic(name)
    return app


def spelling():
    app = Topology("spelling", key_codec="json")
    app.topic("rows", key_codec="text").aggregate(
        "sum", key=lambda row: row["shop"], window=Tumbling(3600), initial=int, fold=add
    ).to_topic("sums")
    return app


def fan_out(mended=True, name="fan_out"):
    def branch(row):
        refuse(mended or row["branch"] != "bad")
        return row["branch"]

    app = Topology(name, on_item_failure="dead_letter")
    app.topic("owners").join_table("served", app.topic("branches"), foreign_key=branch).to_topic("served")
    return app


def too_large():
    return fan_out(name="too_large")


def moved():
    def count(row, ctx):
        ctx.state["count"] = ctx.state.get("count", 0) + 1
        return [row["n"], ctx.state["count"], ctx.idempotency_key]

    app = Topology("moved")
    app.topic("rows").transform("count", count, state=True).to_topic("counts")
    return app


def due(mended=True):
    def arm(row, ctx):
        ctx.timers["ring"] = 15

    def ring(timer, ctx):
        refuse(mended)
        return [ctx.key, timer.name, timer.at, ctx.idempotency_key]

    def result(total):
        refuse(mended)
        return total

    app = Topology("due", on_item_failure="dead_letter")
    rows = app.topic("rows")
    rows.transform("arm", arm, state=State(on_timer=ring)).to_topic("rings")
    rows.aggregate("sum", window=Tumbling(60), initial=int, fold=add, result=result).to_topic("sums")
    return app


def checked(name, mended=True, node="check", **options):
    def check(row, ctx):
        refuse(mended or row["n"] > 0)
        return [row["n"], ctx.idempotency_key]

    app = Topology(name)
    app.topic("rows").transform(node, check, **options).to_topic("checked")
    return app


def release(mended=True):
    return checked("release", mended, on_item_failure="hold")


def actions(mended=True):
    return checked("actions", mended, on_item_failure="dead_letter")


def recovered(mended=True):
    return checked("recovered", mended, on_item_failure="fail")


def renamed():
    return checked("renamed", node="verify", renamed_from="check")


def tuples(version=2):
    def keep(row, ctx):
        return ctx.state.setdefault("span", Span(1, row["n"]) if version == 1 else {})

    state = State(types=[Span]) if version == 1 else State(version=2, migrate=lambda old, _: old)
    app = Topology("tuples")
    app.topic("rows").transform("keep", keep, state=state).to_topic("kept")
    return app


def partners():
    app = Topology("partners", lineage=Lineage(sample_every=1))
    app.topic("rows").join("near", app.topic("receipts"), window=Within(0, 10)).to_topic("near")
    return app


def files():
    def read(row: Dated):
        return row.n

    app = Topology("files", on_item_failure="dead_letter")
    for kind in ("csv", "parquet"):
        rows = app.source(kind, Files(f"{HERE}/rows.{kind}"))
        rows.transform(f"read-{kind}", read).to_topic(kind)
    return app


def lake():
    app = Topology("lake")
    app.topic("rows").to_parquet("lake", "lake", window=Tumbling(60), schema=Reading)
    return app
