"""Reading, alone or in a group. It treats its listener as the client for Kafka does."""

import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Final

from simulator.kafka.connection import Connection
from simulator.kafka.groups import Group, Member
from simulator.kafka.log import Log
from streamproc.broker.interface import BrokerUnavailable, Commit, Fetched, Listener, OffsetOutOfRange
from streamproc.model.records import Partition

_COMMITTED_SECONDS: Final = 15
_SHORT_FETCH_ODDS: Final = 0.2


@dataclass(slots=True)
class _Cursor:
    log: Log
    position: int
    reported: bool = False  # That it has caught up.
    out_of_range: bool = False


class Reader:
    def __init__(self, connection: Connection, positions: Mapping[Partition, int]) -> None:
        self._connection = connection
        self._news = threading.Event()
        self._paused: set[Partition] = set()
        self.cursors: dict[Partition, _Cursor] = {}
        for partition, offset in positions.items():
            self.seek(partition, offset)

    def poll(self, limit: int, timeout: float) -> list[Fetched]:
        self._connection.process.step("polling")
        if (fetched := self._fetch(limit)) or not timeout:
            return fetched
        self._news.wait(timeout)
        return self._fetch(limit)

    def seek(self, partition: Partition, offset: int) -> None:
        self.cursors[partition] = cursor = _Cursor(self._connection.cluster.log(partition), offset)
        cursor.log.readers[self._news] = None

    def close(self) -> None:
        self._forget(list(self.cursors))

    def _forget(self, partitions: Collection[Partition]) -> None:
        self._paused.difference_update(partitions)
        for partition in partitions:
            if cursor := self.cursors.pop(partition, None):
                del cursor.log.readers[self._news]

    def _before_fetch(self) -> None:
        """Where a group's member rebalances."""

    def _fetch(self, limit: int) -> list[Fetched]:
        self._news.clear()
        if self._connection.cut_for:
            return []
        self._before_fetch()
        due = [
            (partition, cursor)
            for partition, cursor in self.cursors.items()
            if not (cursor.reported and cursor.position == cursor.log.stable)
            and not (partition in self._paused or cursor.out_of_range or cursor.log.leaderless)
        ]
        for partition, cursor in due:
            if not cursor.log.start <= cursor.position <= cursor.log.end:
                cursor.out_of_range = True
                raise OffsetOutOfRange(partition)
        fetched, chance = [], self._connection.scheduler.chance
        chance.shuffle(due)
        if due and chance.random() < _SHORT_FETCH_ODDS:
            limit = min(limit, chance.randint(1, 4))
        for partition, cursor in due:
            if limit and not (cursor.reported and cursor.position > cursor.log.stable):
                entries, cursor.position = cursor.log.read(cursor.position, limit)
                cursor.reported, limit = cursor.position >= cursor.log.stable, limit - len(entries)
                fetched.append(Fetched(partition, [*entries], cursor.position, cursor.reported))
        return fetched


class Consumer(Reader):
    def __init__(self, connection: Connection, group: Group, member: Member, listener: Listener) -> None:
        super().__init__(connection, {})
        self.group = group
        self.member = member
        self._news = member.news
        self._listener = listener
        self._generation: int | None = None  # `None` until it has joined.
        self._unplaced: list[Partition] = []  # Ours, but the listener has not said where to start.

    def committed(self, partitions: Collection[Partition]) -> dict[Partition, Commit]:
        def stable() -> bool:
            return not any(each in pending.offsets for pending in group.pending for each in partitions)

        def read() -> dict[Partition, Commit]:
            if not stable() and not group.settled.wait_for(stable, _COMMITTED_SECONDS):
                raise BrokerUnavailable(f'the commits of group "{group.name}" are about to change')
            return {
                partition: group.commits[partition] for partition in partitions if partition in group.commits
            }

        group = self.group
        return self._connection.request("read commits", read, BrokerUnavailable) if partitions else {}

    def pause(self, partitions: Collection[Partition]) -> None:
        self._paused.update(each for each in partitions if each in self.cursors or each in self._unplaced)

    def resume(self, partitions: Collection[Partition]) -> None:
        self._paused.difference_update(partitions)

    def close(self) -> None:
        try:
            in_group = self.member in self.group.members
            self._give_up(self._owned, self._listener.revoked if in_group else self._listener.lost)
        finally:
            self._connection.process.step("leaving")
            if not self._connection.cut_for and not self.member.instance_id:
                self.group.remove(self.member)

    @property
    def _owned(self) -> list[Partition]:
        return sorted([*self.cursors, *self._unplaced])

    def _before_fetch(self) -> None:
        group, member = self.group, self.member
        if self._generation is None:
            self._generation = group.generation
            group.join(member)
        elif member.has_heard and member not in group.members:
            self._give_up(self._owned, self._listener.lost)
            self.member, self._generation = replace(member, has_heard=False), None
            self._news.set()
        elif member.has_heard:
            all_go = self._connection.cluster.settings.eager and self._generation != group.generation
            self._generation = group.generation
            going = [each for each in self._owned if all_go or each not in member.share]
            member.has_heard = False
            self._give_up(going, self._listener.revoked)
            self._unplaced += group.claim(member)
            self._place()
        elif self._unplaced:
            self._place()

    def _place(self) -> None:
        positions = self._listener.assigned(sorted(self._unplaced))
        while self._unplaced:
            self.seek(partition := self._unplaced.pop(), positions[partition])

    def _give_up(self, going: Sequence[Partition], tell: Callable[[Sequence[Partition]], None]) -> None:
        try:
            if told := [partition for partition in going if partition in self.cursors]:
                tell(told)
        finally:
            self._forget(going)
            self._unplaced = [partition for partition in self._unplaced if partition not in going]
            if self._connection.process.alive:
                self.group.release(self.member, going)
