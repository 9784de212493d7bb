"""A table join, for real workers."""

import os
import signal

from streamproc import Topology
from streamproc.runtime.state import store
from streamproc.runtime.state.joins.tables.foreign_key import Matching
from streamproc.windows import table_join


def die_in_a_fan_out(below):
    """As it reaches the earlier subscriptions, which are the last to hear."""
    emit = Matching.emit

    def emit_or_die(operator, step, watermark):
        if step.answers.subscribers[0].claim < below:
            os.kill(os.getpid(), signal.SIGKILL)
        return emit(operator, step, watermark)

    Matching.emit = emit_or_die


def build(params):
    name = params["name"]
    store.CACHE_BYTES, table_join.MOST_ANSWERS = 50_000, 50
    if "die_below" in params:
        die_in_a_fan_out(int(params["die_below"]))
    app = Topology(name, commit_interval=0 if "die_below" in params else 0.1)
    orders, customers = app.topic(f"{name}-orders"), app.topic(f"{name}-customers")
    orders.join_table("view", customers, foreign_key=lambda order: order["c"]).to_topic(f"{name}-out")
    return app
