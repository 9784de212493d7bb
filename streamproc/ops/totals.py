"""A whole topology's items by status. An input that passes several nodes has finished once, not in each."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from streamproc.topology.graph import ERRORS
from streamproc.topology.layout import WINDOWED, Layout

Requests = Mapping[str, Mapping[str, int]]  # By node, then by status.


def entrances(layout: Layout) -> list[list[str]]:
    """The nodes that no other feeds. Those that read the same items stand together."""
    found: defaultdict[object, list[str]] = defaultdict(list)
    for node in layout.nodes:
        if not node.upstream and not any(map(layout.writers_of, node.user_topics)):
            found[frozenset(node.user_topics) or node.name].append(node.name)
    return list(found.values())


def count_topology(layout: Layout, requests: Requests) -> Counter[str]:
    own = {node.name: Counter(requests.get(node.name, {})) for node in layout.nodes}
    totals: Counter[str] = Counter()
    for counts in own.values():
        totals.update(counts)
    for head, stages in layout.chains().items():  # What is at work in a stage is unsettled in its head too.
        at_work = sum(own[name].pop(status, 0) for name in stages for status in ("running", "waiting_retry"))
        totals["queued"] -= min(at_work, own[head]["queued"])
    beyond = _unfinished_beyond(layout, own)
    totals["finished"] = 0
    for names in entrances(layout):
        entered = max(own[name].total() for name in names)
        unfinished = max(own[name].total() - own[name]["finished"] + beyond[name] for name in names)
        totals["finished"] += max(round(entered - unfinished), 0)
    return totals


def _unfinished_beyond(layout: Layout, own: Mapping[str, Counter[str]]) -> dict[str, float]:
    """For each node, how many of the items that it has finished are on their way, or have failed, further on.

    The readers of one port get the same items, so the slowest counts. Different ports add up.
    """
    ports: defaultdict[str, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
    beyond: dict[str, float] = {}
    for node in reversed(layout.nodes):
        # An error row has been counted as an error, and a window's result is none of its inputs.
        onward = (count for port, count in ports[node.name].items() if port != ERRORS)
        beyond[node.name] = 0 if node.kind in WINDOWED else sum(onward)
        feeders = [(name, port) for name, port in node.upstream] + [
            (writer.name, port)
            for writer in layout.nodes
            for port, topic in writer.outputs
            if topic in node.user_topics
        ]
        unfinished = own[node.name].total() - own[node.name]["finished"] + beyond[node.name]
        for name, port in feeders:
            ports[name][port] = max(ports[name][port], unfinished / len(feeders))
    return beyond
