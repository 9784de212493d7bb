"""The keywords of a node. A topology takes the same, as defaults for its nodes."""

from collections.abc import Mapping, Sequence
from typing import Any, Final, Literal, cast

from streamproc.connectors.codecs import CodecLike
from streamproc.model.context import Resource
from streamproc.model.errors import DefinitionError
from streamproc.resilience import checks
from streamproc.resilience.options import ResilienceKeywords, check_keywords

Order = Literal["key", "partition", "none"]


class NodeKeywords(ResilienceKeywords, total=False):
    chain: bool  # Run inside the task of the node before, with no hop through the broker.
    concurrency: int
    order: Order | Literal["event_time"]
    partitions: int  # Of the node's `.in` topic. By default, as many as its widest input has.
    codec: CodecLike  # Of what other nodes send this one.
    key_codec: CodecLike
    max_buffer_bytes: int
    resources: Sequence[Resource[Any]]  # By default all of them, if a step takes the context.
    renamed_from: str  # The name that the node first ran under. Its topics and checkpoint keep that.


DEFAULTS: Final[NodeKeywords] = {
    "concurrency": 1,
    "order": "key",
    "codec": "json",
    "key_codec": "text",
    "max_buffer_bytes": 64 * 1024 * 1024,
}

TRANSFORM_ONLY: Final = (
    "item_retry",
    "node_restart",
    "breaker",
    "rate_limit",
    "timeout",
    "concurrency",
    "order",
)


def _resources(resources: object, field: str) -> object:
    if not isinstance(resources, Sequence) or not all(isinstance(each, Resource) for each in resources):
        raise DefinitionError(f"{field} must be a list of what app.resource returns, not {resources!r}")
    return resources


_CHECKS: Final[Mapping[str, checks.Check]] = {
    "chain": checks.flag,
    "concurrency": checks.count(1),
    "order": checks.one_of(Literal[Order, "event_time"]),
    "partitions": checks.count(1),
    "max_buffer_bytes": checks.count(1),
    "resources": _resources,
}
_OWN: Final = {*_CHECKS, "codec", "key_codec", "renamed_from"}


def resilience_of(keywords: NodeKeywords) -> ResilienceKeywords:
    return cast("ResilienceKeywords", {name: value for name, value in keywords.items() if name not in _OWN})


def check(keywords: NodeKeywords, owner: str) -> None:
    """Refuse a bad value where it is written."""
    try:
        checks.check_values({name: value for name, value in keywords.items() if name in _CHECKS}, _CHECKS)
        check_keywords(resilience_of(keywords))
    except DefinitionError as error:
        raise DefinitionError(*(f"{owner}: {problem}" for problem in error.problems)) from None
