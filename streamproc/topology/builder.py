"""A topology under construction: where its streams begin."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, TypeVar, Unpack, overload

from streamproc.connectors.codecs import CodecLike
from streamproc.connectors.http import Http
from streamproc.connectors.protocols import Source
from streamproc.model.clock import Duration, seconds
from streamproc.model.context import Profile, Resource
from streamproc.model.errors import DefinitionError
from streamproc.resilience import checks
from streamproc.telemetry.lineage import Lineage, lineage_of
from streamproc.topology import options as node_options
from streamproc.topology import showing
from streamproc.topology.graph import DeadLetters, Graph, Group, Node, Start, UserTopic
from streamproc.topology.options import NodeKeywords
from streamproc.topology.state_specs import Table
from streamproc.topology.streams import Stream
from streamproc.windows.event_time import EventTime, Extractor

T = TypeVar("T")

Guarantee = Literal["exactly_once", "at_least_once"]

# A transaction stays open for one interval, and the broker aborts it after ten seconds.
LONGEST_COMMIT_INTERVAL = 5.0
_EPOCH = datetime.fromtimestamp(0, UTC)


class Builder:
    def __init__(
        self,
        name: str,
        *,
        profile: Profile | None = None,
        guarantee: Guarantee = "exactly_once",
        commit_interval: Duration = 0.1,
        dead_letters: DeadLetters = True,
        replication_factor: int | None = None,
        create_topics: bool = True,
        lineage: Lineage | bool | None = None,
        **options: Unpack[NodeKeywords],
    ) -> None:
        """`dead_letters` is `True` for a topic per node, a shared topic's name, a function or `None`."""
        node_options.check(options, f'topology "{name}"')
        checks.optional(checks.one_of(Profile))(profile, "profile")
        checks.one_of(Guarantee)(guarantee, "guarantee")
        checks.optional(checks.count(1))(replication_factor, "replication_factor")
        interval = seconds(commit_interval, "commit_interval")
        if interval > LONGEST_COMMIT_INTERVAL:
            raise DefinitionError(
                f"commit_interval must be at most {LONGEST_COMMIT_INTERVAL:g} s, not {interval}"
            )
        if not (dead_letters is None or isinstance(dead_letters, bool | str) or callable(dead_letters)):
            raise DefinitionError(
                f"dead_letters must be a topic name, a function or None, not {dead_letters!r}"
            )
        self._graph = Graph(
            name,
            options,
            profile,
            guarantee,
            interval,
            dead_letters,
            replication_factor,
            create_topics,
            lineage_of(lineage),
        )

    def __repr__(self) -> str:
        return showing.topology_text(self._graph)

    def _repr_svg_(self) -> str | None:
        return showing.picture(self._graph)

    @property
    def name(self) -> str:
        return self._graph.name

    @overload
    def resource(self, open: Callable[[], AbstractAsyncContextManager[T]]) -> Resource[T]: ...

    @overload
    def resource(self, open: Callable[[], AbstractContextManager[T]]) -> Resource[T]: ...

    def resource(
        self, open: Callable[[], AbstractContextManager[T] | AbstractAsyncContextManager[T]]
    ) -> Resource[T]:
        """Something that each node opens at setup and again after a restart. Steps get it by `ctx[...]`."""
        if not callable(open):
            raise DefinitionError(f"a resource is a function that returns a context manager, not {open!r}")
        resource = Resource(open)
        self._graph.resources.append(resource)
        return resource

    def topic(
        self,
        name: str,
        *,
        start: Start = "earliest",
        end: datetime | None = None,
        codec: CodecLike | None = None,
        key_codec: CodecLike | None = None,
        event_time: Extractor | None = None,
        max_out_of_orderness: Duration | None = None,
        idle_timeout: Duration | None = None,
        max_ahead: Duration | None = None,
    ) -> Stream[Any]:
        """A topic of yours. `start` applies only to a node that has never read it.

        With `end`, each partition ends before its first record that is stamped then or later.
        """
        _check_bounds(name, start, end)
        times = _event_time(event_time, max_out_of_orderness, idle_timeout, max_ahead)
        # Timestamps are whole milliseconds, so one just before `end` is still taken.
        end_ms = None if end is None else -((_EPOCH - end) // timedelta(milliseconds=1))
        return Stream(self._graph, UserTopic(name, start, codec, key_codec, times, end_ms))

    def source(
        self,
        name: str,
        source: Source | Http,
        *,
        event_time: Extractor | None = None,
        max_out_of_orderness: Duration | None = None,
        idle_timeout: Duration | None = None,
        max_ahead: Duration | None = None,
        **options: Unpack[NodeKeywords],
    ) -> Stream[Any]:
        """A node that brings records in from outside Kafka."""
        if not isinstance(source, Source | Http):
            raise DefinitionError(
                f'node "{name}": a source is Files, Http, or an object with finite and read, not {source!r}'
            )
        times = _event_time(event_time, max_out_of_orderness, idle_timeout, max_ahead)
        node = Node(name, "source", (), options, spec=source, event_time=times)
        return Stream(self._graph, self._graph.add(node))

    def table(
        self, topic: str, *, codec: CodecLike | None = None, key_codec: CodecLike | None = None
    ) -> Table:
        """The latest value for each key of a topic, for `lookup`."""
        return Table(topic, codec, key_codec)


def _check_bounds(topic: str, start: object, end: object) -> None:
    def is_moment(value: object) -> bool:
        return isinstance(value, datetime) and value.utcoffset() is not None

    if not (start in ("earliest", "latest") or is_moment(start) or isinstance(start, Group)):
        raise DefinitionError(
            f'topic "{topic}": start must be "earliest", "latest", a Group or a datetime with a zone, '
            f"not {start!r}"
        )
    if not (end is None or is_moment(end)):
        raise DefinitionError(f'topic "{topic}": end must be a datetime with a zone, not {end!r}')
    if isinstance(start, datetime) and isinstance(end, datetime) and end <= start:
        raise DefinitionError(f'topic "{topic}": end ({end}) must be after start ({start})')


def _event_time(*options: Any) -> EventTime | None:
    return None if all(each is None for each in options) else EventTime.declare(*options)
