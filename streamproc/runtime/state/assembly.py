"""Gives a node what state and event time call for."""

from streamproc.runtime.core.context import Host
from streamproc.runtime.core.seams import Operator
from streamproc.runtime.event_time import routes
from streamproc.runtime.event_time.source_time import SourceTime
from streamproc.runtime.event_time.tracker import EventTimeTracker, Timed
from streamproc.runtime.state.aggregating import Aggregating
from streamproc.runtime.state.joining import Joining
from streamproc.runtime.state.keyed_steps import KeyedPipeline
from streamproc.runtime.state.lookup import Lookup
from streamproc.topology.state_specs import WINDOWED, AggregateSpec, LookupSpec, StateSpec


def stateful_operator(host: Host) -> Operator:
    match spec := host.plan.node.spec:
        case AggregateSpec():
            return Aggregating(host, spec)
        case LookupSpec():
            return Lookup(host, spec)
        case StateSpec():
            return KeyedPipeline(host, spec)
    return Joining(host, spec)


def keep_time(host: Host, operator: Operator) -> Operator:
    """For every node of a topology that has windows."""
    kind = host.plan.node.kind
    if kind in WINDOWED or not routes.leads_to_window(host.shared.plan, host.plan):
        return operator
    if kind == "source":
        host.inlets.source_time = SourceTime(host)
        host.hooks.append(host.inlets.source_time)
        return operator
    manager = EventTimeTracker(host)
    host.hooks.append(manager)
    return Timed(operator, manager) if operator.has_fast_path and not operator.is_async else operator
