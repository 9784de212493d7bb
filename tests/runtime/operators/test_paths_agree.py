"""Whatever steps do, the fast paths give what the careful path gives."""

from hypothesis import given, settings
from hypothesis import strategies as st

from streamproc import Fallback, ItemRetry, Record, Topology, Transient, step
from streamproc.testing import Driver
from tests.support.driving import NO_WAIT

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
