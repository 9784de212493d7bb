"""Small topologies and scripted steps for tests on the fake clock."""

from unittest.mock import patch

from streamproc import Backoff, Record, Topology, Transient
from streamproc.runtime.core.taps import Taps

NO_WAIT = Backoff.none()


def one_node(*steps, topology=None, **options):
    """Topic "in", through node "work", to topic "out"."""
    app = Topology("t", **(topology or {}))
    app.topic("in").transform("work", *steps, **options).to_topic("out")
    return app


def without_taps():
    """For drivers made in the block. A tap is one more outlet, which rules out a node's quickest exits."""
    return patch.object(Taps, "_tapped", lambda _, node: node)


def values(driver, topic="out"):
    return [record.value for record in driver.read(topic)]


def keyed(numbers):
    """Each number under a key of its own."""
    return [Record(number, key=f"k{number}") for number in numbers]


def outcomes(driver, node="work"):
    """The counts that are not zero."""
    return {name: count for name, count in driver.counts(node).items() if count and name != "read"}


class Script:
    """A step that fails by a plan: T transiently, P permanently, S not at all. The last letter repeats.

    `plan` is one string for all calls, or a string for each value.
    """

    def __init__(self, plan, clock=None):
        self.plan = plan
        self.calls = []
        self.times = []
        self._clock = clock

    def __call__(self, value):
        by_value = isinstance(self.plan, dict)
        letters = self.plan.get(value, "S") if by_value else self.plan
        letter = letters[min(self.calls.count(value) if by_value else len(self.calls), len(letters) - 1)]
        self.calls.append(value)
        self.times.append(self._clock and self._clock.now())
        if letter == "T":
            raise Transient("try later")
        if letter == "P":
            raise ValueError("never")
        return value
