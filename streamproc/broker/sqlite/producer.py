"""Writes wait in memory, and reach the log with the offsets in one SQLite transaction."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain
from sqlite3 import Connection
from typing import Final

from streamproc.broker.interface import BrokerUnavailable, Commit, Consumer, WriteFailed, record_size
from streamproc.broker.sqlite import log
from streamproc.broker.sqlite.consumer import SqliteConsumer
from streamproc.broker.sqlite.database import Database
from streamproc.broker.sqlite.placement import partition_of
from streamproc.model.records import Partition, Row
from streamproc.model.scratch import Parked
from streamproc.model.weights import ROW_BYTES

_MOST_PENDING_BYTES: Final = 16 << 20  # More than this waits in a temporary file.


class SqliteProducer:
    def __init__(self, database: Database, transactional_id: str | None) -> None:
        self._database = database
        self._id = transactional_id
        self._epoch = 0
        self._topics: dict[str, log.Topic] = {}
        self._pending: defaultdict[Partition, list[Row]] = defaultdict(list)
        self._pending_bytes = 0
        self._parked: list[Parked[dict[Partition, list[Row]]]] = []  # These come before `_pending`.
        self._keyless_writes: defaultdict[str, int] = defaultdict(int)
        self.reset()

    def write(self, topic: str, rows: Sequence[Row], partition: int | None = None) -> None:
        if not rows:
            return
        found = self._topic(topic)
        if (largest := max(sizes := list(map(record_size, rows)))) > found.max_record_bytes:
            raise WriteFailed(f'topic "{topic}" takes {found.max_record_bytes} bytes a record, not {largest}')
        if partition is not None and not 0 <= partition < found.partitions:
            raise WriteFailed(f"{Partition(topic, partition)} does not exist")
        if self._pending_bytes > _MOST_PENDING_BYTES:
            self._park()
        self._pending_bytes += sum(sizes) + ROW_BYTES * len(rows)
        if partition is not None or found.partitions == 1:
            self._pending[Partition(topic, partition or 0)] += rows
            return
        places: dict[bytes | None, int] = {
            key: partition_of(key, found.partitions) for key in {row[1] for row in rows} if key is not None
        }
        places[None] = self._keyless_writes[topic] % found.partitions
        self._keyless_writes[topic] += 1
        queues = [self._pending[Partition(topic, number)] for number in range(found.partitions)]
        for row in rows:
            queues[places[row[1]]].append(row)

    def commit(self, consumer: Consumer | None = None, offsets: Mapping[Partition, Commit] = {}) -> None:
        if not self._pending and not offsets:
            return
        try:
            with self._database.writing() as sql:
                self._check_epoch(sql)
                if offsets:
                    assert isinstance(consumer, SqliteConsumer)
                    _commit_offsets(sql, consumer, offsets)
                for part in chain(map(Parked.load, self._parked), [self._pending]):
                    for partition, rows in part.items():
                        if rows:
                            log.append(sql, partition, rows, self._topics[partition.topic])
        except BrokerUnavailable as error:
            raise WriteFailed(str(error)) from error
        self._forget()

    def reset(self) -> None:
        self._forget()
        if self._id is not None:
            query = "INSERT INTO producers VALUES (?, 1) ON CONFLICT DO UPDATE SET epoch = epoch + 1"
            with self._database.writing() as sql:
                (self._epoch,) = sql.execute(f"{query} RETURNING epoch", (self._id,)).fetchone()

    def close(self) -> None:
        self._forget()

    def _park(self) -> None:
        try:
            self._parked.append(Parked(dict(self._pending)))
        except OSError as error:
            raise WriteFailed(f"cannot write to the temporary folder: {error}") from None
        self._pending.clear()
        self._pending_bytes = 0

    def _forget(self) -> None:
        self._pending.clear()
        self._parked, self._pending_bytes = [], 0

    def _topic(self, name: str) -> log.Topic:
        if name not in self._topics:
            with self._database.reading() as sql:
                found = log.find_topic(sql, name)
            if found is None:
                raise WriteFailed(f'topic "{name}" does not exist')
            self._topics[name] = found
        return self._topics[name]

    def _check_epoch(self, sql: Connection) -> None:
        query = "SELECT 1 FROM producers WHERE id = ? AND epoch > ?"
        if sql.execute(query, (self._id, self._epoch)).fetchone():
            raise WriteFailed(f'a newer producer has taken the transactional id "{self._id}"')


def _commit_offsets(sql: Connection, consumer: SqliteConsumer, offsets: Mapping[Partition, Commit]) -> None:
    group = consumer.membership.group
    if not consumer.membership.owns(sql, offsets):
        raise WriteFailed(f'this worker has lost its place in group "{group}"')
    sql.executemany(
        "INSERT OR REPLACE INTO commits VALUES (?, ?, ?, ?, ?)",
        [(group, *partition, *commit) for partition, commit in offsets.items()],
    )
