import operator

from streamproc import Topology, Tumbling
from streamproc.runtime.state.manager import StateManager


def count(total, _):
    return total + 1


def event(time, key="k", **fields):
    return {"t": time, "k": key, **fields}


def timed(app, topic="in", allowed=0, **options):
    return app.topic(topic, event_time=lambda e: e["t"], max_out_of_orderness=allowed, **options)


def counting(window=None, *, before=None, topic=None, **options):
    """Topic "in", through aggregate "count", to the topics "out" and "late"."""
    app = Topology("t")
    stream = timed(app, **(topic or {}))
    options = {"initial": int, "fold": count, "merge": operator.add, **options}
    counts = (before(stream) if before else stream).aggregate(
        "count", window=window or Tumbling(10), **options
    )
    counts.to_topic("out")
    counts.late().to_topic("late")
    return app


def results(driver, topic="out"):
    """Sorted, as (key, start, end, value)."""
    rows = (record.value for record in driver.read(topic))
    return sorted((row["key"], row["start"], row["end"], row["value"]) for row in rows)


def stored_entries(driver, node):
    """All that the node's stores hold."""
    (task,) = (each for each in driver._tasks if each.node.name == node)
    (manager,) = (hook for hook in task.state.hooks if isinstance(hook, StateManager))
    return {key: value for store in manager.stores.values() for key, value in store.scan(b"a", b"{")}
