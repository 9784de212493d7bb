"""For random typed values, nodes in a row give what the same steps give in one node."""

from collections import Counter
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from functools import reduce
from operator import itemgetter
from typing import Literal
from uuid import UUID

from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from streamproc import ItemError, ItemRetry, Topology, batch
from streamproc.testing import Driver


class Card(BaseModel):
    kind: Literal["card"] = "card"
    cents: int = Field(0, validation_alias="Cents", serialization_alias="amount")


class Cash(BaseModel):
    kind: Literal["cash"] = "cash"
    cents: int = Field(0, alias="inCents")


@dataclass
class Order:
    _id: int
    total: int
    price: Decimal
    ratio: float
    note: str | None
    payments: list[Card | Cash]
    times: tuple[date, time, datetime, timedelta]
    tags: dict[int, frozenset[UUID]]


INTEGERS = st.integers(-(10**25), 10**25)
ZONES = st.sampled_from([None, UTC, timezone(timedelta(hours=-9, minutes=-30))])
ORDERS = st.builds(
    Order,
    _id=st.just(0),
    total=INTEGERS,
    price=st.decimals(allow_nan=False, allow_infinity=False),
    ratio=st.floats(allow_nan=False, allow_infinity=False),
    note=st.none() | st.text(),
    payments=st.lists(
        INTEGERS.map(lambda n: Card(Cents=n)) | INTEGERS.map(lambda n: Cash(inCents=n)), max_size=2
    ),
    times=st.tuples(st.dates(), st.times(timezones=ZONES), st.datetimes(timezones=ZONES), st.timedeltas()),
    tags=st.dictionaries(INTEGERS, st.frozensets(st.uuids(), max_size=2), max_size=2),
)
STEPS = 4
KINDS = st.lists(st.sampled_from(["plain", "async", "generator", "batch"]), min_size=STEPS, max_size=STEPS)
# By item and step: how many calls fail, or None if the item is bad.
FAILURES = st.dictionaries(
    st.tuples(st.integers(0, 3), st.integers(0, STEPS - 1)), st.sampled_from([1, 2, None]), max_size=5
)


def changed(order, number):
    """In place, so an attempt that fails has changed its input."""
    order.total = order.total * 3 + number
    order.payments.append(Card(Cents=number))
    return order


def step_of(kind, number, failures, arrived):
    calls = Counter()

    def plain(order: Order) -> Order:
        calls[order._id] += 1
        result, failing = changed(order, number), failures.get((order._id, number), 0)
        if failing is None:
            raise ItemError("bad")
        if calls[order._id] <= failing:
            raise ConnectionError
        if number == STEPS - 1:
            arrived[order._id] = deepcopy(result)
        return result

    async def later(order: Order) -> Order:
        return plain(order)

    def generator(order: Order) -> Iterator[Order]:
        yield plain(order)

    def together(orders: list[Order]) -> list[Order]:
        return [plain(order) for order in orders]

    function = {"plain": plain, "async": later, "generator": generator, "batch": together}[kind]
    function.__name__ = f"step{number}"
    return batch(function, max_size=3) if kind == "batch" else function


def outcome(orders, kinds, failures, *, one_node):
    """What the last step made, and the JSON in the topic after it."""
    arrived = {}
    steps = [step_of(kind, number, failures, arrived) for number, kind in enumerate(kinds)]

    def pick(index: int) -> Order:
        return deepcopy(orders[index])

    app = Topology("t", on_item_failure="skip", item_retry=ItemRetry(max_retries=10))
    stream = app.topic("in").transform("first", pick, *(steps if one_node else ()))
    for number, step in enumerate(() if one_node else steps):
        stream = stream.transform(f"node{number}", step)
    stream.to_topic("out")
    with Driver(app) as driver:
        driver.send("in", *range(len(orders)))
        driver.advance(3600)
        written = sorted((record.value for record in driver.read("out")), key=itemgetter("_id"))
    for row in written:
        row["tags"] = {name: sorted(members) for name, members in row["tags"].items()}
    return arrived, written


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.lists(ORDERS, min_size=1, max_size=4), KINDS, FAILURES)
def test_nodes_in_a_row_give_what_one_node_gives(orders, kinds, failures):
    orders = [replace(order, _id=index) for index, order in enumerate(orders)]
    bad = {index for (index, _), calls in failures.items() if calls is None}
    expected = {
        order._id: reduce(changed, range(STEPS), deepcopy(order)) for order in orders if order._id not in bad
    }
    arrived, written = outcome(orders, kinds, failures, one_node=True)
    assert arrived == expected
    assert [row["_id"] for row in written] == list(expected)
    assert outcome(orders, kinds, failures, one_node=False) == (expected, written)
