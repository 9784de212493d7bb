"""What `state=` and `order="event_time"` make of a node with steps."""

from collections.abc import Sequence
from typing import Any, Literal

from streamproc.model.errors import DefinitionError
from streamproc.resilience import checks
from streamproc.topology.graph import Node, Timing
from streamproc.topology.layout import TIMED
from streamproc.topology.state_specs import State, StateSpec
from streamproc.topology.state_versions import state_codec, stored_classes
from streamproc.topology.steps import Step, StepLike, as_step
from streamproc.windows.assigners import LONGEST_SECONDS, Moments, milliseconds
from streamproc.windows.keyed import KeyedState


def give_state(node: Node, state: State | bool, order: object) -> None:
    ordered = order == "event_time"
    if state is False:
        if node.keywords.get("order") == "event_time":
            raise DefinitionError('order="event_time" keeps items in state until their time; give state=True')
        return
    state = State() if state is True else state
    if not isinstance(state, State):
        raise DefinitionError(f"state must be True or State(ttl=..., types=...), not {state!r}")
    if order == "none":
        raise DefinitionError('state= needs a key\'s items in turn; use order="key" or "partition"')
    if any(step.kind != "item" for step in node.steps):
        raise DefinitionError("state= is for steps over one item; move the batch to a node of its own")
    logic = _keyed_state(state)
    codec = state_codec(declared_classes(state.types), node.name, state.version, state.migrate, keyed=True)
    node.spec, node.stateful = StateSpec(logic, codec, ordered, stored_classes(codec, state.types)), True
    node.steps = node.steps or [as_step(_unchanged)]
    node.on_timer = None if state.on_timer is None else _timer_step(state.on_timer)
    if ordered or node.on_timer or logic.by_event_time:
        # A flush fires timers however far ahead they are.
        leads_by = LONGEST_SECONDS * 1000 if node.on_timer else 0
        node.timing = Timing(Moments(), node.steps[0].input_type, ordered, leads_by)
        node.details = {TIMED: "order" if ordered else "timers" if node.on_timer else "ttl"}


def declared_classes(types: Sequence[type]) -> Sequence[type]:
    if not isinstance(types, list | tuple) or not all(isinstance(each, type) for each in types):
        raise DefinitionError(f"types must be a list of classes, not {types!r}")
    return types


def _keyed_state(state: State) -> KeyedState:
    checks.one_of(Literal["clock", "event"])(state.ttl_time, "ttl_time")
    if state.ttl is None and state.ttl_time == "event":
        raise DefinitionError('ttl_time="event" says how ttl is counted; give ttl=')
    ttl = None if state.ttl is None else milliseconds(state.ttl, "ttl", positive=True)
    return KeyedState(ttl, state.ttl_time == "event")


def _timer_step(on_timer: StepLike) -> Step:
    problem = f"on_timer must be a function of (timer) or (timer, ctx), not {on_timer!r}"
    if not (callable(on_timer) or isinstance(on_timer, Step)):
        raise DefinitionError(problem)
    step = as_step(on_timer)
    if step.kind != "item" or step.takes_record:
        raise DefinitionError(problem)
    if step.on_error == "next" or (isinstance(step.on_error, dict) and "next" in step.on_error.values()):
        raise DefinitionError('on_timer has no next step to go on with; use on_error="end"')
    return step


def _unchanged(value: Any) -> Any:
    return value
