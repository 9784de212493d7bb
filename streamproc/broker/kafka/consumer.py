"""A reader whose partitions come from its consumer group."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial

import confluent_kafka
from confluent_kafka import OFFSET_BEGINNING, KafkaError, KafkaException, TopicPartition

from streamproc.broker.interface import BrokerError, Commit, Fetched, Listener, WriteFailed
from streamproc.broker.kafka.closing import close_clients
from streamproc.broker.kafka.config import Settings
from streamproc.broker.kafka.groups.description import describe
from streamproc.broker.kafka.instance import Claim, refuses_the_id
from streamproc.broker.kafka.login import Login
from streamproc.broker.kafka.reader import KafkaReader, located, named, partition_of
from streamproc.broker.kafka.watch import error_of, logger, right_on_topics
from streamproc.model.records import Partition

# Long enough for the coordinator to give up on a dead worker's transaction.
_COMMITTED_SECONDS = 15
_REBALANCE_SECONDS = 3
_LEAVE_SECONDS = 2
_CONFIRM_AGAIN_SECONDS = 1
_HAND_OVER_SECONDS = 5  # A live member gives up its partitions sooner.
# Its look-up can undo a later seek. That costs time here, and at the end it would lose records.
_UNPLACED = OFFSET_BEGINNING
MID_REBALANCE = {KafkaError.REBALANCE_IN_PROGRESS, KafkaError.ILLEGAL_GENERATION}


def commits_in(places: Iterable[TopicPartition]) -> dict[Partition, Commit]:
    commits = {}
    for place in places:
        if place.error:
            raise KafkaException(place.error)
        if place.offset >= 0:
            # librdkafka ends the metadata with a NUL, which is no part of it.
            commits[partition_of(place)] = Commit(place.offset, (place.metadata or "").rstrip("\0"))
    return commits


def to_commit(offsets: Mapping[Partition, Commit]) -> list[TopicPartition]:
    return [TopicPartition(*partition, *commit) for partition, commit in offsets.items()]


def _close(client: confluent_kafka.Consumer) -> None:
    """An assignment that still waits for a poll can hang the close, with the GIL held (librdkafka #4884)."""
    try:
        client.poll(0)
    finally:
        client.close()


def _leave_and_close(client: confluent_kafka.Consumer) -> None:
    """Closing alone would keep a static member's place."""
    deadline = time.monotonic() + _LEAVE_SECONDS
    try:
        client.unsubscribe()
        while client.memberid() and time.monotonic() < deadline:
            client.poll(0.01)
    finally:
        _close(client)


class KafkaConsumer(KafkaReader):
    _joins_its_group = True

    def __init__(self, settings: Settings, login: Login, topics: Sequence[str], listener: Listener) -> None:
        super().__init__(settings, login, {})
        self._listener = listener
        self._eager = "cooperative" not in settings.get("partition.assignment.strategy", "cooperative")
        self._member_id: str | None = None
        self._granted: set[Partition] = set()  # What the group has assigned to this client.
        self._share: set[Partition] = set()  # What we make of that, and have librdkafka read.
        self._unplaced: set[Partition] = set()  # Ours, but the listener failed to say where to start.
        self._ever_read: set[Partition] = set()
        self._closing = False
        self._topics = list(topics)
        self._claim = Claim(self.group)
        self._classic = settings["group.protocol"] == "classic"
        self._static = "group.instance.id" in settings and self._classic
        self._unconfirmed: set[Partition] = set()
        self._confirm_at = 0.0
        self._assignments = 0  # How many this client has had.
        self._gaps_since: float | None = None
        self._looked_for_gaps = False
        self._rejoin_at: float | None = None  # Set while the client is dead, and has to be replaced.
        try:
            self._subscribe()
        except BaseException:
            super().close()
            raise

    def poll(self, limit: int, timeout: float) -> list[Fetched]:
        if self._rejoin_at is not None and time.monotonic() > self._rejoin_at:
            self._give_up_all(self._listener.lost)
            self._replace_client()
        if self._static and self._assignments == 1 and not self._eager and self._rejoin_at is None:
            self._mend_gaps()
        if self._unconfirmed and time.monotonic() >= self._confirm_at:
            self._confirm()
        if self._unplaced and not self._failure:
            self._place(sorted(self._unplaced))
        fetched = super().poll(limit, timeout)
        if self._rejoin_at is None:
            return fetched
        self._give_up_all(self._listener.lost)
        return []

    def committed(self, partitions: Collection[Partition]) -> dict[Partition, Commit]:
        if not partitions:
            return {}
        try:
            return commits_in(self._client.committed(named(partitions), timeout=_COMMITTED_SECONDS))
        except KafkaException as error:
            raise self._watch.explain(
                error_of(error),
                f'read the commits of group "{self.group}"',
                group=f'Read on group "{self.group}"',
                topic=right_on_topics("Read", {partition.topic for partition in partitions}),
            ) from None

    def pause(self, partitions: Collection[Partition]) -> None:
        self._paused.update(p for p in partitions if p in self._positions or p in self._unplaced)

    def resume(self, partitions: Collection[Partition]) -> None:
        self._paused.difference_update(partitions)

    def close(self) -> None:
        self._failure = None
        self._halted.clear()  # Nothing needs resuming.
        # The listener hears of it here, as the client closes on another thread.
        in_group = self._positions and self._client.memberid() == self._member_id
        self._give_up_all(self._listener.revoked if in_group else self._listener.lost)
        self._closing = True
        close_clients(partial(_close, self._client))
        if self._failure:
            raise self._failure

    def proof_of_membership(self, partitions: Collection[Partition]) -> object:
        """What a transaction shows the coordinator, so that it can refuse a member that was put out."""
        if self._unconfirmed.intersection(partitions):
            self._confirm()
            if self._unconfirmed.intersection(partitions):
                raise WriteFailed(f'group "{self.group}" does not confirm the partitions of this worker')
        proof = self._client.consumer_group_metadata()
        # A client that knows it is out forgets its id, and the coordinator checks no commit without one.
        if self._client.memberid() != self._member_id or not self._positions.keys() >= set(partitions):
            raise WriteFailed(f'this worker has lost its place in group "{self.group}"')
        return proof

    def commit(self, offsets: Mapping[Partition, Commit]) -> None:
        """Outside any transaction. Raises `KafkaException`."""
        deadline = time.monotonic() + _REBALANCE_SECONDS
        while True:
            self.proof_of_membership(offsets)
            try:
                commits_in(self._client.commit(offsets=to_commit(offsets), asynchronous=False))
                return
            except KafkaException as error:
                # Giving up would repeat the writes, and a rebalance that we sit out is soon over.
                if error_of(error).code() not in MID_REBALANCE or time.monotonic() > deadline:
                    raise
            time.sleep(0.05)

    def _subscription(self) -> list[str]:
        return self._topics

    def _share_of(self, granted: set[Partition]) -> set[Partition]:
        return set(granted)

    def _next_settings(self) -> Settings:
        """What the client that is about to be opened has other than the first."""
        return {}

    def _confirm(self) -> None:
        """Asks the coordinator whether our new partitions are still ours.

        Under the consumer protocol, a heartbeat that follows a failed one names only what the client has
        taken up. The coordinator may then give the rest to another member, while we still get them, and it
        accepts the commits of both. Once they are taken up, it waits for us to give them back.
        """
        if found := describe(self._watch, self.group, self._subscription()):
            self._unconfirmed -= found.assigned.get(self._member_id or "", set())
        self._confirm_at = time.monotonic() + _CONFIRM_AGAIN_SECONDS if self._unconfirmed else 0.0

    def _mend_gaps(self) -> None:
        """A cooperative hand-over ends when the giver joins again, which starts a second rebalance.

        If the giver dies first and we take its static place, Kafka starts none, and nobody gets what it gave.
        """
        if not self._looked_for_gaps:
            self._looked_for_gaps = True
            found = describe(self._watch, self.group, self._subscription())
            if not found or (found.has_gaps and not found.rebalancing):
                self._gaps_since = time.monotonic()
        elif self._gaps_since is not None and time.monotonic() - self._gaps_since > _HAND_OVER_SECONDS:
            logger.info('group "%s" is joined anew, as some partitions may have no owner', self.group)
            self._leave_and_join()

    def _leave_and_join(self) -> None:
        self._give_up_all(self._listener.revoked)
        self._replace_client(leave=True)

    def _replace_client(self, *, leave: bool = False) -> None:
        old, self._rejoin_at = self._client, 0.0  # If no client can be opened, the next poll tries again.
        self._client, self._rejoin_at = (
            self._watch.open(confluent_kafka.Consumer, self._next_settings()),
            None,
        )
        self._granted, self._share = set(), set()
        # After a leave, joining starts a rebalance, so it cannot inherit a hand-over.
        self._assignments, self._gaps_since, self._looked_for_gaps = 0, None, leave
        close_clients(partial(_leave_and_close if leave else _close, old))
        self._subscribe()

    def _subscribe(self) -> None:
        self._client.subscribe(
            self._subscription(),
            on_assign=self._on_assign,
            on_revoke=partial(self._on_removal, self._listener.revoked),
            on_lost=partial(self._on_removal, self._listener.lost),
        )

    def _on_event(self, partition: Partition, error: KafkaError) -> None:
        if not refuses_the_id(error):
            super()._on_event(partition, error)
        elif self._rejoin_at is None:
            try:
                self._rejoin_at = self._claim.next_try(error, time.monotonic())
            except BrokerError as failure:
                self._failure = failure

    def _is_retired(self, client: object) -> bool:
        """Whether a callback comes from a client that is closing, and so on the thread that closes it.

        Both fields are set before that thread starts, and never go back, so reading them needs no lock.
        """
        return self._closing or client is not self._client

    def _give_up_all(self, tell: Callable[[Sequence[Partition]], None]) -> None:
        self._give_up(tell, {*self._positions, *self._unplaced})

    def _on_assign(self, client: object, places: list[TopicPartition]) -> None:
        if self._is_retired(client):
            return
        self._member_id = self._client.memberid()
        self._assignments += 1
        self._granted.update(map(partition_of, places))
        partitions = sorted(self._share_of(self._granted) - self._share)
        self._share.update(partitions)
        self._astray.update(self._positions)
        self._unplaced.update(partitions)
        if not self._classic:
            self._unconfirmed.update(partitions)
        try:
            self._place(partitions)
        except BaseException as error:  # Raised from here, it would cost the records of this call.
            self._failure = error
        # Only where we have read before can records from an earlier position be on their way.
        self._astray -= set(partitions) - self._ever_read
        self._ever_read.update(partitions)
        starts = located({partition: self._positions.get(partition, _UNPLACED) for partition in partitions})
        (self._client.assign if self._eager else self._client.incremental_assign)(starts)

    def _place(self, partitions: Sequence[Partition]) -> None:
        positions = self._listener.assigned(partitions)
        for partition in partitions:
            self.seek(partition, positions[partition])
        self._unplaced.difference_update(partitions)

    def _on_removal(
        self, tell: Callable[[Sequence[Partition]], None], client: object, places: list[TopicPartition]
    ) -> None:
        if self._is_retired(client):
            return
        taken = set(map(partition_of, places))
        self._granted -= taken
        going = self._share - self._share_of(self._granted)
        self._share -= going
        self._give_up(tell, going)
        if going != taken and not self._eager:  # Otherwise the client does it by itself.
            self._client.incremental_unassign(named(going))

    def _give_up(self, tell: Callable[[Sequence[Partition]], None], going: set[Partition]) -> None:
        try:
            if told := sorted(going & self._positions.keys()):
                tell(told)
        except BaseException as error:
            self._failure = error
        if halted := going & self._halted:
            self._client.resume(named(halted))  # Or the pause would still hold when they come back.
        for partition in going:
            self._positions.pop(partition, None)
        for partitions in (self._paused, self._halted, self._stopped, self._unplaced, self._unconfirmed):
            partitions -= going
        self._unreported = [partition for partition in self._unreported if partition not in going]
        self._astray = set(self._positions)

    def _restart(self, partition: Partition) -> None:
        if self._eager:
            self._client.assign(located({**dict.fromkeys(self._unplaced, _UNPLACED), **self._positions}))
        else:
            super()._restart(partition)
