"""One item with very many outputs: they wait on disk, and come out as a few would."""

import enum
import threading
import tracemalloc
from dataclasses import dataclass
from itertools import count

import pytest

from streamproc import (
    Fallback,
    ItemRetry,
    Lineage,
    Record,
    Sliding,
    Topology,
    Transient,
    batch,
    step,
    whole_stream,
)
from streamproc.broker.sqlite import producer
from streamproc.runtime.core import spool
from streamproc.testing import Driver
from tests.runtime.state.support import count as fold
from tests.runtime.state.support import event, timed
from tests.runtime.state.test_joins import joining
from tests.support.driving import NO_WAIT, one_node, outcomes, values

MANY = 1000
PAD = "x" * 20_000  # So the outputs of one item are 20 MB.


def explode(many):
    for number in range(many) if many else count():
        yield {"n": number, "pad": f"{number}{PAD}"}


async def explode_async(many):
    for row in explode(many):
        yield row


def explode_all(values):
    for many in values:
        yield from explode(many)


def mark(row):
    row["seen"] = True
    return row


SHAPES = {
    "generator": lambda **options: one_node(explode, **options),
    "async": lambda **options: one_node(explode_async, **options),
    "threads": lambda **options: one_node(explode, concurrency=2, **options),
    "then a step": lambda **options: one_node(explode, mark, **options),
    "then a batch": lambda **options: one_node(explode, batch(list, max_size=7, max_wait=0), **options),
    "batch": lambda **options: one_node(batch(explode_all, max_wait=0, one_to_one=False), **options),
    "whole stream": lambda **options: one_node(whole_stream(explode_all, max_wait=0), **options),
    "keyed": lambda **options: one_node(explode, state=True, **options),
    "lineage": lambda **options: one_node(explode, topology={"lineage": Lineage(sample_every=1)}, **options),
}


@pytest.fixture
def peak_mb(monkeypatch):
    monkeypatch.setattr(producer, "_MOST_PENDING_BYTES", 1 << 20)

    def of(work):
        tracemalloc.start()
        try:
            work()
            return tracemalloc.get_traced_memory()[1] / 1e6
        finally:
            tracemalloc.stop()

    return of


@pytest.mark.parametrize("shape", SHAPES)
def test_they_come_out_in_order_and_are_never_all_in_memory(shape, peak_mb):
    with Driver(SHAPES[shape](), patience=60) as driver:
        assert peak_mb(lambda: driver.send("in", MANY, key="k")) < 12
        driver.send("in", 1, key="k")
        assert [row["n"] for row in values(driver)] == [*range(MANY), 0]


def test_so_do_the_pairs_of_a_join(peak_mb):
    with Driver(joining()[0], patience=60) as driver:
        driver.send("left", *[event(1, n=number) for number in range(MANY)])
        assert peak_mb(lambda: driver.send("right", event(2, pad=PAD))) < 12
        assert [pair["left"]["n"] for pair in values(driver)] == list(range(MANY))


def test_the_windows_of_all_partitions_close_within_one_budget(monkeypatch):
    monkeypatch.setattr("streamproc.runtime.state.timekeeping._MOST_WAITING", 25)
    app, sizes, commit = Topology("t"), [], producer.SqliteProducer.commit
    timed(app).aggregate("count", window=Sliding(20, 1), initial=int, fold=fold).to_topic("out")

    def measured(self, *arguments):
        sizes.append(sum(len(rows) for place, rows in self._pending.items() if place.topic == "out"))
        commit(self, *arguments)

    monkeypatch.setattr(producer.SqliteProducer, "commit", measured)
    with Driver(app, partitions=8) as driver:
        driver.send("in", *[Record(event(100), key=f"k{number}") for number in range(40)])
        driver.flush()
        assert len(values(driver)) == 800
    assert max(sizes) <= 50


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("limit", [("MOST_OUTPUTS", 100), ("MOST_OUTPUT_BYTES", 2_000_000)])
def test_past_a_limit_that_item_alone_fails(shape, limit, monkeypatch):
    monkeypatch.setattr(spool, *limit)
    with Driver(SHAPES[shape](on_item_failure="dead_letter")) as driver:
        for many in (2, 0, 1):
            driver.send("in", many, key="k")
        (letter,) = driver.dead_letters("work")
        assert (letter.value, f"at most {limit[1]:,}" in letter.error_message) == (b"0", True)
        assert [row["n"] for row in values(driver)] == [0, 1, 0]


def test_the_limit_counts_what_all_calls_of_a_later_step_make(monkeypatch):
    monkeypatch.setattr(spool, "MOST_OUTPUTS", 100)

    def times(many):
        yield from [many] * many

    with Driver(one_node(times, times, on_item_failure="dead_letter")) as driver:
        driver.send("in", 10, 11)
        assert (values(driver), outcomes(driver)) == ([10] * 100, {"processed": 1, "dead_lettered": 1})


def test_a_retry_goes_on_at_the_output_that_failed_and_gets_it_unchanged():
    calls = []

    def flaky(row):
        calls.append((row["n"], row.pop("pad") == f"{row['n']}{PAD}"))
        if row["n"] == 50 and len(calls) == 51:
            raise Transient("once")
        return row["n"]

    with Driver(one_node(explode, flaky, item_retry=ItemRetry(backoff=NO_WAIT))) as driver:
        driver.send("in", 100)
        assert values(driver) == list(range(100))
    assert calls == [(number, True) for number in [*range(51), *range(50, 100)]]


def test_a_generator_that_fails_late_leaves_none_of_its_outputs():
    def fails_late(many):
        yield from explode(many)
        raise ValueError("at the end")

    with Driver(one_node(step(fails_late, on_error=Fallback("instead")))) as driver:
        driver.send("in", 100)
        assert values(driver) == ["instead"]


def test_what_is_no_plain_data_comes_back_from_disk_as_it_was():
    class Colour(enum.Enum):
        RED = 1

    @dataclass
    class Local:
        n: int
        parts: list

    class CannotComeBack(Exception):
        def __init__(self, first, second):
            super().__init__(first)

    same = [threading.Lock(), Colour.RED, object(), lambda: 0]

    def make(_):
        for number in range(200):
            odd = CannotComeBack(1, 2) if number == 100 else None
            yield Record(Local(number, [f"{number}{PAD}", odd, *same]), key=f"k{number}")

    def check(local):
        assert type(local) is Local
        assert all(one is other for one, other in zip(local.parts[2:], same, strict=True))
        return local.n

    with Driver(one_node(make, check)) as driver:
        driver.send("in", 0)
        assert [(each.key, each.value) for each in driver.read("out")] == [(f"k{n}", n) for n in range(200)]
