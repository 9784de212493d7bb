"""Steps with state: a line for a key's `ctx.state` and timers, and one for each item that waits its turn."""

from collections.abc import Iterable, Iterator
from typing import Any, Final

from streamproc.model.identity import Appearance
from streamproc.model.latin1 import from_text, headers_to_texts
from streamproc.model.records import Headers
from streamproc.ops.state.kind import Entry, Kind, seconds
from streamproc.ops.state.lines import Line, brief, milliseconds_of
from streamproc.ops.state.records import Row, Spelling
from streamproc.ops.state.values import Values, value_fields
from streamproc.topology.layout import TIMED, NodeLayout
from streamproc.topology.node_plan import NodePlan
from streamproc.topology.state_specs import StateSpec
from streamproc.windows.keyed import BEFORE_TIMERS, EMPTY
from streamproc.windows.layout import KEYED, TIME_BYTES, WINDOW, Changes, pack_key
from streamproc.windows.timers import KeyTimers, StoredItem, Timers, Times, is_stored_item, key_of_item

_TIMERS: Final = ("timers", "clock_timers")
_OF_STATE: Final = ("value", "version", *_TIMERS)
_OF_ITEM: Final = ("item", "item_base64", "tombstone", "headers", "origin")


class Steps(Kind):
    fields = (*_OF_STATE, "time", *_OF_ITEM)

    def __init__(self, node: NodeLayout, plan: NodePlan | None, now: int) -> None:
        super().__init__(node, plan, now)
        self._spec: StateSpec | None = plan.node.spec if plan else None
        self._values = Values(self._spec.codec) if self._spec else None

    def key_of(self, entry: bytes) -> bytes | None:
        if entry[:1] == KEYED:
            return entry[1:]
        return pack_key(key_of_item(entry)) if entry[:1] == WINDOW and is_stored_item(entry) else None

    def rows(self, key: bytes | None, entries: Iterable[Entry]) -> Iterator[Row]:
        for entry, stored in entries:
            if entry[:1] != KEYED:
                yield self._item_row(StoredItem.of(entry, stored))
            elif not self._has_expired(stored):
                state, _, packed = stored[TIME_BYTES:].partition(BEFORE_TIMERS)
                row = value_fields(state) | {"time": seconds(int.from_bytes(stored[:TIME_BYTES]))}
                for name, times in zip(_TIMERS, KeyTimers.unpack(packed), strict=True):
                    if times:
                        row[name] = {timer: seconds(at) for timer, at in times.items()}
                yield row

    def pieces(self, key: bytes | None, line: Line, written: bytes | None) -> Changes:
        assert self._spec and self._values and key is not None
        if "item" in line.fields or "tombstone" in line:
            item = self._item(key, line)
            # They run in the order of their lines, and before all that come to the new generation.
            return item.entry(line.number - item.origin.offset)
        if stray := [name for name in _OF_ITEM if name in line]:
            raise ValueError(f'"{stray[0]}" goes with "item"')
        timers, logic = KeyTimers(*(self._times(line, name) for name in _TIMERS)), self._spec.logic
        state = self._values.state(line) if "value" in line.fields or not any(timers) else EMPTY
        if logic.by_event_time and "time" not in line:
            raise ValueError(
                'the node\'s ttl counts in event time, so a line needs the "time" of its last item'
            )
        time = line.time("time") if "time" in line else self.now
        return logic.write(key, timers.after(state), time) | timers.changes_since(KeyTimers({}, {}), key)

    def _has_expired(self, stored: bytes) -> bool:
        """A worker deletes such state, but only while one runs."""
        logic = self._spec and self._spec.logic
        return bool(logic and not logic.by_event_time and logic.expired(stored, self.now))

    def _times(self, line: Line, name: str) -> Times:
        times: Times = {}
        if type(given := line.fields[name] if name in line else {}) is not dict:
            raise ValueError(f'"{name}" is an object of names and times, not {brief(given)}')
        if given and not (self.plan and self.plan.node.on_timer):
            raise ValueError(f'it has "{name}", and the node has no on_timer')
        for timer, at in given.items():
            time = milliseconds_of(at, f'timer "{timer:.80}"')
            Timers(times)[timer] = 0  # Which checks the name.
            times[timer] = time
        return times

    def _spelling(self, topic: str) -> Spelling:
        inlet = self.plan and self.plan.inlets.get(topic)
        return Spelling(inlet.codec, is_key=False) if inlet else self.items

    def _item_row(self, item: StoredItem) -> Row:
        spelling = self._spelling(item.origin.topic)
        row: Row = {"tombstone": True} if item.value is None else spelling.fields("item", item.value)
        row |= {"time": seconds(item.time), "origin": list(item.origin)}
        if item.headers:
            row["headers"] = headers_to_texts(item.headers)
        return row

    def _item(self, key: bytes, line: Line) -> StoredItem:
        if self.node.details.get(TIMED) != "order":
            raise ValueError('it has an "item", and only a node with order="event_time" stores those')
        if stray := [name for name in _OF_STATE if name in line]:
            raise ValueError(f'it has both an item and "{stray[0]}"; give each a line of its own')
        time = line.time("time")
        origin = Appearance(self.node.in_topic, 0, line.number, time)
        if "origin" in line:
            given = line.fields["origin"]
            if type(given) is not list or list(map(type, given)) != [str, int, int, int] or given[2] < 0:
                raise ValueError(f'"origin" is [topic, partition, offset, timestamp], not {brief(given)}')
            origin = Appearance(*given)
        is_tombstone = line.fields.get("tombstone") is True
        value = None if is_tombstone else self._spelling(origin.topic).bytes_of(line, "item")
        return StoredItem(key, value, time, _headers(line.fields.get("headers")), origin)


def _headers(given: Any) -> Headers | None:
    try:
        return [(name + "", from_text(text)) for name, text in given or ()]
    except (ValueError, TypeError, AttributeError):
        raise ValueError(f'"headers" is a list of [name, text in Latin-1], not {brief(given)}') from None
