"""Gives a node lineage and traces. Imported only when one of the two is on."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from streamproc.model.errors import ItemError, describe
from streamproc.runtime.core.context import Host
from streamproc.runtime.core.seams import Operator
from streamproc.runtime.observe.observer import Observer
from streamproc.runtime.observe.operator import ObservedOperator
from streamproc.runtime.observe.recorder import Recorder
from streamproc.runtime.operators.batches import BatchPipeline
from streamproc.telemetry import otlp
from streamproc.telemetry.lineage import Lineage, LineageMismatch
from streamproc.topology.steps import Step

if TYPE_CHECKING:
    from streamproc.runtime.observe.spans import Spans


def observed(host: Host, make_operator: Callable[[Host], Operator]) -> tuple[Operator, Operator]:
    """The operator to run, and the one of the node's kind inside it, which is made knowing its observer."""
    options = host.shared.plan.graph.lineage
    host.observer = Observer(host, Recorder(host, options) if options else None, _spans(host))
    host.hooks.append(host.observer)
    inner = make_operator(host)
    if options and isinstance(inner, BatchPipeline):
        inner.on_mismatch = partial(_mismatch, host, options)
    return inner if host.plan.node.kind == "source" else ObservedOperator(host, inner, host.observer), inner


def _spans(host: Host) -> "Spans | None":
    tracer = host.shared.plan.context.tracer
    if tracer is None and not otlp.is_configured("TRACES"):
        return None
    from streamproc.runtime.observe.spans import Spans
    from streamproc.telemetry.tracing import exported_tracing, tracing_with

    return Spans(host, tracing_with(tracer) if tracer else exported_tracing(host.scope.topology))


def _mismatch(host: Host, options: Lineage, step: Step, inputs: int, outputs: int) -> None:
    problem = (
        f'batch step "{step.name}" returned {outputs} results for {inputs} values, so they cannot be '
        "traced to their inputs; return one for each (None for none), or say one_to_one=False"
    )
    if options.on_mismatch:
        try:
            options.on_mismatch(
                LineageMismatch(node=host.name, step=step.name, inputs=inputs, outputs=outputs)
            )
        except Exception as error:
            host.log.warning('node "%s": on_mismatch raised %s', host.name, describe(error))
    if options.strict:
        raise ItemError(problem, code="lineage_mismatch")
    if options.warn_on_mismatch:
        host.log.warning('node "%s": %s', host.name, problem)
