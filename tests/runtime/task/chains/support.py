"""Small chains for tests on the fake clock."""

from streamproc import Backoff, ItemRetry, Record, Topology
from streamproc.ops.target import Target
from streamproc.testing import Driver

RETRY = ItemRetry(max_retries=3, backoff=Backoff.constant(10))


def same(value):
    return value


async def awaited(value):
    return value


def headed(*steps, topology=None, **options):
    """The topology, and the stream of node "head", which reads topic "in"."""
    app = Topology("t", **{"chain": True, "item_retry": RETRY, **(topology or {})})
    return app, app.topic("in").transform("head", *(steps or [same]), **options)


def chained(app, **options):
    """A driver, once it is certain that the node "stage" is chained."""
    driver = Driver(app, when_stuck="raise", **options)
    assert driver._plan.layout.node("stage").chained_to == "head"
    return driver


def lettered(*values):
    """Each under the key of its first letter."""
    return [Record(value, key=value[0]) for value in values]


def target_of(driver):
    return Target(None, driver._broker, driver._plan.layout, driver._plan)
