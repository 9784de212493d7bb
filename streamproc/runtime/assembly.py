"""Gives a node the operator and the hooks that its kind and options call for.

Features are imported only where they are used, which keeps a worker's start quick.
"""

from streamproc.runtime.core.context import Host
from streamproc.runtime.core.seams import Operator
from streamproc.runtime.executors.executor import Executor, ThreadExecutor
from streamproc.runtime.observe.counts import CommittedCounts
from streamproc.runtime.operators.calls import Offload
from streamproc.runtime.operators.pipeline import Pipeline
from streamproc.telemetry import otlp
from streamproc.topology.state_specs import WINDOWED


def assemble(host: Host) -> tuple[Operator, Executor, Offload]:
    host.hooks.append(CommittedCounts())
    plan = host.shared.plan
    if plan.graph.lineage or plan.context.tracer or otlp.is_configured("TRACES"):
        from streamproc.runtime.observe.assembly import observed

        operator, inner = observed(host, _operator)
    else:
        operator = inner = _operator(host)
    if host.plan.resilience.error_limits and host.plan.node.kind != "source":
        from streamproc.runtime.error_limits import ErrorLimiter

        host.hooks.append(ErrorLimiter(host))
    if any(node.kind in WINDOWED for node in plan.layout.nodes):
        from streamproc.runtime.state.assembly import keep_time

        operator = keep_time(host, operator)
    arguments = f"streamproc-{host.name}", operator, host.plan.concurrency, host.clock, host.wake
    if not operator.is_async:
        return operator, ThreadExecutor(*arguments), None
    from streamproc.runtime.executors.async_executor import AsyncExecutor

    executor = AsyncExecutor(*arguments)
    if isinstance(inner, Pipeline):
        inner.offload = executor.offload
    return operator, executor, executor.offload


def _operator(host: Host) -> Operator:
    node, steps = host.plan.node, host.plan.node.steps
    if node.kind == "source":
        from streamproc.runtime.sources.assembly import source_operator

        return source_operator(host)
    if node.kind == "sink":
        from streamproc.runtime.sinks.operator import sink_operator

        return sink_operator(host)
    if node.stateful or node.kind == "lookup":
        from streamproc.runtime.state.assembly import stateful_operator

        return stateful_operator(host)
    if not steps:
        from streamproc.runtime.operators.forwarding import Forwarding

        return Forwarding(host)
    if any(step.kind != "item" for step in steps):
        from streamproc.runtime.operators.batches import BatchPipeline

        return BatchPipeline(host)
    from streamproc.runtime.operators.fast_path import AsyncPipeline, FastPipeline

    return AsyncPipeline(host) if any(step.is_async for step in steps) else FastPipeline(host)
