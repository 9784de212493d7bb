"""An outer interval join, for real workers."""

from streamproc import Topology, Within
from streamproc.runtime.state import store


def build(params):
    name, store.CACHE_BYTES = params["name"], 50_000  # So that most items are on the disk.
    app = Topology(name)
    left, right = (
        app.topic(f"{name}-{side}", event_time=lambda event: event["t"], max_out_of_orderness=5)
        for side in ("left", "right")
    )
    pairs = left.join("near", right, window=Within(0, 200), how="outer", key=lambda event: event["k"])
    pairs.to_topic(f"{name}-out")
    return app
