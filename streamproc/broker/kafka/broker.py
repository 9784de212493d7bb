"""Kafka's side of the broker interface: administration, and making the other clients."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from confluent_kafka import (
    OFFSET_INVALID,
    ConsumerGroupState,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
)
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    ConfigResource,
    NewPartitions,
    NewTopic,
    OffsetSpec,
    ResourceType,
)

from streamproc.broker.interface import (
    RECORD_OVERHEAD,
    Commit,
    Consumer,
    Listener,
    Producer,
    Reader,
    TopicSpec,
    Where,
    record_size,
)
from streamproc.broker.kafka import config as settings
from streamproc.broker.kafka.closing import close_clients
from streamproc.broker.kafka.compression import Compression, codec_that_fits
from streamproc.broker.kafka.concessions import Concession, lesser_specs
from streamproc.broker.kafka.consumer import KafkaConsumer
from streamproc.broker.kafka.group_offset_reader import GroupOffsetReader
from streamproc.broker.kafka.login import Login
from streamproc.broker.kafka.producer import KafkaProducer
from streamproc.broker.kafka.reader import KafkaReader, located, named, partition_of
from streamproc.broker.kafka.together import TogetherConsumer
from streamproc.broker.kafka.watch import Watch, error_of, is_passing, logger
from streamproc.model.records import Partition, Row

Key = TypeVar("Key")

_FIRST_CONTACT_SECONDS = 5
_REQUEST_SECONDS = 30  # A dead broker stays in the metadata for its session, and a new controller's.
_UNKNOWN = (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_PARTITION, KafkaError._UNKNOWN_TOPIC)
_REFUSED_SETTING = (KafkaError.INVALID_CONFIG, KafkaError.POLICY_VIOLATION)
_FIRST_TRY_SECONDS = 2  # A request to a dead broker waits out its time, though another could answer.
_BROKER_DEFAULT = -1
_NO_TOPIC_ID = "A" * 22  # Zero, in base 64: what Kafka before 2.8 gives.
# The client insists on a group, though a reader never joins it or commits.
_READER_GROUP = "streamproc.reader"


class KafkaBroker:
    """Any thread may use it, with no lock.

    The admin client is thread-safe. Each field here changes by one assignment or one call of a built-in,
    which is atomic, and is only a hint: a lost update costs a retry or a shorter wait.
    """

    def __init__(self, brokers: str, config: Mapping[str, Any]) -> None:
        self._brokers = brokers
        self._config = settings.checked(config)
        self._login = Login()
        self._watch = Watch(settings.admin_settings(brokers, self._config), self._login)
        self._group_offsets = GroupOffsetReader(brokers, self._config, self._login)
        self._patience = _FIRST_CONTACT_SECONDS
        self._topic_limits: dict[str, int] = {}
        # Only in these topics do producers look for records that need compressing.
        self._compressed_over: dict[str, int] = {}
        # Brokers hear of a new topic one by one, so for these an "unknown topic" may pass.
        self._seen: set[str] = set()
        writing = settings.producer_settings(brokers, self._config, None)
        self._own_limit = min(
            settings.number(writing, "message.max.bytes"),
            settings.number(writing, "queue.buffering.max.kbytes") * 1024,
        )
        self._admin = self._watch.open(AdminClient)  # Last, so that no failure leaves it open.

    @property
    def location(self) -> str:
        return self._brokers

    def partition_counts(self, topics: Collection[str]) -> dict[str, int]:
        return {name: len(topic.partitions) for name, topic in self._describe(topics).items()}

    def topic_ids(self, topics: Collection[str]) -> dict[str, str]:
        ids = {name: str(topic.topic_id) for name, topic in self._describe(topics).items()}
        return {name: id for name, id in ids.items() if id != _NO_TOPIC_ID}

    def create_topics(self, specs: Collection[TopicSpec]) -> None:
        by_name = {spec.name: spec for spec in specs}
        # Asking first lets a user without the right to create topics run once they exist.
        missing = by_name.keys() - self.partition_counts(by_name).keys()
        created = self._create([by_name[name] for name in missing], ignore=_REFUSED_SETTING)
        conceded: defaultdict[Concession, list[str]] = defaultdict(list)
        for name in sorted(missing - created):
            for concession in self._create_with_less(by_name[name]):
                conceded[concession].append(name)
        for (setting, _, cost), names in conceded.items():
            logger.warning("Kafka would not take our %s for %s: %s", setting, ", ".join(names), cost)
        deadline = time.monotonic() + self._patience
        while len(counts := self.partition_counts(missing)) < len(missing):
            if time.monotonic() > deadline:
                raise self._watch.explain(KafkaError(KafkaError._TIMED_OUT), "see the topics just created")
            time.sleep(0.01)
        # A leader answers this only once it has opened its log.
        self.offsets([Partition(name, n) for name, count in counts.items() for n in range(count)], "end")

    def add_partitions(self, counts: Mapping[str, int]) -> None:
        def grow(names: list[str], **wait: float) -> Mapping[str, Future[Any]]:
            return self._admin.create_partitions(
                [NewPartitions(name, counts[name]) for name in names], **wait
            )

        # Kafka says INVALID_PARTITIONS if another worker has just done it.
        self._ask(counts, grow, "add partitions to", "Alter", ignore=[KafkaError.INVALID_PARTITIONS])
        deadline = time.monotonic() + self._patience
        while any(count < counts[name] for name, count in self.partition_counts(counts).items()):
            if time.monotonic() > deadline:
                raise self._watch.explain(KafkaError(KafkaError._TIMED_OUT), "see the partitions just added")
            time.sleep(0.01)
        self.offsets([Partition(name, n) for name, count in counts.items() for n in range(count)], "end")

    def max_record_bytes(self, topics: Collection[str]) -> dict[str, int]:
        limits = {name: int(value) for name, value in self._setting("max.message.bytes", topics).items()}
        self._topic_limits = {**self._topic_limits, **limits}
        return {name: min(limit, self._own_limit) - RECORD_OVERHEAD for name, limit in limits.items()}

    def takes_compressed(self, topic: str, row: Row, limit: int) -> bool:
        # The client holds a record against its own limit before it compresses.
        if record_size(row) + RECORD_OVERHEAD > self._own_limit or not codec_that_fits(row, limit):
            return False
        self._compressed_over[topic] = self._topic_limits[topic] - RECORD_OVERHEAD
        return True

    def compacted(self, topics: Collection[str]) -> set[str]:
        return {name for name, value in self._setting("cleanup.policy", topics).items() if "compact" in value}

    def offsets(self, partitions: Collection[Partition], where: Where) -> dict[Partition, int]:
        if isinstance(where, int):
            spec = OffsetSpec.for_timestamp(max(where, 0))
        else:
            spec = OffsetSpec.earliest() if where == "earliest" else OffsetSpec.latest()  # type: ignore[no-untyped-call]
        isolation = IsolationLevel.READ_COMMITTED if where == "stable" else IsolationLevel.READ_UNCOMMITTED

        def list_offsets(asked: list[Partition], **wait: float) -> dict[Partition, Future[Any]]:
            request = dict.fromkeys(named(asked), spec)
            futures = self._admin.list_offsets(request, isolation_level=isolation, **wait)
            return {partition_of(place): future for place, future in futures.items()}

        # When a leader does not answer, librdkafka reports no error and leaves the offset unset.
        found = self._ask(
            partitions,
            list_offsets,
            "list the offsets of",
            "Describe",
            is_answer=lambda result: result.offset != OFFSET_INVALID,
        )
        offsets = {partition: result.offset for partition, result in found.items()}
        if isinstance(where, int):
            offsets |= self.offsets([p for p, offset in offsets.items() if offset < 0], "end")
        return offsets

    def committed(self, group: str, partitions: Collection[Partition]) -> dict[Partition, Commit]:
        return self._group_offsets.committed(group, partitions, self._patience) if partitions else {}

    def has_members(self, group: str) -> bool:
        # By a new client, which cannot have a coordinator in mind that has moved. See `groups/description`.
        admin = self._watch.open(AdminClient)
        try:
            gone = [KafkaError.GROUP_ID_NOT_FOUND]
            found = self._ask(
                [group], admin.describe_consumer_groups, "describe group", "Describe", ignore=gone
            )
        finally:
            close_clients(partial(admin.__exit__, None, None, None))
        # While a group rebalances, Kafka may list no member.
        idle = ConsumerGroupState.EMPTY, ConsumerGroupState.DEAD
        return any(each.members or each.state not in idle for each in found.values())

    def purge(self, before: Mapping[Partition, int]) -> None:
        def delete(asked: list[Partition], **wait: float) -> dict[Partition, Future[Any]]:
            futures = self._admin.delete_records(located({p: before[p] for p in asked}), **wait)
            return {partition_of(place): future for place, future in futures.items()}

        self._ask(before, delete, "purge", "Delete")

    def delete(self, group: str | None, topics: Collection[str]) -> None:
        gone = [KafkaError.GROUP_ID_NOT_FOUND]
        self._ask(
            [group] if group else [],
            self._admin.delete_consumer_groups,
            "delete group",
            "Delete",
            ignore=gone,
        )
        self._seen.difference_update(topics)
        self._ask(topics, self._admin.delete_topics, "delete topic", "Delete", ignore=_UNKNOWN)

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
        chosen = settings.consumer_settings(self._brokers, self._config, group)
        chosen["client.id"] = self._config.get("client.id", client_id)
        if instance_id is not None:
            chosen["group.instance.id"] = instance_id
        return (TogetherConsumer if together else KafkaConsumer)(chosen, self._login, topics, listener)

    def reader(self, positions: Mapping[Partition, int]) -> Reader:
        chosen = settings.consumer_settings(self._brokers, self._config, _READER_GROUP)
        return KafkaReader(chosen, self._login, positions)

    def producer(self, transactional_id: str | None) -> Producer:
        chosen = settings.producer_settings(self._brokers, self._config, transactional_id)
        return KafkaProducer(chosen, self._login, self._batch_limit, Compression(self._compressed_over))

    def close(self) -> None:
        # Leaving its context is the one way to end an admin client while something still refers to it.
        close_clients(partial(self._admin.__exit__, None, None, None), *self._group_offsets.retire())

    def _describe(self, topics: Collection[str]) -> dict[str, Any]:
        found = self._ask(
            topics,
            lambda names, **wait: self._admin.describe_topics(TopicCollection(names), **wait),
            "describe topic",
            "Describe",
            ignore=_UNKNOWN,
        )
        self._seen.update(found)
        return found

    def _setting(self, setting: str, topics: Collection[str]) -> dict[str, str]:
        def describe(names: list[str], **wait: float) -> dict[str, Future[Any]]:
            resources = [ConfigResource(ResourceType.TOPIC, name) for name in names]
            return {r.name: future for r, future in self._admin.describe_configs(resources, **wait).items()}

        found = self._ask(topics, describe, "describe topic", "DescribeConfigs", ignore=_UNKNOWN)
        return {name: entries[setting].value for name, entries in found.items()}

    def _create(self, specs: Collection[TopicSpec], ignore: Collection[int] = ()) -> set[str]:
        """Returns those that this call created: not those that another worker just has."""
        topics = {spec.name: _new_topic(spec) for spec in specs}
        created = self._ask(
            topics,
            lambda names, **wait: self._admin.create_topics([topics[name] for name in names], **wait),
            "create topic",
            "Create",
            ignore=[KafkaError.TOPIC_ALREADY_EXISTS, *ignore],
        )
        return set(created)

    def _create_with_less(self, spec: TopicSpec) -> Sequence[Concession]:
        """Returns what was given up. The last refusal is raised, as it is of something that we need."""
        choices = list(lesser_specs(spec)) or [(spec, ())]
        for lesser, concessions in choices:
            if self._create([lesser], ignore=() if lesser is choices[-1][0] else _REFUSED_SETTING):
                return concessions
        return ()

    def _batch_limit(self, doubted: Collection[str]) -> int:
        self.max_record_bytes(doubted)
        return max(1, min([self._own_limit, *self._topic_limits.values()]))

    def _ask(
        self,
        keys: Collection[Key],
        send: Callable[..., Mapping[Key, Future[Any]]],
        doing: str,
        operation: str,
        *,
        ignore: Collection[int] = (),
        is_answer: Callable[[Any], bool] = lambda _: True,
    ) -> dict[Key, Any]:
        """Send a request about `keys`, and again for those whose error may pass, until time is up."""
        answers = {}
        pending = list(dict.fromkeys(keys))
        began, one_try = time.monotonic(), _FIRST_TRY_SECONDS
        while pending:
            deadline = began + self._patience
            left = max(deadline - time.monotonic(), 0.1)
            futures = send(pending, request_timeout=min(left, one_try))
            one_try += 1
            self._await(futures.values(), one_try)
            pending = []
            for key, future in futures.items():
                try:
                    if not (future.done() and is_answer(answer := future.result())):
                        raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
                    answers[key] = answer
                except KafkaException as exception:
                    error = error_of(exception)
                    name = key.topic if isinstance(key, Partition) else key
                    may_pass = name in self._seen if error.code() in _UNKNOWN else is_passing(error)
                    if may_pass and time.monotonic() < deadline:
                        pending.append(key)
                    elif error.code() not in ignore:
                        rights = {kind: f'{operation} on {kind} "{name}"' for kind in ("topic", "group")}
                        raise self._watch.explain(error, f"{doing} {key}", **rights) from None
            if pending:
                time.sleep(0.02)
                topics = {key.topic for key in pending if isinstance(key, Partition)}
                self._refresh_metadata(topics or {str(pending[0])}, deadline)
        if keys:
            self._note_contact()
        return answers

    def _note_contact(self) -> None:
        self._patience = _REQUEST_SECONDS
        self._login.has_worked = True

    def _refresh_metadata(self, topics: Collection[str], deadline: float) -> None:
        """Or the next try would go to the same dead leader or controller. Any live broker answers this."""
        with suppress(KafkaException):
            for topic in topics:
                left = max(deadline - time.monotonic(), 0.1)
                self._admin.list_topics(topic, timeout=min(left, _FIRST_TRY_SECONDS))
                self._note_contact()

    def _await(self, futures: Collection[Future[Any]], seconds: float) -> None:
        """After a broker's loss, librdkafka may never answer, whatever its own time limit."""
        deadline = time.monotonic() + seconds
        while True:
            unfinished = wait(futures, timeout=0.1).not_done
            self._admin.poll(0)
            if not unfinished or time.monotonic() > deadline:
                return
            self._watch.check()


def _new_topic(spec: TopicSpec) -> NewTopic:
    factor = spec.replication_factor or _BROKER_DEFAULT
    return NewTopic(spec.name, spec.partitions, factor, config=dict(spec.config))
