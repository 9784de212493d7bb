"""Numbers each key's records, and says which process did. The first release can run it too."""

import os

from streamproc import Topology


def number(event, ctx):
    ctx.state["seen"] = ctx.state.get("seen", 0) + 1
    return {**event, "seen": ctx.state["seen"], "pid": os.getpid()}


def build(params):
    app = Topology(name := params["name"])
    app.topic(f"{name}-in").transform("number", number, state=True).to_topic(f"{name}-out")
    return app
