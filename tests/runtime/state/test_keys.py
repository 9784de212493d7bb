"""Keys that are equal in Python are one key."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import pytest
from pydantic import BaseModel

from streamproc import Record, Session, Sliding, Topology, Tumbling
from streamproc.connectors.codecs import resolve_codec
from streamproc.connectors.values.keys import canonical
from streamproc.testing import Driver
from tests.runtime.state.support import counting, event, results, timed
from tests.support.driving import values

NOON = datetime(2024, 1, 1, 12, tzinfo=UTC)


@dataclass
class Price:
    amount: Decimal


class Labels(BaseModel):
    labels: dict


SCALARS = [
    [1, 1.0, True, Decimal("1.00")],
    [0, -0.0, False, Decimal("-0E+500")],
    [10**22, 1e22, Decimal("1E+22")],
    [0.5, Decimal("0.50")],
    [Decimal("1.10"), Decimal("1.1")],
    [Decimal("1.1" + "0" * 40 + "1")],
    [Decimal("1E+999999"), Decimal("10E+999998")],
    [NOON, NOON.astimezone(timezone(timedelta(hours=2)))],
]
STRUCTURES = [
    [{"a": 1, "b": [2.0]}, {"b": [2], "a": True}],
    [(1, "a"), (1.0, "a")],
    [frozenset([8, 0]), frozenset([0, 8.0])],
    [Price(Decimal("2.10")), Price(Decimal("2.1"))],
    [Labels(labels={"a": 1, "b": 2}), Labels(labels={"b": 2, "a": 1})],
]


@pytest.mark.parametrize(("name", "groups"), [("text", SCALARS), ("json", SCALARS + STRUCTURES)])
def test_keys_share_a_spelling_if_and_only_if_they_are_equal(name, groups):
    codec = resolve_codec(name, "topic")
    assert all(key == group[0] for group in groups for key in group)
    spelled = [{canonical(codec, key, codec.encode(key)) for key in group} for group in groups]
    assert [len(each) for each in spelled] == [1] * len(groups)
    assert len(set.union(*spelled)) == len(groups)


@pytest.mark.parametrize("window", [Tumbling(10), Sliding(10, 10), Session(10)])
@pytest.mark.parametrize(
    ("keys", "shown"), [([1, 1.0, True], "1"), ([True, 1, 1.0], "True"), ([2.0] * 3, "2.0")]
)
def test_an_aggregate_has_one_result_under_the_key_as_its_first_item_wrote_it(window, keys, shown):
    with Driver(counting(window, key=lambda e: e["k"], partitions=4)) as driver:
        for key in keys:
            driver.send("in", event(1, key))
            driver.crash()
        driver.send("in", event(100, "later"))
        driver.send("in", event(101, int(keys[0])))
        driver.flush()
        found = [(record.key, record.value["key"], record.value["value"]) for record in driver.read("out")]
    plain = str(int(keys[0]))
    assert sorted(found) == sorted([(shown, shown, 3), (plain, plain, 1), ("later", "later", 1)])


def test_a_key_that_a_step_sets_is_one_key_too():
    def keyed(stream):
        return stream.transform("key", lambda e: Record(e, key=e["k"]), key_codec="json").transform(
            "pass", lambda e: e, key_codec="json"
        )

    with Driver(counting(before=keyed, key_codec="json", partitions=4)) as driver:
        driver.send("in", event(1, {"a": 1, "b": 2}), event(2, {"b": 2.0, "a": 1}))
        driver.flush()
        assert results(driver) == [({"a": 1, "b": 2}, 0, 10, 2)]


@pytest.mark.parametrize(
    ("key_codec", "left", "right", "right_key"),
    [
        ("text", 1.0, event(2, 1), lambda e: e["k"]),
        ("text", 1.0, Record(event(2), key="1.0"), None),
        ("json", {"a": 1, "b": 2}, event(2, {"b": 2, "a": 1.0}), lambda e: e["k"]),
        ("json", {"a": 1, "b": "ö"}, Record(event(2), key=json.dumps({"b": "ö", "a": 1}).encode()), None),
    ],
)
def test_equal_keys_meet_in_a_join(key_codec, left, right, right_key):
    app = Topology("t", key_codec=key_codec, partitions=4)
    pairs = timed(app, "right").join(
        "join", timed(app, "left"), window=Tumbling(10), key=right_key, right_key=lambda e: e["k"]
    )
    pairs.to_topic("out")
    with Driver(app) as driver:
        driver.send("left", event(1, left))
        driver.send("right", right)
        assert [(pair["right"]["t"], pair["left"]["t"]) for pair in values(driver)] == [(1, 2)]


class SpacedJson:
    decode = staticmethod(json.loads)

    def encode(self, value):
        return json.dumps(value, indent=1).encode()


@pytest.mark.parametrize(
    ("key_codec", "stored", "keys"),
    [
        ("text", b"1", [1, 1.0, True]),
        ("text", b"1.0", [1, 1.0, True]),
        ("json", b'{ "b": "\\u00f6", "a": 1.0 }', [{"a": 1, "b": "ö"}, {"b": "ö", "a": True}]),
        ("json", b'"Malm\\u00f6"', ["Malmö"]),
    ],
)
def test_a_look_up_finds_an_equal_key(key_codec, stored, keys):
    app = Topology("t")
    table = app.table("table", key_codec=key_codec)
    app.topic("in").lookup("look", table, key=lambda e: e["k"]).to_topic("out")
    with Driver(app) as driver:
        driver.send("table", "found", key=stored)
        driver.send("in", *(event(1, key) for key in [*keys, 2]))
        assert [pair["right"] for pair in values(driver)] == [*["found"] * len(keys), None]


@pytest.mark.parametrize("key_codec", ["json", SpacedJson()])
def test_a_look_up_finds_the_very_same_bytes(key_codec):
    app = Topology("t", key_codec=key_codec)
    app.topic("in").lookup("look", app.table("table")).to_topic("out")
    with Driver(app) as driver:
        driver.send("table", "found", key=b'{"id": 7}')
        driver.send("in", {}, key=b'{"id": 7}')
        assert [pair["right"] for pair in values(driver)] == ["found"]


@pytest.mark.parametrize("window", [Tumbling(10), Session(9)])
def test_the_items_whose_key_is_none_have_one_result(window):
    with Driver(counting(window, key=lambda e: e["k"], partitions=4)) as driver:
        for _ in range(8):
            driver.send("in", event(1, None))
        driver.flush()
        assert [(result["key"], result["value"]) for result in values(driver)] == [(None, 8)]


@pytest.mark.parametrize(
    "options",
    [{}, {"key": lambda e: e["k"]}, {"before": lambda stream: stream.transform("work", lambda e: e)}],
)
@pytest.mark.parametrize("times", [(1, 12, 6), (1, 8, 15, 22, 33, 2), (1, 12, 6, 30, 21, 19)])
def test_sessions_do_not_depend_on_how_the_items_are_batched(options, times):
    def sessions(*sends):
        with Driver(counting(Session(10), **options)) as driver:
            for send in sends:
                driver.send("in", *map(event, send), key="k")
            driver.flush()
            return results(driver), values(driver, "late")

    together = sessions(times)
    assert together == sessions(*([time] for time in times))
    assert times != (1, 12, 6) or together == ([("k", 1, 11, 1), ("k", 6, 22, 2)], [])
