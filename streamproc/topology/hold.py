"""Which nodes can hold a key, and what `on_item_failure="hold"` cannot go with."""

from collections.abc import Iterator

from streamproc.topology.graph import DeadLetters, Graph, Node

_OPTION = 'on_item_failure="hold"'


def can_hold(node: Node) -> bool:
    """The others re-key their items or mix several inputs. Where they inherit hold, it means dead letters."""
    return (node.is_transform or node.kind in ("sink", "parquet", "route", "merge")) and len(node.inputs) == 1


def hold_problems(graph: Graph, node: Node, dead_letters: DeadLetters) -> Iterator[str]:
    """Of a node that says or inherits hold."""
    if not can_hold(node):
        if node.keywords.get("on_item_failure") == "hold" and node.kind != "rekey":
            yield (
                f"{_OPTION} is for nodes with one input that run steps or write a sink, not for this "
                f'{node.kind}; use "dead_letter"'
            )
        return
    if graph.guarantee == "at_least_once":
        yield f'{_OPTION} parks items in state, which needs guarantee="exactly_once"'
    if callable(dead_letters):
        yield f"{_OPTION} needs dead letters in a topic, to be retried or cancelled; remove their function"
    if node.is_transform and node.keywords.get("order", graph.keywords.get("order")) == "none":
        yield f'{_OPTION} keeps each key in order, and order="none" does not; remove one'
