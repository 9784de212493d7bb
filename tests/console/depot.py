"""Thirty nodes. Orders pass two long chains to "send", and a window sums them. "scan" has its own input."""

import time
from pathlib import Path

from streamproc import Breaker, Topology, Tumbling

BREAKER = "crm {eu}"
# Names that mean something in a path, a query or a page, and one that is as long as can be.
ODD_BREAKERS = ["..", "a/b %2F?c#d ", '<b id="injected">é', "x" * 200]
ODD_NODES = ["items", "pause", "flow", "n" * 100]


def build(params):
    name, folder = params["name"], Path(params["folder"])

    def scan(parcel):
        while parcel.get("hang") and not (folder / "released").exists():
            time.sleep(0.05)

    app = Topology(name)
    orders = app.topic(f"{name}-in", event_time=lambda order: order["n"]).transform(
        "check", lambda order: order
    )
    orders.aggregate("sums", window=Tumbling(100), initial=int, fold=lambda total, _: total + 1).to_topic(
        "sums"
    )
    for number in range(22):
        orders = orders.transform(f"step{number}", lambda order: order, chain=number % 11 > 0)
    orders.deliver("send", lambda _: None, breaker=Breaker(BREAKER))
    app.topic(f"{name}-parcels").deliver("scan", scan)
    for node, breaker in zip(ODD_NODES, ODD_BREAKERS, strict=True):
        app.topic(f"{name}-odd").deliver(node, lambda _: None, breaker=Breaker(breaker))
    return app
