"""Pausing and resuming a topology or one of its nodes. Each function returns what it did, as a sentence."""

from collections.abc import Mapping

from streamproc.metadata import control
from streamproc.metadata.control import Entry, control_row, pause_key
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
    entries = control_entries(target.broker, target.layout.name)
    halt = entries.get(control.HALT)
    if node is None:
        keys = holds(entries)
    elif halt or pause_key() in entries:
        state = "halted" if halt else "paused"
        raise DefinitionError(f"the whole topology is {state}; resume it without naming a node")
    else:
        keys = [key for key in entries if key == _key(target, node)]
    if not keys:
        return f"{_subject(target, node)} was neither paused nor halted"
    return f"resumed {_subject(target, node)}, and lifted {_lift(target, node, keys, entries, by)}"


def lift(target: Target, key: str, by: str) -> str:
    """End the halt alone, or the whole topology's pause alone. Whatever else holds a node stays."""
    entries = control_entries(target.broker, target.layout.name)
    if key not in entries:
        return f"{_subject(target, None)} was not {'halted' if key == control.HALT else 'paused'}"
    said = f"lifted {_lift(target, None, [key], entries, by)}"
    left = [_in_words(target, each, entries[each]) for each in holds(entries) if each != key]
    return f"{said}; still in force: {'; '.join(left)}" if left else said


def holds(entries: Mapping[str, Entry]) -> list[str]:
    """The keys of the halt and of every pause."""
    return sorted(
        key for key in entries if key in (control.HALT, pause_key()) or key.startswith(pause_key(""))
    )


def _key(target: Target, node: str | None) -> str:
    return pause_key(node and target.layout.node(node).stored_name)


def _lift(target: Target, node: str | None, keys: list[str], entries: Mapping[str, Entry], by: str) -> str:
    lifted = "; ".join(_in_words(target, key, entries[key]) for key in keys)
    action, halt = Action(by, "resume", _subject(target, node)), control.HALT in keys
    # The fresh counts come first, so that no worker goes on with the ones that broke the limit.
    rows = [control_row(control.RESUMED, {"time": action.time, "by": by})] if halt else []
    record(target, action, rows + [control_row(key, None) for key in keys])
    return f"{lifted}, with fresh error counts" if halt else lifted


def _in_words(target: Target, key: str, entry: Entry) -> str:
    if key == control.HALT:
        return f"the halt ({entry['reason']})"
    if key == pause_key():
        return f"the topology's pause by {entry['by']}"
    names = (node.name for node in target.layout.nodes if pause_key(node.stored_name) == key)
    name = next(names, key.removeprefix(pause_key("")))  # A deploy may have removed it.
    return f'the pause of node "{name}" by {entry["by"]}'


def _subject(target: Target, node: str | None) -> str:
    return f'topology "{target.layout.name}"' if node is None else f'node "{target.layout.node(node).name}"'
