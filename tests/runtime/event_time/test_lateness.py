"""What an operator is told when items are late."""

import logging
import time

import pytest

from streamproc import Files, Topology, Tumbling
from streamproc.testing import Driver, FakeClock
from tests.runtime.state.support import count, counting, event

NOW = 4_000_000_000  # Ahead of the real clock until 2096, so that the fake one counts.

WAYS = {
    "direct": None,
    "through a node": lambda stream: stream.transform("clean", lambda e: e),
    "through two": lambda stream: stream.transform("a", lambda e: e).transform("b", lambda e: e),
}


def driving(way="direct", allowed=300, partitions=1, **options):
    app = counting(before=WAYS[way], topic={"allowed": allowed, **options})
    return Driver(app, clock=FakeClock(NOW), partitions=partitions)


def last_late(driver):
    return driver._services.control.entries["late/count"]


def warnings(caplog):
    return [each.getMessage() for each in caplog.records if each.levelno == logging.WARNING]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("crash", [False, True])
def test_a_record_from_the_future_is_named_with_max_ahead(way, crash, caplog):
    def play(driver):
        driver.send("in", event(NOW), key="good")
        driver.send("in", event(NOW + 3000), event(NOW + 2999), key="fast clock")
        if crash:
            driver.crash()
        driver.send("in", event(NOW + 1), key="good")

    with driving(way) as driver:
        play(driver)
        entry = last_late(driver)
    assert entry["option"] == "max_ahead"
    assert entry["moved_by"] == {
        "partition": "in[0]",
        "offset": 1,
        "key": "fast clock",
        "event_time": NOW + 3000,
        "ahead_of_clock": 3000,
    }
    assert (entry["item"]["event_time"], entry["watermark"]) == (NOW + 1, NOW + 2700)
    (warning,) = warnings(caplog)
    assert warning.startswith('node "count" set aside a late item: ')
    assert 'moved by in[0] offset 1, key "fast clock"' in warning
    assert warning.endswith("3,000 s ahead of the clock; max_ahead=300 would have refused that record")


@pytest.mark.parametrize("way", WAYS)
def test_a_straggler_is_told_the_out_of_orderness_that_keeps_it(way):
    events = event(NOW - 5000), event(NOW - 2000), event(NOW - 4999), event(NOW - 1000)
    with driving(way) as driver:
        driver.send("in", *events, key="k")
        entry = last_late(driver)
    assert (entry["option"], entry["moved_by"]["offset"]) == ("max_out_of_orderness", 1)
    assert entry["notes"][-1] == "max_out_of_orderness=2999 would have waited (it is 300)"
    with driving(way, allowed=2999) as driver:
        driver.send("in", *events, key="k")
        assert driver.counts("count")["late"] == 0


@pytest.mark.parametrize("way", WAYS)
def test_the_clock_is_named_where_it_moved_an_idle_watermark(way):
    with driving(way, allowed=0, idle_timeout=5) as driver:
        driver.send("in", event(NOW), key="k")
        driver.advance(60)
        driver.send("in", event(NOW + 1), key="k")
        assert (last_late(driver)["option"], last_late(driver)["moved_by"]) == ("idle_timeout", None)


def test_a_flush_is_named():
    with driving() as driver:
        driver.send("in", event(NOW), key="k")
        driver.flush()
        driver.send("in", event(NOW), key="k")
        assert last_late(driver)["option"] == "--flush"


def test_a_record_of_a_source_is_named_by_its_source_and_time(tmp_path):
    app = Topology("t")
    (path := tmp_path / "events.jsonl").write_text('{"t": 100}\n{"t": 9000}\n{"t": 101}\n')
    stream = app.source("feed", Files(path), event_time=lambda e: e["t"], max_out_of_orderness=0)
    stream.aggregate("count", window=Tumbling(10), initial=int, fold=count).to_topic("out")
    with Driver(app) as driver:
        moved_by = last_late(driver)["moved_by"]
    assert (moved_by["partition"], moved_by["event_time"]) == ('source "feed"', 9000)


def test_a_node_warns_at_once_and_then_once_a_minute_with_the_count(caplog):
    with driving() as driver:
        driver.send("in", event(NOW), key="k")
        for _ in range(5):
            driver.send("in", event(5), key="k")
        assert len(warnings(caplog)) == 1
        driver.advance(600)
        assert [each.split(":")[0] for each in warnings(caplog)[1:]] == [
            'node "count" set aside 4 late items'
        ]


def test_status_names_the_record_after_the_worker_has_gone(any_site):
    site = any_site
    file = site.write("""
        from streamproc import Topology, Tumbling

        def build(params):
            app = Topology(params["name"])
            events = app.topic(params["name"] + "-in", event_time=lambda e: e["t"])
            counts = events.aggregate(
                "count", key=lambda e: e["k"], window=Tumbling(10), initial=int, fold=lambda n, _: n + 1
            )
            counts.to_topic(params["name"] + "-out")
            return app
    """)
    now = int(time.time())
    lines = "".join(f'{{"k": "a", "t": {at}}}\n' for at in (now, now + 3000, now + 1))
    site.cli("produce", file, site.topic("in"), stdin=lines, params={})
    done = site.cli("run", file, "--until-done", params={})
    assert "set aside a late item" in done.stderr
    row = site.status()["count"]
    assert (row["late"], row["last_late"]["option"]) == (1, "max_ahead")
    text = site.cli("status", "--topology", site.name).stdout
    assert f"count: the watermark was moved by {site.topic('in')}[0] offset 1, with event time" in text
    assert "count: max_ahead=300 would have refused that record" in text
