"""An annotation says what one function gets. It trims nothing from what others get, or what goes on."""

import json
from dataclasses import dataclass
from typing import TypedDict

import pytest

from streamproc import Record, Topology, Tumbling
from streamproc.testing import Driver
from tests.support.driving import values

LINE = {"sku": "tea", "quantity": 3, "at": 100}
KEEPING = {"window": Tumbling(10), "initial": list, "fold": lambda lines, line: [*lines, line]}


class HasSku(TypedDict):
    sku: str


@dataclass
class Sku:
    sku: str


@dataclass
class Quantity:
    quantity: int


class OtherJson:
    decode = staticmethod(json.loads)

    def encode(self, value):
        return json.dumps(value).encode()


def sku(line: HasSku) -> str:
    return line["sku"]


def typed_sku(line: Sku) -> str:
    return line.sku


def run(app, *lines, table=False):
    with Driver(app) as driver:
        if table:
            driver.send("products", "Tea", key="tea")
        driver.send("in", *(lines or [LINE]))
        driver.flush()
        return values(driver)


@pytest.mark.parametrize("key", [sku, typed_sku])
def test_a_look_up_passes_on_the_whole_item(key):
    app = Topology("t")
    app.topic("in").lookup("look", app.table("products"), key=key).to_topic("out")
    assert run(app, table=True) == [{"key": "tea", "left": LINE, "right": "Tea"}]


@pytest.mark.parametrize(
    ("key", "onward", "expected"),
    [(sku, lambda pair: pair.left["quantity"], "3"), (typed_sku, lambda pair: pair.left.sku, "tea")],
)
def test_a_key_function_after_a_look_up_gets_the_item_typed(key, onward, expected):
    app = Topology("t")
    found = app.topic("in").lookup("look", app.table("products"), key=key)
    found.aggregate(
        "keep", key=onward, window=Tumbling(10), initial=dict, fold=lambda _, pair: pair.left
    ).to_topic("out")
    assert [(result["key"], result["value"]) for result in run(app, table=True)] == [(expected, LINE)]


def test_an_inner_look_up_passes_on_a_tombstone():
    app = Topology("t")
    app.topic("in").lookup("look", app.table("products"), how="inner").to_topic("out")
    assert run(app, Record(None, key="gone"), Record(LINE, key="unknown")) == [None]


def is_many(line: Quantity) -> bool:
    return line.quantity > 2


@pytest.mark.parametrize("second", [is_many, lambda line: line.get("quantity", 0) > 2])
def test_a_route_trims_neither_the_next_condition_nor_a_value_that_changes_its_codec(second):
    def is_coffee(line: HasSku) -> bool:
        return line["sku"] == "coffee"

    app = Topology("t")
    branches = app.topic("in").route("kind", {"coffee": is_coffee, "many": second})
    branches["coffee"].to_topic("coffee")
    branches["many"].to_topic("out", codec=OtherJson())
    assert run(app) == [LINE]


@pytest.mark.parametrize("codec", ["json", OtherJson()])
def test_a_fold_and_an_event_time_get_the_fields_that_the_key_function_does_not_name(codec):
    app = Topology("t")
    lines = app.topic("in", codec=codec, event_time=lambda line: line["at"])
    lines.aggregate("keep", key=sku, **KEEPING).to_topic("out")
    assert run(app) == [{"key": "tea", "start": 100, "end": 110, "value": [LINE]}]


def test_a_late_item_is_whole():
    def count(total: int, line: HasSku) -> int:
        return total + 1

    app = Topology("t")
    lines = app.topic("in", event_time=lambda line: line["at"], max_out_of_orderness=0)
    counts = lines.aggregate("count", window=Tumbling(10), initial=int, fold=count)
    counts.to_topic("counts")
    counts.late().to_topic("out", codec=OtherJson())
    assert run(app, {**LINE, "at": 500}, LINE) == [LINE]
