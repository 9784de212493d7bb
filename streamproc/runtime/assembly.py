"""Gives a node the operator, the hooks and the executor that its kind and options call for.

Features are imported only where they are used, which keeps a worker's start quick.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.seams import CommitHook, Observer, Operator
from streamproc.runtime.event_time import routes
from streamproc.runtime.executors.executor import ChainExecutor, Executor, ThreadExecutor
from streamproc.runtime.operators.calls import Offload
from streamproc.runtime.operators.following import Following, StageOperator
from streamproc.runtime.operators.pipeline import Pipeline
from streamproc.runtime.operators.pricing import Priced
from streamproc.telemetry import otlp
from streamproc.topology.chains import shares_thread
from streamproc.topology.layout import PARTITIONED, WINDOWED
from streamproc.topology.state_specs import AggregateSpec, LookupSpec, StateSpec, TableJoinSpec
from streamproc.windows.intervals import IntervalJoin

if TYPE_CHECKING:
    from streamproc.runtime.event_time.source_time import SourceTime
    from streamproc.runtime.observe.observer import SampledItems
    from streamproc.runtime.state.hold.manager import HoldManager


class Assembly(NamedTuple):
    operator: Operator
    hooks: Sequence[CommitHook]  # In the order in which they are called.
    observer: Observer | None
    executor: Executor
    offload: Offload
    unobserved: Operator  # The operator itself, with nothing around it.
    following: Following | None
    holds: "HoldManager | None"


def assemble(node: NodeContext, task: TaskState, stages: Mapping[str, StageOperator]) -> Assembly:
    """`stages` has those that are chained behind it, by their `.in` topics."""
    plan = node.services.plan
    has_windows = any(each.keeps_time for each in plan.layout.nodes)
    timed = has_windows and not node.layout.keeps_time and routes.leads_to_window(plan, node.plan)
    readers = routes.readers_of(plan, node.plan)
    task.outbox.gathered |= {each.layout.in_topic for each in readers if each.node.kind == "aggregate"}
    observer = _observer(node, task)
    hooks: list[CommitHook] = [*observer.hooks] if observer else []
    if node.kind == "source":
        source_time = _source_time(node, task) if timed else None
        operator = inner = _source(node, task, observer, source_time)
        hooks += [*inner.hooks, *filter(None, [source_time])]
    else:
        inner = _operator(node, task, observer)
        operator = _observed(node, inner, observer) if observer else inner
        hooks += inner.hooks
        if node.plan.resilience.error_limits:
            from streamproc.runtime.error_limits import ErrorLimiter

            hooks.append(ErrorLimiter(node, task))
        if timed and not task.feeder:
            from streamproc.runtime.event_time.tracker import EventTimeTracker

            hooks.append(tracker := EventTimeTracker(node, task))
            operator = tracker.around(operator)
        if any(limit.cost for limit in node.plan.resilience.rate_limits):
            operator = Priced(node, operator)
    holds = _holds(node, task, hooks) if node.layout.holds else None
    following = operator.following = inner.following = Following(node, stages) if node.plan.stages else None
    if following and not following.takes_ordinary_outputs and node.kind not in WINDOWED:
        operator.has_fast_path = False  # Each item would end its batch.
    executor, offload = _executor(node, task, operator)
    if isinstance(inner, Pipeline):
        inner.offload = offload
    return Assembly(operator, hooks, observer, executor, offload, inner, following, holds)


def _holds(node: NodeContext, task: TaskState, hooks: list[CommitHook]) -> "HoldManager":
    """Adds its hooks. Held keys share the operator's stores, or else have their own."""
    from streamproc.runtime.state.hold.manager import HoldManager
    from streamproc.runtime.state.manager import StateManager

    if (stores := next((each for each in hooks if isinstance(each, StateManager)), None)) is None:
        hooks.append(stores := StateManager(node, task))
    hooks.append(holds := HoldManager(node, task, stores))
    return holds


def _executor(node: NodeContext, task: TaskState, operator: Operator) -> tuple[Executor, Offload]:
    arguments = node, operator, task.wake
    if not operator.is_async:
        return (ChainExecutor if shares_thread(node.plan) else ThreadExecutor)(*arguments), None
    from streamproc.runtime.executors.async_executor import AsyncExecutor

    executor = AsyncExecutor(*arguments)
    return executor, executor.offload


def _operator(node: NodeContext, task: TaskState, observer: Observer | None) -> Operator:
    steps = node.plan.node.steps
    if PARTITIONED in node.layout.details:
        from streamproc.runtime.sinks.partitioned import PartitionedWriting

        return PartitionedWriting(node, task)
    if node.kind == "sink":
        from streamproc.runtime.sinks.operator import SinkWriter

        return SinkWriter(node, task)
    if node.kind == "parquet":
        from streamproc.runtime.state.parquet.operator import ParquetOperator

        return ParquetOperator(node, task)
    if node.plan.node.stateful or node.kind == "lookup":
        return _stateful(node, task, observer)
    if not steps:
        from streamproc.runtime.operators.forwarding import Forwarding

        return Forwarding(node)
    if any(step.kind != "item" for step in steps):
        from streamproc.runtime.operators.batches import BatchPipeline
        from streamproc.runtime.operators.metered_batches import MeteredBatchPipeline

        return (MeteredBatchPipeline if node.plan.resilience.rate_limit else BatchPipeline)(node)
    from streamproc.runtime.operators.item_steps import AsyncPipeline, FastPipeline

    return AsyncPipeline(node) if any(step.is_async for step in steps) else FastPipeline(node)


def _stateful(node: NodeContext, task: TaskState, observer: Observer | None) -> Operator:
    from streamproc.runtime.state import aggregating, keyed_steps, lookup, timed_steps
    from streamproc.runtime.state.joins import by_interval, in_windows

    match node.spec:
        case AggregateSpec():
            return aggregating.Aggregating(node, task, observer)
        case IntervalJoin():
            return by_interval.IntervalJoining(node, task, observer)
        case LookupSpec():
            return lookup.Lookup(node, task)
        case TableJoinSpec():
            return _table_join(node, task, observer)
        case StateSpec() if node.layout.keeps_time:
            return timed_steps.TimedPipeline(node, task)
        case StateSpec():
            return keyed_steps.KeyedPipeline(node, task)
    return in_windows.Joining(node, task, observer)


def _table_join(node: NodeContext, task: TaskState, observer: Observer | None) -> Operator:
    from streamproc.runtime.state.joins.tables.foreign_key import Matching, Resolving, Subscribing
    from streamproc.runtime.state.joins.tables.same_key import JoiningRows

    parts: dict[str, Callable[[NodeContext, TaskState, Observer | None], Operator]]
    parts = {"rows": JoiningRows, "subscribe": Subscribing, "match": Matching, "resolve": Resolving}
    return parts[node.spec.part](node, task, observer)


def _source(
    node: NodeContext, task: TaskState, observer: Observer | None, source_time: "SourceTime | None"
) -> Operator:
    """Whoever holds the one partition of its `.in` topic brings its records in."""
    from streamproc.connectors.http import Http
    from streamproc.runtime.sources.ingress import Ingress
    from streamproc.runtime.sources.polling import Polled

    ingress = Ingress(node, task, observer, source_time)
    if not isinstance(node.spec, Http):
        return Polled(node, task, ingress)
    from streamproc.runtime.sources.http import HttpRelay

    return HttpRelay(node, task, ingress)


def _source_time(node: NodeContext, task: TaskState) -> "SourceTime":
    from streamproc.runtime.event_time.source_time import SourceTime

    return SourceTime(node, task)


def _observer(node: NodeContext, task: TaskState) -> "SampledItems | None":
    plan = node.services.plan
    if not (plan.graph.lineage or plan.context.tracer or otlp.is_configured("TRACES")):
        return None
    from streamproc.runtime.observe.observer import SampledItems
    from streamproc.runtime.observe.tapped import TappedItems

    return (TappedItems if node.plan.taps else SampledItems)(node, task)


def _observed(node: NodeContext, inner: Operator, observer: "SampledItems") -> Operator:
    from streamproc.runtime.observe.operator import ObservedOperator
    from streamproc.runtime.state.manager import StateManager

    for hook in inner.hooks:
        if isinstance(hook, StateManager):
            observer.store_of = hook.store_of
    return ObservedOperator(node, inner, observer)
