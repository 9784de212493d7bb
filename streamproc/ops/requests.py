"""A node's items by status, worked out from what is kept anyway. Nothing is written for each item."""

from collections import Counter

from streamproc.model.records import Outcome
from streamproc.ops.letters import CANCELLED, WAITING, Selection
from streamproc.ops.monitor import Monitor
from streamproc.ops.status import NodeStatus


def count_requests(status: NodeStatus, monitor: Monitor) -> dict[str, int]:
    letters: Counter[str] = Counter()
    for (state, _, _), count in monitor.index.tallies(Selection(node=status.node.name, status="all")).items():
        letters[state] += count
    counts, running, waiting = status.counts, status.total("running"), status.total("waiting_retry")
    # Letters that went to a sink of the user's are beyond a manual retry.
    handed_over = 0 if status.node.dead_letter_topic else counts[Outcome.DEAD_LETTERED]
    # Every node has the same fields, as they make one table.
    has_hold = any(node.holds for node in monitor.target.layout.nodes)
    return {
        "queued": max(status.backlog.items - running - waiting, 0),
        "running": running,
        "waiting_retry": waiting,
        "waiting_manual_retry": letters[WAITING],
        **({"parked": status.hold.figures.parked} if has_hold else {}),
        "error": counts[Outcome.SKIPPED] + counts[Outcome.ERROR_ROW] + handed_over,
        "cancelled": letters[CANCELLED],
        "finished": counts[Outcome.PROCESSED] + counts[Outcome.FILTERED] + counts[Outcome.LATE],
    }
