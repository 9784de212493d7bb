"""A stage's items have no record of their own, and yet an identity that crashes and manual retries keep."""

from contextlib import closing

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from streamproc import Record, RunContext, Topology
from streamproc.broker.interface import TopicSpec
from streamproc.broker.settings import Connection, open_broker
from streamproc.testing import Driver
from tests.ops.shop import finish, invoke
from tests.runtime.task.chains.support import awaited, chained, headed, same
from tests.support.driving import keyed


def twice(value):
    yield f"{value}a"
    yield f"{value}b"


def noting(keys):
    return lambda value, ctx: keys.append((value, ctx.idempotency_key)) or value


@pytest.mark.parametrize(("step", "outputs"), [(same, 2), (twice, 8)])
def test_idempotency_keys_differ_by_output_and_not_by_path_or_crash(step, outputs):
    def keys_with(**options):
        app, head = headed(step, topology=options)
        head.transform("stage", step).deliver("send", noting(keys := []))
        with chained(app) as driver, driver.crash_before_commit():
            driver.send("in", *keyed([1, 2]))
        assert sorted(keys[:outputs]) == sorted(keys[outputs:])
        return dict(keys)

    fast = keys_with()
    assert len(set(fast.values())) == outputs
    assert fast == keys_with(timeout=3600) == keys_with(concurrency=2)


class Job:
    """The stage refuses "1b" until it is fixed."""

    def __init__(self, site):
        self.site, self.fixed = site, False
        self.head, self.stage, self.last = [], [], []

    def run(self, *, chain=True):
        def check(value):
            if value in ("1b", "still bad") and not self.fixed:
                raise ValueError(value)
            return value

        app = Topology(self.site.name, chain=chain, on_item_failure="dead_letter")
        head = app.topic(self.site.topic("in")).transform("head", noting(self.head), twice)
        head.transform("stage", noting(self.stage), check).deliver("last", noting(self.last))
        finish(self.site, app)

    def do(self, *arguments, **options):
        return invoke(self.site, *arguments, "--topology", self.site.name, **options)

    def counts(self):
        rows = self.do("status", "--json").rows
        return {row["node"]: (row["processed"], row["dead_lettered"], row["chained_to"]) for row in rows}


@pytest.fixture
def job(embedded_site):
    job = Job(embedded_site)
    with closing(
        open_broker(Connection.resolve(embedded_site.brokers, None, embedded_site.folder / ".streamproc"))
    ) as broker:
        broker.create_topics([TopicSpec(embedded_site.topic("in"), 1, None, {})])
        with closing(broker.producer(None)) as producer:
            producer.write(embedded_site.topic("in"), [(b"1", b"k", 1, None)])
            producer.commit()
    job.run()
    return job


def test_a_manual_retry_runs_from_its_stage_on_under_the_same_keys_and_is_counted_there(job):
    assert job.counts() == {"head": (1, 0, None), "stage": (1, 1, "head"), "last": (1, 0, "head")}
    job.fixed = True
    job.do("dlq", "retry", "--all")
    job.run()
    assert (len(job.head), job.stage[2]) == (1, job.stage[1])
    (_, first), (_, second) = job.last
    assert second == first.removesuffix(".0.0") + ".1.0"
    assert job.counts() == {"head": (1, 0, None), "stage": (2, 1, "head"), "last": (2, 0, "head")}
    assert [each["status"] for each in job.do("dlq", "list", "--json", "--status", "all").rows] == [
        "finished"
    ]


def test_corrections_keep_the_key_through_a_second_failure_and_with_the_chain_turned_off(job):
    for value, chain in (("still bad", True), ("mended", False)):
        (letter,) = job.do("dlq", "list", "--json").rows
        job.do("dlq", "retry", "--id", letter["id"], "--value", f'"{value}"')
        job.run(chain=chain)
    key = job.stage[1][1]
    assert job.stage[1:] == [("1b", key), ("still bad", key), ("mended", key)]
    assert [value for value, _ in job.last] == ["1a", "mended"]
    assert job.counts() == {"head": (1, 0, None), "stage": (2, 2, None), "last": (2, 0, None)}


def test_status_says_in_words_what_is_chained_to_what(job):
    assert job.do("status").stdout.splitlines()[-1] == "chain: head, stage, last"
    assert job.do("status", "--node", "last").stdout.splitlines()[-1] == "chain: head, stage, last"


@pytest.mark.parametrize("first", [same, awaited, twice])
def test_a_trace_goes_through_a_chain_as_through_hops(first):
    def trace(chain):
        provider = TracerProvider(shutdown_on_exit=False)
        provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
        app, head = headed(first, topology={"chain": chain})
        head.transform("stage", same).transform("last", same).to_topic("out")
        with Driver(app, context=RunContext(tracer=provider.get_tracer("test"))) as driver:
            driver.send("in", Record(1, key="k", headers={"traceparent": f"00-{'1' * 32}-{'2' * 16}-01"}))
            parents = [dict(each.headers)["traceparent"].decode().split("-") for each in driver.read("out")]
        spans = exporter.get_finished_spans()
        names = {span.context.span_id: span.attributes["messaging.consumer.group.name"] for span in spans}
        assert {span.context.trace_id for span in spans} == {int("1" * 32, 16)}
        assert {names[int(span_id, 16)] for _, _, span_id, _ in parents} == {"t.last"}
        return sorted(
            (names[span.context.span_id], names.get(span.parent.span_id, "caller")) for span in spans
        )

    assert trace(True) == trace(False)
