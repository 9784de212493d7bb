"""A hop in words, and a path as a tree. All of it is plain text, still to be escaped for where it goes."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any, Final

from streamproc.telemetry.lineage import LineageRecord

_CONTRIBUTORS_SHOWN: Final = 3
_PAYLOAD_SHOWN: Final = 200


@dataclass(eq=False)
class Hop:
    record: LineageRecord
    children: "list[Hop]" = field(default_factory=list)
    has_new_key: bool = False  # A hop that leads to it had another.
    notes: list[str] = field(default_factory=list)  # Why the path cannot be followed from here.

    def lead_to(self, child: "Hop") -> None:
        self.children.append(child)
        child.has_new_key |= child.record.key != self.record.key

    @property
    def node(self) -> str:
        return self.record.node

    @property
    def outcome(self) -> str:
        return (self.record.outcome or "passed").replace("dead_", "dead-").replace("_", " ")

    @property
    def summary(self) -> str:
        record, words = self.record, [self.outcome]
        if record.cardinality == "many":
            words.append(f"{record.outputs:,} outputs")
        if record.written_to:
            words.append(f"to {', '.join(record.written_to)}")
        if record.manual_retries:
            words.append(f"on manual retry {record.manual_retries}")
        if record.retries:
            words.append(f"after {record.retries:,} {'retry' if record.retries == 1 else 'retries'}")
        parts = [" ".join(words)]
        if record.entered is not None and record.exited is not None:
            parts += [_moment(record.entered), _duration(record.exited - record.entered)]
        return "  ".join([*parts, *filter(None, [record.error])])

    @property
    def details(self) -> list[str]:
        record, lines = self.record, []
        if self.has_new_key:
            lines.append("no key from here on" if record.key is None else f"new key: {record.key}")
        if record.window:
            lines.append(f"window: {_moment(record.window[0])} to {_moment(record.window[1])}")
        if ids := record.contributors:
            more = (record.inputs or len(ids)) - _CONTRIBUTORS_SHOWN
            lines.append(f"from: {', '.join(ids[:_CONTRIBUTORS_SHOWN])}" + f" and {more:,} more" * (more > 0))
        elif record.inputs:
            lines.append(f"from: {record.inputs:,} sampled items")
        if record.ancestry and record.ancestry[-1] != record.parent:
            lines.append(f"by way of: {', '.join(hop.partition('@')[0] for hop in record.ancestry)}")
        snapshots = record.snapshots or {}
        if (given := record.data or snapshots.get("input")) is not None and record.topic:
            lines.append(f"in: {_brief(given)}")
        made = snapshots.get("outputs") or ([record.data] if record.data and not record.topic else [])
        lines += (f"out: {_brief(each)}" for each in dict.fromkeys(made))
        if record.truncated:
            lines.append("later hops are past max_hop_records_per_item")
        return lines + self.notes

    def to_json(self) -> dict[str, Any]:
        return asdict(self.record) | {
            "notes": self.notes,
            "children": [child.to_json() for child in self.children],
        }


def draw(hops: Sequence[Hop], margin: str = "") -> Iterator[str]:
    for hop in hops:
        branch, below = ("└─ ", "   ") if hop is hops[-1] else ("├─ ", "│  ")
        yield f"{margin}{branch}{hop.node}  {hop.summary}"
        for line in hop.details:
            yield f"{margin}{below}{'│ ' if hop.children else '  '}{line}"
        yield from draw(hop.children, margin + below)


def _brief(payload: str | None) -> str:
    if payload is None:
        return "(tombstone)"
    return payload if len(payload) <= _PAYLOAD_SHOWN else f"{payload[:_PAYLOAD_SHOWN]}..."


def _moment(seconds: float) -> str:
    try:
        return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M:%S.%f")[:-3] + "Z"
    except (OverflowError, ValueError):  # An event time can be anything.
        return f"{seconds:g} s"


def _duration(seconds: float) -> str:
    return f"{seconds * 1000:.1f} ms" if seconds < 1 else f"{seconds:,.1f} s"
