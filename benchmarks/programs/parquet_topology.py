"""W1's orders into Parquet files, with every other option at its default."""

from collections.abc import Mapping

from streamproc import Topology, Tumbling

COLUMNS = {"id": int, "customer": str, "country": str, "cents": int, "paid": bool, "note": str}


def build(params: Mapping[str, str]) -> Topology:
    app = Topology(params["name"])
    window = Tumbling(int(params["window_ms"]) / 1000)
    app.topic(params["source"]).to_parquet("lake", params["target"], window=window, schema=COLUMNS)
    return app
