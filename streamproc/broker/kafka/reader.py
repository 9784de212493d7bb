"""Reading partitions, exactly from where we say.

librdkafka's own position is not to be trusted around a pause, a seek or a rebalance: its batch call
can then repeat records, or return some from before the change. So the position is kept here, records
before it are dropped, and after any such change librdkafka is sent back to it.
"""

import time
from collections.abc import Collection, Mapping
from itertools import filterfalse, groupby
from typing import cast

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from streamproc.broker.interface import BrokerError, Fetched, OffsetOutOfRange
from streamproc.broker.kafka.closing import close_clients
from streamproc.broker.kafka.config import Settings
from streamproc.broker.kafka.headers import make_headers_safe
from streamproc.broker.kafka.login import Login
from streamproc.broker.kafka.watch import Watch, error_of, logger, right_on_topics
from streamproc.model import records
from streamproc.model.records import Partition

_OUT_OF_RANGE = {KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION, KafkaError.OFFSET_OUT_OF_RANGE}
# librdkafka goes on after these, but by skipping records or by trying in vain.
_HOPELESS = {
    KafkaError._FATAL,
    KafkaError._BAD_MSG,
    KafkaError._BAD_COMPRESSION,
    KafkaError._NOT_IMPLEMENTED,
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.INVALID_SESSION_TIMEOUT,
    KafkaError.INCONSISTENT_GROUP_PROTOCOL,
    KafkaError.GROUP_MAX_SIZE_REACHED,
}


def located(positions: Mapping[Partition, int]) -> list[TopicPartition]:
    return [TopicPartition(*partition, offset) for partition, offset in positions.items()]


def named(partitions: Collection[Partition]) -> list[TopicPartition]:
    return [TopicPartition(*partition) for partition in partitions]


def partition_of(place: TopicPartition) -> Partition:
    return Partition(place.topic, place.partition)


class KafkaReader:
    _joins_its_group = False

    def __init__(self, settings: Settings, login: Login, positions: Mapping[Partition, int]) -> None:
        self.group: str = settings["group.id"]
        self._watch = Watch(settings, login)
        self._client = self._watch.open(confluent_kafka.Consumer)
        self._positions = dict(positions)
        self._paused: set[Partition] = set()
        self._halted: set[Partition] = set()  # Those that librdkafka has been told to pause.
        self._astray: set[Partition] = set()  # librdkafka's position has to be set to ours.
        self._stopped: set[Partition] = set()  # librdkafka has given up on these: they were out of range.
        self._unreported: list[Partition] = []
        self._failure: BaseException | None = None
        if positions:
            self._client.incremental_assign(located(positions))

    def poll(self, limit: int, timeout: float) -> list[Fetched]:
        self._raise_pending()
        deadline = time.monotonic() + timeout
        fetched = self._consume(limit, 0)
        while not (fetched or self._failure or self._unreported):
            left = deadline - time.monotonic()
            if left <= 0:
                break
            # Asking for more than one would wait out the whole timeout for a full batch.
            fetched = self._consume(1, min(left, 0.1 if self._astray else 1))
        if not fetched:
            self._raise_pending()
        return fetched

    def seek(self, partition: Partition, offset: int) -> None:
        self._positions[partition] = offset
        self._astray.add(partition)
        if partition in self._unreported:
            self._unreported.remove(partition)

    def close(self) -> None:
        close_clients(self._client.close)

    def _raise_pending(self) -> None:
        if self._failure:
            failure, self._failure = self._failure, None
            raise failure
        self._watch.check()
        if self._unreported:
            raise OffsetOutOfRange(self._unreported.pop())

    def _consume(self, limit: int, timeout: float) -> list[Fetched]:
        try:
            if self._astray or self._paused != self._halted:
                self._steer()
            messages = self._client.consume(limit, timeout)
        except KafkaException as error:
            raise self._watch.explain(error_of(error), "go on reading") from None
        make_headers_safe(messages)
        runs = _by_partition(messages).items()
        return [found for partition, run in runs if (found := self._accept(partition, run))]

    def _steer(self) -> None:
        """Tell librdkafka of the pauses and seeks since the last call."""
        if pausing := self._paused - self._halted:
            self._client.pause(named(pausing))
        if resuming := self._halted - self._paused:
            self._client.resume(named(resuming))
            # A seek also wakes the fetcher, which a resume does not.
            self._astray |= resuming & self._positions.keys()
        self._halted = set(self._paused)
        for partition in self._astray - self._paused:
            if partition in self._stopped:
                self._restart(partition)
                self._stopped.remove(partition)
            else:
                try:
                    self._client.seek(TopicPartition(*partition, self._positions[partition]))
                except KafkaException as error:
                    if error_of(error).code() != KafkaError._STATE:
                        raise
                    continue  # Its fetcher has not started yet.
            self._astray.remove(partition)

    def _restart(self, partition: Partition) -> None:
        self._client.incremental_unassign(named([partition]))
        self._client.incremental_assign(located({partition: self._positions[partition]}))

    def _accept(self, partition: Partition, run: list[Message]) -> Fetched | None:
        events = list(filter(Message.error, run))
        for event in events:
            self._on_event(partition, cast(KafkaError, event.error()))
        position = self._positions.get(partition)
        if position is None:
            return None
        if partition in self._astray or partition in self._paused:
            self._astray.add(partition)
            return None
        messages = cast(list[records.Message], list(filterfalse(Message.error, run)) if events else run)
        if messages and messages[0].offset() < position:
            messages = [message for message in messages if message.offset() >= position]
        if messages:
            position = messages[-1].offset() + 1
        last, last_offset = run[-1].error(), run[-1].offset() or 0
        caught_up = last is not None and last.code() == KafkaError._PARTITION_EOF and last_offset >= position
        self._positions[partition] = end = last_offset if caught_up else position
        return Fetched(partition, messages, end, caught_up) if messages or caught_up else None

    def _on_event(self, partition: Partition, error: KafkaError) -> None:
        code = error.code()
        if code == KafkaError._PARTITION_EOF:
            return
        if code == KafkaError.GROUP_AUTHORIZATION_FAILED and not self._joins_its_group:
            return  # The client asks for the group's coordinator all the same.
        if code in _OUT_OF_RANGE:
            if partition in self._positions:
                self._stopped.add(partition)
                if partition not in self._astray:
                    self._unreported.append(partition)
        elif denial := self._watch.denial(
            error, topic=right_on_topics("Read", [partition.topic]), group=f'Read on group "{self.group}"'
        ):
            self._failure = denial
        elif code in _HOPELESS or error.fatal():
            self._failure = BrokerError(f'group "{self.group}" cannot go on reading: {error.str()}')
        else:
            logger.warning('group "%s" will try again: %s', self.group, error.str())


def _by_partition(messages: list[Message]) -> dict[Partition, list[Message]]:
    runs: dict[Partition, list[Message]] = {}
    for topic, of_topic in groupby(messages, Message.topic):
        for number, run in groupby(of_topic, Message.partition):
            runs.setdefault(Partition(topic or "", number or 0), []).extend(run)
    return runs
