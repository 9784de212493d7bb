"""Where items enter the topology, and where they leave it for a file."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import orjson

from simulator.evidence import Evidence
from simulator.stages.stage import Stage, in_order, same
from simulator.traffic import DISORDER, Item, Traffic, event_time
from streamproc import Chunk, Record, SourceContext, Stream, Topology


class Entry:
    """The first stream: a topic, or a source that reads the same items."""

    finite = False

    def __init__(self, traffic: Traffic, *, is_source: bool) -> None:
        self.traffic = traffic
        self.is_source = is_source

    def build(self, app: Topology) -> Stream[Any]:
        if self.is_source:
            return app.source("source", self, event_time=event_time, max_out_of_orderness=DISORDER)
        return self.traffic.read(app)

    def read(self, position: Mapping[str, Any], context: SourceContext) -> Iterator[Chunk]:
        at = position.get("at", 0)
        while True:
            if items := self.traffic.sent[at : at + 5]:
                at += len(items)
                # So many entries do not fit in the checkpoint.
                entries = {"at": at, f"entry {at % 40:040}": at}
                yield Chunk([Record(item, key=item["key"]) for item in items], entries)
            else:
                yield Chunk(wait=0.2)


class File(Stage):
    def build(self, app: Topology, stream: Stream[Any]) -> None:
        stream.to_jsonl(self.name, self.output)

    @property
    def _content(self) -> bytearray:
        return self.world.disks.files.get(Path(self.output), bytearray())

    def output_count(self) -> int:
        return self._content.count(b"\n")

    def check(self, run: Evidence, inputs: list[Item]) -> Iterator[str]:
        *lines, rest = self._content.split(b"\n")
        items, found = run.spared(inputs, self.name), list(map(orjson.loads, lines))
        yield from same(f"{self.name}'s lines", items, found)
        yield from in_order(self.name, items, found)
        if rest:
            yield f"{self.name} ends in half a line"
