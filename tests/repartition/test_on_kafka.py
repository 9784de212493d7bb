"""A topic grows under a real worker, and the command that mends it is killed on its way."""

import json

from confluent_kafka.admin import NewPartitions

from localservices.ports import free_port
from tests.ops.shop import invoke
from tests.repartition import totals
from tests.support.waiting import wait_until
from tests.telemetry.support import wait_for_status

FILE = totals.__file__
USERS = 8
BAD = 5
REPARTITION = ("node", "repartition", FILE, "--node", "totals", "--partitions", 3, "--yes")


def send(site, numbers):
    """By librdkafka's own partitioner, which is not ours."""
    producer = site.topics.producer({"partitioner": "consistent_random"})
    for n in numbers:
        value = json.dumps({"n": n, "bad": n == BAD})
        producer.produce(site.topic("in"), value, f"u{n % USERS}", timestamp=10**12 + n)
    assert producer.flush(60) == 0


def results(site):
    found = {}
    for message in site.topics.read(site.topic("out")):
        found.setdefault(message.key().decode(), []).append(json.loads(message.value())["seen"])
    return found


def own_topics(site):
    names = site.topics.admin.list_topics(timeout=60).topics
    return {name.split(".", 2)[2] for name in names if name.startswith(f"{site.name}.totals.")} - {"dlq"}


def test_a_grown_input_stops_the_node_and_a_repartition_that_is_killed_loses_nothing(site):
    topic, port, name = site.topic("in"), free_port(), f"--param=name={site.name}"
    site.topics.create(topic, 2, {"retention.ms": "-1"})
    send(site, range(40))
    worker = site.start(FILE, "--http", f"127.0.0.1:{port}")
    site.topics.wait_for(site.topic("out"), 39)
    wait_for_status(port, "/readyz", 200)

    # From 2 to 3, keys also move between the partitions that the worker is reading.
    site.topics.admin.create_partitions([NewPartitions(topic, 3)])[topic].result(60)
    wait_until(lambda: len(site.topics.partitions(topic)) == 3, 60, "the new partition")
    send(site, range(40, 80))
    advice = "`streamproc node repartition FILE --node totals --partitions 3`"
    worker.wait_for_log(advice)
    assert advice in wait_for_status(port, "/readyz", 503)

    def status():
        return {row["node"]: row for row in invoke(site, "status", FILE, name, "--json").rows}

    wait_until(lambda: status()["totals"]["workers"], 60, "the worker's report")
    assert advice in status()["totals"]["blocked"]
    assert "has workers that run" in invoke(site, *REPARTITION, name, status=2).stderr
    assert worker.stop() == 0
    assert len(site.topics.read(site.topic("out"))) == 39
    assert advice in invoke(site, "plan", FILE, name, status=2).stderr

    for step, calls in ("backlog.Backlog.copy", 1), ("checkpoints.commit", 2), ("move.Move.tidy", 1):
        assert {"in", "changelog"} <= own_topics(site)
        quick_abort = {"transaction.timeout.ms": 3000}
        site.cli(*REPARTITION, params={"die_in": step, "calls": calls}, kafka=quick_abort, status=-9)
    assert "has 3 partitions already" in invoke(site, *REPARTITION, name).stdout
    wait_until(lambda: own_topics(site) == {"g4.in", "g4.changelog"}, 60, "the old topics to go")

    send(site, range(80, 120))
    assert site.finish(FILE)["totals"]["processed"] == 119
    (site.folder / "mended").touch()
    invoke(site, "dlq", "retry", "--all", "--topology", site.name)
    site.finish(FILE)

    found = results(site)
    for user in range(USERS):
        items = sorted(range(user, 120, USERS), key=lambda n: n == BAD)
        assert found[f"u{user}"] == [items[: count + 1] for count in range(len(items))]
    assert [status()["totals"][count] for count in ("processed", "dead_lettered", "lag")] == [120, 1, 0]
