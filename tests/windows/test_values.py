import enum
import math
import random
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import faust
import orjson
import pydantic
import pytest

from streamproc.model.errors import DefinitionError, ItemError
from streamproc.windows.values import StateCodec, StateError


class Colour(enum.Enum):
    RED = 1


class Point(NamedTuple):
    x: int
    y: float


@dataclass(frozen=True, slots=True)
class Corner:
    at: Point
    colour: Colour | None


@dataclass
class Shape:
    corners: list[Corner] = field(default_factory=list)
    made: int = 0

    def __post_init__(self):
        self.made += 1


class Basket(pydantic.BaseModel):
    prices: dict[int, Decimal] = {}


class Visit(faust.Record):
    page: str


CODEC = StateCodec([Shape, Basket | Visit])


@pytest.mark.parametrize(
    "value",
    [
        *(None, True, 0, -(2**63), 2**63, 10**400, 1.0, -0.0, math.inf, math.nan, 1j, "", "é", b"\xff"),
        *(
            [],
            (),
            {},
            ["tuple", 1],
            (1, [2, (3,)]),
            {1, 2},
            frozenset({(1, 2)}),
            {"a": {1: 2.0, (1, 2): None}},
        ),
        *(
            Counter("aab"),
            OrderedDict(b=1, a=2),
            defaultdict(list, a=[1]),
            deque([1], maxlen=3),
            bytearray(b"a"),
        ),
        *(Decimal("1.10"), Fraction(1, 3), UUID(int=7), date(2013, 1, 1), time(1, 2), timedelta(1, 2, 3)),
        *(datetime(2013, 1, 1), datetime(2013, 1, 1, tzinfo=UTC)),
        datetime(2013, 11, 3, 1, 30, fold=1, tzinfo=ZoneInfo("America/New_York")),
        Shape([Corner(Point(1, 2.0), Colour.RED)]),
        Basket(prices={1: Decimal("2.50")}),
        Visit("home"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_comes_back_with_its_exact_types(value):
    assert repr(CODEC.decode(CODEC.encode(value))) == repr(value)


def test_a_restored_pydantic_model_can_be_changed_and_dumped():
    basket = CODEC.decode(CODEC.encode(Basket()))
    basket.prices = {1: Decimal(2)}
    assert basket.model_dump(exclude_unset=True) == {"prices": {1: 2}}


def test_a_dataclass_that_gained_a_field_takes_its_default():
    before = make_dataclass("Tally", [("count", int)])
    after = make_dataclass("Tally", [("count", int), ("seen", set, field(default_factory=set))])
    assert StateCodec([after]).decode(StateCodec([before]).encode(before(3))) == after(3, set())


def contains_itself():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (Shape(), r"add it to types="),
        (lambda: 0, "convert it to built-in values"),
        (defaultdict(lambda: 1), "use a plain dict"),
        ("\ud800", "surrogate"),
        (contains_itself(), "contains itself"),
    ],
    ids=range(5),
)
def test_what_could_not_come_back_is_refused(value, message):
    with pytest.raises(ItemError, match=message):
        StateCodec().encode(value)


@pytest.mark.parametrize("bad", [lambda: 0, "\ud800"], ids=["function", "surrogate"])
def test_a_refusal_names_the_field(bad):
    with pytest.raises(ItemError, match=r'^field "points\.1\.1": state cannot hold') as caught:
        StateCodec([Point]).encode({"count": 1, "points": [Point(1, 2), Point(3, bad)]})
    assert (caught.value.field, caught.value.code) == ("points.1.1", "unstorable_state")


def test_a_refusal_names_an_attribute():
    box = make_dataclass("Box", ["size", "lid"])
    with pytest.raises(ItemError, match=r'^field "lid"'):
        StateCodec([box]).encode(box(1, object()))


def test_a_class_that_stored_state_names_is_never_looked_up():
    with pytest.raises(StateError, match="no longer declares"):
        StateCodec().decode(CODEC.encode(Shape()))


def test_two_classes_of_one_name_are_refused():
    with pytest.raises(DefinitionError, match="two classes named Shape"):
        StateCodec([Shape, make_dataclass("Shape", [])])


def test_the_quick_way_for_plain_values_stores_what_the_walk_does():
    class Level(enum.IntEnum):
        LOW = 1

    chance, codec = random.Random(1), StateCodec([Level])
    leaves = [
        0,
        -1,
        2**63,
        2**70,
        1.0,
        -0.0,
        float("inf"),
        None,
        True,
        "list",
        "a[",
        '["list",',
        "\\",
        "]",
        Level.LOW,
    ]

    def value(depth):
        parts = [value(depth - 1) for _ in range(chance.randrange(3))] if depth else []
        names = chance.choices(["list", "[", "k", 'q"', "k", 1], k=len(parts))
        shapes = [parts, parts, tuple(parts), dict(zip(names, parts, strict=True))]
        return chance.choice([chance.choice(leaves), *shapes] if depth else leaves)

    for _ in range(5000):
        stored = codec.encode(given := value(chance.randrange(4)))
        assert repr(codec.decode(stored)) == repr(codec._untagged(orjson.loads(stored))) == repr(given)
