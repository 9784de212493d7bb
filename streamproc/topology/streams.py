"""Streams, and the nodes that can be added to one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any, Generic, TypeVar, Unpack, cast, overload

from streamproc.connectors.codecs import CodecLike
from streamproc.connectors.error_rows import ErrorFields
from streamproc.connectors.partitioned import PartitionedSink
from streamproc.connectors.protocols import Sink
from streamproc.model.errors import DefinitionError
from streamproc.model.records import Record
from streamproc.topology import showing
from streamproc.topology.graph import BRANCH, ERRORS, Graph, Input, Kind, Node, Port, TopicOutput, UserTopic
from streamproc.topology.layout import PARTITIONED
from streamproc.topology.options import NodeKeywords
from streamproc.topology.parquet import ParquetMethods
from streamproc.topology.state_specs import State
from streamproc.topology.steps import Step, StepLike, as_step
from streamproc.topology.table_join import TableJoinMethods

if TYPE_CHECKING:
    from streamproc.topology.signatures import Later, Takes

T = TypeVar("T")
U = TypeVar("U")

_FOR_THE_READER = ("on_item_failure", "policy", "error_limits", "codec", "key_codec")


@dataclass(frozen=True)
class Branches:
    conditions: Mapping[str, Callable[[Any], object]]
    otherwise: str | None


class Stream(TableJoinMethods, ParquetMethods, Generic[T]):
    """Values on their way from a topic or a node. It may feed any number of nodes."""

    def __init__(self, graph: Graph, origin: UserTopic | Port, value_type: Any = Any) -> None:
        self._graph = graph
        self._origin = origin
        self._value_type = value_type

    def __repr__(self) -> str:
        return showing.stream_text(self._graph, self._origin, self._value_type)

    def _repr_svg_(self) -> str | None:
        return showing.picture(self._graph, self._origin)

    @overload
    def transform(
        self,
        name: str,
        /,
        *,
        state: State | bool = False,
        key: Callable[[T], Any] | None = None,
        **options: Unpack[NodeKeywords],
    ) -> "Stream[T]": ...

    @overload
    def transform(
        self,
        name: str,
        only: "Takes[T, Later[Record[U]] | Record[U]]",
        /,
        *,
        state: State | bool = False,
        key: Callable[[T], Any] | None = None,
        **options: Unpack[NodeKeywords],
    ) -> "Stream[U]": ...

    @overload
    def transform(
        self,
        name: str,
        only: "Takes[T, Later[U]]",
        /,
        *,
        state: State | bool = False,
        key: Callable[[T], Any] | None = None,
        **options: Unpack[NodeKeywords],
    ) -> "Stream[U]": ...

    @overload
    def transform(
        self,
        name: str,
        only: "Takes[T, Record[U] | None]",
        /,
        *,
        state: State | bool = False,
        key: Callable[[T], Any] | None = None,
        **options: Unpack[NodeKeywords],
    ) -> "Stream[U]": ...

    @overload
    def transform(
        self,
        name: str,
        only: "Takes[T, U | None]",
        /,
        *,
        state: State | bool = False,
        key: Callable[[T], Any] | None = None,
        **options: Unpack[NodeKeywords],
    ) -> "Stream[U]": ...

    @overload
    def transform(
        self,
        name: str,
        first: "Takes[T, Any] | Step",
        /,
        *more: StepLike,
        state: State | bool = False,
        key: Callable[[T], Any] | None = None,
        **options: Unpack[NodeKeywords],
    ) -> "Stream[Any]": ...

    def transform(
        self,
        name: str,
        /,
        *steps: StepLike,
        state: State | bool = False,
        key: Callable[[T], Any] | None = None,
        **options: Unpack[NodeKeywords],
    ) -> "Stream[Any]":
        """A node that passes each value through the steps. With none, it passes values on as they are.

        With `state=`, `key` is a function of the value that says whose state that is.
        """
        return self._with_steps(name, "transform", [as_step(each) for each in steps], state, key, options)

    def deliver(
        self,
        name: str,
        first: "Takes[T, Any] | Step",
        /,
        *more: StepLike,
        state: State | bool = False,
        key: Callable[[T], Any] | None = None,
        **options: Unpack[NodeKeywords],
    ) -> "Delivery":
        """A node whose steps are run for their side effects. It has no output."""
        chain = [as_step(each) for each in (first, *more)]
        return Delivery(self._with_steps(name, "deliver", chain, state, key, options))

    def route(
        self,
        name: str,
        branches: Mapping[str, Callable[[T], object]],
        *,
        otherwise: str | None = None,
        **options: Unpack[NodeKeywords],
    ) -> "Routes[T]":
        """Send each value down the first branch whose condition holds, else `otherwise`, else nowhere."""
        if not isinstance(branches, Mapping) or not branches or not all(map(callable, branches.values())):
            raise DefinitionError(f'node "{name}": route needs a mapping from branch names to conditions')
        if any(as_step(condition).is_async for condition in branches.values()):
            raise DefinitionError(f'node "{name}": a condition cannot be async; decide in a transform before')
        port = self._add(name, "route", options, spec=Branches(dict(branches), otherwise))
        names = [*branches, *([otherwise] if otherwise else [])]
        return Routes(Stream(self._graph, port, self._value_type), names)

    def merge(self, name: str, *others: "Stream[T]", **options: Unpack[NodeKeywords]) -> "Stream[T]":
        """A node that passes on the values of this stream and the others."""
        if any(not isinstance(other, Stream) or other._graph is not self._graph for other in others):
            raise DefinitionError(f'node "{name}": merge takes streams of the same topology')
        port = self._graph.add(Node(name, "merge", [each._as_input() for each in (self, *others)], options))
        same_type = all(other._value_type == self._value_type for other in others)
        return Stream(self._graph, port, self._value_type if same_type else Any)

    def errors(
        self,
        *,
        count_field: str | None = "error_count",
        description_field: str | None = "error_description",
        fields_field: str | None = "error_fields",
        codes_field: str | None = "error_codes",
        enabled: bool = True,
    ) -> "Stream[dict[str, Any]]":
        """The error hop: each item that failed for good, as its input row plus these fields."""
        if not isinstance(self._origin, Port):
            raise DefinitionError(f'topic "{self._origin.name}" has no errors; ask the node that reads it')
        node = self._graph.node(self._origin.node)
        fields = ErrorFields(count_field, description_field, fields_field, codes_field)
        if enabled and node.error_fields not in (None, fields):
            raise DefinitionError(f'node "{node.name}": errors() was already called with other field names')
        if enabled:
            node.error_fields = fields
        return Stream(self._graph, Port(node.name, ERRORS))

    def to_topic(
        self, topic: str, *, codec: CodecLike | None = None, key_codec: CodecLike | None = None
    ) -> None:
        """The node before writes to the topic, in its own commit. A missing topic is created."""
        self._graph.outputs.append(TopicOutput(self._origin, topic, codec, key_codec))

    def to_jsonl(self, name: str, path: str | PathLike[str], **options: Unpack[NodeKeywords]) -> None:
        """Append each value to a JSON Lines file, exactly once."""
        from streamproc.connectors.sinks import JsonlSink

        self.to_sink(name, JsonlSink(path), **options)

    def to_csv(
        self,
        name: str,
        path: str | PathLike[str],
        *,
        columns: Sequence[str] | None = None,
        delimiter: str = ",",
        **options: Unpack[NodeKeywords],
    ) -> None:
        """Append each value to a CSV file, exactly once."""
        from streamproc.connectors.sinks import CsvSink

        self.to_sink(name, CsvSink(path, columns=columns, delimiter=delimiter), **options)

    def to_sink(self, name: str, sink: Sink | PartitionedSink, **options: Unpack[NodeKeywords]) -> None:
        """Write to `Postgres`, or to a sink of your own. A `PartitionedSink` runs in every worker."""
        if isinstance(sink, PartitionedSink):
            self._add(name, "sink", options, spec=sink, details={PARTITIONED: True})
            return
        if not isinstance(sink, Sink):
            raise DefinitionError(
                f'node "{name}": a sink needs open, write and close methods, or else open_partition'
            )
        feeder: Stream[Any] = self
        if isinstance(self._origin, UserTopic):  # Its partitions spread over workers, and a sink runs in one.
            kept = {key: value for key, value in options.items() if key in _FOR_THE_READER}
            if former := options.get("renamed_from"):  # The checkpoint in the user's topic is this node's.
                kept["renamed_from"] = f"{former}-gather"
            feeder = Stream(self._graph, self._add(f"{name}-gather", "merge", cast("NodeKeywords", kept)))
        feeder._add(name, "sink", options, spec=sink)

    def _as_input(self) -> Input:
        return Input(self._origin, self._value_type)

    def _add(self, name: str, kind: Kind, options: NodeKeywords, **parts: Any) -> Port:
        return self._graph.add(Node(name, kind, [self._as_input()], options, **parts))


class Delivery(showing.ShownNode):
    """What `deliver` returns: a node with no output but its error hop and its late items."""

    def __init__(self, node: Stream[Any]) -> None:
        self._node = node
        self.errors = node.errors
        self.late = node.late


class Routes(showing.ShownNode, Generic[T]):
    """What `route` returns. Index it with a branch's name."""

    def __init__(self, node: Stream[T], branches: Sequence[str]) -> None:
        self._node = node
        self._branches = branches
        self.errors = node.errors

    def __getitem__(self, branch: str) -> Stream[T]:
        node = self._node
        assert isinstance(node._origin, Port)
        if branch not in self._branches:
            raise DefinitionError(
                f'node "{node._origin.node}" has no branch "{branch}"; it has {", ".join(self._branches)}'
            )
        return Stream(node._graph, Port(node._origin.node, BRANCH + branch), node._value_type)
