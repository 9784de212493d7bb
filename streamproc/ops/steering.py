"""Pausing and resuming a topology or one of its nodes. Each function returns what it did, as a sentence."""

from streamproc.metadata import control
from streamproc.metadata.control import control_row, pause_key
from streamproc.metadata.provision import needed_topics
from streamproc.model.errors import DefinitionError
from streamproc.ops.actions import Action, record
from streamproc.ops.target import Target, control_entries


def pause(target: Target, node: str | None, by: str) -> str:
    """It also works before the first run, so that a topology can start paused."""
    action = Action(by, "pause", _subject(target, node))
    if not target.exists(target.layout.control_topic):
        specs, _ = needed_topics(target.broker, target.layout)
        target.broker.create_topics([spec for spec in specs if spec.name == target.layout.control_topic])
    record(target, action, [control_row(_key(target, node), {"time": action.time, "by": by})])
    return f"paused {action.what}"


def resume(target: Target, node: str | None, by: str) -> str:
    """Without a node, this ends every pause, and a halt."""
    action = Action(by, "resume", _subject(target, node))
    entries = control_entries(target.broker, target.layout.name)
    halt = entries.get(control.HALT)
    if node is None:
        keys = [key for key in entries if key in (control.HALT, pause_key()) or key.startswith(pause_key(""))]
    elif halt or pause_key() in entries:
        state = "halted" if halt else "paused"
        raise DefinitionError(f"the whole topology is {state}; resume it without naming a node")
    else:
        keys = [key for key in entries if key == _key(target, node)]
    if not keys:
        return f"{action.what} was neither paused nor halted"
    # The fresh counts come first, so that no worker goes on with the ones that broke the limit.
    rows = [control_row(control.RESUMED, {"time": action.time, "by": by})] if halt else []
    record(target, action, rows + [control_row(key, None) for key in keys])
    if halt:
        return f"resumed {action.what}, with fresh error counts; it had halted: {halt['reason']}"
    return f"resumed {action.what}"


def _key(target: Target, node: str | None) -> str:
    return pause_key(node and target.layout.node(node).stored_name)


def _subject(target: Target, node: str | None) -> str:
    return f'topology "{target.layout.name}"' if node is None else f'node "{target.layout.node(node).name}"'
