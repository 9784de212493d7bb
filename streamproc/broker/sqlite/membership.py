"""Who is in a group, and who owns which partition.

There is no leader: every member works out the same shares from the list of members, gives up what
is not in its share, and claims the rest once it is free.
"""

import fcntl
import json
import time
from collections.abc import Collection, Sequence
from sqlite3 import Connection
from typing import IO, NamedTuple

from streamproc.broker.interface import BrokerError
from streamproc.broker.shares import sticky_shares
from streamproc.broker.sqlite import log
from streamproc.broker.sqlite.database import Database
from streamproc.model.records import Partition

_HEARTBEATS_PER_SESSION = 10
# Listed among a member's topics, and no topic's name. Members that deal differently would leave partitions
# unread, and the first release deals in turn. So shares are sticky only once all members have this.
_STICKY = "+sticky"


class Standing(NamedTuple):
    share: set[Partition]
    free: set[Partition]  # Those of the share that have no owner.


class Membership:
    """A member holds a lock on a file, so its death shows at once. One that hangs loses its session."""

    def __init__(
        self,
        database: Database,
        group: str,
        topics: Sequence[str],
        *,
        instance_id: str | None,
        together: bool,
        session_timeout: float,
    ) -> None:
        self.group = group
        self._database = database
        self._topics = list(topics)
        self._instance_id = instance_id
        self._together = together
        self._session_timeout = session_timeout
        self._id = 0
        self._lock: IO[str] | None = None

    def join(self) -> None:
        self._unlock()
        listed = [*self._topics, _STICKY] if self._together else self._topics
        with self._database.writing() as sql:
            sql.execute(
                "DELETE FROM members WHERE group_id = ? AND instance_id = ?", (self.group, self._instance_id)
            )
            (self._id,) = sql.execute(
                "INSERT INTO members VALUES (NULL, ?, ?, ?, ?) RETURNING id",
                (self.group, self._instance_id, json.dumps(listed), time.time()),
            ).fetchone()
            if self._database.path:
                self._lock = (self._database.locks / str(self._id)).open("w")
                fcntl.flock(self._lock, fcntl.LOCK_EX)

    def leave(self) -> None:
        try:
            self._remove(self._id)
        finally:
            self._unlock()

    def standing(self) -> Standing | None:
        """None if we have been put out of the group."""
        if self._database.path:
            self._watch_sessions()
        with self._database.reading() as sql:
            query = "SELECT id, instance_id, topics FROM members WHERE group_id = ? ORDER BY id"
            members = sql.execute(query, (self.group,)).fetchall()
            if all(member != self._id for member, _, _ in members):
                if self._instance_id and any(name == self._instance_id for _, name, _ in members):
                    raise BrokerError(
                        f'another worker has joined group "{self.group}" with the instance id'
                        f' "{self._instance_id}"; give each worker an id of its own'
                    )
                return None
            share = self._share(sql, {member: json.loads(topics) for member, _, topics in members})
            owned = sql.execute("SELECT topic, number FROM owners WHERE group_id = ?", (self.group,))
            return Standing(share, share.difference(owned))

    def claim(self, partitions: Collection[Partition]) -> list[Partition]:
        """Returns those that we got."""
        query = "INSERT OR IGNORE INTO owners SELECT ?, ?, ?, id FROM members WHERE id = ?"
        with self._database.writing() as sql:
            return [p for p in sorted(partitions) if sql.execute(query, (self.group, *p, self._id)).rowcount]

    def keep_only(self, partitions: Collection[Partition]) -> None:
        with self._database.writing() as sql:
            sql.executemany(
                "DELETE FROM owners WHERE group_id = ? AND topic = ? AND number = ?",
                [(self.group, *partition) for partition in self._owned(sql).difference(partitions)],
            )

    def owns(self, sql: Connection, partitions: Collection[Partition]) -> bool:
        return self._owned(sql).issuperset(partitions)

    def _owned(self, sql: Connection) -> set[tuple[str, int]]:
        query = "SELECT topic, number FROM owners WHERE group_id = ? AND member = ?"
        return set(sql.execute(query, (self.group, self._id)))

    def _share(self, sql: Connection, subscriptions: dict[int, list[str]]) -> set[Partition]:
        if all(_STICKY in topics for topics in subscriptions.values()):
            return self._sticky_share(sql, list(subscriptions))
        share = set()
        dealt = 0
        for name in sorted(self._topics):
            topic = log.find_topic(sql, name)
            readers = [member for member, topics in subscriptions.items() if name in topics]
            for number in range(topic.partitions if topic else 0):
                if readers[(number if self._together else dealt) % len(readers)] == self._id:
                    share.add(Partition(name, number))
                dealt += 1
        return share

    def _sticky_share(self, sql: Connection, members: list[int]) -> set[Partition]:
        last = log.find_topic(sql, self._topics[-1])
        query = "SELECT number, member FROM owners WHERE group_id = ? AND topic = ?"
        owners = dict(sql.execute(query, (self.group, self._topics[-1])))
        numbers = sticky_shares(last.partitions if last else 0, members, owners)[self._id]
        return {Partition(name, number) for name in self._topics for number in numbers}

    def _watch_sessions(self) -> None:
        with self._database.reading() as sql:
            members = sql.execute("SELECT id, seen FROM members WHERE group_id = ?", (self.group,)).fetchall()
        now = time.time()
        for member, seen in members:
            if member != self._id:
                if now - seen > self._session_timeout or self._has_died(member):
                    self._remove(member)
            elif now - seen > self._session_timeout / _HEARTBEATS_PER_SESSION:
                with self._database.writing() as sql:
                    sql.execute("UPDATE members SET seen = ? WHERE id = ?", (now, member))

    def _has_died(self, member: int) -> bool:
        with self._database.explaining_errors(), (self._database.locks / str(member)).open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            return True

    def _remove(self, member: int) -> None:
        with self._database.writing() as sql:
            sql.execute("DELETE FROM members WHERE id = ?", (member,))
            if self._database.path:
                (self._database.locks / str(member)).unlink(missing_ok=True)

    def _unlock(self) -> None:
        if self._lock:
            self._lock.close()
