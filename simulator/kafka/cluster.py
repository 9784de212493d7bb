"""The brokers' side: topics, groups and the coordinator of transactions. Nothing here waits."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Final

from simulator.kafka.groups import Group, Member
from simulator.kafka.log import Entry, Log, Transaction
from simulator.world.process import Process
from simulator.world.scheduler import Scheduler
from streamproc.broker.interface import (
    DEFAULT_MAX_MESSAGE_BYTES,
    RECORD_OVERHEAD,
    Commit,
    TopicSpec,
    WriteFailed,
)
from streamproc.model.records import Partition, Row

_LATE_MARKER_ODDS: Final = 0.1


@dataclass(frozen=True)
class Settings:
    session_timeout: float = 10.0
    transaction_timeout: float = 10.0
    eager: bool = False  # A rebalance takes every partition away first.
    broken_commit: bool = False  # Outputs commit before the offsets, which the audit has to notice.


@dataclass(eq=False)
class TransactionalId:
    name: str
    epoch: int = 0
    transaction: Transaction | None = None  # The latest.
    group: Group | None = None


class Cluster:
    def __init__(self, scheduler: Scheduler, settings: Settings) -> None:
        self.scheduler = scheduler
        self.settings = settings
        self.topics: dict[str, list[Log]] = {}
        self.record_limits: dict[str, int] = {}
        self.groups: dict[str, Group] = {}
        self._ids: dict[str, TransactionalId] = {}

    def create(self, spec: TopicSpec) -> None:
        if spec.name not in self.topics:
            self.topics[spec.name] = [Log() for _ in range(spec.partitions)]
            limit = int(spec.config.get("max.message.bytes", DEFAULT_MAX_MESSAGE_BYTES))
            self.record_limits[spec.name] = limit - RECORD_OVERHEAD

    def grow(self, topic: str, partitions: int) -> int:
        logs = self.topics[topic]
        logs += [Log() for _ in range(partitions - len(logs))]
        return len(logs)

    def log(self, partition: Partition) -> Log:
        return self.topics[partition.topic][partition.number]

    def records(self, topic: str) -> list[Entry]:
        """All that was ever committed, partition by partition."""
        return [entry for log in self.topics.get(topic, ()) for entry in log.read(0)[0]]

    def group(self, name: str) -> Group:
        if name not in self.groups:
            self.groups[name] = Group(self.scheduler, name, self.topics)
        return self.groups[name]

    def hears_nothing(self, process: Process, seconds: float) -> None:
        """The process sends no heartbeat for that long."""
        if seconds > self.settings.session_timeout:
            self.scheduler.after(self.settings.session_timeout, partial(self.expel, process))

    def expel(self, process: Process) -> bool:
        """Returns whether it was in any group."""
        groups = self.groups.values()
        places = [
            (group, member) for group in groups for member in group.members if member.process is process
        ]
        for group, member in places:
            self.scheduler.note(f"{group.name} puts {process.name} out")
            group.remove(member)
        return bool(places)

    def take_id(self, name: str) -> tuple[TransactionalId, int]:
        """Fences whoever had it, and settles their transaction."""
        id = self._ids.setdefault(name, TransactionalId(name))
        self.abort(id, id.epoch)
        self._write_markers(id, at_once=True)
        return id, id.epoch

    def append(self, id: TransactionalId | None, epoch: int, rows: Iterable[tuple[Partition, Row]]) -> None:
        transaction = self._open(id, epoch) if id else None
        for partition, row in rows:
            log = self.log(partition)
            self.scheduler.note(f"writes {partition}@{log.end} {row[1]!r} {row[0]!r}")
            log.append(row, transaction)

    def send_offsets(
        self,
        id: TransactionalId | None,
        epoch: int,
        group: Group,
        member: Member,
        offsets: Mapping[Partition, Commit],
    ) -> None:
        transaction = self._open(id, epoch) if id else None
        if member not in group.members:
            raise WriteFailed(f'this worker has lost its place in group "{group.name}"')
        self.scheduler.note(f"sends {group.name} {[f'{at}@{each.offset}' for at, each in offsets.items()]}")
        if id and transaction:
            transaction.offsets |= offsets
            id.group, group.pending[transaction] = group, None
        else:
            group.commits |= offsets

    def commit(self, id: TransactionalId, epoch: int) -> None:
        self._open(id, epoch).committed = True
        self.scheduler.note(f"commits {id.name}")
        self._write_markers(id, at_once=False)

    def abort(self, id: TransactionalId, epoch: int) -> None:
        if epoch == id.epoch:
            id.epoch += 1
            if id.transaction and id.transaction.committed is None:
                self.scheduler.note(f"aborts {id.name}")
                id.transaction.committed = False
                self._write_markers(id, at_once=False)

    def _open(self, id: TransactionalId, epoch: int) -> Transaction:
        if epoch != id.epoch:
            raise WriteFailed(f'the producer of "{id.name}" has been fenced')
        if id.transaction is None or id.transaction.committed is not None:
            self._write_markers(id, at_once=True)
            id.transaction = transaction = Transaction()
            self.scheduler.after(
                self.settings.transaction_timeout,
                lambda: self.abort(id, epoch) if transaction.committed is None else None,
            )
        return id.transaction

    def _write_markers(self, id: TransactionalId, *, at_once: bool) -> None:
        """A commit returns before its markers are written, and they do not arrive together."""
        if transaction := id.transaction:
            chance = self.scheduler.chance
            places: list[Log | Group] = [*transaction.logs, *filter(None, [id.group])]
            for place in places:
                if at_once or chance.random() > _LATE_MARKER_ODDS:
                    place.mark(transaction)
                else:
                    self.scheduler.after(chance.random() / 4, partial(place.mark, transaction))
