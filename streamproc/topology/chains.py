"""Which nodes run inside the task of the node that feeds them, and why the others do not."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Final

from streamproc.model.errors import DefinitionError
from streamproc.resilience.policy import Policy
from streamproc.topology.graph import ERRORS, Graph, Port
from streamproc.topology.layout import CHAINED_TO, KEEPS_HOP, WINDOWED
from streamproc.topology.node_plan import NodePlan
from streamproc.topology.options import Order

COUNTS_ROOM: Final = 720  # Characters of the head's checkpoint, for the counts of all its stages.
_COUNT_CHARACTERS: Final = 14  # Five years of 60,000 records a second in one partition, and a comma.
_PUNCTUATION: Final = 9


def chained(graph: Graph, nodes: Mapping[str, NodePlan]) -> dict[str, NodePlan]:
    """The plans, in graph order, with their chains. Raises `DefinitionError` for one that cannot be had."""
    default = graph.keywords.get("chain", False)
    plans = dict(nodes)
    if not default and not any(plan.node.keywords.get("chain") for plan in nodes.values()):
        return plans
    problems = []
    for name, plan in nodes.items():
        asked = plan.node.keywords.get("chain")
        reason = next(_reasons_for_a_hop(plans, plan), None)
        if reason and asked and plan.node.kind != "rekey":  # Its keywords are another node's.
            problems.append(f'node "{name}": chain=True cannot be had, as {reason}; remove it')
        elif not reason and not (default if asked is None else asked):
            reason = "it does not say chain=True" if asked is None else "it says chain=False"
        if reason:
            plans[name] = _with_detail(plan, KEEPS_HOP, reason)
            continue
        feeder = plans[plan.layout.upstream[0][0]]
        plans[name] = _with_detail(plan, CHAINED_TO, _head_of(plans, feeder).name)
        plans[feeder.name] = replace(feeder, stages=(*feeder.stages, name))
    if problems:
        raise DefinitionError(*problems)
    for name in reversed(list(nodes)):
        if plans[name].stages:
            plans[name] = replace(plans[name], order=_order_with_stages(plans, plans[name]))
    return plans


def stages_behind(nodes: Mapping[str, NodePlan], node: NodePlan) -> list[NodePlan]:
    """All that run in the node's task, each after the one that feeds it."""
    return [each for name in node.stages for each in (nodes[name], *stages_behind(nodes, nodes[name]))]


def shares_thread(node: NodePlan) -> bool:
    """A chain's plain nodes that make one call at a time all run on one thread, in each worker."""
    in_chain = bool(node.stages or node.layout.chained_to)
    plain = not any(step.is_async for step in node.node.all_steps)
    return in_chain and plain and node.concurrency == 1 and node.resilience.timeout is None


def _order_with_stages(plans: Mapping[str, NodePlan], plan: NodePlan) -> Order:
    """An item that waits in a stage holds only its key, unless a node behind counts on partition order."""
    if plan.node.kind in WINDOWED:  # Its watermark and its windows move together, whatever their keys.
        return "partition"
    if not plan.node.is_transform:
        return "partition" if _needs_partition_order(plans, plan) else "key"
    needed = any(_needs_partition_order(plans, plans[name]) for name in plan.stages)
    return "partition" if needed and plan.concurrency == 1 else plan.order


def _needs_partition_order(plans: Mapping[str, NodePlan], plan: NodePlan) -> bool:
    """A route or the like has that order by nature, and needs it only to pass it on."""
    if plan.node.is_transform:
        return plan.order == "partition"
    readers = (edge.reader for edges in plan.edges.values() for edge in edges if edge.reader)
    return any(_needs_partition_order(plans, plans[name]) for name in readers)


def _reasons_for_a_hop(plans: Mapping[str, NodePlan], plan: NodePlan) -> Iterator[str]:
    node, options = plan.node, plan.resilience
    if node.kind in ("source", "sink"):
        yield f"it is a {node.kind}"
    if node.stateful:
        yield "it has state"
    if plan.layout.holds:
        yield "it holds keys, which gives it state"
    if len(node.inputs) > 1:
        yield "it has several inputs"
    if not isinstance(origin := node.inputs[0].origin, Port):
        yield f'it reads topic "{origin.name}"'
        return
    feeder = plans[origin.node]
    if feeder.node.kind == "source":
        yield f'"{feeder.name}" is a source'
    if origin.name != ERRORS and any(step.returns_record for step in feeder.node.all_steps):
        yield f'a step of "{feeder.name}" returns a Record, and so may change keys'
    if origin.name == ERRORS and feeder.resilience.error_limits:
        yield f'the error limits of "{feeder.name}" have to count each error row at once'
    if any(step.kind != "item" for step in node.steps):
        yield "it has a batch step"
    if options.breaker or options.rate_limit:
        yield f"it has a {'breaker' if options.breaker else 'rate limit'}"
    if options.error_limits:
        yield "it has error limits"
    head = _head_of(plans, feeder)
    yield from _differences(plan, head)
    # The head would have to take that order too, and its breaker needs other keys' calls as evidence.
    if head.resilience.breaker and head.order != "partition" and _needs_partition_order(plans, plan):
        yield f'it needs order="partition", and "{head.name}" has a breaker and another order'
    if sum(map(_room_for_counts, [*stages_behind(plans, head), plan])) > COUNTS_ROOM:
        yield f'the checkpoint of "{head.name}" has no room for the counts of one more node'


def _differences(plan: NodePlan, head: NodePlan) -> Iterator[str]:
    plain = not any(step.is_async for step in plan.node.steps)
    differs = {
        "partitions": plan.layout.partitions not in (None, head.layout.partitions),
        "timeout": plan.node.is_transform and plan.resilience.timeout != head.resilience.timeout,
        "concurrency": plan.concurrency != head.concurrency and not (plain and plan.concurrency == 1),
    }
    return (f'its {option}= is not that of "{head.name}"' for option, other in differs.items() if other)


def _room_for_counts(plan: NodePlan) -> int:
    """Processed, filtered, and the ways in which its failures can end."""
    own_policy = type(plan.policy) is not Policy
    failures = 3 if own_policy else {"fail": 0, "error_hop": 2}.get(plan.resilience.on_item_failure, 1)
    return len(plan.layout.stored_name) + _PUNCTUATION + (2 + failures) * _COUNT_CHARACTERS


def _head_of(plans: Mapping[str, NodePlan], plan: NodePlan) -> NodePlan:
    return plans[plan.layout.chained_to or plan.name]


def _with_detail(plan: NodePlan, name: str, value: str) -> NodePlan:
    return replace(plan, layout=replace(plan.layout, details={**plan.layout.details, name: value}))
