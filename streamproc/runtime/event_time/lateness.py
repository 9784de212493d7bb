"""Saying that items are late, which record made them so, and which option would have prevented it."""

import json
import math
from datetime import UTC, datetime, timedelta
from typing import Any, Final, NamedTuple

from streamproc.metadata import control
from streamproc.model.records import Outcome, Partition
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.items import Item, Result
from streamproc.runtime.core.outputs import Carried, written_key
from streamproc.runtime.core.seams import CommitHook
from streamproc.topology.graph import LATE
from streamproc.windows.watermarks import Mover

_QUIET_SECONDS: Final = 60.0
_EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)
_LAST_SHOWN_MS: Final = 253_402_300_799_000  # The end of the year 9999.


class Late(NamedTuple):
    partition: Partition
    offset: int
    time: int
    watermark: int
    mover: Mover | None


def late_result(node: NodeContext, item: Item, time: int) -> Result:
    inlet, data = node.inlets.of(item), item.message.value() or b""
    carried = Carried(
        written_key(item.envelope) or item.message.key(), time or 1, item.headers, inlet.key_codec
    )
    value = node.inlets.passing(inlet.codec)(data) if LATE in node.outputs.ports else None
    return Result(Outcome.LATE, node.outputs.emit(LATE, value, carried, (inlet.codec, data)))


class LateReporter(CommitHook):
    """Logs a warning, and leaves an entry in the control topic for `status`: at once, then once a minute."""

    def __init__(self, node: NodeContext, task: TaskState) -> None:
        self._node = node
        self._task = task
        self._first: Late | None = None  # Of those that have not been reported.
        self._count = 0
        self._quiet_until = -math.inf
        self._uncommitted: control.Entry | None = None

    def note(self, first: Late, count: int) -> None:
        """On the loop, as late items settle."""
        self._first, self._count = self._first or first, self._count + count
        self.tick(self._node.clock.now(), suspended=False)

    def tick(self, now: float, *, suspended: bool) -> None:
        if self._first and now >= self._quiet_until:
            self._quiet_until = now + _QUIET_SECONDS
            self._publish(self._warn(self._first))

    def next_at(self) -> float | None:
        return self._quiet_until if self._first else None

    def committed(self) -> None:
        self._uncommitted = None

    def rolled_back(self) -> None:
        """The items will be read again, and are not to be counted twice."""
        self._first, self._count = None, 0
        if self._uncommitted:
            self._quiet_until = -math.inf

    def close(self, seconds: float) -> None:
        if self._first:
            self._warn(self._first)

    def _warn(self, late: Late) -> control.Entry:
        node, entry = self._node, describe_late(late)
        how_many = "a late item" if self._count == 1 else f"{self._count:,} late items"
        node.log.warning('node "%s" set aside %s: %s', node.name, how_many, "; ".join(entry["notes"]))
        self._first, self._count = None, 0
        return {"time": node.clock.now(), **entry}

    def _publish(self, entry: control.Entry) -> None:
        node, self._uncommitted = self._node, entry
        row = control.control_row(control.late_key(node.layout.stored_name), entry)
        self._task.outbox.extend(node.services.plan.layout.control_topic, [row], control.STEERING)


def describe_late(late: Late) -> dict[str, Any]:
    """Times are in epoch seconds. `notes` says the same in words."""
    mover, option = late.mover, _option(late)
    item = (
        f"{late.partition} offset {late.offset} was late, with event time {_moment(late.time)} "
        f"and the watermark at {_moment(late.watermark)}"
    )
    moved_by = None
    if mover and mover.place:
        moved_by = {
            "partition": mover.place,
            "offset": mover.offset,
            "key": mover.key,
            "event_time": mover.time / 1000,
            "ahead_of_clock": mover.ahead / 1000,
        }
    return {
        "item": {"partition": str(late.partition), "offset": late.offset, "event_time": late.time / 1000},
        "watermark": late.watermark / 1000,
        "moved_by": moved_by,
        "option": option,
        "notes": [item, *_explain(late, option)],
    }


def _option(late: Late) -> str:
    if (mover := late.mover) is None:
        return "max_out_of_orderness"
    if mover.forced_by:
        return mover.forced_by
    # The record is at fault if it took the watermark past the clock, and that is most of the distance.
    at_fault = mover.ahead > mover.allowed and 2 * mover.ahead >= mover.time - late.time
    return "max_ahead" if at_fault else "max_out_of_orderness"


def _explain(late: Late, option: str) -> list[str]:
    if (mover := late.mover) is None:
        return ["which record moved the watermark is not known; a larger max_out_of_orderness waits longer"]
    if option == "--flush":
        return ["a flush moved the watermark; --flush, or the end of a finite source, closes every window"]
    record = mover.place
    record += "" if mover.offset is None else f" offset {mover.offset}"
    record += "" if mover.key is None else f", key {json.dumps(mover.key, ensure_ascii=False)}"
    moved = f"the watermark was moved by {record}, with event time {_moment(mover.time)}"
    if option == "idle_timeout":
        cause = f"{moved}, past an idle partition" if mover.place else "the clock moved the watermark"
        return [cause, "a longer idle_timeout would have waited"]
    if option == "max_ahead":
        return [
            f"{moved}, {mover.ahead // 1000:,} s ahead of the clock",
            f"max_ahead={mover.allowed / 1000:.10g} would have refused that record",
        ]
    needed = math.ceil(max(mover.time - late.time, late.watermark + mover.allowed - late.time) / 1000)
    return [moved, f"max_out_of_orderness={needed} would have waited (it is {mover.allowed / 1000:.10g})"]


def _moment(time: int) -> str:
    return f"{_EPOCH + timedelta(milliseconds=min(time, _LAST_SHOWN_MS)):%Y-%m-%dT%H:%M:%SZ}"
