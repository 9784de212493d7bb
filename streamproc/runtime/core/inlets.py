"""From a record's bytes to the value that a node's code gets."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from streamproc.connectors.codecs import JSON, Codec, passing_decoder
from streamproc.connectors.encoded import unreadable_error
from streamproc.connectors.typed import decoder
from streamproc.model.identity import Due
from streamproc.model.records import Message
from streamproc.runtime.core.items import Continuation, Item
from streamproc.runtime.core.partition import PartitionState
from streamproc.topology.node_plan import Inlet, NodePlan

Decoders = dict[str, Callable[[bytes], Any]]


class Inlets:
    def __init__(self, plan: NodePlan) -> None:
        self._by_topic = plan.inlets
        # A timer or a window is described in JSON, under a key as the node's input has it.
        key_codec = plan.inlets[plan.layout.topics[0]].key_codec
        self._of_due = replace(plan.inlets[plan.layout.in_topic], codec=JSON, key_codec=key_codec)
        self._onward = [edge.codec for edges in plan.edges.values() for edge in edges]
        # Gives a record's event time in milliseconds from its decoded value, where one is declared.
        # It runs in the executor, and an exception is the item's failure. Only the assembly sets these two.
        self.stamp: Callable[[PartitionState, Message, Any], int] | None = None
        self.annotation: Any = Any  # The type that the node's code gets.

    def of(self, item: Item) -> Inlet:
        """A manual retry, or an item that a repartition has moved, is in its first topic's format."""
        if type(message := item.message) is Due and message.origin:
            return self._by_topic.get(message.origin.topic) or self._by_topic[item.partition.id.topic]
        if item.envelope:
            if "due" in item.envelope:
                return self._of_due
            origin = item.envelope.get("retry") or item.envelope.get("moved", {})
            if first := self._by_topic.get(origin.get("topic")):
                return first
        return self._by_topic[item.partition.id.topic]

    def decoders(self, annotation: Any) -> Decoders:
        self.annotation = annotation
        return self.decoders_beside(annotation)

    def decoders_beside(self, annotation: Any) -> Decoders:
        """For a function that gets a value of its own."""
        return {
            topic: decoder(each.codec, annotation, ours=each.ours) for topic, each in self._by_topic.items()
        }

    def passing(self, codec: Codec) -> Callable[[bytes], Any]:
        """Decodes a value that the node only writes again, with every digit."""
        return passing_decoder(codec, self._onward)

    def passing_decoders(self) -> Decoders:
        return {topic: self.passing(inlet.codec) for topic, inlet in self._by_topic.items()}

    def decode(self, continuation: Continuation, decoders: Decoders) -> Any:
        """Also sets the continuation's timestamp. A tombstone gives `None`, as JSON's null does."""
        item = continuation.item
        if "unreadable" in item.envelope:
            raise unreadable_error(item.envelope)
        data = item.message.value()
        value = None if data is None else decoders[self.of(item).topic](data)
        if self.stamp and data is not None:
            continuation.timestamp = self.stamp(item.partition, item.message, value)
        else:
            continuation.timestamp = item.message.timestamp()[1]
        return value
