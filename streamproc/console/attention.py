"""How each node stands in a word, and what in a topology needs an operator, worst first."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Final, NamedTuple

from streamproc.metadata import control
from streamproc.ops.breakers import BreakerStatus, outsiders
from streamproc.ops.status import NodeStatus, Status
from streamproc.ops.text import plural

# Worst first.
_TONES: Final = {
    "failed": "bad",
    "halted": "bad",
    "not shared": "bad",
    "blocked": "warn",
    "slow call": "warn",
    "paused": "warn",
    "held keys": "bad",
    "stalled": "warn",
    "restarted": "warn",
    "no worker": "warn",
    "dead letters": "bad",
    "starting": "info",
    "rate limited": "info",
    "running": "good",
    "stopped": "quiet",
    "unknown": "quiet",
}


class Concern(NamedTuple):
    word: str
    tone: str
    reason: str
    nodes: Sequence[str]


def state_of(node: NodeStatus | None) -> tuple[str, str]:
    """A word, and its tone."""
    word = _word_for(node) if node else "unknown"
    return word, _TONES[word]


def concerns(status: Status, breakers: Sequence[BreakerStatus], letters: Mapping[str, int]) -> list[Concern]:
    """Nodes with the same trouble share one. What holds the whole topology has a banner instead."""
    nodes: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for each in status.nodes:
        for trouble in _troubles(each, status):
            nodes[trouble].append(each.node.name)
        if count := letters.get(each.node.name):
            nodes["dead letters", f"{plural(count, 'letter')} to retry or cancel"].append(each.node.name)
    for breaker in breakers:
        for outsider in outsiders(breaker.name, status, breaker.held_for) if breaker.forced else ():
            nodes["not shared", outsider] = [
                n.node.name for n in status.nodes if n.node.breaker == breaker.name
            ]
    found = (Concern(word, _TONES[word], reason, names) for (word, reason), names in nodes.items())
    return sorted(found, key=lambda each: list(_TONES).index(each.word))


def _word_for(node: NodeStatus) -> str:
    if node.failure and not node.failure.running_again:
        return "failed"
    if node.suspended:
        return next((word for word in ("halted", "paused") if node.suspended.startswith(word)), "blocked")
    if node.blocked and node.blocked != "starting":
        return "blocked"
    if node.slow_call:
        return "slow call"
    if node.blocked:
        return "starting"
    if not node.reports:
        return "no worker" if node.backlog.items else "stopped"
    if node.stalls:
        return "stalled"
    return "rate limited" if node.waits_for_limits else "running"


def _troubles(node: NodeStatus, status: Status) -> Iterator[tuple[str, str]]:
    if node.failure:
        yield "restarted" if node.failure.running_again else "failed", str(node.failure)
    if pause := status.steering.get(control.pause_key(node.node.stored_name)):
        yield "paused", f"paused by {pause['by']}"
    if node.slow_call:
        yield "slow call", node.slow_call
    if node.hold.figures.held_keys:
        yield "held keys", str(node.hold.figures)
    match _word_for(node):
        case "blocked":
            yield "blocked", str(node.blocked)
        case "no worker":
            yield "no worker", "input is waiting, and no worker is running"
        case "stalled":
            yield "stalled", "; ".join(node.stalls)
