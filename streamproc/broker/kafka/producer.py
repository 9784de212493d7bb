"""Writing, and the two ways to commit."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException

from streamproc.broker.interface import BrokerUnavailable, Commit, Consumer, WriteFailed
from streamproc.broker.kafka.bounded import BoundedCalls
from streamproc.broker.kafka.config import Settings, number
from streamproc.broker.kafka.consumer import MID_REBALANCE, KafkaConsumer, to_commit
from streamproc.broker.kafka.transaction_buffer import TransactionBuffer
from streamproc.broker.kafka.watch import Watch, error_of, right_on_topics
from streamproc.model.records import Partition, Row

_ANY_PARTITION = -1
_ABORT_SECONDS = 3
_START_SECONDS = 15
_SLICE_SECONDS = 0.5
_OVERTIME_SECONDS = 2
_TRIES_IN_A_REBALANCE = 4
_HINTS = {
    KafkaError.INVALID_RECORD: "; a compacted topic takes only records with a key",
    KafkaError.INVALID_TIMESTAMP: "; see the topic's message.timestamp.before.max.ms and .after.max.ms",
}


class KafkaProducer:
    """`batch_limit` gives the largest batch that topics take, asking afresh about those it is given.

    librdkafka has one batch size for all topics, and does not split a batch that one of them refuses.
    """

    _client: confluent_kafka.Producer

    def __init__(self, settings: Settings, batch_limit: Callable[[Collection[str]], int]) -> None:
        self._settings = settings
        self._batch_limit = batch_limit
        self._id: str | None = settings.get("transactional.id")
        self._patience = number(settings, "transaction.timeout.ms") / 1000 + 1
        self._watch = Watch(settings)
        self._written: set[str] = set()  # The topics written since the last commit.
        self._buffer = TransactionBuffer()
        self._usable = self._in_transaction = self._refused_batch = False
        self._calls: BoundedCalls | None = None
        self._open()

    def write(self, topic: str, rows: Sequence[Row], partition: int | None = None) -> None:
        if not rows:
            return
        place = _ANY_PARTITION if partition is None else partition
        try:
            if topic not in self._written:
                self._begin()
                self._written.add(topic)
                self._look_up(topic)
            self._produce(topic, rows, place)
        except KafkaException as error:
            self._fail(self._cause_of(error_of(error)))
        if self._in_transaction:
            self._buffer.add(topic, rows, place)

    def commit(self, consumer: Consumer | None = None, offsets: Mapping[Partition, Commit] = {}) -> None:
        member = consumer if offsets else None
        assert member is None or isinstance(member, KafkaConsumer)
        try:
            if self._id is None:
                self._flush()
                if member:
                    member.commit(offsets)
            elif member or self._in_transaction:
                self._begin()
                if member:
                    self._send_offsets(member, offsets)
                self._bounded(self._client.commit_transaction, self._patience)
                self._in_transaction = False
        except KafkaException as error:
            self._fail(error_of(error), member.group if member else None, {p.topic for p in offsets})
        self._written.clear()
        self._buffer = TransactionBuffer()

    def reset(self) -> None:
        if not self._abort() or self._refused_batch:
            self._usable = False
            self._open()
        self._written.clear()
        self._buffer = TransactionBuffer()

    def close(self) -> None:
        self._abort()
        self._usable = False
        self._end_calls()
        # Dropping the client ends it at once. Its close() would wait for a silent broker for ever.
        self.__dict__.pop("_client", None)

    def _produce(self, topic: str, rows: Sequence[Row], place: int) -> None:
        produce: Callable[..., None] = self._client.produce
        for value, key, timestamp, headers in rows:
            try:
                # Keywords would make this call half as slow again.
                produce(topic, value, key, place, None, None, timestamp, headers)
            except BufferError:
                self._produce_when_there_is_room(topic, value, key, place, None, None, timestamp, headers)

    def _send_offsets(self, member: KafkaConsumer, offsets: Mapping[Partition, Commit]) -> None:
        """A rebalance can outdate the proof on its way, which dooms the transaction though we keep our place.

        Writing it again spares the node going back to its checkpoint and repeating its calls.
        """
        for tries_left in reversed(range(_TRIES_IN_A_REBALANCE)):
            proof = member.proof_of_membership(offsets)
            try:
                send = partial(self._client.send_offsets_to_transaction, to_commit(offsets), proof)
                return self._bounded(send, self._patience)
            except KafkaException as error:
                if error_of(error).code() not in MID_REBALANCE or not tries_left or self._buffer.overflowed:
                    raise
            self._bounded(self._client.abort_transaction, self._patience)
            self._client.begin_transaction()
            for write in self._buffer.writes:
                self._produce(*write)

    def _bounded(self, call: Callable[[float], object], seconds: float) -> None:
        """A client that gives no answer is left behind. The next one fences it as it takes the id."""
        self._calls = self._calls or BoundedCalls()
        try:
            self._calls.call(seconds + _OVERTIME_SECONDS, call, seconds)
        finally:
            if self._calls.stuck:
                self._usable = False
                self._end_calls()

    def _end_calls(self) -> None:
        if self._calls:
            self._calls.close()
        self._calls = None

    def _open(self) -> None:
        limit = self._batch_limit(self._written if self._refused_batch else ())
        extra: Settings = {"batch.size": min(limit, number(self._settings, "batch.size"))}
        self._undelivered: list[KafkaError] = []
        if self._id is None:
            undelivered = self._undelivered
            extra["on_delivery"] = lambda error, _: undelivered.append(error)
            extra["delivery.report.only.error"] = True
        self._client = self._watch.open(confluent_kafka.Producer, extra)
        self._looked_up: set[str] = set()
        self._in_transaction = self._refused_batch = False
        if self._id is not None:
            self._take_id()
        self._usable = True

    def _take_id(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        with suppress(KafkaException):
            # This waits for a connection. Without one, librdkafka would sleep half a second before it asks.
            self._client.cluster_id(_SLICE_SECONDS)
        while True:
            try:
                self._client.init_transactions(_SLICE_SECONDS)
                return
            except KafkaException as exception:
                with suppress(KafkaException):
                    self._client.poll(0)
                self._watch.check()
                error = self._watch.explain(error_of(exception), "begin transactions", **self._rights())
                if not isinstance(error, BrokerUnavailable) or time.monotonic() > deadline:
                    raise error from None

    def _begin(self) -> None:
        if not self._usable:
            raise WriteFailed("the producer has not been reset since it failed")
        if self._id is not None and not self._in_transaction:
            self._client.begin_transaction()
            self._in_transaction = True

    def _look_up(self, topic: str) -> None:
        """Left to itself, librdkafka asks about a new topic only on a timer that runs once a second."""
        if topic not in self._looked_up:
            if error := self._client.list_topics(topic, timeout=self._patience).topics[topic].error:
                raise KafkaException(error)
            self._looked_up.add(topic)

    def _produce_when_there_is_room(self, *arguments: Any) -> None:
        deadline = time.monotonic() + self._patience
        while time.monotonic() < deadline and not self._undelivered:
            self._client.poll(0.01)
            with suppress(BufferError):
                return self._client.produce(*arguments)
        raise KafkaException(self._first_undelivered())

    def _flush(self) -> None:
        if self._client.flush(self._patience) or self._undelivered:
            raise KafkaException(self._first_undelivered())

    def _first_undelivered(self) -> KafkaError:
        return self._undelivered[0] if self._undelivered else KafkaError(KafkaError._MSG_TIMED_OUT)

    def _cause_of(self, error: KafkaError) -> KafkaError:
        """After a failure `produce` says only that the state is wrong. Transactional calls say why."""
        if self._in_transaction and error.code() in (KafkaError._STATE, KafkaError._FATAL):
            try:
                self._client.begin_transaction()
            except KafkaException as cause:
                return error_of(cause)
        return error

    def _fail(self, error: KafkaError, group: str | None = None, read: Collection[str] = ()) -> NoReturn:
        self._watch.check()
        rights = self._rights() | {"group": f'Read on group "{group}"'}
        if read and ("commit offsets" in error.str() or not self._written):
            rights["topic"] = right_on_topics("Read", [t for t in read if f"{t}(" in error.str()] or read)
        if denial := self._watch.denial(error, **rights):
            raise denial from None
        self._refused_batch |= error.code() == KafkaError.MSG_SIZE_TOO_LARGE
        what = f"writing to {', '.join(sorted(self._written))}" if self._written else "committing"
        raise WriteFailed(f"{what} failed: {error.str()}{_HINTS.get(error.code(), '')}") from None

    def _rights(self) -> dict[str, str]:
        return {
            "topic": right_on_topics("Write", self._written) if self._written else "",
            "transactional_id": f'Write on transactional id "{self._id}"',
        }

    def _abort(self) -> bool:
        """Whether the client can go on. If not, a new one settles the transaction as it takes the id."""
        if not self._usable or self._id is None:
            return False
        try:
            # With none open, an empty transaction shows whether the client is still sound.
            self._begin()
            self._bounded(self._client.abort_transaction, _ABORT_SECONDS)
        except KafkaException:
            return False
        self._in_transaction = False
        return True
