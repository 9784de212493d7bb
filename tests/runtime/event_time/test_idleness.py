import orjson
import pytest

from streamproc import Backoff, Chunk, ItemRetry, Session, Topology, Tumbling
from streamproc.testing import Driver, FakeClock
from tests.runtime.state.support import count, counting, event, results

BY_KEY = {"key": lambda e: e["k"]}


def send_to(driver, partition, *times):
    driver._producer.write("in", [(orjson.dumps(event(t)), b"k", 1, None) for t in times], partition)
    driver._producer.commit()
    driver.advance()


def test_a_silent_partition_holds_windows_open_and_is_named():
    with Driver(counting(**BY_KEY), partitions=2) as driver:
        send_to(driver, 0, 1, 50)
        driver.advance(3600)
        assert results(driver) == []
        assert driver._tasks[-1].describe()["notes"] == ["windows wait for in[1], which has no watermark yet"]
        send_to(driver, 1, 12)
        assert results(driver) == [("k", 0, 10, 1)]
        report = driver._tasks[-1].describe()
        assert (report["watermark"], report["notes"]) == (
            12,
            ["windows wait for in[1], which is at 1970-01-01T00:00:12Z"],
        )


@pytest.mark.parametrize("before", [None, lambda stream: stream.transform("a").transform("b")])
def test_an_idle_partition_leaves_the_minimum_and_when_all_are_idle_time_follows_the_clock(before):
    app = counting(topic={"idle_timeout": 30}, before=before, **BY_KEY)
    with Driver(app, partitions=2, clock=FakeClock(1000)) as driver:
        driver.advance(20)
        send_to(driver, 0, 1, 50, 50)
        driver.advance(9)
        assert results(driver) == []
        driver.advance(1)
        assert results(driver) == [("k", 0, 10, 1)]
        driver.advance(20)
        assert results(driver) == [("k", 0, 10, 1), ("k", 50, 60, 2)]


@pytest.mark.parametrize("options", [{}, BY_KEY])
@pytest.mark.parametrize(("window", "end"), [(Tumbling(100), 1100), (Session(100), 1101)])
def test_the_clock_closes_a_window_when_it_has_passed_its_end_and_the_allowance(options, window, end):
    app = counting(window, topic={"idle_timeout": 2, "allowed": 5}, **options)
    with Driver(app, clock=FakeClock(1001)) as driver:
        send_to(driver, 0, 1001)
        driver.crash()
        driver.advance(end + 4.9 - 1001)
        assert results(driver) == []
        driver.advance(2.2)
        assert [row[2:] for row in results(driver)] == [(end, 1)]


def test_a_partition_that_wakes_holds_the_watermark_again():
    with Driver(
        counting(topic={"idle_timeout": 30}, **BY_KEY), partitions=2, clock=FakeClock(1000)
    ) as driver:
        driver.advance(20)
        send_to(driver, 0, 1)
        driver.advance(10)
        send_to(driver, 1, 2)
        send_to(driver, 0, 50)
        send_to(driver, 1, 3, 10)
        assert results(driver) == [("k", 0, 10, 3)]


def test_a_partition_whose_item_waits_for_a_retry_is_not_idle():
    def flaky(e, ctx):
        if ctx.attempt == 1 and e["t"] == 2:
            raise TimeoutError
        return e

    def before(stream):
        return stream.transform(
            "work", flaky, item_retry=ItemRetry(max_retries=1, backoff=Backoff.constant(25))
        )

    with Driver(counting(topic={"idle_timeout": 5}, before=before), clock=FakeClock(1000)) as driver:
        send_to(driver, 0, 1, 2)
        driver.advance(29)
        assert results(driver) == []
        driver.advance(2)
        assert results(driver) == [("k", 0, 10, 2)]


class Quiet:
    finite = False

    def read(self, position, context):
        if not position:
            yield Chunk([event(1)], {"done": True})
        while True:
            yield Chunk(wait=3)


def test_a_source_with_nothing_to_give_becomes_idle():
    app = Topology("t")
    stream = app.source("read", Quiet(), event_time=lambda e: e["t"], idle_timeout=10)
    stream.aggregate("count", window=Tumbling(10), initial=int, fold=count, **BY_KEY).to_topic("out")
    with Driver(app, clock=FakeClock(1000)) as driver:
        driver.advance(9)
        assert results(driver) == []
        driver.advance(2)
        assert results(driver) == [("k", 0, 10, 1)]
