"""What the parts of a node share with each other, and with the rest of the worker."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from streamproc.broker.interface import Broker
from streamproc.fleet import Fleet
from streamproc.model.context import Context, NodeScope
from streamproc.model.records import Partition
from streamproc.runtime.core.inlets import Inlets
from streamproc.runtime.core.items import Item
from streamproc.runtime.core.outbox import Outbox
from streamproc.runtime.core.outputs import Outputs
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.core.seams import CommitHook
from streamproc.runtime.core.settings import RunSettings
from streamproc.runtime.worker.rollout import Rollout
from streamproc.topology.plan import NodePlan, Plan

if TYPE_CHECKING:
    from streamproc.runtime.observe.observer import Observer


@dataclass
class Shared:
    """One for each worker."""

    plan: Plan
    settings: RunSettings
    broker: Broker
    fleet: Fleet
    control: Rollout
    worker_id: str
    state_dir: Path | None  # This worker's alone. `None` keeps state in memory.
    partition_counts: Mapping[str, int]  # As they were at start.
    record_limits: Mapping[str, int]
    stopping: threading.Event = field(default_factory=threading.Event)
    news: threading.Event = field(default_factory=threading.Event)  # A node has committed all that it had.
    alone: threading.Lock = field(default_factory=threading.Lock)  # Held while a suspect item runs.
    # Windowed nodes that are to close all their windows, once they have read this far.
    flushes: dict[str, Mapping[Partition, int]] = field(default_factory=dict)
    poison_pills: int = 0  # Records found to kill the process.
    problems: list[str] = field(default_factory=list)  # They make `--until-done` exit with 1.


class Host:
    """One for each node of a worker."""

    def __init__(self, shared: Shared, plan: NodePlan) -> None:
        topology, context = shared.plan.layout.name, shared.plan.context
        self.shared = shared
        self.plan = plan
        self.name = plan.name
        self.clock = plan.resilience.clock
        logger = context.logger_factory(f"streamproc.topology.{topology}")
        self.scope = NodeScope(topology, plan.name, context, logger, shared.stopping)
        self.log = Context(self.scope).logger
        self.inlets = Inlets(plan)
        self.outputs = Outputs(plan, shared.record_limits)
        self.outbox = Outbox()
        self.partitions: dict[Partition, PartitionState] = {}
        self.hooks: list[CommitHook] = []
        self.observer: Observer | None = None  # Only with lineage or tracing.
        self.wake = threading.Event()  # Any thread may set it, to end the loop's wait for the executor.

    def context_of(self, item: Item, state: object = None, attempt: int | None = None) -> Context:
        return Context(
            self.scope,
            item.partition.id,
            item.message,
            self.inlets.of(item).key_codec.decode,
            item.envelope,
            attempt or item.attempts + 1,
            state,
        )
