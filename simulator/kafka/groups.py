"""A consumer group as its coordinator sees it. A partition changes hands only once its owner has gone."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from simulator.kafka.log import Log, Transaction
from simulator.world.process import Process
from simulator.world.scheduler import Scheduler
from simulator.world.waiting import Condition
from streamproc.broker.interface import Commit
from streamproc.broker.shares import sticky_shares
from streamproc.model.records import Partition

_HEARTBEAT_SECONDS = 0.3


@dataclass(eq=False)
class Member:
    process: Process
    topics: Sequence[str]
    instance_id: str | None
    together: bool
    news: threading.Event
    has_heard: bool = False  # A heartbeat has told it to look at the group again.
    share: list[Partition] = field(default_factory=list)


class Group:
    def __init__(self, scheduler: Scheduler, name: str, topics: Mapping[str, Sequence[Log]]) -> None:
        self.name = name
        self.generation = 0
        self.members: dict[Member, None] = {}
        self.owners: dict[Partition, Member] = {}
        self.commits: dict[Partition, Commit] = {}
        self.pending: dict[Transaction, None] = {}  # Those that have sent offsets, and have no marker yet.
        self.settled = Condition(scheduler)
        self._scheduler = scheduler
        self._topics = topics

    def join(self, member: Member) -> None:
        for other in list(self.members):
            if member.instance_id and other.instance_id == member.instance_id:
                self.remove(other)
        self.members[member] = None
        self.rebalance()

    def remove(self, member: Member) -> None:
        if member in self.members:
            del self.members[member]
            self.owners = {
                partition: owner for partition, owner in self.owners.items() if owner is not member
            }
            self._tell(member)
            self.rebalance()

    def rebalance(self) -> None:
        """Half of all rebalances forget who owns what, so partitions move more often than on Kafka."""
        self.generation += 1
        members = self._scheduler.chance.sample(list(self.members), len(self.members))
        for member in members:
            member.share = []
            self._tell(member)
        if members and all(member.together for member in members):
            self._deal_numbers(members)
            return
        dealt = 0
        for topic in sorted({topic for member in members for topic in member.topics}):
            readers = [member for member in members if topic in member.topics]
            for number in range(len(self._topics.get(topic, ()))):
                reader = readers[dealt % len(readers)]
                reader.share.append(Partition(topic, number))
                dealt += 1

    def _deal_numbers(self, members: Sequence[Member]) -> None:
        last, sticky = members[0].topics[-1], self._scheduler.chance.random() < 0.5
        owners = {each.number: owner for each, owner in self.owners.items() if sticky and each.topic == last}
        for member, numbers in sticky_shares(len(self._topics.get(last, ())), members, owners).items():
            member.share = [Partition(topic, number) for topic in member.topics for number in numbers]

    def release(self, member: Member, partitions: Sequence[Partition]) -> None:
        for partition in partitions:
            if self.owners.get(partition) is member:
                del self.owners[partition]
        for other in self.members:
            if any(partition in other.share for partition in partitions):
                self._tell(other)

    def claim(self, member: Member) -> list[Partition]:
        """Returns what was free of its share."""
        free = [each for each in member.share if each not in self.owners and member in self.members]
        self.owners |= dict.fromkeys(free, member)
        return free

    def mark(self, transaction: Transaction) -> None:
        if transaction in self.pending:
            del self.pending[transaction]
            if transaction.committed:
                self.commits |= transaction.offsets
            self.settled.notify_all()

    def _tell(self, member: Member) -> None:
        def heartbeat() -> None:
            member.has_heard = True
            member.news.set()

        self._scheduler.after(self._scheduler.chance.random() ** 3 * _HEARTBEAT_SECONDS, heartbeat)
