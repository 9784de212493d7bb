"""The topology that an operator looks at or steers."""

from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING

from streamproc.broker.interface import Broker
from streamproc.broker.settings import Connection
from streamproc.metadata import control
from streamproc.metadata.control import ControlView, Entry
from streamproc.model.errors import DefinitionError
from streamproc.topology.layout import Layout, NodeLayout, control_topic

if TYPE_CHECKING:
    from streamproc.topology.plan import Plan


@dataclass(frozen=True)
class Target:
    connection: Connection
    broker: Broker
    layout: Layout
    plan: "Plan | None" = None  # Only when the code is at hand.

    def nodes(self, name: str | None) -> list[NodeLayout]:
        """The one that is named, else all."""
        return list(self.layout.nodes) if name is None else [self.layout.node(name)]

    def exists(self, topic: str) -> bool:
        return bool(self.broker.partition_counts([topic]))


def read_control(broker: Broker, topology: str, number: int = control.STEERING) -> ControlView | None:
    """One partition of the control topic as it stands, or `None` if the topology has never run."""
    if not broker.partition_counts([control_topic(topology)]):
        return None
    with closing(ControlView(broker, topology, number)) as view:
        view.catch_up()
        return view


def control_entries(broker: Broker, topology: str, number: int = control.STEERING) -> dict[str, Entry]:
    view = read_control(broker, topology, number)
    return view.entries if view else {}


def deployed_plan(broker: Broker, plan: "Plan") -> "Plan":
    """The code's plan, with the topics that its repartitioned nodes now use."""
    if not any(node.stateful for node in plan.layout.nodes):
        return plan
    from streamproc.metadata.generations import as_deployed

    return as_deployed(plan, control_entries(broker, plan.layout.name))


def stored_layout(broker: Broker, topology: str) -> Layout:
    """The layout that the topology's workers last published."""
    stored = control_entries(broker, topology).get(control.LAYOUT)
    if stored is None:
        raise DefinitionError(
            f'topology "{topology}" has never run at {broker.location}; '
            "check the name, and --brokers or --data-dir"
        )
    return Layout.from_json(stored)
