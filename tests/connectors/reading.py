"""Reads a `Files` source without an engine around it."""

from dataclasses import dataclass, field
from typing import Any

import orjson

from streamproc.connectors.codecs import JSON
from streamproc.connectors.protocols import SourceContext
from streamproc.connectors.typed import decoder
from streamproc.model.envelope import unseal


@dataclass
class Reading:
    """Stands where the source loop does: keeps the position, and is the clock."""

    source: Any
    annotation: Any = Any
    time: float = 0.0
    until_done: bool = False
    position: dict = field(default_factory=dict)
    values: list = field(default_factory=list)
    records: list = field(default_factory=list)
    unreadable: list = field(default_factory=list)
    reports: list = field(default_factory=list)

    def __post_init__(self):
        self.restart()

    def now(self):
        return self.time

    def restart(self):
        context = SourceContext(self, {}, [self.annotation], self.reports.append, self.until_done)
        self._chunks = self.source.read(orjson.loads(orjson.dumps(self.position)), context)

    def run_for(self, seconds):
        end = self.time + seconds
        while self.time < end and self.run() is not None:
            pass

    def run(self, rows=float("inf")):
        """Until the end, that many rows, or a wait. Returns the wait, which has then passed."""
        decode = decoder(JSON, self.annotation)
        for chunk in self._chunks:
            self.position |= chunk.position
            for data, key, _, sealed in chunk.values:
                envelope, headers = unseal(sealed)
                self.records.append((data, key, dict(headers)))
                if envelope:
                    self.unreadable.append(envelope["unreadable"])
                else:
                    self.values.append(decode(data))
            self.time += chunk.wait
            if chunk.wait or len(self.records) >= rows:
                return chunk.wait
        return None
