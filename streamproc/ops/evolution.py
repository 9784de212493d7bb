"""Comparing the code's graph with the deployed one, and giving up a node's data."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from streamproc.broker.interface import Broker
from streamproc.metadata import control
from streamproc.metadata.control import control_row
from streamproc.metadata.deployment import Deployment, dropped_key, fingerprint, present_layouts
from streamproc.metadata.generations import as_deployed
from streamproc.metadata.holdings import in_words, remembers, unread, what_it_remembers
from streamproc.metadata.obstacles import Obstacles
from streamproc.metadata.provision import needed_topics, topic_problems
from streamproc.metadata.state_classes import StateClasses, classes_key
from streamproc.model.errors import DefinitionError
from streamproc.ops.actions import Action, record
from streamproc.ops.target import Target, control_entries
from streamproc.topology.layout import HOLD, Layout, NodeLayout
from streamproc.topology.plan import Plan


@dataclass(frozen=True)
class Change:
    node: str
    change: Literal["added", "removed", "renamed", "changed", "unchanged", "retired"]
    details: Sequence[str] = ()


@dataclass(frozen=True)
class Comparison:
    deployed: bool
    changes: Sequence[Change]
    obstacles: Sequence[str]  # Why a worker with this code would refuse to start.


def compare(broker: Broker, plan: Plan) -> Comparison:
    steering = control_entries(broker, plan.layout.name)
    plan = as_deployed(plan, steering)
    layout = plan.layout
    obstacles = list(topic_problems(broker, layout, *needed_topics(broker, layout)))
    classes, running = StateClasses(plan), bool(steering) and _running(broker, layout.name)
    obstacles += classes.obstacles(broker, steering, running=running)
    if (deployed := Deployment.of(steering)) is None:
        return Comparison(False, [Change(node.name, "added") for node in layout.nodes], obstacles)
    if deployed.id != fingerprint(layout):
        obstacles += Obstacles(broker, plan, deployed, steering, running=running)
    return Comparison(True, list(_changes(broker, deployed, layout, classes.changes(steering))), obstacles)


def find_node(target: Target, name: str) -> NodeLayout:
    """A node that is deployed or was, whatever the code at hand has."""
    deployed = Deployment.of(control_entries(target.broker, target.layout.name))
    nodes = [*deployed.layout.nodes, *deployed.retired] if deployed else []
    for node in nodes:
        if node.name == name:
            return node
    known = ", ".join(node.name for node in nodes) or "none"
    raise DefinitionError(f'topology "{target.layout.name}" has no deployed node "{name}"; it has {known}')


def holdings(broker: Broker, node: NodeLayout) -> list[str]:
    """What dropping the node would destroy, in words."""
    count = unread(broker, node, [node.in_topic])
    found = [in_words(count)] if count else []
    if remembers(broker, node):
        found.append(what_it_remembers(broker, node))
    return found


def drop(target: Target, node: NodeLayout, by: str) -> str:
    """Deleting a topic would break the workers that use it, so while there are any, this only consents."""
    broker, name = target.broker, target.layout.name
    steering = control_entries(broker, name)
    deployed = Deployment.of(steering)
    assert deployed
    action = Action(by, "drop", f'node "{node.name}"')
    present = present_layouts(control_entries(broker, name, control.WORKERS), time.time())
    retired = node in deployed.retired
    if present - ({deployed.id} if retired else set()):
        record(target, action, [control_row(dropped_key(node.stored_name), {"time": action.time, "by": by})])
        return (
            f"{action.what} may now be removed with all that it holds; workers still use its topics, "
            "so run this again to delete them once those have stopped"
        )
    topics = [node.in_topic, node.changelog_topic] if node.has_changelog else [node.in_topic]
    broker.delete(node.group, topics)
    keys = [dropped_key(node.stored_name), control.pause_key(node.stored_name)]
    keys += [control.late_key(node.stored_name), classes_key(node.stored_name)]
    keys.append(control.generation_key(node.stored_name))
    keys += [key for key in steering if key.startswith(f"ran/{node.stored_name}/")]
    rows = [control_row(key, None) for key in keys if key in steering]
    if retired:
        rest = [each for each in deployed.retired if each != node]
        rows.append(control_row(control.LAYOUT, replace(deployed, retired=rest).to_json()))
    record(target, action, rows)
    letters = f"; its dead letters stay in {node.dead_letter_topic}" if node.dead_letter_topic else ""
    return f"dropped {action.what}: deleted its checkpoint and {' and '.join(topics)}{letters}"


def _running(broker: Broker, topology: str) -> bool:
    return bool(present_layouts(control_entries(broker, topology, control.WORKERS), time.time()))


def _changes(
    broker: Broker, deployed: Deployment, layout: Layout, of_state: Mapping[str, list[str]]
) -> Iterator[Change]:
    before = {node.stored_name: node for node in deployed.layout.nodes}
    for node in layout.nodes:
        if (old := before.get(node.stored_name)) is None:
            yield Change(node.name, "added")
            continue
        was, now = _facts(deployed.layout, old), _facts(layout, node)
        details = [
            f"{what}: {was.get(what) or 'none'} -> {now.get(what) or 'none'}"
            for what in was | now
            if was.get(what) != now.get(what)
        ]
        details += of_state.get(node.name, ())
        if old.name != node.name:
            yield Change(node.name, "renamed", [f'was "{old.name}"', *details])
        else:
            yield Change(node.name, "changed" if details else "unchanged", details)
    kept = {node.stored_name for node in layout.nodes}
    for name, old in deployed.known_nodes.items():
        if name not in kept:
            yield Change(old.name, "removed" if name in before else "retired", holdings(broker, old))


def _facts(layout: Layout, node: NodeLayout) -> dict[str, Any]:
    feeders = [
        layout.node(name).stored_name + ("" if port == "main" else f" ({port})")
        for name, port in node.upstream
    ]
    return {
        "kind": node.kind,
        "reads": ", ".join([*node.user_topics, *feeders]),
        "writes": ", ".join(topic for _, topic in node.outputs),
        "steps": ", ".join(node.steps),
        "state": "yes" if node.has_own_state else None,
        "codec": node.codec,
        "partitions": node.partitions,
        "breaker": node.breaker,
        "dead letters": node.dead_letter_topic,
        "guarantee": layout.guarantee,
        **node.details,
        HOLD: "yes" if node.holds else None,
    }
