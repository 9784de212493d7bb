"""A topology with every kind of state. `nodes` picks some, as each costs a test time."""

from dataclasses import dataclass, field
from decimal import Decimal

from streamproc import Session, Sliding, State, Topology, Tumbling, Within


@dataclass
class Total:
    count: int = 0
    amount: Decimal = Decimal(0)
    seen: set[int] = field(default_factory=set)


def add(total, event):
    return Total(total.count + 1, total.amount + Decimal(event["n"]) / 100, total.seen | {event["n"]})


def count(total, event):
    return total + 1


def watch(event, ctx):
    ctx.state["sum"] = ctx.state.get("sum", 0) + event["n"]
    ctx.state["last"] = (event["n"], Decimal("1.50"))
    ctx.timers["quiet"] = event["t"] + 30
    ctx.clock_timers["far"] = 4_000_000_000
    return {"n": event["n"], "sum": ctx.state["sum"]}


def alert(timer, ctx):
    return {timer.name: timer.at, "sum": ctx.state.get("sum")}


def balance(event, ctx):
    ctx.state["sum"] = ctx.state.get("sum", 0) + event["n"]
    return ctx.state["sum"]


def build(params):
    name = params["name"]
    app = Topology(name)
    left, right = (
        app.topic(f"{name}-{side}", event_time=lambda event: event["t"], max_out_of_orderness=5)
        for side in ("in", "other")
    )
    counting = {"initial": int, "fold": count}
    nodes = {
        "balance": lambda n: left.transform(n, balance, state=True),
        "brief": lambda n: left.transform(n, balance, state=State(ttl=3600)),
        "second": lambda n: left.transform(
            n, balance, state=State(version=2, migrate=lambda old, version: {"sum": old["old"]})
        ),
        "third": lambda n: left.transform(n, balance, state=State(version=3)),
        "timed": lambda n: left.transform(n, watch, state=State(on_timer=alert), order="event_time"),
        "total": lambda n: left.aggregate(
            n, window=Sliding(20, 10), initial=Total, fold=add, result=lambda t: [t.amount, sorted(t.seen)]
        ),
        "pair": lambda n: left.aggregate(
            n, window=Tumbling(100), key=lambda e: {"z": e["k"], "a": 1.0}, key_codec="json", **counting
        ),
        "visit": lambda n: left.aggregate(n, window=Session(4), merge=int.__add__, **counting),
        "ever": lambda n: left.aggregate(n, window=None, emit="updates", ttl=500, **counting),
        "slow": lambda n: left.aggregate(n, window=Tumbling(100), emit=3600, **counting),
        "fixed": lambda n: left.join(n, right, window=Sliding(20, 10), how="outer"),
        "near": lambda n: left.join(n, right, window=Within(2, 12), how="left"),
        "always": lambda n: left.join(n, right, window=None),
        "lately": lambda n: left.join(n, right, window=None, ttl=15.5),
        "after": lambda n: left.join(n, right, window=Within(-1, 9), how="outer"),
        "rows": lambda n: left.join_table(n, right),
        "linked": lambda n: left.join_table(n, right, foreign_key=lambda event: event["to"]),
        "plain": lambda n: left.transform(n, lambda event: event),
    }
    for node in params["nodes"].split(","):
        nodes[node](node).to_topic(f"{name}-{node}")
    return app
