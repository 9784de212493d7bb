"""Whatever steps do, the fast paths give what the careful path gives."""

import logging
from collections import Counter
from dataclasses import replace
from logging.handlers import BufferingHandler
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamproc import (
    ErrorLimits,
    Fallback,
    ItemError,
    ItemRetry,
    Lineage,
    Record,
    RunContext,
    Topology,
    Transient,
    Tumbling,
    step,
)
from streamproc.runtime.task.dispatch import Dispatcher
from streamproc.testing import Driver
from tests.support.driving import NO_WAIT, without_taps
from tests.telemetry.support import hops

BEHAVIOURS = {
    "add": lambda n, ctx: n + 1,
    "filter": lambda n, ctx: None,
    "many": lambda n, ctx: (n + i for i in range(n % 3)),
    "rekey": lambda n, ctx: Record(n, key=f"new{n}", headers={"h": "new"}),
    "record": lambda n, ctx: Record(n),
    "many records": lambda n, ctx: (Record(n + i, key=f"new{i}") for i in range(2)),
    "fails midway": lambda n, ctx: (n // i for i in (1, 0)),
    "tombstone": lambda n, ctx: Record(None),
    "permanent": lambda n, ctx: n / 0,
    "flaky": lambda n, ctx: n if ctx.attempt > 1 else _throw(Transient()),
    "down": lambda n, ctx: _throw(Transient()),
    "unwritable": lambda n, ctx: object(),
    "large": lambda n, ctx: "x" * 9000,
    "identify": lambda n, ctx: len(ctx.idempotency_key) + len(ctx.key or ""),
}

STEPS = st.lists(
    st.tuples(
        st.lists(st.sampled_from([*BEHAVIOURS, *["add"] * 8]), min_size=1, max_size=6),
        st.sampled_from([None, None, "end", "retry", "error", "next", Fallback(4)]),
    ),
    min_size=1,
    max_size=3,
)
INPUTS = st.lists(
    st.tuples(
        st.sampled_from([*range(21), None, b"null", b"", b"{"]),
        st.sampled_from([None, "a", "b"]),
        st.sampled_from([[], [], [("h", b"1")], [("__streamproc", b'{"v":1,"mark":1}')]]),
    ),
    min_size=4,
    max_size=16,
)
MODES = st.sampled_from([{"order": "partition"}, {"order": "key"}, {"order": "none"}, {"state": True}])


def _throw(error):
    raise error


def _group(value):
    """As a key or a condition, it fails for some values."""
    return str(12 // (value % 4) % 3)


def _two_outlets(app, work):
    node = work(app.topic("in"))
    node.to_topic("out")
    node.to_topic("other", key_codec="json")


def _fold(stream):
    folded = stream.aggregate("next", window=Tumbling(100), key=_group, initial=int, fold=lambda n, v: n + v)
    folded.to_topic("other")


def _join_side(app, work):
    left, right = work(app.topic("in")), app.topic("in").transform("right", lambda n: n + 1)
    left.join("next", right, window=Tumbling(100), key=_group).to_topic("other")


def _route(stream, name):
    conditions = {"zero": lambda value: _group(value) == "0", "small": lambda value: value < 9}
    routes = stream.route(name, conditions)
    routes["zero"].to_topic("out")
    return routes["small"]


def _chained(app, work):
    first = app.topic("in").transform("first", lambda value: value)
    _route(work(first), "next").to_topic("other")


SHAPES = {
    "one outlet": lambda app, work: work(app.topic("in")).to_topic("out"),
    "deliver": lambda app, work: work(app.topic("in"), "deliver"),
    "second outlet": _two_outlets,
    "key=": lambda app, work: _fold(work(app.topic("in"))),
    "key= behind a route": lambda app, work: _fold(_route(work(app.topic("in")), "route")),
    "join side": _join_side,
    "route": lambda app, work: work(_route(app.topic("in"), "next")).to_topic("other"),
    "chained": _chained,
}


def outcome(shape, steps, inputs, options, *, is_async=False):
    calls = Counter()

    def make(number, behaviours, on_error):
        def plain(value, ctx):
            calls[number, repr(value) if isinstance(value, int) else None, ctx.attempt] += 1
            if "state" in options:
                ctx.state["seen"] = ctx.state.get("seen", 0) + 1
                value += ctx.state["seen"]
            return BEHAVIOURS[behaviours[value % len(behaviours)]](value, ctx)

        async def waiting(value, ctx):
            return plain(value, ctx)

        fn = waiting if is_async else plain
        fn.__name__ = f"step{number}"
        return step(fn, on_error=on_error) if on_error else fn

    def work(stream, kind="transform"):
        return getattr(stream, kind)("work", *(make(n, *each) for n, each in enumerate(steps)), **options)

    def in_order(rows):
        """Each row with its input's timestamp, in as much of an order as the node promises."""

        def line(row):
            key = inputs[int(row[0]) - 1][1]
            return "" if order == "partition" else key if order == "key" and key else str(row[0])

        return sorted(rows, key=line)

    retry = ItemRetry(max_retries=1, backoff=NO_WAIT)
    order = options.get("order", "key")
    app = Topology(
        "t", on_item_failure="dead_letter", item_retry=retry, order=order, chain=shape == "chained"
    )
    SHAPES[shape](app, work)
    with Driver(app) as driver:
        sent = (Record(v, key=key, headers=h, timestamp=n + 1) for n, (v, key, h) in enumerate(inputs))
        driver.send("in", *sent)
        driver.flush()
        layout, seen = driver._plan.layout, {"calls": calls}
        for node in layout.nodes:
            letters = driver.dead_letters(node.name)
            seen[node.name] = (
                driver.counts(node.name),
                in_order(
                    (x.origin.timestamp / 1000, x.value, x.step, x.attempts, x.error_type, x.headers)
                    for x in letters
                ),
            )
            for topic in {"out", "other"} & {topic for _, topic in node.outputs}:
                rows = [(x.timestamp, x.key, x.value, x.headers) for x in driver.read(topic)]
                seen[topic] = sorted(rows, key=repr) if node.kind in ("aggregate", "join") else in_order(rows)
        assert seen[layout.nodes[0].name][0]["read"] == len(inputs)
        return seen


@pytest.mark.parametrize("shape", SHAPES)
@settings(max_examples=5, derandomize=True, deadline=None, database=None)
@given(STEPS, INPUTS, MODES)
def test_the_fast_paths_and_the_careful_path_agree(shape, steps, inputs, options):
    # No record batch is made, and a timeout rules out the short cut of async steps.
    with patch.object(Dispatcher, "_suits_a_batch", lambda *_: False):
        careful = outcome(shape, steps, inputs, options | ({} if shape == "chained" else {"timeout": 3600}))
    assert outcome(shape, steps, inputs, options) == careful
    with without_taps():
        assert outcome(shape, steps, inputs, options) == careful
        assert outcome(shape, steps, inputs, options, is_async=True) == careful


FAILURES = {
    "good": lambda: None,
    "plain": lambda: 1 / 0,
    "field": lambda: _throw(ItemError("too low", field="n", code="low")),
    "caused": lambda: _caused(),
    "group": lambda: _throw(ExceptionGroup("both", [ValueError("a"), KeyError("b")])),
    "down": lambda: _throw(Transient("see https://user:secret@host/")),
}
ROWS = st.lists(
    st.sampled_from([*FAILURES, "good", "good", "good", "unwritable", b"{", None]), min_size=1, max_size=40
)
LIMITS = st.builds(
    ErrorLimits,
    max_errors=st.none() | st.integers(0, 15),
    max_percent=st.sampled_from([None, 30, 60, 80]),
    min_rows=st.integers(0, 20),
)


def _caused():
    try:
        int("x")
    except ValueError as error:
        raise LookupError("no number") from error


def _check(row):
    FAILURES.get(row, str)()
    return row


def _spoil(row):
    return object() if row == "unwritable" else row


def _count(row, ctx):
    ctx.state["seen"] = ctx.state.get("seen", 0) + 1
    return [_check(row), ctx.state["seen"]]


def failures(rows, disposition, retries, limits, sample_every, stateful, **options):
    """All that a user can see of a node's failures."""
    logger = logging.Logger("t")
    logger.addHandler(log := BufferingHandler(1000))
    app = Topology("t", lineage=Lineage(sample_every=sample_every) if sample_every else None)
    options |= {"item_retry": ItemRetry(max_retries=retries, backoff=NO_WAIT), "error_limits": limits}
    options |= {"state": True} if stateful else {"order": "partition"}
    options |= {} if disposition == "error_hop" else {"on_item_failure": disposition}
    node = app.topic("in").transform("work", _spoil, _count if stateful else _check, **options)
    node.to_topic("out")
    if disposition == "error_hop":
        node.errors().to_topic("out")
    records = [
        Record(row, key="k", headers=[("h", b"1")] * (n % 2), timestamp=n + 1) for n, row in enumerate(rows)
    ]
    with Driver(app, context=RunContext(logger_factory=lambda _: logger)) as driver:
        driver.send("in", *records)
        return {
            "counts": driver.counts("work"),
            "halted": driver.halted,
            "out": driver.read("out"),
            "letters": driver.dead_letters("work"),
            "log": [(each.getMessage(), getattr(each, "offset", None)) for each in log.buffer],
            "lineage": sample_every and [replace(each, entered=None, exited=None) for each in hops(driver)],
        }


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(
    ROWS,
    st.sampled_from(["skip", "dead_letter", "error_hop"]),
    st.integers(0, 1),
    st.none() | LIMITS,
    st.sampled_from([None, 3]),
    st.booleans(),
)
def test_a_failure_ends_in_a_record_batch_as_it_does_on_the_loop(
    rows, disposition, retries, limits, sample_every, stateful
):
    case = rows, disposition, retries, limits, sample_every, stateful
    careful = failures(*case, timeout=3600)
    assert careful["halted"] or careful["counts"]["read"] == len(rows)
    assert failures(*case) == careful
