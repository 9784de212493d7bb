"""One process's side of the broker interface."""

import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeVar

from simulator.kafka.cluster import Cluster
from simulator.kafka.connection import Connection
from simulator.kafka.consumer import Consumer, Reader
from simulator.kafka.groups import Member
from simulator.kafka.log import Log
from simulator.kafka.producer import Producer
from simulator.world.process import Process
from streamproc.broker.interface import BrokerError, BrokerUnavailable, Commit, Listener, TopicSpec, Where
from streamproc.model.records import Partition, Row

T = TypeVar("T")


class SimulatedBroker:
    location = "the simulator"

    def __init__(self, cluster: Cluster, process: Process) -> None:
        self._cluster = cluster
        self._connection = Connection(cluster, process)

    def partition_counts(self, topics: Collection[str]) -> dict[str, int]:
        found = self._cluster.topics
        return self._ask(lambda: {name: len(found[name]) for name in sorted(topics) if name in found})

    def create_topics(self, specs: Collection[TopicSpec]) -> None:
        self._ask(lambda: list(map(self._cluster.create, specs)))

    def add_partitions(self, counts: Mapping[str, int]) -> None:
        self._ask(lambda: [self._cluster.grow(*each) for each in sorted(counts.items())])

    def max_record_bytes(self, topics: Collection[str]) -> dict[str, int]:
        limits = self._cluster.record_limits
        return self._ask(lambda: {name: limits[name] for name in sorted(topics) if name in limits})

    def takes_compressed(self, topic: str, row: Row, limit: int) -> bool:
        return False

    def compacted(self, topics: Collection[str]) -> set[str]:
        return self._ask(set)

    def topic_ids(self, topics: Collection[str]) -> dict[str, str]:
        return self._ask(lambda: {name: name for name in sorted(topics) if name in self._cluster.topics})

    def offsets(self, partitions: Collection[Partition], where: Where) -> dict[Partition, int]:
        return self._ask(
            lambda: {each: _offset(self._cluster.log(each), where) for each in sorted(partitions)}
        )

    def committed(self, group: str, partitions: Collection[Partition]) -> dict[Partition, Commit]:
        found = self._cluster.group(group)
        return self._ask(lambda: {each: found.commits[each] for each in partitions if each in found.commits})

    def has_members(self, group: str) -> bool:
        return self._ask(lambda: bool(self._cluster.group(group).members))

    def purge(self, before: Mapping[Partition, int]) -> None:
        def purge() -> None:
            for partition, offset in before.items():
                log = self._cluster.log(partition)
                if offset > log.end:
                    raise BrokerError(f"cannot purge {partition} before {offset}, which is past its end")
                log.start = max(log.start, offset)

        self._connection.request("purge", purge, BrokerUnavailable)

    def delete(self, group: str | None, topics: Collection[str]) -> None:
        if group is not None:
            if self._ask(lambda: self._cluster.group(group).members):
                raise BrokerError(f'cannot delete group "{group}" while it has members')
            del self._cluster.groups[group]
        for topic in topics:
            self._cluster.topics.pop(topic, None)

    def consumer(
        self,
        group: str,
        topics: Sequence[str],
        listener: Listener,
        *,
        client_id: str,
        instance_id: str | None = None,
        together: bool = False,
    ) -> Consumer:
        process = self._connection.process
        member = Member(process, topics, instance_id, together, threading.Event())
        return Consumer(self._connection, self._cluster.group(group), member, listener)

    def reader(self, positions: Mapping[Partition, int]) -> Reader:
        return Reader(self._connection, positions)

    def producer(self, transactional_id: str | None) -> Producer:
        return Producer(self._connection, transactional_id)

    def close(self) -> None:
        pass

    def _ask(self, action: Callable[[], T]) -> T:
        return self._connection.request("ask", action, BrokerUnavailable)


def _offset(log: Log, where: Where) -> int:
    if isinstance(where, str):
        return {"earliest": log.start, "stable": log.stable, "end": log.end}[where]
    return next((each.offset() for each in log.read(log.start)[0] if each.timestamp()[1] >= where), log.end)
