"""W3 in streamproc, with every other option at its default. With `new_keys`, it re-keys."""

from collections.abc import Mapping

from streamproc import Topology, Tumbling


def build(params: Mapping[str, str]) -> Topology:
    app = Topology(params["name"])
    orders = app.topic(params["source"], max_out_of_orderness=0)
    window = Tumbling(int(params["window_ms"]) / 1000)
    keys = int(params.get("new_keys", 0))
    key = (lambda order: f"r{order['id'] % keys}") if keys else None
    counts = orders.aggregate("count", key=key, window=window, initial=int, fold=lambda count, _: count + 1)
    counts.to_topic(params["target"])
    return app
