"""Adding the nodes that remember: aggregate, join, lookup, and steps with `state=`."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Unpack

from streamproc.connectors.typed import borrowed
from streamproc.model.clock import Duration
from streamproc.model.errors import DefinitionError, describe
from streamproc.resilience import checks
from streamproc.topology.graph import LATE, Graph, Input, Node, Port, UserTopic
from streamproc.topology.options import NodeKeywords
from streamproc.topology.state_specs import (
    SIDES,
    WINDOWED,
    AggregateSpec,
    LookupSpec,
    State,
    StateSpec,
    Table,
)
from streamproc.topology.steps import Function, Step, annotation_of, as_step
from streamproc.windows.aggregation import Aggregation
from streamproc.windows.assigners import Session, WindowResult, as_window, milliseconds
from streamproc.windows.event_time import EventTime, Extractor
from streamproc.windows.joins import How, Join, Joined
from streamproc.windows.keyed import KeyedState
from streamproc.windows.values import StateCodec, annotations_of

if TYPE_CHECKING:
    from streamproc.topology.streams import Stream


class StatefulMethods:
    """The part of `Stream` that adds these nodes."""

    _graph: Graph
    _origin: UserTopic | Port
    _value_type: Any

    def aggregate(
        self,
        name: str,
        *,
        window: Any,
        initial: Callable[[], Any],
        fold: Callable[[Any, Any], Any],
        key: Callable[[Any], Any] | None = None,
        merge: Callable[[Any, Any], Any] | None = None,
        types: Sequence[type] = (),
        event_time: Extractor | None = None,
        max_out_of_orderness: Duration | None = None,
        idle_timeout: Duration | None = None,
        max_ahead: Duration | None = None,
        **options: Unpack[NodeKeywords],
    ) -> "Stream[WindowResult[Any]]":
        """Fold each key's items by window, and emit one `WindowResult` when the window closes."""
        with _naming(name):
            window = as_window(window)
            _check_function(initial, "initial", ())
            _check_function(fold, "fold", ("accumulator", "item"))
            _check_function(key, "key", ("item",), optional=True)
            _check_function(event_time, "event_time", ("item",), optional=True)
            _check_function(merge, "merge", ("earlier", "later"), optional=True)
            if isinstance(window, Session) and merge is None:
                raise DefinitionError(
                    "an item can bridge two sessions; give merge=, which joins two accumulators"
                )
            logic = Aggregation(window, initial, fold, merge, _accumulator_codec(initial, fold, types))
            times = event_time, max_out_of_orderness, idle_timeout, max_ahead
            own_time = None if times == (None,) * 4 else self._restart_time(*times)
            item_type = _declared(
                annotation_of(fold, 1), borrowed(_declared(parameter_type(key), self._value_type))
            )
        source = Input(self._origin, self._value_type)
        if key:
            source = self._keyed(f"{name}-rekey", key, None, item_type, options)
        spec = AggregateSpec(logic, item_type, own_time)
        node = Node(
            name, "aggregate", [source], options, spec=spec, stateful=True, details={"window": str(window)}
        )
        return self._stream(self._graph.add(node), WindowResult[Any])

    def join(
        self,
        name: str,
        right: "Stream[Any]",
        *,
        window: Any,
        how: How = "inner",
        key: Callable[[Any], Any] | None = None,
        right_key: Callable[[Any], Any] | None = None,
        **options: Unpack[NodeKeywords],
    ) -> "Stream[Joined[Any, Any]]":
        """Pair the items of two streams that share a key and a window. `right_key` defaults to `key`."""
        with _naming(name):
            if not isinstance(right, StatefulMethods) or right._graph is not self._graph:
                raise DefinitionError("join takes a stream of the same topology; for a table, use lookup")
            window = as_window(window)
            if isinstance(window, Session):
                raise DefinitionError("a join needs Tumbling or Sliding windows, not sessions")
            checks.one_of(How)(how, "how")
            _check_function(key, "key", ("item",), optional=True)
            _check_function(right_key, "right_key", ("item",), optional=True)
        inputs = [
            stream._keyed(f"{name}-{side}", by, side, stream._value_type, options)
            for stream, by, side in zip((self, right), (key, right_key or key), SIDES, strict=True)
        ]
        details = {"window": str(window), "how": how}
        node = Node(name, "join", inputs, options, spec=Join(window, how), stateful=True, details=details)
        return self._stream(self._graph.add(node), Joined[Any, Any])

    def lookup(
        self,
        name: str,
        table: Table,
        *,
        key: Callable[[Any], Any] | None = None,
        how: Literal["left", "inner"] = "left",
        **options: Unpack[NodeKeywords],
    ) -> "Stream[Joined[Any, Any]]":
        """Pair each item with the table's value for its key. Without one: `None`, or if inner, filtered."""
        with _naming(name):
            if not isinstance(table, Table):
                raise DefinitionError(f"lookup takes what app.table(topic) returns, not {table!r}")
            checks.one_of(Literal["left", "inner"])(how, "how")
            _check_function(key, "key", ("item",), optional=True)
            spec = LookupSpec(table, key, _declared(parameter_type(key), self._value_type), how == "left")
        source = Input(self._origin, self._value_type)
        node = Node(name, "lookup", [source], options, spec=spec, details={"table": table.topic})
        return self._stream(self._graph.add(node), Joined[Any, Any])

    def late(self) -> "Stream[Any]":
        """The items of an aggregate or a join that came after all their windows had closed."""
        if not isinstance(self._origin, Port) or self._graph.node(self._origin.node).kind not in WINDOWED:
            raise DefinitionError(
                "only an aggregate or a join has late items; call late() on what it returns"
            )
        spec = self._graph.node(self._origin.node).spec
        return self._stream(
            Port(self._origin.node, LATE), spec.item_type if isinstance(spec, AggregateSpec) else Any
        )

    def _keyed(
        self, name: str, key: Function | None, side: str | None, item_type: Any, options: NodeKeywords
    ) -> Input:
        """An input placed by key. The node before does that, if a failing key can be the failure of its item.

        A topic, a source and a closing window have no such item, so they get a node in between.
        """
        origin = self._origin
        kind = None if isinstance(origin, UserTopic) else self._graph.node(origin.node).kind
        if kind in (None, "source") or (key and kind in WINDOWED):
            source = Input(origin, _declared(parameter_type(key), item_type))
            origin = self._graph.add(Node(name, "rekey", [source], options.copy()))
        return Input(origin, self._value_type, key, side)

    def _restart_time(
        self,
        extractor: Extractor | None,
        lateness: Duration | None,
        idle: Duration | None,
        ahead: Duration | None,
    ) -> EventTime:
        """Options that an aggregate leaves out come from its topic, if it reads one."""
        own = EventTime.declare(extractor, lateness, idle, ahead)
        if not isinstance(self._origin, UserTopic) or not (topic := self._origin.event_time):
            return own
        return replace(
            own,
            extractor=extractor or topic.extractor,
            out_of_orderness_ms=(topic if lateness is None else own).out_of_orderness_ms,
            idle_timeout=own.idle_timeout or topic.idle_timeout,
            max_ahead_ms=(topic if ahead is None else own).max_ahead_ms,
        )

    def _stream(self, port: Port, value_type: Any) -> "Stream[Any]":
        from streamproc.topology.streams import Stream

        return Stream(self._graph, port, value_type)


def state_parts(name: str, state: State | bool, steps: Sequence[Step], order: object) -> dict[str, Any]:
    """The fields of a `Node` whose steps were given `state=`."""
    if state is False:
        return {}
    with _naming(name):
        state = State() if state is True else state
        if not isinstance(state, State):
            raise DefinitionError(f"state must be True or State(ttl=..., types=...), not {state!r}")
        if order == "none":
            raise DefinitionError('state= needs a key\'s items in turn; use order="key" or "partition"')
        if any(step.kind != "item" for step in steps):
            raise DefinitionError("state= is for steps over one item; move the batch to a node of its own")
        ttl = None if state.ttl is None else milliseconds(state.ttl, "ttl", positive=True)
        return {"spec": StateSpec(KeyedState(ttl), StateCodec(_classes(state.types))), "stateful": True}


def parameter_type(function: Function | None) -> Any:
    return Any if function is None else annotation_of(function, 0)


def _declared(*annotations: Any) -> Any:
    return next((annotation for annotation in annotations if annotation is not Any), Any)


def _accumulator_codec(initial: Callable[[], Any], fold: Function, types: Sequence[type]) -> StateCodec:
    try:
        start = initial()
    except Exception as error:
        raise DefinitionError(f"initial() raised {describe(error)}") from error
    codec = StateCodec(
        [type(start), *annotations_of(initial).values(), *annotations_of(fold).values(), *_classes(types)]
    )
    try:
        codec.encode(start)
    except Exception as error:
        raise DefinitionError(f"initial(): {error}") from None
    if type(start).__hash__ is None and initial() is start:
        raise DefinitionError("initial() returns the same object each time; make it return a new one")
    return codec


def _classes(types: Sequence[type]) -> Sequence[type]:
    if not isinstance(types, list | tuple) or not all(isinstance(each, type) for each in types):
        raise DefinitionError(f"types must be a list of classes, not {types!r}")
    return types


def _check_function(function: Any, name: str, parameters: Sequence[str], *, optional: bool = False) -> None:
    if function is None and optional:
        return
    problem = f"{name} must be a function of ({', '.join(parameters)}), not {function!r}"
    if not callable(function):
        raise DefinitionError(problem)
    try:
        inspect.signature(function).bind(*parameters)
    except TypeError:
        raise DefinitionError(problem) from None
    except ValueError:  # Some built-ins have no signature.
        return
    if as_step(function).is_async:
        raise DefinitionError(f"{name} cannot be async; do the waiting in a transform before")


@contextmanager
def _naming(node: str) -> Iterator[None]:
    try:
        yield
    except DefinitionError as error:
        raise DefinitionError(*(f'node "{node}": {problem}' for problem in error.problems)) from None
