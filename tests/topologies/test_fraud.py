import json
import runpy
from datetime import UTC, datetime

import pytest

from streamproc import Record
from streamproc.testing import Driver, FakeClock
from tests.support.workers import ROOT

FRAUD = ROOT / "topologies" / "fraud.py"


def at(time, day=30):
    return f"2024-01-{day}T{time}Z"


def order(id, time, customer="c1"):
    return {"id": id, "customer": customer, "cents": 900, "at": at(time)}


def payment(order, time, cents=900, day=30):
    return {"order": order, "cents": cents, "at": at(time, day)}


def login(user, ok, time):
    return {"user": user, "ok": ok, "at": at(time)}


@pytest.fixture
def shop():
    app = runpy.run_path(str(FRAUD))["build"]({})
    with Driver(app, clock=FakeClock(datetime(2024, 2, 1, tzinfo=UTC).timestamp())) as driver:
        yield driver


def values(shop, topic):
    return [record.value for record in shop.read(f"fraud-{topic}")]


def place(shop, *orders):
    shop.send("fraud-orders", *(Record(each, key=each["id"]) for each in orders))


def test_an_order_is_flagged_once_its_own_15_minutes_pass_without_a_payment(shop):
    place(shop, order("never", "09:14:40"), order("slow", "09:14:45"), order("quick", "09:14:50"))
    shop.send("fraud-payments", payment("quick", "09:15:10"))
    assert values(shop, "unpaid") == []
    place(shop, order("later", "09:40:00"))
    shop.send("fraud-payments", payment("slow", "09:29:46"), payment("later", "09:40:20"))
    assert [each["id"] for each in values(shop, "unpaid")] == ["never", "slow"]


def test_three_failed_logins_and_a_success_are_found_in_order_of_time(shop):
    failures = [("ada", "09:00:01"), ("ada", "09:00:02"), ("bob", "09:00:01"), ("bob", "09:00:02")]
    shop.send("fraud-logins", *(login(user, False, time) for user, time in failures))
    shop.send("fraud-logins", login("ada", True, "09:00:04"), login("ada", False, "09:00:03"))
    shop.send("fraud-logins", login("bob", False, "09:00:04"), login("bob", True, "09:00:03"))
    shop.flush()
    assert [(each["user"], each["failures"]) for each in values(shop, "break-ins")] == [("ada", 3)]


def test_failed_logins_are_forgotten_after_ten_minutes(shop):
    shop.send(
        "fraud-logins", *(login(user, False, f"09:00:0{n}") for n in range(3) for user in ("ada", "bob"))
    )
    shop.send("fraud-logins", login("ada", True, "09:10:01"), login("bob", True, "09:10:03"))
    shop.flush()
    assert [each["user"] for each in values(shop, "break-ins")] == ["ada"]


def test_a_renamed_customer_updates_each_of_her_orders_in_the_view(shop):
    shop.send("fraud-customers", Record({"name": "Ada"}, key="c1"), Record({"name": "Bob"}, key="c2"))
    place(shop, order("o1", "09:00:00"), order("o2", "09:00:01", "c2"), order("o3", "09:00:02"))
    shop.send("fraud-customers", {"name": "Ada King"}, key="c1")
    view = {record.key: record.value["name"] for record in shop.read("fraud-order-view")}
    assert view == {"o1": "Ada King", "o2": "Bob", "o3": "Ada King"}


def test_the_takings_show_while_the_day_goes_on_and_are_final_after_it(shop):
    shop.send("fraud-payments", payment("o1", "09:00:00", 100), payment("o2", "17:00:00", 250))
    assert [(each["value"], each["final"]) for each in values(shop, "takings")] == [
        (100, False),
        (350, False),
    ]
    shop.send("fraud-payments", payment("o3", "08:00:00", 40, day=31))
    later = {(each["value"], each["final"]) for each in values(shop, "takings")[2:]}
    assert later == {(350, True), (40, False)}


def test_a_worker_writes_all_four_outputs(any_site):
    site = any_site
    inputs = {
        "orders": [order("o1", "09:00:00"), order("o2", "09:01:00")],
        "customers": [{"id": "c1", "name": "Ada"}, {"id": "c1", "name": "Ada King"}],
        "payments": [payment("o2", "09:02:00")],
        "logins": [login("c1", second == 3, f"08:59:0{second}") for second in (0, 1, 3, 2)],
    }
    for topic, rows in inputs.items():
        keyed = ["--key", "id"] if "id" in rows[0] else []
        site.cli(
            "produce", FRAUD, site.topic(topic), *keyed, params={}, stdin="\n".join(map(json.dumps, rows))
        )
    site.finish(FRAUD, "--flush")

    def tail(topic):
        rows = site.cli("tail", FRAUD, site.topic(topic), "--until-done", "--json", params={}).rows
        return [row["value"] for row in rows]

    assert [each["id"] for each in tail("unpaid")] == ["o1"]
    assert [each["failures"] for each in tail("break-ins")] == [3]
    assert {each["order"]: each["name"] for each in tail("order-view")} == {
        "o1": "Ada King",
        "o2": "Ada King",
    }
    assert [(each["value"], each["final"]) for each in tail("takings")] == [(900, False), (900, True)]
