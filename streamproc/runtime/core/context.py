"""What the parts of a node share: what any thread may use, and what only the task's loop may."""

import logging
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from streamproc.metadata.deployment import Deployment
from streamproc.model.clock import Clock
from streamproc.model.context import Context, NodeScope
from streamproc.model.records import Message, Partition
from streamproc.runtime.core.dispositions import Dispositions
from streamproc.runtime.core.due import DuePartition, ReleasedPartition
from streamproc.runtime.core.inlets import Inlets
from streamproc.runtime.core.items import Item, Result
from streamproc.runtime.core.outbox import Outbox
from streamproc.runtime.core.outputs import Outputs
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.core.seams import CommitHook, Observer, Relay
from streamproc.runtime.core.services import Services
from streamproc.topology.layout import NodeLayout
from streamproc.topology.node_plan import NodePlan


@dataclass(frozen=True)
class NodeContext:
    """One node's definition, made ready to run. Any thread may use it."""

    services: Services
    plan: NodePlan
    name: str
    kind: str
    spec: Any
    layout: NodeLayout
    inlets: Inlets
    outputs: Outputs
    dispositions: Dispositions
    scope: NodeScope
    log: "logging.LoggerAdapter[logging.Logger]"
    clock: Clock  # The user's, for retries, timeouts and schedules.
    monotonic: Callable[[], float]  # The worker's, for the engine's own pace.
    folder: Path | None  # For its local state, if that is kept on disk.

    @classmethod
    def of(cls, services: Services, plan: NodePlan, runs_in: NodeLayout | None = None) -> Self:
        """`runs_in` is the node whose task it is a stage of."""
        folder = f"{plan.layout.stored_name}.in.{runs_in.stored_name}" if runs_in else plan.layout.stored_name
        topology, context = services.plan.layout.name, services.plan.context
        logger = context.logger_factory(f"streamproc.topology.{topology}")
        deployed, stored_name = Deployment.of(services.control.entries), plan.layout.stored_name
        key_name = deployed.key_name(stored_name) if deployed else stored_name
        scope = NodeScope(
            topology, plan.name, key_name, context, logger, services.shutdown.requested, plan.resilience.clock
        )
        inlets, outputs = Inlets(plan), Outputs(plan, services)
        return cls(
            services=services,
            plan=plan,
            inlets=inlets,
            outputs=outputs,
            dispositions=Dispositions(plan, services, inlets, outputs, scope),
            scope=scope,
            log=Context(scope).logger,
            clock=plan.resilience.clock,
            monotonic=services.clock.monotonic,
            folder=services.state_dir and services.state_dir / folder,
            name=plan.name,
            kind=plan.node.kind,
            spec=plan.node.spec,
            layout=plan.layout,
        )

    @property
    def stopping(self) -> bool:
        return self.services.shutdown.requested.is_set()

    def context_of(
        self, item: Item, state: object = None, attempt: int | None = None, timestamp: int | None = None
    ) -> Context:
        if timestamp is None and item.continuation:
            timestamp = item.continuation.timestamp or None
        return Context(
            item.scope or self.scope,
            item.partition.id,
            item.message,
            self.inlets.of(item).key_codec.decode,
            item.envelope,
            attempt or item.attempts + 1,
            state,
            timestamp,
            item.charge,
        )


@dataclass
class TaskState:
    """What a stream task changes as it runs. Only its loop may use it, but for `wake`."""

    partitions: dict[Partition, PartitionState[Item]] = field(default_factory=dict)
    due: dict[int, DuePartition] = field(default_factory=dict)  # By number, in a node that keeps time.
    released: dict[int, ReleasedPartition] = field(default_factory=dict)  # In one that holds keys.
    outbox: Outbox = field(default_factory=Outbox)
    # Any thread may set it, to end the loop's wait for the executor.
    wake: threading.Event = field(default_factory=threading.Event)
    hooks: Sequence[CommitHook] = ()  # These two come from the assembly, and then stay.
    observer: Observer | None = None
    relay: Relay | None = None  # In a node that feeds stages.
    # In a stage: takes each final result in the outbox's place, for the item that it came of.
    feeder: Callable[[PartitionState, Message, Result], None] | None = None
    ordering_key_of: Callable[[Message], Hashable] | None = None  # If the operator has an order of its own.

    def all_partitions(self) -> list[PartitionState[Item]]:
        """Whatever holds items, those that are due first."""
        return [*self.due.values(), *self.released.values(), *self.partitions.values()]
