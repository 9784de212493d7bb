"""What a node holds while its items wait, and how many may wait."""

import gc
import weakref
from dataclasses import dataclass

import pytest

from streamproc import Backoff, Breaker, ItemRetry, Record, Transient, batch
from streamproc.testing import Driver
from tests.support.driving import keyed, one_node, outcomes, values

LATER = ItemRetry(backoff=Backoff.constant(30))
BIG = "x" * 50_000


@dataclass
class Order:
    id: int


def report(driver):
    (task,) = driver._tasks
    return task.describe()


@pytest.mark.parametrize(
    "record",
    [
        lambda n: Record(BIG, key=f"{n}"),
        lambda n: Record(1, key=f"{n}{BIG}"),
        lambda n: Record(1, key=f"{n}", headers={"h": BIG}),
        lambda n: Record(1, key=f"{n}", headers=[("h", None)] * 330),
    ],
    ids=["value", "key", "header", "many headers"],
)
def test_all_of_a_record_counts_toward_the_buffer(record):
    down = True

    def call(value):
        if down:
            raise Transient("down")
        return 1

    with Driver(one_node(call, item_retry=LATER, max_buffer_bytes=1_000_000)) as driver:
        driver.send("in", *map(record, range(200)))
        assert 10 <= report(driver)["unsettled"] <= 30
        down = False
        driver.advance(30)
        assert outcomes(driver) == {"processed": 200}
        assert not any(each.bytes for each in driver._tasks[0].state.partitions.values())


@pytest.mark.parametrize("shape", ["plain", "async", "batch", "state", "behind a breaker"])
def test_a_waiting_item_keeps_neither_its_decoded_value_nor_its_frames(shape):
    seen = []

    def deep(order):
        seen.append(weakref.ref(order))
        raise ExceptionGroup("inner", [OSError()])

    def call(order: Order):
        try:
            deep(order)
        except Exception as error:
            raise Transient("down") from error

    async def call_async(order: Order):
        call(order)

    def call_many(orders: list[Order]):
        call(orders[0])

    breaker = Breaker("db", when_open="pause")
    app = {
        "plain": lambda: one_node(call, item_retry=LATER),
        "async": lambda: one_node(call_async, item_retry=LATER, concurrency=2),
        "batch": lambda: one_node(batch(call_many, max_size=3), item_retry=LATER),
        "state": lambda: one_node(call, item_retry=LATER, state=True),
        "behind a breaker": lambda: one_node(call, item_retry=ItemRetry(max_retries=0), breaker=breaker),
    }[shape]()
    with Driver(app) as driver:
        driver.send("in", *[Record({"id": n}, key=f"k{n}") for n in range(3)])
        gc.collect()
        assert report(driver)["waiting_retry"] == 3
        assert seen
        assert [each() for each in seen] == [None] * len(seen)


def test_the_dead_letter_of_an_item_that_was_held_still_has_its_stack_trace():
    def call_the_service(value):
        if value == 0:
            raise Transient("bad")
        return value

    options = {"item_retry": ItemRetry(max_retries=0), "breaker": Breaker("db", when_open="pause")}
    with Driver(one_node(call_the_service, on_item_failure="dead_letter", **options)) as driver:
        driver.send("in", *keyed([0]))
        assert not driver.dead_letters("work")
        for number in range(1, 4):
            driver.send("in", *keyed([number]))
            driver.advance(600)
        (letter,) = driver.dead_letters("work")
        assert "in call_the_service" in letter.stacktrace
        assert 'raise Transient("bad")' in letter.stacktrace


def test_what_an_earlier_step_made_is_kept_and_counted():
    expanded, down = [], True

    def expand(number):
        expanded.append(number)
        return {"n": number, "points": [{"x": float(x)} for x in range(1000)]}  # About 220 KB.

    def call(value):
        if down:
            raise Transient("down")
        return value["n"]

    with Driver(one_node(expand, call, item_retry=LATER, max_buffer_bytes=2_000_000)) as driver:
        driver.send("in", *keyed(range(100)))
        assert 7 <= len(expanded) <= 12
        assert report(driver)["blocked"] == "items that wait in in[0] fill max_buffer_bytes (2,000,000)"
        down = False
        driver.advance(30)
        assert sorted(values(driver)) == expanded == list(range(100))


def test_a_failing_key_with_a_twentieth_of_the_traffic_fills_the_window_at_the_stated_size():
    down = True

    def call(number):
        if down and number % 20 == 0:
            raise Transient("down")
        return number

    app = one_node(call, batch(lambda numbers: None, max_size=2000, max_wait=0), item_retry=LATER)
    with Driver(app) as driver:
        driver.send("in", *[Record(n, key="bad" if n % 20 == 0 else None) for n in range(70_000)])
        said = report(driver)
        assert said["unsettled"] == pytest.approx(3400, abs=10)
        assert said["blocked"] == "the replay window of in[0] is full"
        assert said["window_fill"] == pytest.approx(1, abs=0.01)
        down = False
        driver.crash()
        assert outcomes(driver) == {"filtered": 70_000}
