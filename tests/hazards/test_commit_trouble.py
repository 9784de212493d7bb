"""A node that cannot commit says so, and an idle one keeps its checkpoints from expiring."""

import sqlite3
from contextlib import closing

from localservices.ports import free_port
from tests.support.waiting import wait_until
from tests.telemetry.support import get, metric, wait_for_status

IMPATIENT = """
    from streamproc import Topology
    from streamproc.runtime.task import group_member
    from streamproc.runtime.worker import monitor

    def build(params):
        monitor.UNREADY_SECONDS, group_member._RENEW_SECONDS = 2, float(params.get("renew", 30))
        app = Topology(name := params["name"])
        app.topic(f"{name}-in").transform("work", lambda value: value).to_topic(f"{name}-out")
        return app
"""
FAILING = "streamproc_commit_failing_seconds"


def test_a_node_whose_output_is_refused_is_not_ready_until_it_gets_on(site):
    port, output = free_port(), site.topic("out")
    site.topics.create(site.topic("in"), config={"retention.ms": "-1"})
    site.topics.create(output, config={"message.timestamp.before.max.ms": "86400000", "retention.ms": "-1"})
    site.start(site.write(IMPATIENT), "--http", port)
    wait_for_status(port, "/readyz", 200)
    assert metric(port, FAILING) == 0
    site.topics.produce(site.topic("in"), [1], timestamp=1_000_000)
    answer = wait_for_status(port, "/readyz", 503)
    assert 'node "work" has been unable to commit for' in answer
    assert metric(port, FAILING, node="work") > 2
    assert get(port, "/healthz")[0] == 200
    site.topics.configure(output, {"message.timestamp.before.max.ms": 2**63 - 1})
    wait_for_status(port, "/readyz", 200)
    assert (metric(port, FAILING), site.topics.values(output)) == (0, [1])


def test_the_checkpoints_of_idle_partitions_are_committed_again(embedded_site):
    site = embedded_site
    file = site.write(IMPATIENT)
    site.cli("produce", file, site.topic("in"), stdin="1", params={})
    site.start(file, params={"renew": 0.2})
    with closing(
        sqlite3.connect(site.folder / ".streamproc/log.sqlite", timeout=60, isolation_level=None)
    ) as sql:

        def offsets():
            return sorted(offset for (offset,) in sql.execute("SELECT offset FROM commits"))

        for _ in range(2):
            wait_until(lambda: offsets() == [0, 1], 60)
            sql.execute("DELETE FROM commits")
