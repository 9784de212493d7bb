"""For random trees of nodes and random failures, chaining changes nothing that can be seen."""

import asyncio
import zlib
from collections import Counter, defaultdict

from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from streamproc import (
    Backoff,
    ItemRetry,
    Lineage,
    Record,
    State,
    Topology,
    Transient,
    Tumbling,
    batch,
)
from streamproc.testing import Driver

STAGES = [
    "plain",
    "plain",
    "context",
    "two steps",
    "generator",
    "async",
    "route",
    "deliver",
    "lookup",
    "none",
]
HEADS = ["plain", "generator", "async", "concurrent", "threads", "state", "batch", "whole batch", "route"]
ENDINGS = st.sampled_from(["skip", "dead_letter", "errors"])
NODES = st.lists(
    st.tuples(
        st.sampled_from(STAGES), st.integers(0, 99), ENDINGS, st.sampled_from(["key"] * 4 + ["partition"])
    ),
    min_size=1,
    max_size=5,
)
INPUTS = st.lists(
    st.tuples(st.sampled_from("abc"), st.sampled_from(["value"] * 8 + ["tombstone", "no JSON"])),
    min_size=1,
    max_size=14,
)


class Job:
    """What a node does to a value depends on the node, the value and the seed alone."""

    def __init__(self, seed):
        self.seed = seed
        self.calls = Counter()

    def work(self, name, value):
        mark = name, repr(value)
        self.calls[mark] += 1
        fate = zlib.crc32(repr((self.seed, mark)).encode()) % 16
        value["path"] = f"{value.get('path')}>{name}"  # In place, before it may fail.
        if fate == 0:
            raise ValueError(f"bad in {name}")
        if fate == 1 or (fate in (2, 3, 4) and self.calls[mark] < fate - 1 + (fate == 2)):
            raise Transient(f"busy in {name}")
        if fate == 5:
            return value | {"big": 2**70, "unwritable": object() if self.seed % 2 else None}
        return None if fate == 6 else value

    def add(self, stream, name, kind, **options):
        """Returns the node, and the streams that come of it."""

        def plain(value):
            return self.work(name, value)

        def generator(value):
            yield {**value, "path": f"{value.get('path')}+"}
            yield plain(value)

        async def awaited(value):
            await asyncio.sleep(0)
            return plain(value)

        def counted(value, ctx):
            ctx.state["seen"] = ctx.state.get("seen", 0) + 1
            return plain(value | {"seen": ctx.state["seen"]})

        def each(values):
            return [{**value, "path": name} for value in values]

        if kind == "route":
            options.pop("order", None)
            node = stream.route(
                name, {"odd": lambda value: value["n"] % 2, "low": lambda v: v["n"] < 6}, **options
            )
            return node, [node["odd"], node["low"]]
        if kind == "deliver":
            return stream.deliver(name, plain, **options), []
        if kind == "lookup":
            joined = stream.lookup(name, self.table, how="left", **options)
            return joined, [
                joined.transform(f"{name}-left", lambda pair: pair["left"], on_item_failure="skip")
            ]
        steps, more = {
            "plain": ([plain], {}),
            "context": ([lambda value, ctx: plain(value | {"key": ctx.key})], {}),
            "two steps": ([lambda value: value | {"first": name}, plain], {}),
            "generator": ([generator], {}),
            "async": ([awaited], {}),
            "none": ([], {}),
            "concurrent": ([awaited], {"concurrency": 4}),
            "threads": ([plain], {"concurrency": 3}),
            "state": ([counted], {"state": State()}),
            "batch": ([batch(each, max_wait=0)], {}),
            "whole batch": ([batch(each, max_size=1, max_wait=0, one_to_one=False)], {}),
        }[kind]
        node = stream.transform(name, *steps, **options, **more)
        return node, [node]

    def build(self, head, nodes, *, chain, records):
        lineage = records is not None and Lineage(sample_every=2, sink=records.append)
        retry = ItemRetry(max_retries=2, backoff=Backoff.constant(1))
        app = Topology("t", chain=chain, item_retry=retry, lineage=lineage or None)
        self.table, streams = app.table("table"), [app.topic("in", max_out_of_orderness=100)]
        for number, (kind, place, ending, order) in enumerate([(head[0], 0, head[1], "key"), *nodes]):
            options = {"order": order} if ending == "errors" else {"order": order, "on_item_failure": ending}
            feeder = streams[max(len(streams) - 1 - place % 3, 1)] if number else streams[0]
            node, made = self.add(feeder, f"n{number}", kind, **options)
            streams += [*([node.errors()] if ending == "errors" else []), *made]
        self.outputs = [f"out{number}" for number in range(1, len(streams))]
        for topic, stream in zip(self.outputs, streams[1:], strict=True):
            if self.seed % 3 or stream is streams[-1]:
                stream.to_topic(topic)
        if not self.seed % 3:
            del self.outputs[:-1]
        if self.seed % 4 == 1:
            count = streams[-1].aggregate("count", window=Tumbling(5), initial=int, fold=lambda n, _: n + 1)
            count.to_topic("windows")
            self.outputs.append("windows")
        return app


def by_key(rows):
    found = defaultdict(list)
    for key, *rest in rows:
        found[key].append(rest)
    return found


def observed(seed, head, nodes, inputs, *, chain, partitions, traced):
    job, records = Job(seed), [] if traced else None
    app = job.build(head, nodes, chain=chain, records=records)
    with Driver(app, partitions=partitions, when_stuck="raise") as driver:
        sent = [
            Record(
                {"value": {"n": n}, "no JSON": b"{%d" % n}.get(value),
                key=key,
                timestamp=n + 1,
                headers={"n": str(n)},
            )
            for n, (key, value) in enumerate(inputs)
        ]
        driver.send("in", *sent)
        driver.advance(3 * 2**6 * len(inputs))
        driver.flush()
        names = [node.name for node in driver._plan.layout.nodes]
        outputs = {
            topic: by_key((each.key, each.value, each.timestamp, each.headers) for each in driver.read(topic))
            for topic in job.outputs
        }
        letters = {
            name: by_key(
                (each.key, each.value, each.headers, each.step, each.error_message, each.attempts)
                for each in driver.dead_letters(name)
            )
            for name in names
        }
        counts = {name: driver.counts(name) for name in names}
        stages = [node for node in driver._plan.layout.nodes if node.chained_to]
        assert bool(stages) == chain
        assert not any(driver._topics.messages(node.in_topic) for node in stages)
    hops = {(each.id, each.hop): each for each in records or ()}
    assert len(hops) == len(records or ())
    paths = Counter(
        (each.id, each.node, each.outcome, each.retries, each.parent and hops[each.id, each.parent].node)
        for each in hops.values()
        if each.node != "count"
    )
    return outputs, letters, counts, job.calls, paths


@settings(max_examples=40, derandomize=True, deadline=None, database=None, phases=[Phase.generate])
@given(
    st.integers(0, 999),
    st.tuples(st.sampled_from(HEADS), ENDINGS),
    NODES,
    INPUTS,
    st.integers(1, 2),
    st.booleans(),
)
def test_a_chained_topology_equals_the_unchained_one(seed, head, nodes, inputs, partitions, traced):
    nodes = [("plain", 0, *nodes[0][2:]), *nodes[1:]] if nodes[0][0] == "async" else nodes
    unchained, chained = (
        observed(seed, head, nodes, inputs, chain=chain, partitions=partitions, traced=traced)
        for chain in (False, True)
    )
    assert chained == unchained
