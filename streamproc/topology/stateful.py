"""Adding the nodes that remember: aggregate, join, lookup, and steps with `state=`."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Final, Literal, Unpack, cast, overload

from streamproc.connectors.typed import borrowed
from streamproc.model.clock import Duration
from streamproc.model.errors import DefinitionError, describe
from streamproc.resilience import checks
from streamproc.topology.graph import LATE, Graph, Input, Kind, Node, Port, Timing, UserTopic
from streamproc.topology.joins import join_logic
from streamproc.topology.layout import TABLE, WINDOWED
from streamproc.topology.options import TRANSFORM_ONLY, NodeKeywords
from streamproc.topology.state_specs import (
    SIDES,
    AggregateSpec,
    LookupSpec,
    State,
    Table,
)
from streamproc.topology.state_versions import accumulator_classes, state_codec
from streamproc.topology.step_state import declared_classes, give_state
from streamproc.topology.steps import Function, Step, annotation_of, as_step
from streamproc.windows.aggregation import Aggregation
from streamproc.windows.assigners import (
    Moments,
    Session,
    Update,
    Window,
    WindowResult,
    as_window,
    milliseconds,
)
from streamproc.windows.event_time import EventTime, Extractor
from streamproc.windows.joins import How, Joined
from streamproc.windows.migration import Migrate
from streamproc.windows.values import StateCodec, annotations_of

if TYPE_CHECKING:
    from streamproc.topology.streams import Stream

_NOT_FOR_REKEYING: Final = (*TRANSFORM_ONLY, "resources")


class StatefulMethods:
    """The part of `Stream` that adds these nodes."""

    _graph: Graph
    _origin: UserTopic | Port
    _value_type: Any

    @overload
    def aggregate(
        self,
        name: str,
        *,
        window: Any,
        initial: Callable[[], Any],
        fold: Callable[[Any, Any], Any],
        key: Callable[[Any], Any] | None = None,
        merge: Callable[[Any, Any], Any] | None = None,
        emit: Literal["final"] = "final",
        result: Callable[[Any], Any] | None = None,
        ttl: Duration | None = None,
        types: Sequence[type] = (),
        version: int = 1,
        migrate: Callable[[Any, int], Any] | None = None,
        event_time: Extractor | None = None,
        max_out_of_orderness: Duration | None = None,
        idle_timeout: Duration | None = None,
        max_ahead: Duration | None = None,
        **options: Unpack[NodeKeywords],
    ) -> "Stream[WindowResult[Any]]": ...

    @overload
    def aggregate(
        self,
        name: str,
        *,
        window: Any,
        initial: Callable[[], Any],
        fold: Callable[[Any, Any], Any],
        key: Callable[[Any], Any] | None = None,
        merge: Callable[[Any, Any], Any] | None = None,
        emit: Literal["updates"] | Duration,
        result: Callable[[Any], Any] | None = None,
        ttl: Duration | None = None,
        types: Sequence[type] = (),
        version: int = 1,
        migrate: Callable[[Any, int], Any] | None = None,
        event_time: Extractor | None = None,
        max_out_of_orderness: Duration | None = None,
        idle_timeout: Duration | None = None,
        max_ahead: Duration | None = None,
        **options: Unpack[NodeKeywords],
    ) -> "Stream[Update[Any]]": ...

    def aggregate(
        self,
        name: str,
        *,
        window: Any,
        initial: Callable[[], Any],
        fold: Callable[[Any, Any], Any],
        key: Callable[[Any], Any] | None = None,
        merge: Callable[[Any, Any], Any] | None = None,
        emit: Literal["final", "updates"] | Duration = "final",
        result: Callable[[Any], Any] | None = None,
        ttl: Duration | None = None,
        types: Sequence[type] = (),
        version: int = 1,
        migrate: Callable[[Any, int], Any] | None = None,
        event_time: Extractor | None = None,
        max_out_of_orderness: Duration | None = None,
        idle_timeout: Duration | None = None,
        max_ahead: Duration | None = None,
        **options: Unpack[NodeKeywords],
    ) -> "Stream[Any]":
        """Fold each key's items by window, and emit one `WindowResult` when the window closes.

        With `emit=` it emits an `Update` as the result grows, and then `window` may be `None`.
        """
        with _naming(name):
            window = None if window is None else as_window(window)
            interval, keeps_for = _update_interval(emit, window), _accumulator_ttl(ttl, window)
            _check_function(result, "result", ("accumulator",), optional=True)
            _check_function(initial, "initial", ())
            _check_function(fold, "fold", ("accumulator", "item"))
            _check_function(key, "key", ("item",), optional=True)
            _check_function(event_time, "event_time", ("item",), optional=True)
            _check_function(merge, "merge", ("earlier", "later"), optional=True)
            if isinstance(window, Session) and merge is None:
                raise DefinitionError(
                    "an item can bridge two sessions; give merge=, which joins two accumulators"
                )
            codec, stored = _accumulator_codec(name, initial, fold, types, version, migrate)
            logic = Aggregation(window, initial, fold, merge, codec, keeps_for)
            times = event_time, max_out_of_orderness, idle_timeout, max_ahead
            own_time = None if times == (None,) * 4 else self._restart_time(*times)
            item_type = _declared(
                annotation_of(fold, 1), borrowed(_declared(parameter_type(key), self._value_type))
            )
        source = Input(self._origin, self._value_type)
        if key:
            source = self._keyed(f"{name}-rekey", key, None, item_type, options)
        waits_for = window or (None if ttl is None else Moments())
        timing = Timing(waits_for, item_type, bool(window), window.last_end(0) if window else 0, own_time)
        spec = AggregateSpec(logic, item_type, result, interval, stored)
        details = {"window": str(window or "all time")}
        node = Node(
            name, "aggregate", [source], options, spec=spec, stateful=True, timing=timing, details=details
        )
        return self._stream(self._graph.add(node), WindowResult[Any] if interval is None else Update[Any])

    def join(
        self,
        name: str,
        right: "Stream[Any]",
        *,
        window: Any,
        how: How = "inner",
        key: Callable[[Any], Any] | None = None,
        right_key: Callable[[Any], Any] | None = None,
        ttl: Duration | None = None,
        **options: Unpack[NodeKeywords],
    ) -> "Stream[Joined[Any, Any]]":
        """Pair the items of two streams that share a key. `right_key` defaults to `key`.

        They have to be `Within` some time of each other, or share a fixed window. With `window=None` any
        two pair, or with `ttl` any two that are less than that apart.
        """
        with _naming(name):
            if not isinstance(right, StatefulMethods) or right._graph is not self._graph:
                raise DefinitionError("join takes a stream of the same topology; for a table, use lookup")
            logic, timing, shape = join_logic(window, how, ttl)
            _check_function(key, "key", ("item",), optional=True)
            _check_function(right_key, "right_key", ("item",), optional=True)
        inputs = [
            stream._keyed(f"{name}-{side}", by, side, stream._value_type, options)
            for stream, by, side in zip((self, right), (key, right_key or key), SIDES, strict=True)
        ]
        details = {"window": shape, "how": how}
        node = Node(name, "join", inputs, options, spec=logic, stateful=True, timing=timing, details=details)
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
        node = Node(name, "lookup", [source], options, spec=spec, details={TABLE: table.topic})
        return self._stream(self._graph.add(node), Joined[Any, Any])

    def late(self) -> "Stream[Any]":
        """The items that came too late for an aggregate's or a join's window, or for `order="event_time"`."""
        timing = self._graph.node(self._origin.node).timing if isinstance(self._origin, Port) else None
        if not (isinstance(self._origin, Port) and timing and timing.has_late_items):
            raise DefinitionError(
                'only an aggregate or a join with a window, or a node with order="event_time", has late '
                "items; call late() on what it returns"
            )
        return self._stream(Port(self._origin.node, LATE), timing.item_type)

    def _with_steps(
        self,
        name: str,
        kind: Kind,
        steps: Sequence[Step],
        state: State | bool,
        key: Function | None,
        options: NodeKeywords,
    ) -> "Stream[Any]":
        node = Node(name, kind, [Input(self._origin, self._value_type)], options, steps)
        with _naming(name):
            _check_function(key, "key", ("item",), optional=True)
            if key and state is False:
                raise DefinitionError("key= says whose state a step gets; give state=, or return a Record")
            give_state(node, state, options.get("order", self._graph.keywords.get("order")))
        if key:
            item_type = _declared(node.steps[0].input_type, self._value_type)
            shared = {option: value for option, value in options.items() if option not in _NOT_FOR_REKEYING}
            node.inputs = [self._keyed(f"{name}-rekey", key, None, item_type, cast("NodeKeywords", shared))]
        made = steps[-1].output_type if steps else self._value_type
        agree = node.on_timer is None or node.on_timer.output_type == made
        return self._stream(self._graph.add(node), made if agree and kind == "transform" else Any)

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


def parameter_type(function: Function | None) -> Any:
    return Any if function is None else annotation_of(function, 0)


def _declared(*annotations: Any) -> Any:
    return next((annotation for annotation in annotations if annotation is not Any), Any)


def _accumulator_codec(
    node: str,
    initial: Callable[[], Any],
    fold: Function,
    types: Sequence[type],
    version: int,
    migrate: Migrate | None,
) -> tuple[StateCodec, frozenset[str]]:
    """With the names of the classes that an accumulator can hold."""
    try:
        start = initial()
    except Exception as error:
        raise DefinitionError(f"initial() raised {describe(error)}") from error
    named = [type(start), *annotations_of(initial).values(), *annotations_of(fold).values()]
    codec = state_codec([*named, *declared_classes(types)], node, version, migrate, keyed=False)
    try:
        codec.encode(start)
    except Exception as error:
        raise DefinitionError(f"initial(): {error}") from None
    if type(start).__hash__ is None and initial() is start:
        raise DefinitionError("initial() returns the same object each time; make it return a new one")
    return codec, accumulator_classes(codec, initial, start, fold, types)


def _update_interval(emit: object, window: Window | None) -> int | None:
    if emit == "final":
        if window is None:
            raise DefinitionError(
                'with window=None no result is ever final; give emit="updates", or a duration'
            )
        return None
    if isinstance(emit, int | float | timedelta):
        return milliseconds(emit, "emit", positive=True)
    if emit != "updates":
        raise DefinitionError(f'emit must be "final", "updates" or a duration, not {emit!r}')
    return 0


def _accumulator_ttl(ttl: Duration | None, window: Window | None) -> int | None:
    if ttl is not None and window is not None:
        raise DefinitionError("ttl= is for window=None, as a window is deleted when it closes; remove it")
    return None if ttl is None else milliseconds(ttl, "ttl", positive=True)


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
