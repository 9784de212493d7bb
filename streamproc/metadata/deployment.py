"""What the control topic knows of the deployed layout, and of those before it."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field
from typing import Any, Final, Self

import orjson

from streamproc.broker.interface import Broker
from streamproc.metadata import control
from streamproc.metadata.control import ControlView, Entry
from streamproc.topology.layout import Layout, NodeLayout

# A worker that has reported within this time may still be there, or be on its way back.
PRESENCE_SECONDS: Final = 20.0
_EARLIER_KEPT: Final = 20


def fingerprint(layout: Layout) -> str:
    return hashlib.sha256(orjson.dumps(layout.to_json(), option=orjson.OPT_SORT_KEYS)).hexdigest()[:16]


def dropped_key(stored_name: str) -> str:
    """{"time", "by"}: an operator has given up the node's data, while workers still ran it."""
    return f"dropped/{stored_name}"


def spelling_key(stored_name: str) -> str:
    """{"spelling": "canonical"}: an aggregate or a join whose state has one spelling for equal keys."""
    return f"keys/{stored_name}"


@dataclass(frozen=True)
class Deployment:
    layout: Layout
    id: str
    earlier: Sequence[str] = ()  # The ids of the layouts that it has replaced.
    retired: Sequence[NodeLayout] = ()  # Nodes that only those had. They stay until they are dropped.
    # By stored name: what a node is called in its idempotency keys, where that is not its name here.
    key_names: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def first(cls, layout: Layout) -> Self:
        renamed = {
            node.stored_name: node.stored_name for node in layout.nodes if node.name != node.stored_name
        }
        return cls(layout, fingerprint(layout), key_names=renamed)

    @classmethod
    def of(cls, entries: Mapping[str, Entry]) -> Self | None:
        if (entry := entries.get(control.LAYOUT)) is None:
            return None
        retired = [NodeLayout.from_json(node) for node in entry.get("retired", ())]
        history = entry.get("id", ""), entry.get("earlier", ()), retired, entry.get("key_names", {})
        return cls(Layout.from_json(entry), *history)

    def to_json(self) -> dict[str, Any]:
        history = {"id": self.id, "earlier": self.earlier, "retired": [asdict(node) for node in self.retired]}
        return self.layout.to_json() | history | ({"key_names": self.key_names} if self.key_names else {})

    @property
    def known_nodes(self) -> dict[str, NodeLayout]:
        """All that may have data, by stored name."""
        return {node.stored_name: node for node in (*self.retired, *self.layout.nodes)}

    def key_name(self, stored_name: str) -> str:
        """A node keeps the name that its idempotency keys have had, which once followed each rename."""
        node = self.known_nodes.get(stored_name)
        return self.key_names.get(stored_name, node.name) if node else stored_name

    def is_rolling_out_over(self, layout_id: str, present: set[str]) -> bool:
        return layout_id in self.earlier and bool(present & {layout_id, self.id})

    def followed_by(self, layout: Layout) -> "Deployment":
        new_id, kept = fingerprint(layout), {node.stored_name for node in layout.nodes}
        earlier = [each for each in (*self.earlier, self.id) if each != new_id][-_EARLIER_KEPT:]
        retired = [node for name, node in self.known_nodes.items() if name not in kept]
        key_names = {
            node.stored_name: name
            for node in (*retired, *layout.nodes)
            if (name := self.key_name(node.stored_name)) != node.name
        }
        return Deployment(layout, new_id, earlier, retired, key_names)


def present_layouts(reports: Mapping[str, Entry], now: float) -> set[str]:
    """The ids of the layouts that workers are running."""
    return {each.get("layout", "") for each in reports.values() if now - each["time"] < PRESENCE_SECONDS}


def read_reports(broker: Broker, topology: str) -> dict[str, Entry]:
    with closing(ControlView(broker, topology, control.WORKERS)) as view:
        view.catch_up()
        return view.entries
