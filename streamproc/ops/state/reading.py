"""What `state get`, `list` and `export` and the console show."""

import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby
from operator import itemgetter

from streamproc.metadata.deployment import Deployment
from streamproc.model.errors import DefinitionError
from streamproc.ops.state.aggregates import AllTime, Sessions, Windows
from streamproc.ops.state.committed import Progress, live, read_committed
from streamproc.ops.state.joins import JoinItems, JoinWindows
from streamproc.ops.state.kind import Entry, Kind, require_state
from streamproc.ops.state.lines import FORMAT
from streamproc.ops.state.records import Row
from streamproc.ops.state.sorter import Sorted, Sorter
from streamproc.ops.state.steps import Steps
from streamproc.ops.state.table_joins import PARTS
from streamproc.ops.target import Target, control_entries
from streamproc.topology.layout import TABLE_JOIN, NodeLayout, can_use_state
from streamproc.windows.layout import pack_key, unpack_key

_Kept = tuple[bytes | None, int, Iterator[Entry]]  # A key, a partition, and what that has for it.


def kind_of(target: Target, name: str) -> Kind:
    node = target.layout.node(name)
    require_state(node)
    deployment = Deployment.of(control_entries(target.broker, target.layout.name))
    deployed = deployment and deployment.known_nodes.get(node.stored_name)
    if deployed and deployed.stateful and not can_use_state(node.shape, deployed.shape):
        raise DefinitionError(
            f'node "{name}" holds the state of {deployed.shape}, and is now {node.shape}; '
            "use the code that is deployed"
        )
    plan = target.plan.nodes[name] if target.plan else None
    return _class_for(node)(node, plan, round(time.time() * 1000))


def _class_for(node: NodeLayout) -> type[Kind]:
    if part := node.details.get(TABLE_JOIN):
        return PARTS[part]
    window = node.details.get("window", "")
    is_aligned = window.startswith(("Tumbling", "Sliding"))
    if node.kind == "join":
        return JoinWindows if is_aligned else JoinItems
    if node.kind == "aggregate":
        return Windows if is_aligned else Sessions if window.startswith("Session") else AllTime
    return Steps


class NodeState:
    """Each call reads the whole changelog. A partition is as one commit left it, and keys come in order."""

    def __init__(self, target: Target, name: str, progress: Progress | None = None) -> None:
        self._broker = target.broker
        self._kind = kind_of(target, name)
        self._progress = progress

    def of_key(self, typed: str) -> Iterator[Row]:
        kind = self._kind
        spellings = [pack_key(each) for each in kind.keys.meant_by(typed)]
        if typed == "null":  # As `state list` shows the null key.
            spellings.append(pack_key(None))

        def key_of(entry: bytes) -> bytes | None:
            return key if (key := kind.key_of(entry)) in spellings else None

        with closing(Sorter()) as sorter:
            read_committed(self._broker, kind.node, key_of, sorter, self._progress)
            found = {pack_key(key) for key, _, _ in _by_key(sorter.in_order())}
            meant = next((each for each in spellings if each in found), None)
            for key, partition, entries in _by_key(sorter.in_order()):
                if pack_key(key) == meant:
                    yield from (row | {"partition": partition} for row in self._rows(key, entries))

    def keys(self) -> Iterator[Row]:
        """With how many lines each has, and how many bytes it takes."""
        sizes: list[int] = [0]

        def weighed(entries: Iterable[Entry]) -> Iterator[Entry]:
            sizes[0] = 0
            for entry, value in entries:
                sizes[0] += len(entry) + len(value)
                yield entry, value

        for key, partition, entries in self._all():
            if count := sum(1 for _ in self._kind.rows(key, weighed(entries))):
                facts = {"partition": partition, "lines": count, "bytes": sizes[0]}
                yield self._kind.keys.fields("key", key) | facts

    def exported(self) -> Iterator[Row]:
        for key, _, entries in self._all():
            yield from self._rows(key, entries)

    def _rows(self, key: bytes | None, entries: Iterable[Entry]) -> Iterator[Row]:
        head = self._kind.keys.fields("key", key)
        return (head | row | {"format": FORMAT} for row in self._kind.rows(key, entries))

    def _all(self) -> Iterator[_Kept]:
        with closing(Sorter()) as sorter:
            read_committed(self._broker, self._kind.node, self._kind.key_of, sorter, self._progress)
            yield from _by_key(sorter.in_order())


def _by_key(changes: Iterable[Sorted]) -> Iterator[_Kept]:
    for (packed, partition), group in groupby(live(changes), itemgetter(0, 1)):
        yield unpack_key(packed), partition, map(itemgetter(2, 4), group)
