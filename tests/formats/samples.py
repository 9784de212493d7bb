"""What the fixtures of a checkpoint, of state values and of Redis hold."""

from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from typing import NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from streamproc.model.records import Outcome
from streamproc.progress.checkpoint import Checkpoint, Suspicion
from streamproc.resilience.settings import BreakerSettings, RateLimitSettings
from streamproc.windows.values import StateCodec


class Colour(Enum):
    RED = "red"


class Point(NamedTuple):
    x: int
    y: int


@dataclass
class Basket:
    colour: Colour
    places: list[Point]


@dataclass(slots=True)
class Slotted:
    size: int


CHECKPOINT = Checkpoint(
    offset=1000,
    span=5000,
    unsettled=[1000, 1001, 1077, 4242],
    counts={
        Outcome(name): count
        for count, name in enumerate(
            ["processed", "filtered", "skipped", "error_rows", "dead_lettered", "late"]
        )
    },
    attempts={1000: 3, 1077: 1},
    suspicion=Suspicion(starts=4, running=1001, struck=1000, strikes=2),
)

CODEC = StateCodec([Basket, Slotted])
VALUES = {
    "plain": {"text": "é", "whole": 1, "real": 1.5, "flag": True, "nothing": None},
    "sequences": [(1,), {2}, frozenset({3}), deque([4], maxlen=5)],
    "mappings": [{1: 2}, Counter(a=1), OrderedDict(b=2), defaultdict(list, c=[3])],
    "numbers": [2**70, float("inf"), 1 + 2j, Decimal("1.10"), Fraction(1, 3)],
    "bytes": [b"\xff", bytearray(b"\x00"), UUID(int=7)],
    "times": [date(2024, 2, 29), time(1, 2, tzinfo=UTC), timedelta(1, 2, 3)],
    "zoned": datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
    "classes": [Basket(Colour.RED, [Point(1, 2)]), Slotted(3)],
}

CENTURIES = 200 * 365 * 86_400.0
TRIPPED = BreakerSettings(name="tripped", consecutive_failures=1, open_duration=CENTURIES)
SPENT = RateLimitSettings(name="spent", calls=1, per=CENTURIES, burst=1)
STOPPED = RateLimitSettings(name="stopped", calls=1, per=1, burst=1)
ERROR_COUNT = {"since": 0, "window": None, "buckets": [[0, 40, 2]]}

WITNESSED = BreakerSettings(name="witnessed", consecutive_failures=1, open_duration=1)
STEPS = {"shop.charge/0/charge": 1_700_000_000_123, "shop.charge/1/refund": 1_700_000_000_456}
LATER_CHECKPOINT = Checkpoint(
    offset=7,
    unsettled=[],
    counts=CHECKPOINT.counts,
    suspicion=Suspicion(starts=2, lives=("0a1b2c3d", "4e5f6a7b"), started_at=1_700_000_000),
    topic_id="q1Sh-9_ISia_zwGINzRvyQ",
)
