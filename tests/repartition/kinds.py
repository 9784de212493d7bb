"""A node of each kind that has state. Each writes to a topic of its own name."""

from dataclasses import dataclass

from streamproc import Context, Lineage, Session, Sliding, State, Timer, Topology, Tumbling, Within


@dataclass
class Event:
    n: int
    user: str
    at: int


def collect(seen: list, event: Event) -> list:
    return [*seen, event.n]


def remember(event: Event, ctx: Context) -> list:
    ctx.state["seen"] = seen = collect(ctx.state.get("seen", []), event)
    return seen


def watch(event: Event, ctx: Context) -> list:
    ctx.timers["silent"] = ctx.event_time + 15
    ctx.clock_timers["never"] = 2**33
    return remember(event, ctx)


def alert(timer: Timer, ctx: Context) -> list:
    return [timer.at, ctx.state.pop("seen")]


def build(params):
    name = params["name"]
    app = Topology(name, lineage=Lineage(sample_every=2, capture_ancestry_mapping=True))
    events = app.topic(f"{name}-events", event_time=lambda event: event.at, max_out_of_orderness=20)
    visits = app.topic(f"{name}-visits", event_time=lambda visit: visit["at"], max_out_of_orderness=20)
    plain = app.topic(f"{name}-plain", event_time=lambda event: event["at"], max_out_of_orderness=20)
    folding = {"initial": list, "fold": collect}
    sliding = events.aggregate("sliding", window=Sliding(40, 20), **folding)
    streams = {
        "steps": events.transform("steps", remember, state=State(ttl=10**9)),
        "ordered": events.transform("ordered", watch, state=State(on_timer=alert), order="event_time"),
        "sliding": sliding.transform("shown", lambda result: [result["start"], result["value"]], chain=True),
        "behind": sliding.aggregate("behind", window=Tumbling(80), initial=int, fold=lambda n, _: n + 1),
        "sessions": events.aggregate("sessions", window=Session(12), merge=list.__add__, **folding),
        "running": events.aggregate("running", window=None, emit="updates", ttl=10**6, **folding),
        "waiting": events.aggregate("waiting", window=None, emit=10**6, **folding),
        "own_time": events.aggregate("own_time", window=Tumbling(30), max_out_of_orderness=25, **folding),
        "respelled": events.aggregate(
            "respelled", window=Tumbling(50), key=lambda event: float(event.n % 5), result=sorted, **folding
        ),
        "windows": plain.join("windows", visits, window=Tumbling(50), how="outer"),
        "near": plain.join("near", visits, window=Within(10, 25), how="outer"),
        "ever": plain.join("ever", visits, window=None),
        "rows": plain.join_table("rows", visits, how="left"),
        "foreign": plain.join_table("foreign", visits, foreign_key=lambda event: f"u{event['n'] % 7}"),
    }
    for output, stream in streams.items():
        stream.to_topic(f"{name}-{output}")
    return app
