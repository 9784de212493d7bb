"""One librdkafka producer, from taking its transactional id to its destruction.

A transactional call can far outlast its timeout when a broker dies, while the node holds its partitions.
So these calls are made on a side thread, which can be left behind.

The client's own close() would wait for a silent broker for ever. It ends instead when its last reference
goes, which has to happen on the side thread too. So only `ProducerClient.raw` may refer to it: not a
local variable, which a traceback would keep.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException

from streamproc.broker.kafka.closing import CLOSE_SECONDS
from streamproc.broker.kafka.config import Settings
from streamproc.broker.kafka.watch import Watch
from streamproc.model.records import Row
from streamproc.model.side_thread import SideThread

_OVERTIME_SECONDS = 2


class ProducerClient:
    """Its calls raise `KafkaException`. `patience` is how many seconds a write may wait."""

    def __init__(self, watch: Watch, extra: Settings, patience: float, *, transactional: bool) -> None:
        self._patience = patience
        self._looked_up: set[str] = set()
        undelivered: list[KafkaError] = []  # The callback holds this, as holding `self` would be a cycle.
        self._undelivered = undelivered
        if not transactional:
            extra = extra | {
                "on_delivery": lambda error, _: undelivered.append(error),
                "delivery.report.only.error": True,
            }
        self.raw = watch.open(confluent_kafka.Producer, extra)
        self._thread = SideThread("kafka-producer")
        self.stuck = False  # A call has not returned, so the client is of no more use.

    def call(self, method: str, *arguments: object, seconds: float) -> None:
        """Makes one of the transactional calls, whose last argument is a timeout."""
        try:
            self._thread.call(
                lambda: getattr(self.raw, method)(*arguments, seconds), seconds + _OVERTIME_SECONDS
            )
        except TimeoutError as error:
            self.stuck = True
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT, str(error))) from None

    def look_up(self, topic: str) -> None:
        """Left to itself, librdkafka asks about a new topic only on a timer that runs once a second."""
        if topic not in self._looked_up:
            if error := self.raw.list_topics(topic, timeout=self._patience).topics[topic].error:
                raise KafkaException(error)
            self._looked_up.add(topic)

    def produce(self, topic: str, rows: Sequence[Row], place: int) -> None:
        produce: Callable[..., None] = self.raw.produce
        try:
            for value, key, timestamp, headers in rows:
                try:
                    # Keywords would make this call half as slow again.
                    produce(topic, value, key, place, None, None, timestamp, headers)
                except BufferError:
                    self._produce_when_there_is_room(topic, value, key, place, None, None, timestamp, headers)
        finally:
            del produce

    def flush(self) -> None:
        if self.raw.flush(self._patience) or self._undelivered:
            raise KafkaException(self._first_undelivered())

    def close(self) -> None:
        """Drops what is queued. A stuck client ends when its call does; the next one fences it meanwhile."""
        self._thread.submit(lambda: delattr(self, "raw"))
        self._thread.close(0 if self.stuck else CLOSE_SECONDS)

    def _produce_when_there_is_room(self, *arguments: Any) -> None:
        deadline = time.monotonic() + self._patience
        while time.monotonic() < deadline and not self._undelivered:
            self.raw.poll(0.01)
            with suppress(BufferError):
                return self.raw.produce(*arguments)
        raise KafkaException(self._first_undelivered())

    def _first_undelivered(self) -> KafkaError:
        return self._undelivered[0] if self._undelivered else KafkaError(KafkaError._MSG_TIMED_OUT)
