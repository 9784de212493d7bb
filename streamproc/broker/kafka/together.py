"""A member that holds the partitions of one number together, and keeps them when others join.

Of librdkafka's assignors only `range` keeps numbers together, and it takes everything from everyone at each
rebalance. So this member subscribes to its last topic alone, with the sticky assignor, and reads the same
numbers of its other topics along. That is safe only while no member is given those topics by the group.
The broker sees to it in a classic group, whose members need an assignor in common, but not under the
consumer protocol. There, and beside workers of the first release, it subscribes to all and uses `range`.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Final

from confluent_kafka import KafkaError, KafkaException, TopicPartition

from streamproc.broker.interface import Fetched, Listener
from streamproc.broker.kafka.config import Settings
from streamproc.broker.kafka.consumer import KafkaConsumer
from streamproc.broker.kafka.groups.assignors import Negotiation, Offer
from streamproc.broker.kafka.groups.description import describe
from streamproc.broker.kafka.login import Login
from streamproc.broker.kafka.watch import logger
from streamproc.model.records import Partition

_STRATEGY: Final = "partition.assignment.strategy"
_RETRY_SECONDS: Final = 0.1
_LOOK_UP_SECONDS: Final = 1


class TogetherConsumer(KafkaConsumer):
    def __init__(self, settings: Settings, login: Login, topics: Sequence[str], listener: Listener) -> None:
        self._negotiation = Negotiation()
        self._negotiates = settings.get(_STRATEGY) == Offer.STICKY
        self._sticky = self._negotiates  # Of the present client.
        self._id_prefix = settings.get("group.instance.id", settings["client.id"])
        self._rebalanced = False
        if _STRATEGY in settings and not self._negotiates:
            settings = settings | {_STRATEGY: Offer.RANGE.value}
        elif _STRATEGY not in settings and len(topics) > 1:
            settings = settings | {"group.remote.assignor": "range"}
        super().__init__(settings, login, topics, listener)

    def poll(self, limit: int, timeout: float) -> list[Fetched]:
        if self._rebalanced and self._rejoin_at is None:
            self._rebalanced = False
            self._review_offer()
        return super().poll(limit, timeout)

    def _subscription(self) -> list[str]:
        return self._topics[-1:] if self._sticky else self._topics

    def _share_of(self, granted: set[Partition]) -> set[Partition]:
        if self._sticky and self._may_have_rivals():
            return set()
        needed = self._subscription()
        numbers = {n for _, n in granted if all(Partition(topic, n) in granted for topic in needed)}
        return {Partition(topic, number) for topic in self._topics for number in numbers}

    def _may_have_rivals(self) -> bool:
        """Whether the group runs the consumer protocol, and so may give our other topics to other members.

        Only a classic group begins a member's id with its instance id or client id.
        """
        return len(self._topics) > 1 and not (self._member_id or "").startswith(f"{self._id_prefix}-")

    def _on_assign(self, client: object, places: list[TopicPartition]) -> None:
        if self._is_retired(client):
            return
        self._rebalanced, is_first = self._negotiates, not self._share
        super()._on_assign(client, places)
        if self._sticky and is_first and self._share:
            # Without a subscription, librdkafka would take a second to ask who leads their partitions.
            with suppress(KafkaException):
                for topic in self._topics[:-1]:
                    self._client.list_topics(topic, _LOOK_UP_SECONDS)

    def _on_event(self, partition: Partition, error: KafkaError) -> None:
        if not self._negotiates or error.code() != KafkaError.INCONSISTENT_GROUP_PROTOCOL:
            super()._on_event(partition, error)
        elif self._rejoin_at is None:
            if self._negotiation.refused(time.monotonic()):
                self._rejoin_at = time.monotonic() + _RETRY_SECONDS
            else:
                super()._on_event(partition, error)

    def _review_offer(self) -> None:
        negotiation, before = self._negotiation, self._negotiation.offer
        if self._sticky and self._may_have_rivals():
            negotiation.settle_for_range()
        else:
            negotiation.admitted()
            if before is Offer.RANGE_FOR_NOW:
                found = describe(self._watch, self.group, self._topics)
                if not (found and found.rebalancing):  # Or it is asked again afterwards.
                    negotiation.group_chose(found.assignor if found else None, time.monotonic())
        if negotiation.offer is not before:
            logger.info('group "%s" is joined anew, with the assignor %s', self.group, negotiation.offer)
            self._leave_and_join()

    def _next_settings(self) -> Settings:
        self._rebalanced = False
        if not self._negotiates:
            return {}
        self._sticky, self._eager = (sticky := self._negotiation.offer is Offer.STICKY), not sticky
        return {_STRATEGY: self._negotiation.offer.value}
