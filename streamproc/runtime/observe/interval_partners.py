"""Which of the items that an interval join holds are sampled. Its state has an index of those alone."""

from collections.abc import Callable, Sequence
from itertools import islice

from streamproc.runtime.core.context import NodeContext
from streamproc.runtime.core.items import Item, Write
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.observe.recorder import Recorder
from streamproc.telemetry.lineage import MOST_CONTRIBUTORS, key_text
from streamproc.topology.state_specs import SIDES
from streamproc.windows import time_index
from streamproc.windows.intervals import IntervalJoin, index_of
from streamproc.windows.layout import ABSENT, LINEAGE, Entries


class IntervalPartners:
    """As `Contributions`. A sampled item's id is stored under `LINEAGE` and the item's own entry."""

    is_join = True

    def __init__(
        self, node: NodeContext, recorder: Recorder, store_of: Callable[[PartitionState], Entries]
    ) -> None:
        self._recorder = recorder
        self._store_of = store_of
        self._group = node.layout.group
        self._join: IntervalJoin = node.spec
        # By offset, for each item in the executor: its event time, the watermark that it met, and its entry.
        self.times: dict[PartitionState, dict[int, tuple[int, int, bytes]]] = {}

    def add(self, item: Item, id: str) -> None:
        store, (_, _, entry) = self._store_of(item.partition), self.times[item.partition][item.offset]
        if not entry:
            return
        if not store.get(LINEAGE + entry):  # In a chain, a commit and a crash may come before it settles.
            key, side, place, _ = self._join.stored_in(entry)
            time_index.add(store, index_of(LINEAGE, side, key), *time_index.PLACE.unpack(place))
        store.put(LINEAGE + entry, id.encode())

    def partners(self, item: Item) -> list[str]:
        """The sampled items that the join has just paired this one with."""
        if (key := item.message.key()) is None:
            return []
        store, (time, watermark, _) = self._store_of(item.partition), self.times[item.partition][item.offset]
        side, join = SIDES.index(item.envelope["side"]), self._join
        span = join.partner_span(time, watermark)
        places = islice(time_index.between(store, index_of(LINEAGE, 1 - side, key), *span), MOST_CONTRIBUTORS)
        ids = (store.get(LINEAGE + join.entry_at(place, 1 - side, key)).decode() for place in places)
        return list(dict.fromkeys(ids))

    def closed(self, store: Entries, entry: bytes, writes: Sequence[Write]) -> Sequence[Write]:
        """An item's entry is due. If it is sampled and comes out unmatched, that output is sampled too."""
        if not (id := store.get(LINEAGE + entry)):
            return writes
        key, side, place, time = self._join.stored_in(entry)
        store.put(LINEAGE + entry, ABSENT)
        time_index.remove(store, index_of(LINEAGE, side, key), place)
        if not writes:
            return writes
        start, end = time - self._join.reach[1 - side], time + self._join.reach[side]
        facts = self._recorder.contributors([id.decode()], 1) | {"window": [start / 1000, end / 1000]}
        made = f"{self._group}:{key_text(key)}:{start}:{end}:{side}.{time_index.PLACE.unpack(place)[1]}"
        return self._recorder.made(made, "emitted", facts, writes)
