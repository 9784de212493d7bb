"""Lists each key's items in the order in which it got them. `die_in` kills a command as it calls that."""

import os
import pkgutil
import signal
from pathlib import Path

from streamproc import Backoff, Context, ItemRetry, Topology, Transient


def die_in(name, calls):
    owner, _, attribute = name.rpartition(".")
    original, left = pkgutil.resolve_name(name), iter(range(calls - 1))

    def deadly(*arguments):
        if next(left, None) is None:
            os.kill(os.getpid(), signal.SIGKILL)
        return original(*arguments)

    setattr(pkgutil.resolve_name(owner), attribute, deadly)


def build(params):
    if "die_in" in params:
        die_in(f"streamproc.repartition.{params['die_in']}", int(params["calls"]))
    name = params["name"]

    def add(item: dict, ctx: Context) -> dict:
        if item.get("bad") and not Path(params.get("folder", "."), "mended").exists():
            raise ValueError("bad")
        if item.get("busy") and not Path(params["folder"], "mended").exists():
            raise Transient("busy")
        ctx.state["seen"] = [*ctx.state.get("seen", []), item["n"]]
        return {"seen": ctx.state["seen"], "id": ctx.idempotency_key}

    app = Topology(name, on_item_failure="dead_letter", item_retry=ItemRetry(backoff=Backoff.constant(3600)))
    options = {"partitions": int(params["partitions"])} if "partitions" in params else {}
    key = (lambda item: item["user"]) if "keyed" in params else None
    items = app.topic(f"{name}-in", key_codec=params.get("key_codec"))
    items.transform("totals", add, state=True, key=key, **options).to_topic(f"{name}-out")
    return app
