"""Reading an item's event time, and refusing one that cannot be right."""

import time
from collections.abc import Callable
from typing import Any

from streamproc.connectors.codecs import Codec
from streamproc.connectors.typed import borrowed, decoder
from streamproc.model.clock import Clock
from streamproc.model.copies import only_reads
from streamproc.runtime.core.context import NodeContext
from streamproc.runtime.event_time import routes
from streamproc.topology.graph import UserTopic
from streamproc.topology.stateful import parameter_type
from streamproc.windows.event_time import EventTime, to_milliseconds


def present(clock: Clock) -> float:
    """What an event time may be ahead of. A test's clock may stand at 0 while its data is of today."""
    return max(clock.now(), time.time())


def stampers_of(node: NodeContext, annotation: Any) -> dict[str, "Stamper"]:
    """By topic, for a node that keeps time."""
    most_ahead = routes.most_ahead(node.services.plan, node.plan)
    rules = routes.own_time(node.plan) or EventTime(max_ahead_ms=most_ahead)

    def rules_in(topic: UserTopic | None) -> EventTime:
        """A repartitioned node still meets items of the topic that it once read."""
        return routes.rules_of(topic) if topic and not node.layout.user_topics else rules

    return {
        topic: Stamper(rules_in(inlet.user_topic), node.clock, inlet.codec, annotation, ours=inlet.ours)
        for topic, inlet in node.plan.inlets.items()
    }


class Stamper:
    """For any thread. `annotation` is the type that the values given to it were decoded into."""

    def __init__(
        self, rules: EventTime, clock: Clock, codec: Codec, annotation: Any, *, ours: bool = False
    ) -> None:
        self.rules = rules
        self.horizon = 0  # As last worked out. It only moves on.
        self._clock = clock
        named = parameter_type(rules.extractor)
        wanted = borrowed(annotation) if named is Any else named
        # It gets a value of its own if it wants another type, or may change the one that goes on.
        self._decode: Callable[[bytes], Any] | None = None
        if rules.extractor and (wanted != annotation or not only_reads(rules.extractor)):
            self._decode = decoder(codec, wanted, ours=ours)

    def time_of(self, value: Any, data: bytes | None, timestamp: int) -> int:
        if extractor := self.rules.extractor:
            if self._decode and data is not None:
                value = self._decode(data)
            timestamp = to_milliseconds(extractor(value))
        if not 0 <= timestamp <= self.horizon:
            self.check(timestamp)
        return timestamp

    def check(self, timestamp: int) -> None:
        self.horizon = self.rules.horizon(present(self._clock))
        if not 0 <= timestamp <= self.horizon:
            raise self.rules.refusal(timestamp)
