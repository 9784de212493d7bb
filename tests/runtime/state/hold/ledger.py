"""A topology for the commands: node "book" numbers each user's entries, and refuses those that are bad."""

import time

from streamproc import Context, ItemError, Postgres, Topology


def build(params):
    def book(entry, ctx: Context):
        time.sleep(float(params.get("pause", 0)) if entry["n"] % 20 == 0 else 0)
        if entry.get("bad"):
            raise ItemError("a bad entry")
        if "state" in params:
            ctx.state["count"] = ctx.state.get("count", 0) + 1
        return entry["n"]

    app = Topology(params["name"])
    if "lake" in params:
        columns = {"user": str, "n": int}
        app.topic(f"{app.name}-in").to_parquet("book", params["lake"], schema=columns, on_item_failure="hold")
        return app
    if "dsn" in params:
        table = Postgres(params["dsn"], "t")
        app.topic(f"{app.name}-in").to_sink("book", table, on_item_failure=params.get("failure", "hold"))
        return app
    options = {"on_item_failure": params.get("failure", "hold"), "state": "state" in params}
    booked = app.topic(f"{app.name}-in").transform("book", book, **options)
    booked.to_topic(f"{app.name}-out")
    if "file" in params:
        booked.to_jsonl("store", params["file"], on_item_failure="hold")
    return app
