"""Items' paths, put together from the lineage topic."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Final, NamedTuple

import orjson

from streamproc.metadata.provision import partitions_of
from streamproc.model.errors import DefinitionError
from streamproc.model.records import Message
from streamproc.ops.lineage_tree import Hop as Hop
from streamproc.ops.lineage_tree import draw
from streamproc.ops.reading import read_between
from streamproc.ops.target import Target
from streamproc.telemetry.lineage import MOST_CONTRIBUTORS, LineageRecord, key_text
from streamproc.topology.graph import ERRORS
from streamproc.topology.layout import Layout

NOT_FOUND: Final = (
    "no lineage is recorded for this item: it was not sampled (see sample_every), "
    "it has not settled in any node yet, or its records have expired or go to a sink"
)
MOST_ITEMS: Final = 20
MOST_RECORDS: Final = 10_000
_DEEPEST: Final = 100  # A hop takes two of the 255 levels that orjson writes.
_MOST_GUESSES: Final = 3


@dataclass(frozen=True)
class ItemPath:
    id: str
    hops: Sequence[Hop]

    @property
    def key(self) -> str | None:
        return self.hops[0].record.key

    def lines(self) -> list[str]:
        title = self.id if self.key is None else f"{self.id}  key {self.key}"
        return [title, *draw(self.hops)]


class Found(NamedTuple):
    paths: list[ItemPath]
    more: bool  # Earlier items have had the key too.
    notes: list[str]  # What has been left out.


def find_paths(
    target: Target, *, key: str | None = None, id: str | None = None, limit: int = MOST_ITEMS
) -> Found:
    """The path of one correlation id, or those of the latest items that have had the key in any node."""
    name, topic = target.layout.name, target.layout.lineage_topic
    if topic is None:
        raise DefinitionError(f'topology "{name}" records no lineage; give it lineage=Lineage()')
    ids, more = _ids_with_key(target, topic, key, limit) if key is not None else ([str(id)], False)
    records = _Records(ids)
    is_whole = not ids or records.read(_messages(target, topic))
    paths = [ItemPath(each, records.roots(each)) for each in ids]
    within = {hop.record.id for path in paths for hop in _all(path.hops) if hop.record.id != path.id}
    # A window's result has its items' key, and is drawn under them. A join's other side has its own path.
    paths = [path for path in paths if path.hops and not (path.id in within and path.hops[0].record.window)]
    for hop in (hop for path in paths for hop in _all(path.hops)):
        hop.notes += _parking_notes(target.layout, hop)
    notes = [f"only the latest {limit:,} items with this key are shown"] * more
    notes += [f"only the first {MOST_RECORDS:,} records are drawn, so paths may end early"] * (not is_whole)
    return Found(paths, more, notes)


def _parking_notes(layout: Layout, hop: Hop) -> Iterator[str]:
    """An item leaves no record in a node until it has settled there."""
    if hop.outcome == "emitted" and not hop.children and not hop.record.truncated:
        for node in layout.nodes:
            if node.holds and any(name == hop.node and port != ERRORS for name, port in node.upstream):
                yield f'it may be parked in "{node.name}", behind a held key'


def _messages(target: Target, topic: str) -> Iterator[Message]:
    broker = target.broker
    if partitions := partitions_of([topic], broker.partition_counts([topic])):
        starts, ends = broker.offsets(partitions, "earliest"), broker.offsets(partitions, "stable")
        for fetched in read_between(broker, starts, ends):
            yield from fetched.messages


def _ids_with_key(target: Target, topic: str, key: str, limit: int) -> tuple[list[str], bool]:
    text = key_text(key.encode(errors="surrogateescape"))
    needle = b'"key":' + orjson.dumps(text)
    ids: dict[str, None] = {}
    more = False
    for message in _messages(target, topic):
        value = message.value() or b""
        if needle in value and (record := LineageRecord.decode(value)) and record.key == text:
            ids[record.id] = None
            if len(ids) > limit:
                del ids[next(iter(ids))]
                more = True
    return list(ids), more


class _Records:
    """Those of some items, and of what they went into. A record is committed after those that led to it."""

    def __init__(self, ids: Sequence[str]) -> None:
        self._wanted = set(ids)
        self._roots: defaultdict[str, list[Hop]] = defaultdict(list)
        self._hops: dict[tuple[str, str | None], Hop] = {}
        self._latest_in_node: dict[tuple[str, str], Hop] = {}
        self._depths: dict[Hop, int] = {}
        self._absorbed: defaultdict[str, list[Hop]] = defaultdict(list)  # By node.

    def read(self, messages: Iterator[Message]) -> bool:
        """Returns whether there was room for all."""
        for message in messages:
            value = message.value() or b""
            is_result = b'"contributors"' in value or b'"inputs"' in value
            if not is_result and (message.key() or b"").decode(errors="replace") not in self._wanted:
                continue
            if (record := LineageRecord.decode(value)) is None:
                continue
            if record.id in self._wanted or not self._wanted.isdisjoint(record.contributors or ()):
                if len(self._depths) == MOST_RECORDS:
                    return False
                self._add(record)
            if is_result:
                self._note_unnamed(record)
        return True

    def roots(self, id: str) -> list[Hop]:
        return self._roots[id]

    def _add(self, record: LineageRecord) -> None:
        self._wanted.add(record.id)
        hop, parent = Hop(record), self._hops.get((record.id, record.parent))
        if parent is None or self._depths[parent] >= _DEEPEST:
            self._roots[record.id].append(hop)
        else:
            parent.lead_to(hop)
        self._depths[hop] = self._depths[parent] % _DEEPEST + 1 if parent else 1
        for contributor in record.contributors or ():
            if (earlier := self._latest_in_node.get((contributor, record.node))) and earlier is not parent:
                earlier.lead_to(hop)
                earlier.notes.clear()
        self._hops[record.id, record.hop] = self._latest_in_node[record.id, record.node] = hop
        if record.topic and not record.outputs and record.outcome in ("aggregated", "joined", None):
            self._absorbed[record.node].append(hop)

    def _note_unnamed(self, result: LineageRecord) -> None:
        """A result names only so many of its items. Which window the others went into is not recorded."""
        named = len(result.contributors or ())
        if not (result.inputs > named if result.inputs else named == MOST_CONTRIBUTORS):
            return
        among = f"{result.inputs:,} sampled items" if result.inputs else "sampled items"
        which = f"only the first {named:,}" if named else "none"
        for hop in self._absorbed[result.node]:
            # A window's id has the key as the node read it, however its result spells that.
            fits = not result.window or f":{hop.record.key}:" in result.id
            if fits and not hop.children and hop.record.id != result.id and len(hop.notes) < _MOST_GUESSES:
                hop.notes.append(f"it may go on in {result.id}, which names {which} of its {among}")


def _all(hops: Sequence[Hop]) -> set[Hop]:
    seen, left = set(hops), list(hops)
    while left:
        new = set(left.pop().children) - seen
        seen |= new
        left += new
    return seen
