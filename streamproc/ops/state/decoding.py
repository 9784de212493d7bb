"""What a node's store holds for a key, as the values that the node's code put there.

This is for the test driver, which has the stores and runs that code. `reading.py` gives lines from the
changelog, and runs none. A new kind of state needs a `_Kind` here, and a `Kind` for that.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

from streamproc.connectors.values.keys import canonical
from streamproc.model.errors import DefinitionError, describe
from streamproc.ops.state.aggregates import AllTime, Sessions, Windows
from streamproc.ops.state.kind import require_state
from streamproc.topology.node_plan import NodePlan
from streamproc.topology.state_specs import SIDES, AggregateSpec, StateSpec, TableJoinSpec
from streamproc.windows.assigners import Session
from streamproc.windows.intervals import IntervalJoin
from streamproc.windows.joins import Join
from streamproc.windows.keyed import BEFORE_TIMERS, EMPTY
from streamproc.windows.layout import (
    KEYED,
    WINDOW,
    WINDOWS_END,
    Overlay,
    Readable,
    pack_key,
    time_of,
)
from streamproc.windows.table_join import Claims, Matches, References, Rows

Bounds = tuple[float, float]  # A window's start and end, in epoch seconds.


class Scannable(Readable, Protocol):
    """One partition's store."""

    def scan(self, start: bytes, stop: bytes) -> Iterator[tuple[bytes, bytes]]: ...


class Kept(NamedTuple):
    """A key's `ctx.state`, one of its accumulators, or one of the items that a join keeps."""

    value: Any
    window: Bounds | None = None
    side: str | None = None


class StateReader:
    """Reads one node's stores. Raises `DefinitionError` for a node without state."""

    def __init__(self, node: NodePlan) -> None:
        self._node = node
        self._kind = _kind_of(node)

    def kept(self, stores: Sequence[Scannable], key: Any, now: float) -> list[Kept]:
        """`key` is decoded, or bytes. What has outlived its time to live by the clock `now` is left out."""
        for spelling in self._spellings(key):
            if found := [each for store in stores for each in self._kind.kept(store, spelling, now)]:
                return found
        return []

    def state(self, stores: Sequence[Scannable], key: Any, now: float) -> Any:
        """What `kept` finds, as one value."""
        return self._kind.together(self.kept(stores, key, now))

    def _spellings(self, key: Any) -> list[bytes | None]:
        """A key that a node has set has the canonical one, and any other is as it was written."""
        if key is None or isinstance(key, bytes):
            return [key]
        codec = self._node.inlets[self._node.layout.topics[0]].key_codec
        try:
            spellings: list[bytes | None] = [written := codec.encode(key)]
        except Exception as error:
            problem = f"its key_codec cannot write the key {key!r:.80}: {describe(error)}"
            raise DefinitionError(f'node "{self._node.name}": {problem}') from error
        with suppress(Exception):
            spellings.append(canonical(codec, key, written))
        return list(dict.fromkeys(spellings))


class _Kind(Protocol):
    def kept(self, store: Scannable, key: bytes | None, now: float) -> Iterable[Kept]: ...
    def together(self, kept: Sequence[Kept]) -> Any: ...


def _kind_of(node: NodePlan) -> _Kind:
    match spec := node.node.spec:
        case StateSpec():
            return _Steps(spec)
        case AggregateSpec() if spec.logic.window:
            kind = Sessions if isinstance(spec.logic.window, Session) else Windows
            return _Windows(spec, kind(node.layout, node, 0))
        case AggregateSpec():
            return _AllTime(spec, AllTime(node.layout, node, 0))
        case IntervalJoin():
            return _JoinItems(node, spec)
        case TableJoinSpec():
            return _TableJoin(node, spec)
        case Join():
            return _JoinWindows(node, spec)
    require_state(node.layout)
    raise DefinitionError(f'node "{node.name}" keeps a kind of state that cannot be read')


class _Steps(NamedTuple):
    spec: StateSpec

    def kept(self, store: Scannable, key: bytes | None, now: float) -> Iterator[Kept]:
        logic = self.spec.logic
        # The clock says nothing of a time to live in event time.
        time = 0 if logic.by_event_time else round(now * 1000)
        state, _, _timers = logic.read(store, key, time).partition(BEFORE_TIMERS)
        if state != EMPTY:
            yield Kept(self.spec.codec.decode(state))

    def together(self, kept: Sequence[Kept]) -> Any:
        return kept[0].value if kept else {}


class _AllTime(NamedTuple):
    spec: AggregateSpec
    kind: AllTime

    def kept(self, store: Scannable, key: bytes | None, now: float) -> Iterator[Kept]:
        if stored := store.get(entry := KEYED + pack_key(key)):
            yield Kept(self.spec.logic.codec.decode(self.kind.bounds(entry, stored)[1]))

    def together(self, kept: Sequence[Kept]) -> Any:
        return kept[0].value if kept else None


class _Windows(NamedTuple):
    spec: AggregateSpec
    kind: Windows | Sessions

    def kept(self, store: Scannable, key: bytes | None, now: float) -> Iterator[Kept]:
        packed = pack_key(key)
        for entry, stored in store.scan(WINDOW, WINDOWS_END):
            if self.kind.key_of(entry) == packed:
                times, accumulator = self.kind.bounds(entry, stored)
                bounds = float(times["start"]), float(times["end"])
                yield Kept(self.spec.logic.codec.decode(accumulator), bounds)

    def together(self, kept: Sequence[Kept]) -> Any:
        return {each.window: each.value for each in kept}


class _JoinItems(NamedTuple):
    node: NodePlan
    join: IntervalJoin

    def kept(self, store: Scannable, key: bytes | None, now: float) -> Iterator[Kept]:
        decode = self.node.inlets[self.node.layout.in_topic].codec.decode
        for side, name in enumerate(SIDES):
            for item in () if key is None else self.join.items(store, side, key):
                yield Kept(decode(item), side=name)

    def together(self, kept: Sequence[Kept]) -> Any:
        return {side: [each.value for each in kept if each.side == side] for side in SIDES} if kept else {}


class _JoinWindows(NamedTuple):
    node: NodePlan
    join: Join

    def kept(self, store: Scannable, key: bytes | None, now: float) -> Iterator[Kept]:
        decode = self.node.inlets[self.node.layout.in_topic].codec.decode
        for entry, stored in store.scan(WINDOW, WINDOWS_END):
            if (kept := self.join.item_in(entry, stored)) and kept.key == key:
                end = time_of(entry)
                bounds = (end - self.join.window.size_ms) / 1000, end / 1000
                yield Kept(decode(kept.item), bounds, SIDES[kept.side])

    def together(self, kept: Sequence[Kept]) -> Any:
        windows: dict[Any, dict[Any, list[Any]]] = {}
        for each in kept:
            windows.setdefault(each.window, {side: [] for side in SIDES})[each.side].append(each.value)
        return windows


class _TableJoin(NamedTuple):
    node: NodePlan
    spec: TableJoinSpec

    def kept(self, store: Scannable, key: bytes | None, now: float) -> Iterator[Kept]:
        if key is not None and (facts := dict(self._facts(Overlay(store), key))):
            yield Kept(facts)

    def together(self, kept: Sequence[Kept]) -> Any:
        return kept[0].value if kept else {}

    def _facts(self, entries: Overlay, key: bytes) -> Iterator[tuple[str, Any]]:
        """The other table's keys are shown as text, as this node does not know their codec."""
        decode, part = self.node.inlets[self.node.layout.in_topic].codec.decode, self.spec.part
        if part == "rows":
            rows = zip(SIDES, Rows(entries).of(key), strict=True)
            yield from ((side, decode(row)) for side, row in rows if row is not None)
        elif part == "subscribe" and (reference := References(entries).of(key)):
            yield "foreign_key", _text(reference[1])
        elif part == "match":
            matches = Matches(entries)
            if lefts := {_text(each.key): decode(each.row) for each in matches.subscribers(key)}:
                yield "left", lefts
            if (right := matches.right(key)) is not None:
                yield "right", decode(right)
        elif part == "resolve" and (claim := Claims(entries).of(key))[0] is not None:
            yield "in_result", claim[1]


def _text(key: bytes) -> str:
    return key.decode(errors="backslashreplace")
