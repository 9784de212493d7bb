"""What the engine needs from a log. Kafka and SQLite both provide it, and pass one contract suite.

A `Broker` may be used from any thread. A consumer, reader or producer belongs to one thread at a time:
in a worker, that of the task or the chore that made it. Any call that waits for the log may raise a plain
`BrokerError`, beside what its own text names. Whoever makes a client closes it, and then uses it no more.
Everything is read committed: records of open or aborted transactions are never seen.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from streamproc.model.errors import StreamprocError
from streamproc.model.records import Message, Partition, Row

# "end" counts the records of open transactions; "stable" stops before the first of them. A number is
# epoch milliseconds: the first record stamped then or later, else the end.
Where = Literal["earliest", "stable", "end"] | int


class BrokerError(StreamprocError):
    """Something that waiting will not mend, such as a wrong password or a missing right."""


class BrokerUnavailable(BrokerError):
    """No answer in time. The same call may work later."""


class WriteFailed(BrokerError):
    """What was written since the last commit may be lost: `reset`, then go on from what is committed."""


class TransactionExpired(WriteFailed):
    """The transaction had been open for longer than it may be."""


class OffsetOutOfRange(BrokerError):
    """The position is no longer, or not yet, in the log. The partition yields nothing until a `seek`."""

    def __init__(self, partition: Partition) -> None:
        super().__init__(f"the position in {partition} is outside the log")
        self.partition = partition


class Commit(NamedTuple):
    offset: int
    metadata: str


class Fetched(NamedTuple):
    """Consecutive records of one partition; none, if it only tells that the end was reached."""

    partition: Partition
    messages: list[Message]
    end: int  # The next offset to read. Once caught up, it is past trailing markers and aborted records.
    caught_up: bool


@dataclass(frozen=True)
class TopicSpec:
    name: str
    partitions: int
    replication_factor: int | None  # None leaves it to the broker.
    config: Mapping[str, str]


class Listener(Protocol):
    """Hears of rebalances. A task's group member is one.

    It is called on the consumer's thread, from inside `poll` and `close`, and what it raises comes out of
    that call. It may block, but the whole group waits meanwhile. Inside `close` it may still commit.
    """

    def assigned(self, partitions: Sequence[Partition]) -> Mapping[Partition, int]:
        """These are ours now, beside those we had, and not paused. Returns where to read each from.

        If it raises, they stay unread, and a later `poll` asks again.
        """

    def revoked(self, partitions: Sequence[Partition]) -> None:
        """These are about to go, and a commit still counts. No later record of theirs is returned."""

    def lost(self, partitions: Sequence[Partition]) -> None:
        """These have gone, and may have a new owner already."""


class Reader(Protocol):
    """Reads given partitions: for a restore, a table, the control topic or an operator's command."""

    def poll(self, limit: int, timeout: float) -> list[Fetched]:
        """Up to `limit` records. Waits only while there are none. An outage is an empty result.

        Raises `OffsetOutOfRange`, and can then be called again.
        """

    def seek(self, partition: Partition, offset: int) -> None:
        """Takes effect with the next `poll`. Never blocks or raises."""

    def close(self) -> None:
        """Blocks for some seconds at most, even if the log is silent. Raises only what a listener does."""


class Consumer(Reader, Protocol):
    """A member of a consumer group, which a task's loop polls. The listener's time adds to a call's."""

    def committed(self, partitions: Collection[Partition]) -> dict[Partition, Commit]:
        """The group's commits, after waiting out transactions that are about to change them.

        A task asks on assignment and after a roll-back. Raises `BrokerUnavailable` after 15 s.
        """

    def pause(self, partitions: Collection[Partition]) -> None:
        """`poll` returns no more of their records. For a task's backpressure. Never blocks or raises."""

    def resume(self, partitions: Collection[Partition]) -> None:
        """Go on right after the last record that `poll` returned. Never blocks or raises."""


class Producer(Protocol):
    """Writes for a task's loop, an HTTP source, the worker's reports or an operator's command.

    On Kafka, each wait of `write` and `commit` ends a few seconds after `transaction.timeout.ms`.
    """

    def write(self, topic: str, rows: Sequence[Row], partition: int | None = None) -> None:
        """Queue rows, placed by key as Java's producer would. Blocks while the queue is full.

        Returning promises nothing until `commit` has returned too, and until then `rows` must not
        change. Raises `WriteFailed`.
        """

    def commit(self, consumer: Consumer | None = None, offsets: Mapping[Partition, Commit] = {}) -> None:
        """Make the writes durable and commit the offsets: at once if transactional, else in that order.

        Called on the consumer's thread, and blocks until the log answers. Raises `WriteFailed`, also when
        the consumer has lost its place in the group.
        """

    def reset(self) -> None:
        """Abort what is uncommitted and be ready to write again, with a new client if need be.

        A task calls it after `WriteFailed`. A new client takes the transactional id back, so a worker that
        was put out is kept from committing only by the offsets in its transactions.

        On return, a commit whose outcome was unknown has either happened or never will. In an outage it
        blocks for some 20 s and raises `BrokerUnavailable`, and can then be called again.
        """

    def close(self) -> None:
        """Abort what is uncommitted. Blocks for 10 s at most, even if the log is silent, and never raises."""


class Broker(Protocol):
    """One for each worker or command, shared by its threads.

    Unless its text says otherwise, a call blocks until the log answers, and raises `BrokerUnavailable` after
    30 s without an answer, or 5 s if there has never been one. So none belongs inside a transaction.
    """

    @property
    def location(self) -> str:
        """For messages: the bootstrap servers, or the embedded log's file. Never blocks."""

    def partition_counts(self, topics: Collection[str]) -> dict[str, int]:
        """Topics that do not exist are left out, and not created. Asked by a starting worker or a command."""

    def create_topics(self, specs: Collection[TopicSpec]) -> None:
        """Create those that are missing, and return once they can be used.

        Called as a worker starts, and by commands that write. A setting that the log refuses is given up with
        a warning if no data depends on it, and else raises `BrokerError`.
        """

    def add_partitions(self, counts: Mapping[str, int]) -> None:
        """Grow the topics to these counts, unless they have that many. Called as a worker starts."""

    def max_record_bytes(self, topics: Collection[str]) -> dict[str, int]:
        """The largest `record_size` that each topic and our producer are sure to take.

        Asked as a worker starts, and by commands that write.
        """

    def takes_compressed(self, topic: str, row: Row, limit: int) -> bool:
        """Whether compression brings a larger row within `limit`, which is at most `max_record_bytes`.

        If so, this broker's producers can write it there. Asks the log nothing, and takes as long as
        compressing does. Whoever is about to write calls it, after `max_record_bytes` for that topic.
        """

    def compacted(self, topics: Collection[str]) -> set[str]:
        """Those of the topics that take only records with a key. A worker asks about its outputs."""

    def topic_ids(self, topics: Collection[str]) -> dict[str, str]:
        """A topic that is deleted and made anew gets another. Those that have none are left out.

        A worker asks about its inputs.
        """

    def offsets(self, partitions: Collection[Partition], where: Where) -> dict[Partition, int]:
        """Where each partition begins or ends: for first positions, restores and lag."""

    def committed(self, group: str, partitions: Collection[Partition]) -> dict[Partition, Commit]:
        """The group's commits as they stand, for those outside it. Partitions without one are left out."""

    def has_members(self, group: str) -> bool:
        """Whether a consumer is in the group. Asked before a node takes over from it, after `committed`."""

    def purge(self, before: Mapping[Partition, int]) -> None:
        """Delete the records before these offsets. A worker does so in its own topics, behind a commit."""

    def delete(self, group: str | None, topics: Collection[str]) -> None:
        """Delete a group's commits, then the topics, if they exist. For `node drop` and `node repartition`.

        Raises `BrokerError` while the group has members.
        """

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
        """Join a group. With `together`, partitions of the same number go to the same member.

        Their last topic says which numbers there are, and the others must have at least those.
        Called as a task starts. It does not wait for partitions, which come with a `poll`.
        """

    def reader(self, positions: Mapping[Partition, int]) -> Reader:
        """Read outside any group. Each partition reports `caught_up`, even an empty one.

        Called on the thread that will poll it, and does not wait for the log.
        """

    def producer(self, transactional_id: str | None) -> Producer:
        """With an id, this fences every earlier producer of that id and aborts its transaction.

        Called on the thread that will write, as a task starts. It blocks and raises as `Producer.reset` does.
        """

    def close(self) -> None:
        """Called last, by whoever opened it. Blocks for 5 s at most on a silent Kafka, and never raises."""


# More than the length fields that Kafka's record format puts around a header.
HEADER_OVERHEAD = 10


def record_size(row: Row) -> int:
    value, key, _, headers = row
    size = len(value or b"") + len(key or b"")
    for name, content in headers or ():
        size += len(name.encode()) + len(content or b"") + HEADER_OVERHEAD
    return size


# More than Kafka's record format adds to a batch of one record. Both logs count it against a topic's
# max.message.bytes.
RECORD_OVERHEAD = 128
DEFAULT_MAX_MESSAGE_BYTES = 1_048_588
