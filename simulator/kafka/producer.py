"""Writing. A commit is three requests, as on Kafka, and a fault can strike before or after each."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Final

from simulator.kafka.cluster import TransactionalId
from simulator.kafka.connection import Connection
from simulator.kafka.consumer import Consumer
from streamproc.broker import interface
from streamproc.broker.interface import BrokerUnavailable, Commit, WriteFailed, record_size
from streamproc.broker.sqlite.placement import partition_of
from streamproc.model.records import Partition, Row

COMMIT_STEPS: Final = [
    f"{side} {name}" for name in ("write", "offsets", "commit") for side in ("before", "after")
]

_LINGER_ODDS: Final = 0.5
_partition_of: Final = lru_cache(1000)(partition_of)


class Producer:
    def __init__(self, connection: Connection, transactional_id: str | None) -> None:
        self._connection = connection
        self._cluster = connection.cluster
        self._name = transactional_id
        self._id: TransactionalId | None = None
        self._epoch = 0
        self._queued: list[tuple[Partition, Row]] = []
        self._begun = False
        self.reset()

    def write(self, topic: str, rows: Sequence[Row], partition: int | None = None) -> None:
        if not rows:
            return
        count, chance = len(self._cluster.topics.get(topic, ())), self._cluster.scheduler.chance
        if (partition or 0) >= count or max(map(record_size, rows)) > self._cluster.record_limits[topic]:
            raise WriteFailed(f'topic "{topic}" is missing, or refuses a record')
        now = int(time.time() * 1000)
        for value, key, timestamp, headers in rows:
            number = partition
            if number is None:
                number = chance.randrange(count) if key is None else _partition_of(key, count)
            self._queued.append((Partition(topic, number), (value, key, timestamp or now, headers)))
        if not self._connection.cut_for and chance.random() > _LINGER_ODDS:
            self._flush()

    def commit(
        self, consumer: interface.Consumer | None = None, offsets: Mapping[Partition, Commit] = {}
    ) -> None:
        self._flush()
        if offsets:
            assert isinstance(consumer, Consumer)
            if not consumer.cursors.keys() >= offsets.keys():
                raise WriteFailed(f'this worker has lost its place in group "{consumer.group.name}"')
            # A node with state would notice by itself, and the point is that the audit does.
            if self._cluster.settings.broken_commit and not consumer.member.together:
                self.commit()
            self._begun = True
            arguments = self._id, self._epoch, consumer.group, consumer.member, offsets
            self._connection.request("offsets", partial(self._cluster.send_offsets, *arguments), WriteFailed)
        if self._id and self._begun:
            self._connection.request(
                "commit", partial(self._cluster.commit, self._id, self._epoch), WriteFailed
            )
        self._begun = False

    def reset(self) -> None:
        self._queued, self._begun = [], False
        if self._name is not None:
            take_id = partial(self._cluster.take_id, self._name)
            self._id, self._epoch = self._connection.request("reset", take_id, BrokerUnavailable)

    def close(self) -> None:
        if self._id:
            with suppress(WriteFailed):
                self._connection.request(
                    "abort", partial(self._cluster.abort, self._id, self._epoch), WriteFailed
                )

    def _flush(self) -> None:
        if rows := self._queued:
            self._queued, self._begun = [], True
            self._connection.request(
                "write", partial(self._cluster.append, self._id, self._epoch, rows), WriteFailed
            )
