import time
from contextlib import ExitStack, closing
from unittest.mock import patch

import pytest

from streamproc import Context, Topology
from streamproc.broker.interface import BrokerUnavailable, WriteFailed
from streamproc.broker.sqlite.producer import SqliteProducer
from streamproc.model.errors import NewerFormat
from streamproc.model.records import Partition
from streamproc.ops.letters import Selection
from streamproc.ops.resolving import Order, Resolution
from tests.ops.shop import Shop, finish, invoke, monitor_of
from tests.support.waiting import wait_until


@pytest.fixture
def shop(embedded_site):
    return Shop(embedded_site)


def retry_all(monitor, **options):
    return Resolution(monitor, Order("retry", Selection(), "tester", **options))


def write(monitor, topic, *rows):
    with closing(monitor.target.broker.producer(None)) as producer:
        producer.write(topic, rows)
        producer.commit()


def test_an_operator_who_is_overtaken_sends_only_what_is_left(shop):
    shop.fail(*["Declined"] * 6)
    with monitor_of(shop.site) as mine, monitor_of(shop.site) as theirs:
        slow, other = (
            retry_all(mine, rate=10),
            Resolution(theirs, Order("cancel", Selection(search="5"), "x")),
        )
        slow.run(lambda done: done == 2 and other.run())
    assert slow.report() == "retried 5 dead letters; someone else had just dealt with 1 more"
    shop.fix()
    shop.finish()
    assert [call["order"]["n"] for call in shop.calls("send") if call["manual"]] == [0, 1, 2, 3, 4]


def test_a_monitor_keeps_nothing_in_memory_for_each_retry_that_has_settled(shop):
    letters = shop.fail(*["Declined"] * 3)
    shop.fix()
    with monitor_of(shop.site) as monitor:
        for letter in letters:
            Resolution(monitor, Order("retry", Selection(ids=[letter["id"]]), "tester")).run()
            monitor.refresh()
        shop.finish()
        monitor.refresh()
        assert monitor.index.count(Selection(status="finished")) == 3
        assert len(monitor._tracker._searched) <= 1  # The last may end in a transaction's marker.


def test_a_commit_that_only_seemed_to_fail_is_neither_repeated_nor_miscounted(shop):
    shop.fail(*["Declined"] * 3)
    commit, lost = SqliteProducer.commit, [WriteFailed("timed out")]

    def commit_and_lose_the_answer(producer):
        commit(producer)
        if lost:
            raise lost.pop()

    with monitor_of(shop.site) as monitor, patch.object(SqliteProducer, "commit", commit_and_lose_the_answer):
        (resolution := retry_all(monitor)).run()
    assert resolution.report() == "retried 3 dead letters"
    assert shop.do("status", "--node", "send", "--json").rows[0]["lag"] == 3


def test_a_retry_whose_broker_stays_away_says_how_far_it_came(shop):
    shop.fail(*["Declined"] * 3)
    with monitor_of(shop.site) as monitor, ExitStack() as outage:

        def go_away(done):
            outage.enter_context(patch.object(SqliteProducer, "write", side_effect=WriteFailed("timed out")))
            outage.enter_context(patch.object(monitor, "refresh", side_effect=BrokerUnavailable("no answer")))

        with pytest.raises(BrokerUnavailable, match="gave up after 1 of 3: no answer"):
            retry_all(monitor, rate=5).run(go_away)
    assert shop.statuses() == ["queued", "waiting", "waiting"]


def test_a_letter_that_fails_again_during_a_retry_is_left_waiting(shop):
    shop.fail("Declined", "Declined")
    with monitor_of(shop.site) as monitor:

        def fail_again_and_fence(done):
            if done == 1:
                shop.finish()
                monitor.target.broker.producer(f"{shop.site.name}.ops")

        retry_all(monitor, rate=5).run(fail_again_and_fence)
    assert shop.statuses() == ["failed_again", "queued", "waiting"]


def test_a_rate_spaces_the_letters_and_a_stop_leaves_the_rest(shop):
    shop.fail(*["Declined"] * 20)
    with monitor_of(shop.site) as monitor:
        resolution, began = retry_all(monitor, rate=20), time.monotonic()
        resolution.run(lambda done: done == 12 and resolution.stopping.set())
    assert time.monotonic() - began >= 8 / 20
    assert resolution.report() == "retried 12 dead letters, and stopped with 8 to go"
    assert len(shop.letters()) == 8


def test_a_retry_is_finished_although_an_earlier_one_is_stuck(embedded_site):
    site = embedded_site
    file = site.write("""
        from streamproc import Backoff, Context, ItemRetry, Topology, Transient

        def work(value, ctx: Context):
            if not ctx.is_manual_retry:
                raise ValueError("bad")
            if value["n"] == 0:
                raise Transient("later")

        def build(params):
            app, retry = Topology(params["name"]), ItemRetry(backoff=Backoff.constant(3600))
            app.topic("in").deliver("work", work, item_retry=retry, on_item_failure="dead_letter")
            return app
    """)
    invoke(site, "produce", file, f"--param=name={site.name}", "in", "--key=n", stdin='{"n":0}\n{"n":1}\n')
    site.start(file)
    shop = Shop(site)
    wait_until(lambda: shop.do("dlq", "list", status=None).output.count("waiting  ") == 2, 60)
    shop.do("dlq", "retry", "--all")
    wait_until(lambda: shop.statuses() == ["queued", "finished"], 60)
    wait_until(lambda: 'key "0", after 1 attempt: Transient: later' in shop.do("status").stdout)
    (counts,) = shop.do("status", "--requests", "--json").rows
    assert (counts["queued"], counts["waiting_retry"], counts["finished"]) == (0, 1, 1)


def test_a_retry_finds_its_state_in_the_partition_where_the_item_first_came(embedded_site):
    site, seen = embedded_site, []

    def count(value, ctx: Context):
        if value == "bad" and not ctx.is_manual_retry:
            raise ValueError
        ctx.state["n"] = ctx.state.get("n", 0) + 1
        seen.append((ctx.key, ctx.state["n"]))

    app = Topology(site.name)
    app.topic("in").deliver("count", count, state=True, on_item_failure="dead_letter")
    invoke(site, "produce", *Shop(site).file, "in", "--partitions=4", stdin="")
    finish(site, app)
    with monitor_of(site) as monitor, closing(monitor.target.broker.producer(None)) as producer:
        for partition in range(4):  # Another program's partitioner.
            producer.write("in", [(b'"good"', b"k", 0, None), (b'"bad"', b"k", 0, None)], partition)
        producer.commit()
    finish(site, app)
    Shop(site).do("dlq", "retry", "--all")
    finish(site, app)
    assert seen == [("k", 1)] * 4 + [("k", 2)] * 4


def test_a_shared_topic_shows_each_topology_its_own_letters_alone(embedded_site):
    site = embedded_site
    invoke(site, "produce", *Shop(site).file, "in", stdin='"x"\n')
    for name in (site.name, "neighbour"):
        app = Topology(name, dead_letters="all-failures", on_item_failure="dead_letter")
        app.topic("in").transform("a", lambda text: int(text))
        app.topic("in").transform("b", lambda text: float(text))
        finish(site, app)
    with monitor_of(site) as monitor:
        half = [("__streamproc.errors.version", b"1")]
        write(monitor, "all-failures", (b"junk", None, 0, None), (b"junk", None, 0, half))
        assert Shop(site).do("dlq", "cancel", "--node", "b", "--all").stdout == "cancelled 1 dead letter\n"
        assert [each["node"] for each in Shop(site).letters()] == ["a"]
        assert len(invoke(site, "dlq", "list", "--topology", "neighbour", "--json").rows) == 2

        write(monitor, "all-failures", (b"", None, 0, [("__streamproc.errors.version", b"2")]))
        with pytest.raises(NewerFormat):
            monitor.refresh()


def test_letters_that_their_topic_has_lost_leave_the_monitor(shop):
    shop.fail(*["Declined"] * 3)
    with monitor_of(shop.site) as monitor:
        monitor.target.broker.purge({Partition(f"{shop.site.name}.send.dlq", 0): 2})
        assert [letter.summary.key for letter in monitor.letters(Selection())] == ["2"]
        monitor.refresh()
        assert monitor.index.count(Selection()) == 1


def test_a_renamed_node_keeps_its_letters_their_history_and_its_pause(shop):
    shop.fail("Declined", "KeyError")
    shop.do("dlq", "cancel", "--error", "KeyError")
    shop.do("dlq", "retry", "--all")
    shop.params["node"] = "post"
    shop.finish()
    assert shop.statuses() == ["failed_again", "cancelled", "waiting"]
    assert shop.letters()[0]["id"].startswith("post-")
    shop.do("pause", "--node", "post")
    shop.start()

    def what_the_worker_says():
        (post,) = shop.do("status", "--node", "post", "--json").rows
        return any("paused by" in str(each["blocked"]) for each in post["workers"].values())

    wait_until(what_the_worker_says)
