"""The version and the classes of each node's state, as the control topic records them.

They have entries of their own. Inside the layout's they would change the fingerprint of what is deployed,
and an earlier release would drop them as it published its layout.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Final, Self

from streamproc.broker.interface import Broker
from streamproc.metadata.control import Entry
from streamproc.metadata.deployment import Deployment
from streamproc.metadata.holdings import remembers
from streamproc.topology.layout import NodeLayout
from streamproc.topology.plan import Plan
from streamproc.topology.state_specs import AggregateSpec, StateSpec
from streamproc.windows.classes import Shape, shape_of
from streamproc.windows.migration import TupleFields, VersionedCodec
from streamproc.windows.values import StateCodec

CLASSES: Final = "classes/"


def classes_key(stored_name: str) -> str:
    return CLASSES + stored_name


@dataclass(frozen=True)
class Recorded:
    """The defaults stand for a node with no entry."""

    version: int = 1
    classes: Mapping[str, Shape] = field(default_factory=dict)
    tuples: Mapping[int, TupleFields] = field(default_factory=dict)  # Of the earlier versions.

    @classmethod
    def of(cls, entry: Entry | None) -> Self:
        if entry is None:
            return cls()
        classes = {name: Shape(each["kind"], each["fields"]) for name, each in entry["classes"].items()}
        return cls(
            entry["version"], classes, {int(version): each for version, each in entry["tuples"].items()}
        )

    def to_json(self) -> Entry:
        return {
            "version": self.version,
            "classes": {name: shape._asdict() for name, shape in self.classes.items()},
            "tuples": {str(version): each for version, each in self.tuples.items()},
        }


class _Declared:
    """What the code says of one node's state."""

    def __init__(self, layout: NodeLayout, codec: StateCodec, stored: frozenset[str]) -> None:
        self.layout, self.codec, self.key = layout, codec, classes_key(layout.stored_name)
        self._stored = stored
        self._shapes = {name: shape_of(kind) for name, kind in codec.classes.items()}

    def lacks(self, recorded: Recorded) -> str | None:
        """What the recorded state has and this code cannot read, if anything."""
        if recorded.version == self.codec.version:
            return ", ".join(self._gone(recorded)) or None
        return f"version {recorded.version}" if recorded.version > self.codec.version else None

    def refusal(self, recorded: Recorded) -> str | None:
        name, was, now = self.layout.name, recorded.version, self.codec.version
        if now < was:
            return (
                f'node "{name}" has state of version {was}, and this code has version {now}; '
                f"deploy the code of version {was}, or to go back give this code version={was + 1} and a "
                "migrate= that undoes the change"
            )
        if now > was and not (isinstance(self.codec, VersionedCodec) and self.codec.migrate):
            return (
                f'node "{name}" has state of version {was}, and this code has version {now} and no migrate=; '
                "give migrate=, a function of (old, version) that returns the new state"
            )
        if gone := self.lacks(recorded):
            return (
                f'node "{name}" has state with {gone}, which this code lacks, and its version is still '
                f"{now}; put that back, or give version={now + 1} and a migrate= that converts old entries"
            )
        return None

    def after(self, recorded: Recorded) -> Recorded:
        same = recorded.version == self.codec.version
        names = self._stored | (recorded.classes.keys() & self._shapes.keys() if same else set())
        now = replace(
            recorded, version=self.codec.version, classes={n: self._shapes[n] for n in sorted(names)}
        )
        tuples = {name: each.fields for name, each in recorded.classes.items() if each.kind == "named tuple"}
        return now if same or not tuples else replace(now, tuples={**now.tuples, recorded.version: tuples})

    def _gone(self, recorded: Recorded) -> Iterator[str]:
        for name, earlier in recorded.classes.items():
            if (shape := self._shapes.get(name)) is None:
                yield f"class {name}"
            elif shape.kind != earlier.kind:
                yield f"the {earlier.kind} {name}"
            elif shape.kind == "named tuple":
                places = {each: earlier.fields.index(each) for each in shape.missing(earlier)}
                yield from (f"field {name}.{each} at index {at}" for each, at in places.items())
            else:
                what = "member" if shape.kind == "enum" else "field"
                yield from (f"{what} {name}.{each}" for each in shape.missing(earlier))


class StateClasses:
    """Compares a plan's nodes with the entries of the control topic, which are `steering`."""

    def __init__(self, plan: Plan) -> None:
        self._nodes = [
            _Declared(node.layout, spec.codec, spec.stored)
            for node in plan.nodes.values()
            if isinstance(spec := node.node.spec, StateSpec | AggregateSpec)
        ]

    def agree(self, steering: Mapping[str, Entry]) -> bool:
        """Whether there is no obstacle even if every node has state."""
        return not any(node.refusal(Recorded.of(steering.get(node.key))) for node in self._nodes)

    def obstacles(self, broker: Broker, steering: Mapping[str, Entry], *, running: bool) -> Iterator[str]:
        """`running` says that workers are there, who may write a node's first state at any moment."""
        deployed = Deployment.of(steering)
        stateful = (
            {name for name, node in deployed.known_nodes.items() if node.has_own_state} if deployed else ()
        )
        for node in self._nodes:
            if refusal := node.refusal(Recorded.of(steering.get(node.key))):
                in_use = running and (node.key in steering or node.layout.stored_name in stateful)
                if in_use or remembers(broker, node.layout):
                    yield refusal

    def entries(self, steering: Mapping[str, Entry], names: Collection[str]) -> dict[str, Entry]:
        """What has to be written before the nodes of these names write state."""
        pairs = ((node, Recorded.of(steering.get(node.key))) for node in self._nodes)
        return {
            node.key: now.to_json()
            for node, was in pairs
            if node.layout.name in names and (now := node.after(was)) != was
        }

    def overwritten(self, steering: Mapping[str, Entry], names: Collection[str]) -> dict[str, Entry]:
        """Those of `entries` that only add to what is recorded, so that no two workers take turns."""
        later = {classes_key(name) for name in self.outdated(steering)}
        return {key: entry for key, entry in self.entries(steering, names).items() if key not in later}

    def outdated(self, steering: Mapping[str, Entry]) -> dict[str, str]:
        """By stored name, what the recorded state has and this code has not."""
        return {
            node.layout.stored_name: lack
            for node in self._nodes
            if (lack := node.lacks(Recorded.of(steering.get(node.key))))
        }

    def changes(self, steering: Mapping[str, Entry]) -> dict[str, list[str]]:
        """By name, for people."""
        changes: dict[str, list[str]] = {}
        for node in self._nodes:
            now = node.after(was := Recorded.of(steering.get(node.key)))
            lines = changes[node.layout.name] = []
            if was.version != now.version:
                lines.append(f"state version: {was.version} -> {now.version}")
            for name in sorted({*was.classes, *now.classes}) if node.key in steering else ():
                if (old := was.classes.get(name)) != (new := now.classes.get(name)):
                    lines.append(f"class {name}: {_in_words(old)} -> {_in_words(new)}")
        return changes

    def teach(self, steering: Mapping[str, Entry]) -> None:
        """Give the codecs the field names of earlier named tuples, for `migrate`."""
        for node in self._nodes:
            if isinstance(node.codec, VersionedCodec):
                node.codec.earlier_tuples = node.after(Recorded.of(steering.get(node.key))).tuples


def _in_words(shape: Shape | None) -> str:
    return "none" if shape is None else f"({', '.join(shape.fields)})"
