"""Two brokers, of which the second leads partitions and can die without taking anything else along."""

from contextlib import contextmanager

from confluent_kafka.admin import AdminClient, NewTopic

from localservices import KafkaCluster
from streamproc.broker.kafka import KafkaBroker
from streamproc.model.records import Partition
from tests.broker.bench import Bench, numbered
from tests.support.topics import TIMEOUT
from tests.support.waiting import wait_until

LIVE, DOOMED = 1, 2


@contextmanager
def two_brokers(folder, name):
    """The first is the controller and, as it is alone when that is chosen, the transaction coordinator."""
    cluster = KafkaCluster(folder, nodes=2, controllers=1, properties={"broker.session.timeout.ms": 3000})
    try:
        cluster.nodes[0].start()
        with Bench(KafkaBroker(cluster.nodes[0].address(), {}), name) as bench:
            bench.producer("first")
            cluster.start()
            yield cluster, bench
    finally:
        cluster.kill()


def placed_on(cluster, bench, replicas):
    """A partition with three records, and a function that tells its leader."""
    admin = AdminClient({"bootstrap.servers": cluster.nodes[0].address(), "log_level": 0})
    wait_until(lambda: DOOMED in admin.list_topics(timeout=TIMEOUT).brokers)
    admin.create_topics([NewTopic(bench.name, 1, replica_assignment=[replicas])])[bench.name].result(TIMEOUT)
    wait_until(lambda: bench.broker.partition_counts([bench.name]))
    bench.fill([partition := Partition(bench.name, 0)], numbered(3))
    return partition, lambda: admin.list_topics(bench.name, TIMEOUT).topics[bench.name].partitions[0].leader
