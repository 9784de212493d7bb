"""Which faults come, in which order. The seed fixes that; the machine decides what each one interrupts."""

import random
from collections.abc import Iterator
from itertools import cycle
from typing import NamedTuple

BROKER_FAULTS = ("broker loss", "coordinator loss")
# A broker takes long to come back, so one of those leads each hand, and these follow in any order.
OTHER_FAULTS = (
    "kill -9",
    "kill -9",
    "SIGSTOP",
    "SIGTERM",
    "scaling",
    "scaling",
    "Redis loss",
    "outage",
    "wiped state",
    "black hole",
    "lost replies",
    "full disk",
    "database kill",
    "database restart",
    "database freeze",
)
HAND = 1 + len(OTHER_FAULTS)


class Fault(NamedTuple):
    kind: str
    target: float  # From 0 to 1: which of the possible victims.
    length: float  # From 0 to 1: how long, within what suits the kind.


def schedule(seed: int) -> Iterator[Fault]:
    pick = random.Random(seed)
    for first in cycle(BROKER_FAULTS):
        for kind in (first, *pick.sample(OTHER_FAULTS, len(OTHER_FAULTS))):
            yield Fault(kind, pick.random(), pick.random())
