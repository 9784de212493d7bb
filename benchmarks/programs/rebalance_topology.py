"""Two nodes with state, one on the user's topic and one behind another node. Both answer probes."""

import os
from collections.abc import Mapping
from typing import Any

from streamproc import Context, Stream, Topology


def build(params: Mapping[str, str]) -> Topology:
    app = Topology(params["name"])
    events = app.topic(params["source"])

    def add(name: str, stream: Stream[Any]) -> None:
        def keep(event: dict[str, Any], ctx: Context) -> dict[str, Any] | None:
            ctx.state["last"], ctx.state["seen"] = event, ctx.state.get("seen", 0) + 1
            answer = {"node": name, "pid": os.getpid(), "seen": ctx.state["seen"]}
            return event | answer if "sent" in event else None

        stream.transform(name, keep, state=True).to_topic(params["target"])

    add("direct", events)
    add("inner", events.transform("pass"))
    return app
