"""One worker's part in a rollout. Its layout is the deployed one, a new one, or an earlier one.

A worker with an earlier layout is either an old one that has restarted, or part of a rollback. It cannot
tell which, so it works beside the others, and publishes its layout only once they have gone.
"""

import logging
from collections.abc import Collection
from contextlib import closing, suppress
from typing import Final

from streamproc.broker.interface import Broker, BrokerError
from streamproc.metadata import control
from streamproc.metadata.control import ControlView, Entry
from streamproc.metadata.deployment import (
    PRESENCE_SECONDS,
    Deployment,
    dropped_key,
    fingerprint,
    present_layouts,
    read_reports,
    spelling_key,
)
from streamproc.metadata.generations import as_deployed
from streamproc.metadata.holdings import in_words, unread
from streamproc.metadata.obstacles import Obstacles
from streamproc.metadata.state_classes import CLASSES, StateClasses
from streamproc.model.clock import WorkerClock
from streamproc.model.errors import DefinitionError, StreamprocError
from streamproc.topology.layout import WINDOWED
from streamproc.topology.plan import Plan

log = logging.getLogger("streamproc.engine")

_LOOK_SECONDS: Final = 5.0
_WARN_SECONDS: Final = 300.0


class Rollout(ControlView):
    """A worker's view of the control topic, which also knows where its own layout stands."""

    def __init__(self, broker: Broker, plan: Plan, clock: WorkerClock) -> None:
        super().__init__(broker, plan.layout.name)
        self.id = fingerprint(plan.layout)
        self._broker = broker
        self._plan = plan
        self._clock = clock
        self._deployed: Deployment | None = None
        self._stood_down: dict[str, str] = {}  # Why, by stored name.
        self._classes = StateClasses(plan)
        self._outdated: dict[str, str] = {}  # By stored name: what its state has, and this code has not.
        self._runs: Collection[str] = ()  # The names of this worker's nodes.
        self._deploying = self._has_adopted = False
        self.canonical_keys: frozenset[str] = frozenset()  # The nodes that have them. `admit` sets it.
        self._others_seen_at = self._looked_at = self._clock.monotonic()
        self._warn_at = self._looked_at + PRESENCE_SECONDS

    def adopt_generations(self) -> Plan:
        """At start, once caught up. Returns the plan to run, which names the topics that are in use."""
        self._plan, self._has_adopted = as_deployed(self._plan, self.entries), True
        self.id, self._stood_down = fingerprint(self._plan.layout), self._feeding_the_retired()
        self._classes = StateClasses(self._plan)
        return self._plan

    def admit(self) -> None:
        """At start, once caught up. Raises `DefinitionError` if this is a deploy that would strand data."""
        deployed = self._deployed
        # A node that was deployed with no word on its keys has state under the keys as they were written.
        known = deployed.known_nodes if deployed else {}
        self.canonical_keys = frozenset(
            node.name
            for node in self._plan.layout.nodes
            if (node.kind in WINDOWED or any(each.key for each in self._plan.nodes[node.name].node.inputs))
            and (node.stored_name not in known or spelling_key(node.stored_name) in self.entries)
        )
        self._admit_classes()
        if deployed and deployed.id == self.id:
            return
        if deployed:
            present = present_layouts(read_reports(self._broker, self._plan.layout.name), self._clock.now())
            obstacles = Obstacles(self._broker, self._plan, deployed, self.entries, running=bool(present))
            beside = deployed.is_rolling_out_over(self.id, present)
            if problems := list(obstacles.to_running_together() if beside else obstacles):
                raise DefinitionError(*problems)
            if beside:
                log.info("a later layout is deployed, and this worker runs beside it")
                return
        self._deploying = True
        self._stood_down = {}

    def record_classes(self, nodes: Collection[str]) -> None:
        """Once admitted, and before these nodes write state that other code may be unable to read."""
        self._runs = nodes
        if entries := self._classes.entries(self.entries, nodes):
            rows = [control.control_row(key, entry) for key, entry in entries.items()]
            with closing(self._broker.producer(None)) as producer:
                producer.write(self._plan.layout.control_topic, rows, control.STEERING)
                producer.commit()
            self.catch_up()
        self._classes.teach(self.entries)

    def classes_due(self) -> dict[str, Entry]:
        """An older worker that started at the same moment may have written over this one's entries."""
        return self._classes.overwritten(self.entries.copy(), self._runs)  # Another thread refreshes them.

    def due(self) -> dict[str, Entry | None]:
        """The entries to write now, so that this worker's layout becomes the deployed one."""
        deployed, layout = self._deployed, self._plan.layout
        if deployed and deployed.id == self.id:
            self.published()
            self._warn_of_stranded(deployed)
            return {}
        if deployed and not self._deploying and not self._others_have_gone(deployed):
            return {}
        successor = deployed.followed_by(layout) if deployed else Deployment.first(layout)
        # A node that is deployed again has new data, which nobody has given up.
        consents = [key for node in layout.nodes if (key := dropped_key(node.stored_name)) in self.entries]
        # These go first, so that whoever reads the layout has read them.
        spellings: dict[str, Entry | None] = {
            spelling_key(node.stored_name): {"spelling": "canonical"}
            for node in layout.nodes
            if node.name in self.canonical_keys
        }
        return {**spellings, control.LAYOUT: successor.to_json(), **dict.fromkeys(consents)}

    def published(self) -> None:
        self._deploying = False
        self._others_seen_at = self._clock.monotonic()

    def why_stood_down(self, node: str) -> str | None:
        """Why the node must leave its work to the workers of the deployed layout."""
        if lack := self._outdated.get(node):
            return f"left to the new workers, as its state now has {lack}"
        return self._stood_down.get(node)

    def why_suspended(self, node: str) -> str | None:
        return self.why_stood_down(node) or super().why_suspended(node)

    def apply(self, key: str, entry: Entry | None) -> None:
        if self._has_adopted and entry and key.startswith(control.GENERATION_PREFIX):
            name = key.removeprefix(control.GENERATION_PREFIX)
            raise StreamprocError(
                f'the state of node "{name}" has moved to new topics; start this worker again'
            )
        super().apply(key, entry)
        if key == control.LAYOUT:
            self._deployed = Deployment.of(self.entries)
            self._stood_down = {} if self._deploying else self._feeding_the_retired()
        elif key.startswith(CLASSES):
            self._outdated = self._classes.outdated(self.entries)

    def _admit_classes(self) -> None:
        """Even beside later workers: code that cannot read the state could only stall the node."""
        if self._classes.agree(self.entries):
            return
        running = present_layouts(read_reports(self._broker, self._plan.layout.name), self._clock.now())
        if problems := list(self._classes.obstacles(self._broker, self.entries, running=bool(running))):
            raise DefinitionError(*problems)

    def _feeding_the_retired(self) -> dict[str, str]:
        """No new worker will read a removed node's topic, so old ones may empty it, but not add to it."""
        layout, reasons = self._plan.layout, {}
        retired = {node.stored_name for node in self._deployed.retired} if self._deployed else set()
        for node in layout.nodes:
            if node.stored_name not in retired:
                continue
            heads = (layout.node(name).chained_to or name for name, _ in node.upstream)
            feeders = [layout.node(name).stored_name for name in heads]
            for name in [each for each in feeders if each not in retired] if feeders else [node.stored_name]:
                reasons[name] = f'left to the new workers, as the deployed layout has no node "{node.name}"'
        return reasons

    def _others_have_gone(self, deployed: Deployment) -> bool:
        now = self._clock.monotonic()
        if now - self._looked_at < _LOOK_SECONDS:
            return False
        self._looked_at = now
        if deployed.id in present_layouts(
            read_reports(self._broker, self._plan.layout.name), self._clock.now()
        ):
            self._others_seen_at = now
        return now - self._others_seen_at > PRESENCE_SECONDS

    def _warn_of_stranded(self, deployed: Deployment) -> None:
        """The last old worker may have stopped before it had emptied a removed node's topic."""
        if not deployed.retired or self._clock.monotonic() < self._warn_at:
            return
        self._warn_at = self._clock.monotonic() + _WARN_SECONDS
        for node in deployed.retired:
            with suppress(BrokerError):
                given_up = dropped_key(node.stored_name) in self.entries
                if not given_up and (count := unread(self._broker, node, [node.in_topic])):
                    log.warning('removed node "%s" has %s; see `streamproc plan`', node.name, in_words(count))
