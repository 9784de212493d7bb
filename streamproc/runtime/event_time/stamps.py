"""Reading an item's event time, and refusing one that cannot be right."""

import time
from collections.abc import Callable
from typing import Any

from streamproc.connectors.codecs import Codec
from streamproc.connectors.typed import decoder
from streamproc.model.clock import Clock
from streamproc.topology.stateful import parameter_type
from streamproc.windows.event_time import EventTime, to_milliseconds


class Stamper:
    """For any thread. `annotation` is the type that the values given to it were decoded into."""

    def __init__(
        self, rules: EventTime, clock: Clock, codec: Codec, annotation: Any, *, ours: bool = False
    ) -> None:
        self.rules = rules
        self.horizon = 0  # As last worked out. It only moves on.
        self._clock = clock
        wanted = parameter_type(rules.extractor)
        self._decode: Callable[[bytes], Any] | None = None
        if wanted is not Any and wanted != annotation:
            self._decode = decoder(codec, wanted, ours=ours)

    def time_of(self, value: Any, data: bytes | None, timestamp: int) -> int:
        if extractor := self.rules.extractor:
            timestamp = to_milliseconds(extractor(self._decode(data) if self._decode and data else value))
        if not 0 <= timestamp <= self.horizon:
            self.check(timestamp)
        return timestamp

    def check(self, timestamp: int) -> None:
        # A test's clock may stand at 0 while its data is of today.
        self.horizon = self.rules.horizon(max(self._clock.now(), time.time()))
        if not 0 <= timestamp <= self.horizon:
            raise self.rules.refusal(timestamp)
