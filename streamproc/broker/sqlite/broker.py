"""The embedded log's side of the broker interface."""

import json
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from streamproc.broker.interface import (
    BrokerError,
    Commit,
    Consumer,
    Listener,
    Producer,
    Reader,
    TopicSpec,
    Where,
)
from streamproc.broker.sqlite import log
from streamproc.broker.sqlite.consumer import SqliteConsumer, read_commits
from streamproc.broker.sqlite.database import Database
from streamproc.broker.sqlite.membership import Membership
from streamproc.broker.sqlite.producer import SqliteProducer
from streamproc.broker.sqlite.reader import SqliteReader
from streamproc.model.records import Partition, Row

_ANY_MEMBER = "SELECT 1 FROM members WHERE group_id = ?"


class SqliteBroker:
    """In memory if `path` is None. A member that has not polled for `session_timeout` seconds is put out."""

    def __init__(self, path: Path | None, *, session_timeout: float = 60) -> None:
        self._database = Database(path)
        self._session_timeout = session_timeout

    @property
    def location(self) -> str:
        return self._database.location

    def partition_counts(self, topics: Collection[str]) -> dict[str, int]:
        return {name: topic.partitions for name, topic in self._find(topics).items()}

    def create_topics(self, specs: Collection[TopicSpec]) -> None:
        with self._database.writing() as sql:
            for spec in specs:
                row = spec.name, spec.partitions, json.dumps(dict(spec.config))
                if sql.execute("INSERT OR IGNORE INTO topics VALUES (?, ?, ?)", row).rowcount:
                    sql.executemany(
                        "INSERT INTO partitions (topic, number) VALUES (?, ?)",
                        [(spec.name, number) for number in range(spec.partitions)],
                    )

    def add_partitions(self, counts: Mapping[str, int]) -> None:
        with self._database.writing() as sql:
            for name, count in counts.items():
                sql.execute("UPDATE topics SET partitions = max(partitions, ?) WHERE name = ?", (count, name))
                sql.executemany(
                    "INSERT OR IGNORE INTO partitions (topic, number) VALUES (?, ?)",
                    [(name, number) for number in range(count)],
                )

    def max_record_bytes(self, topics: Collection[str]) -> dict[str, int]:
        return {name: topic.max_record_bytes for name, topic in self._find(topics).items()}

    def takes_compressed(self, topic: str, row: Row, limit: int) -> bool:
        return False  # Nor has any input come in that way.

    def compacted(self, topics: Collection[str]) -> set[str]:
        found = self._find(topics).items()
        return {name for name, topic in found if "compact" in topic.config.get("cleanup.policy", "")}

    def topic_ids(self, topics: Collection[str]) -> dict[str, str]:
        return {}  # Only `delete` removes a topic here, and that takes its commits along.

    def offsets(self, partitions: Collection[Partition], where: Where) -> dict[Partition, int]:
        with self._database.reading() as sql:
            if isinstance(where, int):
                return {partition: log.offset_at(sql, partition, where) for partition in partitions}
            side = 0 if where == "earliest" else 1
            return {partition: log.bounds(sql, partition)[side] for partition in partitions}

    def committed(self, group: str, partitions: Collection[Partition]) -> dict[Partition, Commit]:
        return read_commits(self._database, group, partitions)

    def has_members(self, group: str) -> bool:
        self._put_out_the_dead(group)
        with self._database.reading() as sql:
            return bool(sql.execute(_ANY_MEMBER, (group,)).fetchone())

    def stand_in_for(self, group: str, topic: str) -> None:
        """For the test driver: unless the group has read the topic, it has now, up to its end."""
        with self._database.writing() as sql:
            sql.execute(
                "INSERT OR IGNORE INTO commits"
                " SELECT ?, topic, number, end, '' FROM partitions WHERE topic = ?",
                (group, topic),
            )

    def purge(self, before: Mapping[Partition, int]) -> None:
        with self._database.writing() as sql:
            for partition, offset in before.items():
                if offset > log.bounds(sql, partition)[1]:
                    raise BrokerError(f"cannot purge {partition} before {offset}, which is past its end")
                log.purge(sql, partition, offset)

    def delete(self, group: str | None, topics: Collection[str]) -> None:
        group = group or ""  # No group has that name.
        self._put_out_the_dead(group)
        with self._database.writing() as sql:
            if sql.execute(_ANY_MEMBER, (group,)).fetchone():
                raise BrokerError(f'cannot delete group "{group}" while it has members; stop its workers')
            sql.execute("DELETE FROM commits WHERE group_id = ?", (group,))
            places = ("topics", "name"), ("partitions", "topic"), ("batches", "topic"), ("commits", "topic")
            for table, column in places:
                sql.executemany(f"DELETE FROM {table} WHERE {column} = ?", [(topic,) for topic in topics])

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
        membership = Membership(
            self._database,
            group,
            topics,
            instance_id=instance_id,
            together=together,
            session_timeout=self._session_timeout,
        )
        return SqliteConsumer(self._database, membership, listener)

    def reader(self, positions: Mapping[Partition, int]) -> Reader:
        return SqliteReader(self._database, positions)

    def producer(self, transactional_id: str | None) -> Producer:
        return SqliteProducer(self._database, transactional_id)

    def close(self) -> None:
        self._database.close()

    def _put_out_the_dead(self, group: str) -> None:
        """A member that never joins does that too."""
        Membership(
            self._database, group, (), instance_id=None, together=False, session_timeout=self._session_timeout
        ).standing()

    def _find(self, topics: Collection[str]) -> dict[str, log.Topic]:
        with self._database.reading() as sql:
            return {name: topic for name in topics if (topic := log.find_topic(sql, name))}
