"""Reads groups' commits through consumers that never join.

The admin client has a call for this, but crashes the process when the answer is that the group's
coordinator has moved or is still loading.
"""

import threading
from collections.abc import Callable, Collection, Mapping
from typing import Any

from confluent_kafka import Consumer, KafkaException

from streamproc.broker.interface import BrokerUnavailable, Commit
from streamproc.broker.kafka.config import consumer_settings
from streamproc.broker.kafka.consumer import commits_in
from streamproc.broker.kafka.login import Login
from streamproc.broker.kafka.reader import named
from streamproc.broker.kafka.watch import Watch, error_of, right_on_topics
from streamproc.model.records import Partition


class GroupOffsetReader:
    """Any thread may use it: confluent-kafka makes the callers of one consumer take turns."""

    def __init__(self, brokers: str, config: Mapping[str, Any], login: Login) -> None:
        self._brokers = brokers
        self._config = config
        self._login = login
        self._clients: dict[str, tuple[Consumer, Watch]] = {}
        self._lock = threading.Lock()  # Guards the two fields around it, and is free during a request.
        self._closed = False

    def committed(
        self, group: str, partitions: Collection[Partition], timeout: float
    ) -> dict[Partition, Commit]:
        with self._lock:
            client, watch = self._clients.get(group) or self._open(group)
        try:
            commits = commits_in(client.committed(named(partitions), timeout=timeout))
        except KafkaException as exception:
            event = client.poll(0)  # A denial of the group comes only this way.
            watch.check()
            raise watch.explain(
                (event.error() if event is not None else None) or error_of(exception),
                f'read the commits of group "{group}"',
                group=f'Describe on group "{group}"',
                topic=right_on_topics("Describe", {partition.topic for partition in partitions}),
            ) from None
        client.poll(0)  # Or its log would pile up.
        return commits

    def retire(self) -> list[Callable[[], None]]:
        """Opens no more clients, and returns the calls that close those that it has."""
        with self._lock:
            self._closed = True
            return [client.close for client, _ in self._clients.values()]

    def _open(self, group: str) -> tuple[Consumer, Watch]:
        if self._closed:
            raise BrokerUnavailable(f"the connection to Kafka at {self._brokers} has been closed")
        # Reading committed, it would wait for open transactions.
        chosen = consumer_settings(self._brokers, self._config, group)
        watch = Watch(chosen | {"isolation.level": "read_uncommitted"}, self._login)
        self._clients[group] = watch.open(Consumer), watch
        return self._clients[group]
