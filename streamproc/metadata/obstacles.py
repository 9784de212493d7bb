"""Why the code's graph cannot replace the deployed one yet. Each reason names the way out."""

from collections.abc import Iterator, Mapping

from streamproc.broker.interface import Broker
from streamproc.metadata import control
from streamproc.metadata.control import Entry
from streamproc.metadata.deployment import Deployment, dropped_key
from streamproc.metadata.held_keys import refusal_to_end_hold
from streamproc.metadata.holdings import hold_figures, in_words, remembers, unread, what_it_remembers
from streamproc.topology.layout import WINDOWED, NodeLayout, can_use_state
from streamproc.topology.node_plan import NodePlan
from streamproc.topology.plan import Plan


class Obstacles:
    """`running` says that workers of another layout are there, and would run beside the new ones."""

    def __init__(
        self,
        broker: Broker,
        plan: Plan,
        deployed: Deployment,
        steering: Mapping[str, Entry],
        *,
        running: bool,
    ) -> None:
        self._broker = broker
        self._plan = plan
        self._deployed = deployed
        self._steering = steering
        self._running = running
        self._before = deployed.known_nodes
        self._after = {node.stored_name: node for node in plan.layout.nodes}

    def __iter__(self) -> Iterator[str]:
        yield from self.to_running_together()
        for name, old in self._before.items():
            if name not in self._after and dropped_key(name) not in self._steering:
                yield from self._of_removal(old)
        for node in self._plan.nodes.values():
            yield from self._of_second_rename(node.layout)
            yield from self._of_new_reader(node)

    def to_running_together(self) -> Iterator[str]:
        for name, old in self._before.items():
            if new := self._after.get(name):
                yield from self._of_change(old, new)

    def _of_removal(self, old: NodeLayout) -> Iterator[str]:
        retired = old in self._deployed.retired
        # A user's topic goes on filling after its reader has been removed, and that is no loss.
        read = [] if retired else [topic for topic in old.user_topics if self._has_read(old, topic)]
        count = unread(self._broker, old, [*read, old.in_topic])
        holdings = [in_words(count)] if count else []
        # A source's position matters only if a new source would read the same input again.
        replaced = not retired and any(
            node.kind == "source" and name not in self._before for name, node in self._after.items()
        )
        if (old.stateful or replaced) and remembers(self._broker, old):
            holdings.append(what_it_remembers(self._broker, old))
        if not holdings:
            return
        ways = [f'if it has a new name, give that node renamed_from="{old.stored_name}"']
        if count and not old.stateful:
            ways.append(self._way_to_drain(old))
        ways.append(f"or give that up with {self._drop(old)}")
        yield f'node "{old.name}" is not in this code, but has {" and ".join(holdings)}; {"; ".join(ways)}'

    def _of_change(self, old: NodeLayout, new: NodeLayout) -> Iterator[str]:
        if old.holds and not new.holds and any(figures := hold_figures(self._broker, old)):
            yield f'node "{new.name}" {refusal_to_end_hold(figures)}; or give them up with {self._drop(old)}'
            return
        if old.has_changelog and not can_use_state(_state_shape(new), _state_shape(old)):
            if remembers(self._broker, old):
                yield (
                    f'node "{new.name}" has the state of {_state_shape(old)}, which {_state_shape(new)} '
                    "cannot use; to start with no state, give the new one another name, or stop the workers "
                    f"and {self._drop(old)}"
                )
                return
        elif _ways_of(old) == _ways_of(new):
            return
        if old.codec != new.codec:
            change = f'node "{new.name}" changes its codec from {old.codec} to {new.codec}'
        elif old.holds != new.holds:
            change = f'node "{new.name}" {"takes on" if new.holds else "gives up"} on_item_failure="hold"'
        else:
            change = f'node "{new.name}" changes from {_state_shape(old)} to {_state_shape(new)}'
        if count := unread(self._broker, old, [old.in_topic]):
            yield f"{change}, but has {in_words(count)}; {self._way_to_drain(old)}; or {self._drop(old)}"
        elif self._running and old not in self._deployed.retired:
            yield f"{change}, so old and new workers cannot run together; stop the old, or use a new name"

    def _of_second_rename(self, new: NodeLayout) -> Iterator[str]:
        for old in self._deployed.layout.nodes:
            claimed = old.name in (new.name, new.stored_name) and old.stored_name not in self._after
            renamed = old.name != old.stored_name and self._has_read(old, old.in_topic)
            if claimed and renamed and new.stored_name not in self._before:
                yield (
                    f'node "{new.name}" first ran as "{old.stored_name}", and its data still has that name; '
                    f'write renamed_from="{old.stored_name}"'
                )

    def _of_new_reader(self, node: NodePlan) -> Iterator[str]:
        """A topic that changes hands would be read a second time, or with a gap."""
        for topic in node.layout.user_topics:
            declared = node.inlets[topic].user_topic
            if self._has_read(node.layout, topic) or (declared and declared.start != "earliest"):
                continue
            for old in self._deployed.layout.nodes:
                kept = self._after.get(old.stored_name)
                if (
                    topic in old.user_topics
                    and not (kept and topic in kept.user_topics)
                    and (kept or dropped_key(old.stored_name) not in self._steering)
                    and self._has_read(old, topic)
                ):
                    other = f', and "{kept.name}" a new name' if kept else ""
                    yield (
                        f'node "{node.name}" would read topic "{topic}" from its start, which node '
                        f'"{old.name}" has done already; to go on from there, give it '
                        f'renamed_from="{old.stored_name}"{other}; or give the topic a start= time; '
                        f"or, to read it all again, {self._drop(old)}"
                    )

    def _has_read(self, node: NodeLayout, topic: str) -> bool:
        prefix = control.ran_key(node.stored_name, topic)
        return any(key.startswith(prefix) for key in self._steering)

    def _way_to_drain(self, old: NodeLayout) -> str:
        if old in self._deployed.retired or not old.upstream:
            return "let a worker with the old code finish them"
        feeders = " and ".join(dict.fromkeys(f'"{name}"' for name, _ in old.upstream))
        return f"let the old workers finish them, with {feeders} paused (`streamproc pause --node`)"

    def _drop(self, old: NodeLayout) -> str:
        return f"`streamproc node drop --topology {self._plan.layout.name} --node {old.name}`"


def _ways_of(node: NodeLayout) -> tuple[object, ...]:
    """What workers that share a node's `.in` topic have to agree on."""
    return node.stateful, node.codec, node.shape_of_steps, node.holds


def _state_shape(node: NodeLayout) -> str:
    """Equal for nodes that can use each other's state."""
    if node.kind in WINDOWED and (window := node.details.get("window")):
        return f"{'an' if node.kind == 'aggregate' else 'a'} {node.kind} by {window}"
    if node.stateful:
        return node.shape
    return "a source" if node.kind == "source" else "a node without state"
