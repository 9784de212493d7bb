"""An item's identity, which a manual retry keeps."""

from typing import NamedTuple

from streamproc.model.envelope import Envelope
from streamproc.model.records import Headers, Message, Partition, Row

_CREATE_TIME = 1  # Kafka's timestamp type.


class Appearance(NamedTuple):
    topic: str
    partition: int
    offset: int
    timestamp: int  # Tells records apart when a topic is deleted and made again.

    def __str__(self) -> str:
        return f"{self.topic}:{self.partition}:{self.offset}:{self.timestamp}"


class Handover:
    """A `Message` that a node of a chain hands to the next, where it would have written to a topic."""

    __slots__ = ("number", "ordinal", "parent", "row")

    def __init__(self, row: Row, parent: tuple[Partition, Message, Envelope], ordinal: str) -> None:
        self.row = row
        self.parent = parent  # The item that it was made of.
        self.ordinal = ordinal  # Which of its outputs, as in ".2". It has a part for each node since then.
        self.number = 0  # Its place among those that wait for the stage, which stands in for an offset.

    def value(self) -> bytes | None:
        return self.row[0]

    def key(self) -> bytes | None:
        return self.row[1]

    def timestamp(self) -> tuple[int, int]:
        return _CREATE_TIME, self.row[2]

    def headers(self) -> Headers | None:
        return self.row[3]

    def offset(self) -> int:
        return self.number

    def __len__(self) -> int:
        return len(self.row[0] or b"")


class Place(NamedTuple):
    """Where a record lies. An item of a chain's stage is some output of that record."""

    partition: Partition
    offset: int
    ordinal: str = ""


def place_of(partition: Partition, message: Message) -> Place:
    if type(message) is not Handover:
        return Place(partition, message.offset())
    above = place_of(*message.parent[:2])
    return Place(above.partition, above.offset, above.ordinal + message.ordinal)


def first_appearance(partition: Partition, message: Message, envelope: Envelope) -> Appearance:
    """Where the node first read the item, or the head of its chain the record that the item came of."""
    if type(message) is Handover:
        return first_appearance(*message.parent)
    if retry := envelope.get("retry"):
        return Appearance(retry["topic"], retry["partition"], retry["offset"], retry["timestamp"])
    return Appearance(partition.topic, partition.number, message.offset(), message.timestamp()[1])


def ordinal_of(message: Message, envelope: Envelope) -> str:
    """What tells apart a stage's items that have one first appearance. Empty outside a chain."""
    if type(message) is Handover:
        return ordinal_of(*message.parent[1:]) + message.ordinal
    return stored_ordinal(envelope)


def stored_ordinal(envelope: Envelope) -> str:
    return str(envelope["stage"]["ordinal"]) if "stage" in envelope else ""
