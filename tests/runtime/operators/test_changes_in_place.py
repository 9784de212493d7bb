"""What users' code does in place to a value is seen by no other attempt, window, branch or output."""

import threading
from collections import defaultdict, deque, namedtuple
from dataclasses import dataclass, field

import pytest
from pydantic import BaseModel

from streamproc import (
    Context,
    Fallback,
    ItemRetry,
    Record,
    Sliding,
    Topology,
    Transient,
    Tumbling,
    batch,
    step,
    whole_stream,
)
from streamproc.model.copies import copied, only_reads
from streamproc.testing import Driver
from tests.support.driving import NO_WAIT, one_node, values

ORDER = {"fees": []}
RETRY = ItemRetry(max_retries=3, backoff=NO_WAIT)


def same(order):
    return order


async def same_later(order):
    return order


def keyed_anew(order):
    return Record(order, key="new")


def charge(order, ctx: Context):
    order["fees"].append(100)
    if ctx.attempt < 3:
        raise Transient
    return order


async def charge_later(order, ctx: Context):
    return charge(order, ctx)


def charge_record(record: Record, ctx: Context):
    return charge(record.value, ctx)


def charge_and_fail(order):
    order["fees"].append(100)
    raise KeyError("no tariff")


def charge_all(orders):
    for order in orders:
        order["fees"].append(100)
    if any("bad" in order for order in orders):
        raise ValueError("refused")
    return orders


def run(*steps, orders=(ORDER,), **options):
    with Driver(one_node(*steps, item_retry=RETRY, on_item_failure="skip", **options)) as driver:
        driver.send("in", *orders, key="k")
        driver.advance(5)
        return values(driver)


@pytest.mark.parametrize("before", [(), (same,), (same_later,), (keyed_anew,), (batch(same),)])
@pytest.mark.parametrize("charging", [charge, charge_later, charge_record])
def test_each_attempt_gets_the_value_as_the_first_did(before, charging):
    assert run(*before, charging) == [{"fees": [100]}]


@pytest.mark.parametrize("before", [(), (same,), (same_later,)])
@pytest.mark.parametrize("disposition", ["next", Fallback(same)])
def test_what_goes_on_after_an_error_is_the_input_as_it_came(before, disposition):
    assert run(*before, step(charge_and_fail, on_error=disposition)) == [ORDER]


def test_each_item_gets_a_fallback_value_of_its_own():
    failing = step(charge_and_fail, on_error=Fallback({"fees": []}))
    assert run(failing, charge, orders=[ORDER] * 2) == [{"fees": [100]}] * 2


@pytest.mark.parametrize("before", [(), (same,)])
def test_the_halves_of_a_batch_get_their_rows_as_they_came(before):
    orders = [ORDER, ORDER, {**ORDER, "bad": 1}, ORDER]
    assert run(*before, batch(charge_all), orders=orders) == [{"fees": [100]}] * 3


def test_the_results_of_a_batch_share_nothing_in_the_next_step():
    shared = batch(lambda orders: [orders[0]] * len(orders))
    assert run(shared, charge, orders=[ORDER] * 3) == [{"fees": [100]}] * 3


def growing(order):
    for fee in (1, 2):
        order["fees"].append(fee)
        yield order


async def growing_later(order):
    for each in growing(order):
        yield each


@pytest.mark.parametrize(
    "generator", [growing, growing_later, whole_stream(lambda orders: growing(next(orders)))]
)
def test_a_generator_may_go_on_changing_what_it_has_yielded(generator):
    assert run(generator) == [{"fees": [1]}, {"fees": [1, 2]}]


def test_an_output_does_not_change_with_the_state_that_it_came_from():
    def remember(order, ctx: Context):
        ctx.state.setdefault("seen", []).append(order["fees"][-1])
        return ctx.state["seen"]

    assert run(growing, remember, state=True) == [[1], [1, 2]]


@pytest.mark.parametrize("sends", [[[0, 1, 2]], [[0], [1], [2]]])
def test_each_sliding_window_folds_an_item_of_its_own(sends):
    def add(total, sale):
        if total is None:
            return sale
        total["units"] += sale["units"]
        return total

    app = Topology("t")
    sales = app.topic("in", event_time=lambda sale: sale["at"])
    sales.aggregate("units", window=Sliding(30, 10), initial=lambda: None, fold=add).to_topic("out")
    with Driver(app) as driver:
        for times in sends:
            driver.send("in", *({"at": 100 + time, "units": 1} for time in times), key="shop")
        driver.flush()
        assert [result["value"]["units"] for result in values(driver)] == [3, 3, 3]


@dataclass(frozen=True, slots=True)
class Slotted:
    parts: list


class Model(BaseModel):
    parts: list


class Plain:
    def __init__(self, parts):
        self.parts = parts


@pytest.mark.parametrize(
    ("make", "parts_of"),
    [
        (lambda parts: {"a": [(parts,)]}, lambda value: value["a"][0][0]),
        (lambda parts: defaultdict(list, a=parts), lambda value: value["a"]),
        (lambda parts: deque([parts]), lambda value: value[0]),
        (namedtuple("Pair", "parts"), lambda value: value.parts),
        (Slotted, lambda value: value.parts),
        (lambda parts: Model(parts=parts), lambda value: value.parts),
        (Plain, lambda value: value.parts),
        (set, same),
        (bytearray, same),
    ],
)
def test_a_copy_has_the_type_and_the_data_and_shares_none_of_it(make, parts_of):
    original = make([1])
    copy = copied(original)
    parts_of(original).clear()
    assert (type(copy), list(parts_of(copy))) == (type(original), [1])


def test_a_copy_keeps_handles_and_cycles():
    @dataclass
    class Job:
        lock: object = field(default_factory=threading.Lock)
        client: object = field(default_factory=lambda: Plain(threading.Lock()))
        others: list = field(default_factory=list)

    job = Job()
    job.others.append(job)
    copy = copied(job)
    assert copy is not job and copy.others[0] is copy
    assert copy.lock is job.lock and copy.client is job.client


def test_only_a_function_that_neither_calls_nor_stores_is_spared_a_copy():
    def extend(order):
        fees = order["fees"]
        fees += [1]

    assert only_reads(lambda order: order["fees"][0] > 5 and not order.paid)
    assert not any(map(only_reads, [extend, charge_and_fail, growing, lambda order: order.pop("id")]))


def test_conditions_and_key_functions_each_get_the_value_as_it_came():
    app = Topology("t")
    orders = app.topic("in")
    branches = orders.route("size", {"large": lambda o: o.pop("n") > 9, "small": lambda o: o.pop("n") > 0})
    counting = {"window": Tumbling(10), "initial": list, "fold": lambda seen, order: [*seen, order]}
    for number, stream in enumerate([branches["small"], orders.transform("work", same)]):
        for name in (f"a{number}", f"b{number}"):
            stream.aggregate(name, key=lambda order: order.pop("n"), **counting).to_topic("out")
    branches["large"].to_topic("large")
    with Driver(app) as driver:
        driver.send("in", {"n": 1})
        driver.flush()
        assert [(result["key"], result["value"]) for result in values(driver)] == [("1", [{"n": 1}])] * 4


def test_what_an_event_time_or_a_look_up_takes_from_an_item_stays_in_it():
    app = Topology("t")
    lines = app.topic("in", event_time=lambda line: line.pop("at"))
    lines.lookup("look", app.table("products"), key=lambda line: line.pop("sku")).to_topic("found")
    lines.aggregate("last", window=Tumbling(10), initial=dict, fold=lambda _, line: line).to_topic("out")
    line = {"at": 1, "sku": "tea"}
    with Driver(app) as driver:
        driver.send("products", "Tea", key="tea")
        driver.send("in", line)
        driver.flush()
        assert values(driver, "found") == [{"key": "tea", "left": line, "right": "Tea"}]
        assert values(driver)[0]["value"] == line


def test_a_dead_letter_and_the_halves_of_a_write_are_as_they_came():
    stored = []

    class Charging:
        def open(self, position): ...
        def close(self): ...

        def write(self, records):
            stored.extend(charge_all([record.value for record in records]))
            return len(stored)

    app = Topology("t", on_item_failure="dead_letter")
    app.topic("in").to_sink("store", Charging())
    with Driver(app) as driver:
        driver.send("in", ORDER, ORDER, {**ORDER, "bad": 1}, ORDER)
        assert stored == [{"fees": [100]}] * 3
        assert [letter.value for letter in driver.dead_letters("store")] == [b'{"fees":[],"bad":1}']
