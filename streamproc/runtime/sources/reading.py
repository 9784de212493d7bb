"""A source being read, one chunk at a time. All of this runs on the source's own thread."""

from collections.abc import Iterator, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from streamproc.connectors.encoded import EncodedChunk
from streamproc.connectors.protocols import Chunk, Source, SourceContext
from streamproc.connectors.values.numbers import decode_json
from streamproc.connectors.values.writing import encode_plain
from streamproc.model.clock import seconds
from streamproc.model.errors import NodeFailed, describe
from streamproc.runtime.core.context import NodeContext
from streamproc.runtime.sources.ingress import Problems
from streamproc.runtime.sources.position import StoredPosition, encode_entries
from streamproc.runtime.sources.rows import RowMaker, SourceRows
from streamproc.topology.graph import ERRORS, Graph, Port
from streamproc.topology.steps import annotation_of


class Taken(NamedTuple):
    batch: SourceRows
    entries: dict[str, bytes]
    wait: float
    progress: float | None
    ends_poll: bool  # An endless source has given all that there is for now.


class SourceRaised(Exception):
    """Its cause came from the source's own code."""


class Reading:
    def __init__(self, node: NodeContext, source: Source, rows: RowMaker, stored: StoredPosition) -> None:
        self._node = node
        self._source = source
        self._rows = rows
        self._stored = stored
        self._position: dict[str, bytes] | None = None
        self._chunks: Iterator[Chunk] | None = None
        self._chunk: list[Any] = []  # The one that waits for a codec which is down.
        self.problems = Problems()  # The loop takes them between two calls.

    def next(self) -> Taken | None:
        """`None` at the end. After `SourceRaised`, the next call reads on from the last chunk's position."""
        if self._position is None:
            self._position = {name: encode_plain(value) for name, value in self._stored.load().items()}
        try:
            if self._chunks is None:
                position = {name: decode_json(value) for name, value in self._position.items()}
                kept = {name: value for name, value in position.items() if value is not None}
                self._chunks = iter(self._source.read(kept, self._context()))
            self._chunk = self._chunk or [next(self._chunks)]
        except StopIteration:
            return None
        except Exception as error:
            self.close()
            raise SourceRaised from error
        taken = self._take(self._chunk[0])
        self._chunk = []
        self._position |= taken.entries
        return taken

    def close(self) -> None:
        chunks, self._chunks = self._chunks, None
        try:
            if close := getattr(chunks, "close", None):
                close()
        except Exception as error:
            self._node.log.warning('node "%s" could not close: %s', self._node.name, describe(error))

    def report(self, problem: str) -> None:
        self._node.log.error('node "%s": %s', self._node.name, problem)
        self.problems.add(str(problem))

    def _take(self, chunk: Any) -> Taken:
        values = getattr(chunk, "values", None)
        if (
            not isinstance(chunk, Chunk)
            or not isinstance(values, Sequence)
            or isinstance(values, str | bytes)
        ):
            raise NodeFailed(self._node.name, f"read must yield Chunk([values], position), not {chunk!r:.80}")
        encoded = isinstance(chunk, EncodedChunk)
        batch = self._rows.from_rows(values) if encoded else self._rows.from_values(values)
        for reason in batch.lost:
            self.problems.add(reason)
        wait = seconds(chunk.wait, f'node "{self._node.name}": wait')
        ends_poll = wait > 0 and not encoded and not self._source.finite
        return Taken(batch, encode_entries(self._node, chunk.position), wait, chunk.progress, ends_poll)

    def _context(self) -> SourceContext:
        node, plan = self._node, self._node.services.plan
        return SourceContext(
            node.clock,
            MappingProxyType(plan.context.params),
            list(_annotations_after(plan.graph, node.name)),
            self.report,
            node.services.settings.until_done,
        )


def _annotations_after(graph: Graph, name: str) -> Iterator[Any]:
    """The types that the functions which first see a node's values ask for."""
    node = graph.node(name)
    if node.event_time and node.event_time.extractor:
        yield annotation_of(node.event_time.extractor, 0)
    for reader in graph.nodes:
        for each in reader.inputs:
            if not isinstance(each.origin, Port) or each.origin.node != name or each.origin.name == ERRORS:
                continue
            yield reader.steps[0].input_type if reader.steps else each.value_type
            for condition in getattr(reader.spec, "conditions", {}).values():
                yield annotation_of(condition, 0)
            if not reader.steps and reader.kind in ("transform", "route", "merge", "rekey"):
                yield from _annotations_after(graph, reader.name)
