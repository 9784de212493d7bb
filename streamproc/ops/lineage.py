"""Items' paths, put together from the lineage topic."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Final

import orjson

from streamproc.metadata.provision import partitions_of
from streamproc.model.errors import DefinitionError
from streamproc.model.records import Message
from streamproc.ops.lineage_tree import Hop as Hop
from streamproc.ops.lineage_tree import draw
from streamproc.ops.reading import read_between
from streamproc.ops.target import Target
from streamproc.telemetry.lineage import LineageRecord, key_text

NOT_FOUND: Final = (
    "no lineage is recorded for this item: it was not sampled (see sample_every), "
    "it has not settled in any node yet, or its records have expired or go to a sink"
)
MOST_ITEMS: Final = 20
MOST_RECORDS: Final = 10_000
_DEEPEST: Final = 200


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


def find_paths(
    target: Target, *, key: str | None = None, id: str | None = None, limit: int = MOST_ITEMS
) -> list[ItemPath]:
    """The path of one correlation id, or those of the latest items that have had the key in any node."""
    name, topic = target.layout.name, target.layout.lineage_topic
    if topic is None:
        raise DefinitionError(f'topology "{name}" records no lineage; give it lineage=Lineage()')
    ids = _ids_with_key(target, topic, key, limit) if key is not None else [str(id)]
    records = _Records(list(_records_of(target, topic, ids)) if ids else [])
    paths = [ItemPath(each, records.roots(each)) for each in ids]
    within = {hop.record.id for path in paths for hop in _all(path.hops) if hop.record.id != path.id}
    # A window's result has its items' key, and is drawn under them. A join's other side has its own path.
    return [path for path in paths if path.hops and not (path.id in within and path.hops[0].record.window)]


def _messages(target: Target, topic: str) -> Iterator[Message]:
    broker = target.broker
    if partitions := partitions_of([topic], broker.partition_counts([topic])):
        starts, ends = broker.offsets(partitions, "earliest"), broker.offsets(partitions, "stable")
        for fetched in read_between(broker, starts, ends):
            yield from fetched.messages


def _ids_with_key(target: Target, topic: str, key: str, limit: int) -> list[str]:
    text = key_text(key.encode(errors="surrogateescape"))
    needle = b'"key":' + orjson.dumps(text)
    ids: dict[str, None] = {}
    for message in _messages(target, topic):
        value = message.value() or b""
        if needle in value and (record := LineageRecord.decode(value)) and record.key == text:
            ids[record.id] = None
            if len(ids) > limit:
                del ids[next(iter(ids))]
    return list(ids)


def _records_of(target: Target, topic: str, ids: Sequence[str]) -> Iterator[LineageRecord]:
    """Theirs, and those of what they went into. A record is committed after those that led to it."""
    wanted, found = set(ids), 0
    for message in _messages(target, topic):
        value = message.value() or b""
        if (message.key() or b"").decode(errors="replace") not in wanted and b'"contributors"' not in value:
            continue
        record = LineageRecord.decode(value)
        if record and (record.id in wanted or not wanted.isdisjoint(record.contributors or ())):
            wanted.add(record.id)
            yield record
            if (found := found + 1) == MOST_RECORDS:
                return


class _Records:
    def __init__(self, records: Sequence[LineageRecord]) -> None:
        self._roots: defaultdict[str, list[Hop]] = defaultdict(list)
        hops: dict[tuple[str, str | None], Hop] = {}
        latest_in_node: dict[tuple[str, str], Hop] = {}
        depths: dict[Hop, int] = {}
        for record in records:
            hop = Hop(record)
            parent = hops.get((record.id, record.parent))
            if parent is None or depths[parent] >= _DEEPEST:
                self._roots[record.id].append(hop)
            else:
                parent.children.append(hop)
            depths[hop] = depths[parent] % _DEEPEST + 1 if parent else 1
            for contributor in record.contributors or ():
                if (earlier := latest_in_node.get((contributor, record.node))) and earlier is not parent:
                    earlier.children.append(hop)
            hops[record.id, record.hop] = latest_in_node[record.id, record.node] = hop

    def roots(self, id: str) -> list[Hop]:
        return self._roots[id]


def _all(hops: Sequence[Hop]) -> set[Hop]:
    seen, left = set(hops), list(hops)
    while left:
        new = set(left.pop().children) - seen
        seen |= new
        left += new
    return seen
