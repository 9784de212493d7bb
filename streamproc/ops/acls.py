"""The rights that a topology needs on a Kafka cluster that checks them."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Final, Literal

from streamproc.topology.layout import START_GROUPS, Layout

Resource = Literal["topic", "group", "transactional_id"]
Role = Literal["worker", "operator"]

_OPERATIONS: Final = ("Read", "Write", "Create", "Delete", "Alter", "Describe", "DescribeConfigs")
# Never joined. Without Describe, the client's questions about it would fill the broker's log of denials.
_READER_GROUP: Final = "streamproc.reader"

_Need = tuple[Resource, str, Sequence[str]]


@dataclass(frozen=True)
class Acl:
    role: Role  # An operator's commands need these beside a worker's.
    resource: Resource
    name: str
    pattern: Literal["literal", "prefixed"]
    operations: Sequence[str]

    def arguments(self, principal: str) -> str:
        """For kafka-acls.sh, quoted for a shell."""
        words = ["--add", "--allow-principal", principal, f"--{self.resource.replace('_', '-')}", self.name]
        words += ["--resource-pattern-type", self.pattern]
        return shlex.join(words + [word for each in self.operations for word in ("--operation", each)])


def needed_acls(layout: Layout, *, create_topics: bool = True) -> list[Acl]:
    """Topics are named one by one: the prefix "orders." would take in the user's "orders.raw" too."""
    return [
        *_merged("worker", _worker_needs(layout, ["Create"] if create_topics else [])),
        *_merged("operator", _operator_needs(layout)),
    ]


def _worker_needs(layout: Layout, create: Sequence[str]) -> Iterator[_Need]:
    write = ["Write", "DescribeConfigs", *create]
    own = ["Read", "Delete", *write]  # Delete purges what has been read.
    yield "group", _READER_GROUP, []
    yield "topic", layout.control_topic, ["Read", *write]
    if layout.lineage_topic:
        yield "topic", layout.lineage_topic, write
    for node in layout.nodes:
        yield "group", node.group, ["Read"]
        if layout.guarantee == "exactly_once":
            yield "transactional_id", f"{node.group}.", ["Write"]
        yield "topic", node.in_topic, own
        if node.holds and create:  # To widen it, if the node has run without hold.
            yield "topic", node.in_topic, ["Alter"]
        if node.has_changelog:
            yield "topic", node.changelog_topic, own
        if node.dead_letter_topic:
            yield "topic", node.dead_letter_topic, write
        for topic in node.user_topics:
            yield "topic", topic, ["Read", "DescribeConfigs"]
        for group in node.details.get(START_GROUPS, {}).values():
            yield "group", group, []
        if table := node.table_topic:
            yield "topic", table, ["Read"]
        for _, topic in node.outputs:
            yield "topic", topic, write


def _operator_needs(layout: Layout) -> Iterator[_Need]:
    yield "transactional_id", f"{layout.name}.ops", ["Write"]
    if layout.lineage_topic:
        yield "topic", layout.lineage_topic, ["Read"]
    for node in layout.nodes:
        yield "group", node.group, ["Delete"]
        if node.dead_letter_topic:
            yield "topic", node.dead_letter_topic, ["Read"]


def _merged(role: Role, needs: Iterator[_Need]) -> Iterator[Acl]:
    wanted: defaultdict[tuple[Resource, str], set[str]] = defaultdict(set)
    for resource, name, operations in needs:
        # Describe is implied, but Kafka checks it first, and a denial has to name a right that is listed.
        wanted[resource, name].update(operations, ["Describe"] if role == "worker" else [])
    for (resource, name), found in sorted(wanted.items()):
        prefixed = resource == "transactional_id" and name.endswith(".")
        ordered = [each for each in _OPERATIONS if each in found]
        yield Acl(role, resource, name, "prefixed" if prefixed else "literal", ordered)
