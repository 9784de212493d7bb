"""Tests of a Kafka release itself. Only scripts/test-kafka runs them, as pytest passes over this name."""

from concurrent.futures import ThreadPoolExecutor

from confluent_kafka import Producer

from tests.broker.leaders import DOOMED, placed_on, two_brokers
from tests.support.topics import TIMEOUT
from tests.support.waiting import wait_until


def test_an_abort_marker_is_kept_until_the_partition_has_a_leader_again(tmp_path, unique):
    """Where it is dropped (KAFKA-20734), the producer's next commit takes the aborted record along."""
    with two_brokers(tmp_path, unique) as (cluster, bench), ThreadPoolExecutor() as pool:
        partition, leader = placed_on(cluster, bench, [DOOMED])
        bench.producer("id").write(unique, [(b"aborted", None, 0, None)])
        wait_until(lambda: bench.broker.offsets([partition], "end") == {partition: 4})
        cluster.nodes[1].kill()
        wait_until(lambda: leader() == -1)
        address = cluster.nodes[0].address()
        successor = Producer(
            {"bootstrap.servers": address, "transactional.id": f"{unique}.id", "log_level": 0}
        )
        taking_the_id = pool.submit(successor.init_transactions, 120)  # It aborts at once; a JVM is slower.
        cluster.nodes[1].start()
        taking_the_id.result()
        successor.begin_transaction()
        successor.produce(unique, b"committed")
        successor.commit_transaction(TIMEOUT)
        assert bench.values(partition) == [b"0", b"1", b"2", b"committed"]
