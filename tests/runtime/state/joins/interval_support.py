from streamproc import Topology
from streamproc.runtime.state.manager import StateManager
from streamproc.windows.layout import DATA_END, DATA_START
from tests.runtime.state.support import timed
from tests.support.driving import values


def joining(window, how="inner", *, allowed=0, topology=None, **options):
    """Topics "left" and "right", through node "join", to the topics "out" and "late"."""
    app = Topology("t", **(topology or {}))
    left, right = timed(app, "left", allowed), timed(app, "right", allowed)
    joined = left.join("join", right, window=window, how=how, key=lambda e: e["k"], **options)
    joined.to_topic("out")
    if window:
        joined.late().to_topic("late")
    return app, joined


def pairs(driver, field="t", topic="out"):
    """Sorted, with -1 for a side that is missing."""
    rows = values(driver, topic)
    return sorted(tuple(row[side][field] if row[side] else -1 for side in ("left", "right")) for row in rows)


def entries(driver, node="join"):
    """The keys of all that the node's stores hold."""
    hooks = (hook for task in driver._tasks if task.node.name == node for hook in task.state.hooks)
    (manager,) = (hook for hook in hooks if isinstance(hook, StateManager))
    return [key for store in manager.stores.values() for key, _ in store.scan(DATA_START, DATA_END)]
