"""Upserts in streamproc, with every option at its default."""

from collections.abc import Mapping

from streamproc import Postgres, Topology


def build(params: Mapping[str, str]) -> Topology:
    app = Topology(params["name"])
    app.topic(params["source"]).to_sink("store", Postgres(params["dsn"], "orders", key="id"))
    return app
