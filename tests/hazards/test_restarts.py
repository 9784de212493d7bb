"""A broker and Redis restart, and the input grows, under workers that keep running."""

import pytest
from confluent_kafka.admin import NewPartitions

from localservices import KafkaCluster
from tests.fleet.guarded_job import GuardedJob
from tests.hazards.job import items
from tests.support.topics import TIMEOUT, Topics
from tests.support.workers import Site

pytestmark = pytest.mark.alone


@pytest.fixture
def cluster(tmp_path):
    """Three brokers, so that leaders move when one dies."""
    with KafkaCluster(tmp_path / "kafka", nodes=3) as cluster:
        yield cluster


@pytest.fixture
def job(cluster, private_redis, tmp_path, unique):
    with Site(tmp_path, unique, cluster.brokers) as site:
        site.kafka |= {"topic.metadata.refresh.interval.ms": 1000, "reconnect.backoff.max.ms": 500}
        yield GuardedJob(site, private_redis.url)


def test_h26_work_goes_on_through_restarts_and_new_partitions(job, cluster, private_redis):
    job.create(2, rate=200)
    job.send(items([0]))
    workers = [job.start(), job.start()]
    job.until(job.calls, "a first call")  # Before that, a new broker cannot be asked about a group.
    job.until(lambda: len(job.owners()) == 2, "the partitions to be shared")

    job.send(items(range(1, 1000)))
    job.until(lambda: len(job.calls()) > 100, "work to be under way")
    leader = job.topics.admin.list_topics(job.input, TIMEOUT).topics[job.input].partitions[0].leader
    (node,) = (node for node in cluster.nodes if node.node_id == leader)
    node.kill()
    node.start()
    job.outputs(at_least=1000)
    job.topics = Topics(cluster.brokers)  # The old admin client may never find the coordinator again.
    job.until(lambda: len(job.owners()) == 2, "both workers to be back")

    job.take_service_down()
    job.send(items(range(1000, 1200)))
    for worker in workers:
        worker.wait_for_log("is open")
    private_redis.kill()
    for worker in workers:
        worker.wait_for_log("Redis is unavailable")
    job.gaps_between_next_calls(2)
    private_redis.start()
    for worker in workers:
        worker.wait_for_log("shared again")
    job.until(lambda: min(job.gaps_between_next_calls(4)) > 0.45, "the workers to take turns at probing")
    job.bring_service_back()

    job.topics.admin.create_partitions([NewPartitions(job.input, 4)])[job.input].result(TIMEOUT)
    job.until(lambda: len(job.topics.partitions(job.input)) == 4, "the new partitions")
    job.send(items(range(1200, 1300)), partition=3)
    job.assert_each_came_out_once(1300)
    assert [worker.returncode for worker in workers] == [None, None]
