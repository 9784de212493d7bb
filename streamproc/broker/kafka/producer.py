"""Writing, and the two ways to commit."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

from confluent_kafka import KafkaError, KafkaException

from streamproc.broker.interface import BrokerUnavailable, Commit, Consumer, TransactionExpired, WriteFailed
from streamproc.broker.kafka.compression import Compression
from streamproc.broker.kafka.config import Settings, number
from streamproc.broker.kafka.consumer import MID_REBALANCE, KafkaConsumer, to_commit
from streamproc.broker.kafka.login import Login
from streamproc.broker.kafka.producer_client import ProducerClient
from streamproc.broker.kafka.transaction_buffer import TransactionBuffer
from streamproc.broker.kafka.watch import Watch, error_of, right_on_topics
from streamproc.model.records import Partition, Row

_ANY_PARTITION = -1
_ABORT_SECONDS = 3
_START_SECONDS = 15
_SLICE_SECONDS = 0.5
_TRIES_IN_A_REBALANCE = 4
_HINTS = {
    KafkaError.INVALID_RECORD: "; a compacted topic takes only records with a key",
    KafkaError.INVALID_TIMESTAMP: "; see the topic's message.timestamp.before.max.ms and .after.max.ms",
}


class KafkaProducer:
    """`batch_limit` gives the largest batch that topics take, asking afresh about those it is given.

    librdkafka has one batch size for all topics, and does not split a batch that one of them refuses.
    """

    _client: ProducerClient  # Open exactly while `_usable`.

    def __init__(
        self,
        settings: Settings,
        login: Login,
        batch_limit: Callable[[Collection[str]], int],
        compression: Compression,
    ) -> None:
        self._settings = settings
        self._compression = compression
        self._batch_limit = batch_limit
        self._id: str | None = settings.get("transactional.id")
        self._timeout = number(settings, "transaction.timeout.ms") / 1000
        self._patience = self._timeout + 1
        self._began = 0.0
        self._watch = Watch(settings, login)
        self._written: set[str] = set()  # The topics written since the last commit.
        self._buffer = TransactionBuffer()
        self._usable = self._in_transaction = self._failed = self._refused_batch = False
        self._open()

    def write(self, topic: str, rows: Sequence[Row], partition: int | None = None) -> None:
        if not rows:
            return
        place = _ANY_PARTITION if partition is None else partition
        try:
            if self._compression.changes_for(topic, rows, time.monotonic(), first_write=not self._written):
                self._change_client(topic)
            if topic not in self._written or not self._usable:
                self._begin()
                self._written.add(topic)
                self._client.look_up(topic)
            self._client.produce(topic, rows, place)
        except KafkaException as error:
            self._fail(self._cause_of(error_of(error)))
        if self._in_transaction:
            self._buffer.add(topic, rows, place)

    def commit(self, consumer: Consumer | None = None, offsets: Mapping[Partition, Commit] = {}) -> None:
        member = consumer if offsets else None
        assert member is None or isinstance(member, KafkaConsumer)
        try:
            if self._id is None:
                self._begin()
                self._client.flush()
                if member:
                    member.commit(offsets)
            elif member or self._in_transaction:
                self._begin()
                if member:
                    self._send_offsets(member, offsets)
                self._client.call("commit_transaction", seconds=self._patience)
                self._in_transaction = False
        except KafkaException as error:
            self._fail(error_of(error), member.group if member else None, {p.topic for p in offsets})
        self._written.clear()
        self._buffer = TransactionBuffer()

    def reset(self) -> None:
        # A client can abort and yet be of no more use, as when the broker has let its id expire.
        if not self._abort() or self._failed:
            self._discard()
            self._open()
        self._written.clear()
        self._buffer = TransactionBuffer()

    def close(self) -> None:
        self._abort()
        self._discard()

    def _send_offsets(self, member: KafkaConsumer, offsets: Mapping[Partition, Commit]) -> None:
        """A rebalance can outdate the proof on its way, which dooms the transaction though we keep our place.

        Writing it again spares the node going back to its checkpoint and repeating its calls.
        """
        for tries_left in reversed(range(_TRIES_IN_A_REBALANCE)):
            proof = member.proof_of_membership(offsets)
            try:
                return self._client.call(
                    "send_offsets_to_transaction", to_commit(offsets), proof, seconds=self._patience
                )
            except KafkaException as error:
                if error_of(error).code() not in MID_REBALANCE or not tries_left or self._buffer.overflowed:
                    raise
            self._client.call("abort_transaction", seconds=self._patience)
            self._client.raw.begin_transaction()
            self._write_again()

    def _change_client(self, topic: str) -> None:
        """For one with another codec, which takes over what is uncommitted."""
        try:
            self._begin()
            if self._id is None:
                self._client.flush()
            else:
                self._client.call("abort_transaction", seconds=self._patience)
        finally:
            self._discard()
        if self._buffer.overflowed:
            self._compression.keep_longer()
            raise WriteFailed(f"a record for {topic} needs compressing, which takes a new transaction")
        try:
            self._open()
        except BrokerUnavailable as error:
            raise WriteFailed(str(error)) from None
        self._begin()
        for written in self._written:
            self._client.look_up(written)
        self._write_again()

    def _write_again(self) -> None:
        for write in self._buffer.writes:
            self._client.produce(*write)

    def _open(self) -> None:
        limit = self._batch_limit(self._written if self._refused_batch else ())
        extra = {"batch.size": min(limit, number(self._settings, "batch.size")), **self._compression.settings}
        self._client = ProducerClient(self._watch, extra, self._patience, transactional=self._id is not None)
        self._usable = True
        self._in_transaction = self._failed = self._refused_batch = False
        try:
            if self._id is not None:
                self._take_id()
        except BaseException:
            self._discard()
            raise

    def _discard(self) -> None:
        if self._usable:
            self._usable = self._in_transaction = False
            self._client.close()

    def _take_id(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        with suppress(KafkaException):
            # This waits for a connection. Without one, librdkafka would sleep half a second before it asks.
            self._client.raw.cluster_id(_SLICE_SECONDS)
        while True:
            try:
                self._client.raw.init_transactions(_SLICE_SECONDS)
                return
            except KafkaException as exception:
                with suppress(KafkaException):
                    self._client.raw.poll(0)
                self._watch.check()
                error = self._watch.explain(error_of(exception), "begin transactions", **self._rights())
                if not isinstance(error, BrokerUnavailable) or time.monotonic() > deadline:
                    raise error from None

    def _begin(self) -> None:
        if not self._usable or self._client.stuck:
            raise WriteFailed("the producer has not been reset since it failed")
        if self._id is not None and not self._in_transaction:
            self._client.raw.begin_transaction()
            self._in_transaction, self._began = True, time.monotonic()

    def _cause_of(self, error: KafkaError) -> KafkaError:
        """After a failure `produce` says only that the state is wrong. Transactional calls say why."""
        if self._in_transaction and error.code() in (KafkaError._STATE, KafkaError._FATAL):
            try:
                self._client.raw.begin_transaction()
            except KafkaException as cause:
                return error_of(cause)
        return error

    def _fail(self, error: KafkaError, group: str | None = None, read: Collection[str] = ()) -> NoReturn:
        self._failed = True
        self._watch.check()
        rights = self._rights() | {"group": f'Read on group "{group}"'}
        if read and ("commit offsets" in error.str() or not self._written):
            rights["topic"] = right_on_topics("Read", [t for t in read if f"{t}(" in error.str()] or read)
        if denial := self._watch.denial(error, **rights):
            raise denial from None
        self._refused_batch |= error.code() == KafkaError.MSG_SIZE_TOO_LARGE
        what = f"writing to {', '.join(sorted(self._written))}" if self._written else "committing"
        expired = self._in_transaction and time.monotonic() - self._began >= self._timeout
        failure = TransactionExpired if expired else WriteFailed
        raise failure(f"{what} failed: {error.str()}{_HINTS.get(error.code(), '')}") from None

    def _rights(self) -> dict[str, str]:
        return {
            "topic": right_on_topics("Write", self._written) if self._written else "",
            "transactional_id": f'Write on transactional id "{self._id}"',
        }

    def _abort(self) -> bool:
        """Whether the client can go on. If not, a new one settles the transaction as it takes the id."""
        if not self._usable or self._client.stuck or self._id is None:
            return False
        try:
            # With none open, an empty transaction shows whether the client is still sound.
            self._begin()
            self._client.call("abort_transaction", seconds=_ABORT_SECONDS)
        except KafkaException:
            return False
        self._in_transaction = False
        return True
