"""The three brokers, and what a plain client can see of them."""

import logging
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path
from threading import Thread
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from chaos.background import SoakFailed
from localservices import KafkaCluster, KafkaNode

SESSION_MS = 2000
# Brokers are restarted often and do little, so optimising and verifying their code only costs.
QUICK_START = {"JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -Xverify:none"}
_READ_SECONDS = 120
_SETTINGS = {
    "group.consumer.session.timeout.ms": SESSION_MS,
    "group.consumer.heartbeat.interval.ms": 250,
    "broker.session.timeout.ms": 3000,
    "replica.lag.time.max.ms": 10_000,
    "replica.fetch.backoff.ms": 200,
    # So that every broker leads partitions again after its restart, and its next loss matters.
    "leader.imbalance.check.interval.seconds": 5,
    "offsets.topic.num.partitions": 3,
    "transaction.state.log.num.partitions": 3,
}
# Losing brokers is the point here, so the clients' complaints about it are dropped.
_QUIET = logging.Logger("quiet", logging.CRITICAL + 1)


def three_brokers(folder: Path) -> KafkaCluster:
    return KafkaCluster(folder, nodes=3, properties=_SETTINGS)


class Brokers:
    def __init__(self, cluster: KafkaCluster) -> None:
        self.cluster = cluster
        self.settings: dict[str, Any] = {
            "bootstrap.servers": cluster.brokers,
            "logger": _QUIET,
            "reconnect.backoff.max.ms": 500,
            "enable.metrics.push": False,
        }
        self._admin = AdminClient(self.settings)

    def create(self, topics: Iterable[str], partitions: int) -> None:
        wanted = [NewTopic(topic, partitions, 3, config={"retention.ms": "-1"}) for topic in topics]
        for future in self._admin.create_topics(wanted).values():
            future.result()

    def in_sync(self) -> bool:
        """Whether one more broker may go. With two gone, Kafka itself promises nothing."""
        try:
            metadata = self._admin.list_topics(timeout=1)
        except KafkaException:
            return False
        partitions = [each for topic in metadata.topics.values() for each in topic.partitions.values()]
        whole = len(metadata.brokers) == 3 and all(len(each.isrs) == 3 for each in partitions)
        return whole and all(node.pid and node.answers() for node in self.cluster.nodes)

    def coordinator(self, group: str) -> KafkaNode | None:
        """A client that has seen a broker's loss may never answer this again, so a new one asks."""
        admin = AdminClient(self.settings)
        try:
            found = admin.describe_consumer_groups([group], request_timeout=2)[group].result(5)
        except (KafkaException, TimeoutError):
            return None
        finally:  # Ending a client waits for its unanswered requests, which must not hold up the faults.
            Thread(target=admin.__exit__, args=(None, None, None), daemon=True).start()
        return self.cluster.nodes[int(found.coordinator.id) - 1]

    def reader(self, topics: Sequence[str], partitions: int, **settings: Any) -> Consumer:
        own = {"group.id": "checker", "enable.auto.commit": False, "isolation.level": "read_committed"}
        consumer = Consumer(self.settings | own | {"fetch.wait.max.ms": 200} | settings)
        places = [(topic, number) for topic in topics for number in range(partitions)]
        consumer.assign([TopicPartition(*place, OFFSET_BEGINNING) for place in places])
        return consumer

    def read(self, topic: str, partitions: int) -> list[Message]:
        """Everything committed, up to the very end: an open transaction could hide a double behind it."""
        deadline, messages = time.monotonic() + _READ_SECONDS, []
        with closing(self.reader([topic], partitions, **{"isolation.level": "read_uncommitted"})) as probe:
            places = [TopicPartition(topic, number) for number in range(partitions)]
            ends = {place.partition: probe.get_watermark_offsets(place, 60)[1] for place in places}
        with closing(self.reader([topic], partitions, **{"enable.partition.eof": True})) as consumer:
            while ends:
                if time.monotonic() > deadline:
                    raise SoakFailed(f"{topic} could not be read to its end")
                for message in consumer.consume(5000, 0.05):
                    number, error = message.partition() or 0, message.error()
                    if error is None:
                        messages.append(message)
                    elif error.code() == KafkaError._PARTITION_EOF and (message.offset() or 0) >= ends.get(
                        number, 0
                    ):
                        ends.pop(number, None)
        return messages


class Progress:
    """How many records each topic has had committed so far."""

    def __init__(self, consumer: Consumer) -> None:
        self._consumer = consumer
        self.counts: Counter[str] = Counter()

    def update(self, wait: float) -> None:
        messages = self._consumer.consume(10_000, wait)
        self.counts.update(str(each.topic()).rpartition("-")[2] for each in messages if not each.error())
