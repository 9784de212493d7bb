"""An item's identity, which a manual retry keeps."""

from dataclasses import dataclass
from hashlib import blake2b
from typing import Final, NamedTuple

from streamproc.model.envelope import Envelope
from streamproc.model.records import Headers, Message, Partition, Row

_CREATE_TIME = 1  # Kafka's timestamp type.
NO_OFFSET: Final = -1  # In the appearance of a timer or the like.
FIRST_DUE: Final = 2**62  # Past any offset.
FIRST_RELEASED: Final = FIRST_DUE + 2**61


class Appearance(NamedTuple):
    topic: str
    partition: int
    offset: int
    timestamp: int  # Tells records apart when a topic is deleted and made again.

    def __str__(self) -> str:
        return f"{self.topic}:{self.partition}:{self.offset}:{self.timestamp}"


class _InMemory:
    """A `Message` that lies in no topic. Its number stands in for an offset."""

    __slots__ = ("number", "row")
    row: Row
    number: int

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


class Handover(_InMemory):
    """A `Message` that a node of a chain hands to the next, where it would have written to a topic."""

    __slots__ = ("ordinal", "parent")

    def __init__(self, row: Row, parent: tuple[Partition, Message, Envelope], ordinal: str) -> None:
        self.row = row
        self.parent = parent  # The item that it was made of.
        self.ordinal = ordinal  # Which of its outputs, as in ".2". It has a part for each node since then.
        self.number = 0  # Its place among those that wait for the stage.


class Due(_InMemory):
    """A `Message` that a node takes from its own state when its time has come.

    It is a timer, a window that closes or the like, or else an item that has waited, with its `origin`.
    """

    __slots__ = ("entry", "origin")

    def __init__(self, entry: bytes, row: Row, origin: Appearance | None = None) -> None:
        self.entry = entry  # Its key in the store.
        self.row = row
        self.origin = origin
        self.number = 0  # From `FIRST_DUE` on, once it is on its way.

    @property
    def id(self) -> str:
        """The same wherever and whenever it runs."""
        return blake2b(self.entry, digest_size=16).hexdigest()


@dataclass(slots=True)
class Release:
    """Some parked items of one key that are on their way."""

    left: int = 0
    withdrawn: bool = False  # The key has to wait again, so those that have not started stay parked.


class Released(_InMemory):
    """A `Message` that was parked behind a held key. Its envelope has its `origin` too, as "moved"."""

    __slots__ = ("entries", "held_key", "origin", "release", "weight")

    def __init__(
        self, key: bytes, row: Row, origin: Appearance, release: Release, entries: list[bytes], weight: int
    ) -> None:
        self.held_key = key
        self.row = row
        self.origin = origin
        self.release = release
        self.entries = entries  # They stay in the store until it settles.
        self.weight = weight
        self.number = 0  # From `FIRST_RELEASED` on.


class Place(NamedTuple):
    """Where a record lies. An item of a chain's stage is some output of that record."""

    partition: Partition
    offset: int
    ordinal: str = ""


def lasting_offset(message: Message) -> int:
    """The same after a restart, which the number of an item that is due is not."""
    if type(message) is Released:
        return FIRST_DUE + int.from_bytes(blake2b(message.entries[0], digest_size=7).digest())
    return FIRST_DUE + int(message.id[:15], 16) if type(message) is Due else message.offset()


def place_of(partition: Partition, message: Message) -> Place:
    if type(message) is Released:
        return Place(Partition(*message.origin[:2]), message.origin.offset)
    if type(message) is Due:
        topic, number, offset, _ = first_appearance(partition, message, {})
        return Place(Partition(topic, number), offset, "" if message.origin else f":{message.id}")
    if type(message) is not Handover:
        return Place(partition, message.offset())
    above = place_of(*message.parent[:2])
    return Place(above.partition, above.offset, above.ordinal + message.ordinal)


def first_appearance(partition: Partition, message: Message, envelope: Envelope) -> Appearance:
    """Where the node first read the item, or the head of its chain the record that the item came of."""
    if type(message) is Handover:
        return first_appearance(*message.parent)
    if type(message) is Released:
        return message.origin
    if type(message) is Due:
        return message.origin or Appearance(*partition, NO_OFFSET, message.row[2])
    if first := envelope.get("retry") or envelope.get("moved"):
        return Appearance(first["topic"], first["partition"], first["offset"], first["timestamp"])
    return Appearance(partition.topic, partition.number, message.offset(), message.timestamp()[1])


def ordinal_of(message: Message, envelope: Envelope) -> str:
    """What tells apart a stage's items that have one first appearance, and timers. Else it is empty."""
    if type(message) is Handover:
        return ordinal_of(*message.parent[1:]) + message.ordinal
    if type(message) is Due and not message.origin:
        return f":{message.id}"
    return stored_ordinal(envelope)


def item_name(partition: Partition, message: Message, envelope: Envelope) -> str:
    """Unique in its node, and the same after a restart, a manual retry or a repartition."""
    first = first_appearance(partition, message, envelope)
    return f"{'timer' if first.offset == NO_OFFSET else first}{ordinal_of(message, envelope)}"


def stored_ordinal(envelope: Envelope) -> str:
    if "stage" in envelope:
        return str(envelope["stage"]["ordinal"])
    return f":{envelope['due']['id']}" if "due" in envelope else ""
