"""`end=` and `start=Group(...)`, in the driver and with real workers."""

import json
import runpy
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from confluent_kafka import Consumer, TopicPartition

from streamproc import DefinitionError, Group, NodeFailed, Record, RunContext, Topology, Transient, Tumbling
from streamproc.broker.interface import TopicSpec
from streamproc.broker.settings import Connection, open_broker
from streamproc.metadata.deployment import fingerprint
from streamproc.ops.acls import needed_acls
from streamproc.testing import Driver
from streamproc.topology.plan import make_plan
from tests.support.driving import values
from tests.support.waiting import wait_until


def at(seconds):
    return datetime.fromtimestamp(seconds, UTC)


def stamped(*seconds):
    return [Record(each, key="k", timestamp=each) for each in seconds]


def write(data_dir, *rows):
    with closing(open_broker(Connection.resolve(None, None, data_dir, None))) as broker:
        broker.create_topics([TopicSpec("in", 1, None, {})])
        producer = broker.producer(None)
        producer.write("in", rows)
        producer.commit()


def copying(step=float, node="work", **bounds):
    app = Topology("t")
    app.topic("in", **bounds).transform(node, step).to_topic(f"{node}-out")
    return app


def test_a_partition_ends_before_its_first_record_at_or_after_the_end_until_that_is_moved():
    with Driver(copying(end=at(100))) as driver:
        driver.send("in", *stamped(10, 99.999, 100, 20))
        driver.crash()
        driver.send("in", *stamped(30, 200, 40))
        assert values(driver, "work-out") == [10, 99.999]
        driver.deploy(copying(end=at(150)))
        assert values(driver, "work-out")[2:] == [100, 20, 30]
        driver.deploy(copying())
        assert values(driver, "work-out")[5:] == [200, 40]


def test_the_driver_closes_a_backfills_windows_and_leaves_out_what_comes_after():
    app = Topology("t")
    counts = app.topic("in", end=at(100)).aggregate(
        "n", window=Tumbling(60), initial=int, fold=lambda n, _: n + 1
    )
    with Driver(app) as driver:
        driver.send("in", *stamped(10, 70, 80, 110, 90))
        driver.flush()
        assert [each.value["value"] for each in driver.read(counts)] == [1, 2]


def test_in_the_driver_a_group_has_read_what_was_sent_before():
    with Driver(copying(start=Group("legacy"))) as driver:
        driver.send("in", 1, 2)
        app = copying(start=Group("legacy"))
        app.topic("in", start=Group("other")).transform("second", float).to_topic("second-out")
        driver.deploy(app)
        driver.send("in", 3)
        assert (values(driver, "work-out"), values(driver, "second-out")) == ([1, 2, 3], [3])


def test_a_node_takes_over_exactly_what_another_has_left_unsettled(tmp_path):
    context, seen = RunContext(), []

    def stuck_on_two(number):
        if number == 2:
            raise Transient(retry_after=600)
        if number == 3:
            context.cancellation.set()

    write(tmp_path, *((b"%d" % number, b"k%d" % number, 0, None) for number in (1, 2, 3)))
    old, new = Topology("old"), Topology("new")
    old.topic("in").deliver("work", stuck_on_two)
    old.run(data_dir=tmp_path, context=context)
    new.topic("in", start=Group("old.work")).deliver("work", lambda number: seen.append(number))
    new.run(data_dir=tmp_path, until_done=True)
    assert seen == [2]


def test_only_a_topology_that_uses_them_has_them_in_its_layout():
    plain, bounded = (
        make_plan(copying(**each)._graph, RunContext()).layout for each in ({}, {"start": Group("g")})
    )
    assert (plain.nodes[0].details, fingerprint(plain) != fingerprint(bounded)) == ({}, True)
    assert [each.operations for each in needed_acls(bounded) if each.name == "g"] == [["Describe"]]


@pytest.mark.parametrize(
    ("bounds", "why"),
    [
        (lambda: {"end": datetime(2026, 1, 1)}, "end must be a datetime with a zone"),
        (lambda: {"end": "latest"}, "end must be a datetime with a zone"),
        (lambda: {"start": at(5), "end": at(5)}, "must be after start"),
        (lambda: {"start": "legacy"}, "a Group or a datetime"),
        (lambda: {"start": Group("")}, "the id of a consumer group"),
    ],
)
def test_bad_bounds_are_refused_where_they_are_written(bounds, why):
    with pytest.raises(DefinitionError, match=why):
        copying(**bounds())


JOB = """
    import os, signal
    from datetime import UTC, datetime
    from pathlib import Path
    from streamproc import *

    def work(number):
        if number == 150 and not Path("killed").exists():
            Path("killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return number

    def build(params):
        app, bounds = Topology(params["name"]), {}
        if "end" in params:
            bounds["end"] = datetime.fromtimestamp(float(params["end"]), UTC)
        if "group" in params:
            bounds["start"] = Group(params["group"])
        app.topic(params["name"] + "-in", **bounds).transform(
            "work", work, rate_limit=RateLimit("a", calls=200, burst=50)
        ).aggregate(
            "count", window=Tumbling(1000), key=lambda _: "all", initial=int, fold=lambda n, _: n + 1
        ).to_topic(params["name"] + "-out")
        return app
"""


SPLIT = """
    from datetime import UTC, datetime
    from streamproc import Topology

    def build(params):
        app, name, cut = Topology(params["name"]), params["name"], datetime.fromtimestamp(100, UTC)
        app.topic(f"{name}-in", end=cut).transform("past", int).to_topic(f"{name}-past")
        app.topic(f"{name}-in", start=cut).transform("live", int).to_topic(f"{name}-live")
        return app
"""


def test_a_killed_backfill_ends_at_its_time_and_closes_its_windows_whatever_the_markers_say(site):
    topic, file = site.topics.create(site.topic("in"), 3, {"retention.ms": "-1"}), site.write(JOB)
    producer = site.topics.producer({"transactional.id": site.name})
    producer.init_transactions()
    for chunk in (range(100), range(100, 400)):  # The first markers are stamped now, long after the end.
        producer.begin_transaction()
        for number in chunk:
            place = number % 3 if number < 300 else number % 2  # The last partition has nothing past the end.
            producer.produce(topic, json.dumps(number), partition=place, timestamp=(number + 1) * 1000)
        producer.commit_transaction()
    params = {"end": 301}
    assert site.start(file, "--until-done", params=params).wait() == -9
    run = site.cli("run", file, "--until-done", "--json", params=params)
    assert [(row["node"], row["read"]) for row in run.rows if row["node"] == "work"] == [("work", 300)]
    assert [each["value"] for each in site.topics.values(site.topic("out"))] == [300]
    assert "% of the way to its end" in run.stderr
    assert site.status()["work"]["lag"] == 0


def test_one_time_as_end_and_as_start_splits_a_topic_whatever_the_markers_say(site):
    topic, file = site.topics.create(site.topic("in"), 2, {"retention.ms": "-1"}), site.write(SPLIT)
    producer = site.topics.producer({"transactional.id": site.name})
    producer.init_transactions()
    for commits, *seconds in [(True, 1), (False, 500), (True, 2, 3), (True, 4, 100, 5)]:
        producer.begin_transaction()
        for each in seconds:
            producer.produce(topic, str(each), partition=0, timestamp=each * 1000)
        producer.produce(topic, "9", partition=1, timestamp=9000)  # This partition never reaches the cut.
        producer.flush()
        (producer.commit_transaction if commits else producer.abort_transaction)()
    site.cli("run", file, "--until-done", params={})
    assert sorted(site.topics.values(site.topic("past"))) == [1, 2, 3, 4, 9, 9, 9]
    assert site.topics.values(site.topic("live")) == [100, 5]
    site.topics.produce(topic, [6], partition=1, timestamp=6000)
    site.cli("run", file, "--until-done", params={})
    assert site.topics.values(site.topic("live")) == [100, 5, 6]


def test_a_start_that_is_still_to_come_is_warned_of(caplog):
    with Driver(copying(start=at(4e9))) as driver:
        driver.send("in", 1)
        assert values(driver, "work-out") == [1]
    assert "does not wait for start=2096" in caplog.text


def test_on_the_embedded_log_a_run_waits_for_an_end_that_is_to_come_and_another_takes_over(tmp_path):
    def run(name, **bounds):
        app, seen = Topology(name), []
        app.topic("in", **bounds).deliver("work", lambda number: seen.append(number))
        app.run(data_dir=tmp_path, until_done=True)
        return seen

    write(tmp_path, (b"1", None, 1000, None))
    end = datetime.now(UTC) + timedelta(seconds=1)
    assert (run("first", end=end), time.time() >= end.timestamp()) == ([1], True)
    write(tmp_path, (b"2", None, 0, None))
    assert run("second", start=Group("first.work")) == [2]
    with pytest.raises(NodeFailed, match='that group has no offsets for topic "in"'):
        run("third", start=Group("frist.work"))


def test_a_job_takes_over_from_a_plain_consumer_only_once_that_has_left(site):
    topic, file = site.topics.create(site.topic("in"), partitions=2), site.write(JOB)
    for partition in (0, 1):
        site.topics.produce(topic, range(10), partition=partition)
    params = {"group": f"{site.name}-legacy"}
    settings = {"group.id": params["group"], "enable.auto.commit": False}
    with closing(Consumer({**site.topics.config, **settings})) as legacy:
        legacy.subscribe([topic])
        wait_until(lambda: legacy.poll(0.05) or legacy.assignment(), 60)
        legacy.commit(offsets=[TopicPartition(topic, 0, 7)], asynchronous=False)
        assert "still active" in site.cli("run", file, "--until-done", params=params, status=1).stderr
    run = site.cli("run", file, "--until-done", "--json", params=params)
    assert (run.rows[0]["read"], f"reads {topic}[1] from its start" in run.stderr) == (13, True)
    assert {n: each.offset for n, each in site.topics.commits(params["group"], topic).items()} == {0: 7}


def test_a_move_would_take_records_past_the_end_along_and_is_refused(embedded_site):
    site = embedded_site
    file = site.write("""
        from datetime import UTC, datetime
        from streamproc import Topology

        app = Topology("t")
        app.topic("in", end=datetime(2020, 1, 1, tzinfo=UTC)).deliver("work", lambda _: None, state=True)
    """)
    write(site.folder / ".streamproc", (b"1", b"k", 1000, None), (b"2", b"k", 0, None))
    runpy.run_path(file)["app"].run(data_dir=site.folder / ".streamproc", until_done=True)
    refused = site.cli("node", "repartition", file, "--node", "work", "--partitions", 2, status=2)
    assert "reads a topic with end=" in refused.stderr


def test_a_node_that_was_repartitioned_is_not_taken_over_at_its_stale_offsets(embedded_site):
    data, seen = embedded_site.folder / ".streamproc", []
    file = embedded_site.write("""
        from streamproc import Topology

        app = Topology("old")
        app.topic("in").deliver("work", lambda _: None, state=True)
    """)

    def take_over(name, group):
        app = Topology(name)
        app.topic("in", start=Group(group)).deliver("work", lambda number: seen.append(number))
        app.run(data_dir=data, until_done=True)

    write(data, (b"1", b"k", 0, None))
    runpy.run_path(file)["app"].run(data_dir=data, until_done=True)
    write(data, (b"2", b"k", 0, None))
    embedded_site.cli("node", "repartition", file, "--node", "work", "--partitions", 2, "--yes")
    write(data, (b"3", b"k", 0, None))
    with pytest.raises(NodeFailed, match='work-rekey" has read on'):
        take_over("stale", "old.work")
    take_over("new", "old.work-rekey")
    assert seen == [3]
