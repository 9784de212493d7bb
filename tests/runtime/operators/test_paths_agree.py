"""Whatever steps do, the fast paths give what the careful path gives."""

import logging
from dataclasses import replace
from logging.handlers import BufferingHandler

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
    step,
)
from streamproc.testing import Driver
from tests.support.driving import NO_WAIT
from tests.telemetry.support import hops

BEHAVIOURS = {
    "add": lambda n, ctx: n + 1,
    "filter": lambda n, ctx: None,
    "many": lambda n, ctx: (n + i for i in range(n % 3)),
    "rekey": lambda n, ctx: Record(n, key=f"new{n}", headers={"h": "new"}),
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
        st.lists(st.sampled_from([*BEHAVIOURS, *["add"] * 6]), min_size=1, max_size=6),
        st.sampled_from([None, None, "end", "retry", "error", "next", Fallback(4)]),
    ),
    min_size=1,
    max_size=3,
)
INPUTS = st.lists(
    st.builds(
        Record,
        st.integers(0, 20) | st.sampled_from([None, b"null", b"", b"{"]),
        key=st.sampled_from([None, "a", "b"]),
        headers=st.sampled_from([[], [("h", b"1")], [("__streamproc", b'{"v":1,"mark":1}')]]),
    ),
    min_size=1,
    max_size=25,
)


def _throw(error):
    raise error


def outcome(steps, inputs, kind, *, is_async=False, **options):
    calls = []

    def make(number, behaviours, on_error):
        def plain(value, ctx):
            calls.append((number, repr(value) if isinstance(value, int) else None, ctx.attempt))
            return BEHAVIOURS[behaviours[value % len(behaviours)]](value, ctx)

        async def waiting(value, ctx):
            return plain(value, ctx)

        fn = waiting if is_async else plain
        fn.__name__ = f"step{number}"
        return step(fn, on_error=on_error) if on_error else fn

    app = Topology("t", on_item_failure="dead_letter", item_retry=ItemRetry(max_retries=1, backoff=NO_WAIT))
    chain = [make(number, *each) for number, each in enumerate(steps)]
    node = getattr(app.topic("in"), kind)("work", *chain, order="partition", **options)
    if kind == "transform":
        node.to_topic("out")
    with Driver(app) as driver:
        driver.send("in", *inputs)
        letters = [
            (x.origin, x.step, x.attempts, x.error_type, x.headers) for x in driver.dead_letters("work")
        ]
        return calls, driver.counts("work"), letters, kind == "transform" and driver.read("out")


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(STEPS, INPUTS, st.sampled_from(["transform", "transform", "deliver"]))
def test_the_fast_paths_and_the_careful_path_agree(steps, inputs, kind):
    careful = outcome(steps, inputs, kind, timeout=3600)  # A timeout rules the fast paths out.
    assert careful[1]["read"] == len(inputs)
    assert outcome(steps, inputs, kind) == careful
    assert outcome(steps, inputs, kind, is_async=True) == careful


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
