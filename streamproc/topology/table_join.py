"""Adding `join_table`: one node if the tables share their keys, and three if a foreign key links them."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, Unpack, cast

from streamproc.connectors.codecs import CodecLike, codec_name
from streamproc.connectors.typed import borrowed
from streamproc.model.errors import DefinitionError
from streamproc.resilience import checks
from streamproc.topology import options as keywords
from streamproc.topology.graph import Input, Node, Port, Timing, UserTopic
from streamproc.topology.layout import TABLE_JOIN
from streamproc.topology.options import DEFAULTS, TRANSFORM_ONLY, NodeKeywords
from streamproc.topology.state_specs import TableJoinPart, TableJoinSpec
from streamproc.topology.stateful import StatefulMethods, _check_function, _declared, _naming, parameter_type
from streamproc.windows.joins import Joined

if TYPE_CHECKING:
    from streamproc.topology.streams import Stream


class TableJoinMethods(StatefulMethods):
    """The part of `Stream` that joins it as a table."""

    def join_table(
        self,
        name: str,
        right: "Stream[Any]",
        *,
        foreign_key: Callable[[Any], Any] | None = None,
        how: Literal["inner", "left"] = "inner",
        **options: Unpack[NodeKeywords],
    ) -> "Stream[Joined[Any, Any]]":
        """Keep the join of two tables up to date. Each stream has one's changes, and a tombstone deletes.

        `foreign_key` maps a left value to the key of a right row. Without it, rows of one key are joined.
        """
        with _naming(name):
            if not isinstance(right, TableJoinMethods) or right._graph is not self._graph:
                raise DefinitionError(
                    "join_table takes a stream of the same topology; give app.topic(...), not app.table(...)"
                )
            checks.one_of(Literal["inner", "left"])(how, "how")
            _check_function(foreign_key, "foreign_key", ("value",), optional=True)
            codecs = [each._key_codec(options) for each in (self, right)]
            if foreign_key is None and codec_name(codecs[0]) != codec_name(codecs[1]):
                raise DefinitionError(
                    f"its left keys are {codec_name(codecs[0])} and its right keys {codec_name(codecs[1])}, "
                    "so equal ones may not meet; give both topics one key_codec=, or give the join one"
                )
        keywords.check(options, f'node "{name}"')
        by_left: NodeKeywords = {**options, "key_codec": codecs[0]}
        by_right: NodeKeywords = {**options, "key_codec": codecs[1]}

        def add(part: TableJoinPart, inputs: list[Input], given: NodeKeywords, item_type: Any = Any) -> Port:
            spec = TableJoinSpec(part, name, how == "left", foreign_key)
            node = Node(
                name if spec.is_last else f"{name}-{part}",
                "join",
                inputs,
                given if spec.is_last else _for_part(given, part),
                spec=spec,
                stateful=True,
                timing=Timing(None, item_type, has_late_items=False),
                details={"how": how, TABLE_JOIN: part},
            )
            return self._graph.add(node)

        sides = (None, None) if foreign_key else ("left", "right")
        lefts = self._keyed(f"{name}-left", None, sides[0], Any, _for_part(by_left))
        rights = right._keyed(f"{name}-right", None, sides[1], Any, _for_part(by_right))
        if foreign_key is None:
            return self._stream(add("rows", [lefts, rights], by_left), Joined[Any, Any])
        row_type = _declared(parameter_type(foreign_key), borrowed(self._value_type))
        subscribe = Input(add("subscribe", [lefts], by_left, row_type))
        match = Input(add("match", [subscribe, rights], by_right))
        return self._stream(add("resolve", [subscribe, match], by_left), Joined[Any, Any])

    def _key_codec(self, options: NodeKeywords) -> CodecLike:
        """A topic's own counts, or a foreign key would be written in another format than the keys there."""
        own = self._origin.key_codec if isinstance(self._origin, UserTopic) else None
        return options.get("key_codec") or own or (DEFAULTS | self._graph.keywords)["key_codec"]


def _for_part(options: NodeKeywords, part: str | None = None) -> NodeKeywords:
    """What is wrong on a join is reported once, for the node that the user has named."""
    kept = {option: value for option, value in options.items() if option not in (*TRANSFORM_ONLY, "chain")}
    if part and (former := options.get("renamed_from")):
        kept["renamed_from"] = f"{former}-{part}"
    return cast("NodeKeywords", kept)
