"""What is kept about a sampled item while it is in a node."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from streamproc.model.envelope import Envelope
from streamproc.model.identity import Due, Released, lasting_offset
from streamproc.model.records import Partition
from streamproc.runtime.core.items import Item

if TYPE_CHECKING:
    from opentelemetry.trace import Span


class Trail(NamedTuple):
    """An item's lineage so far. It travels in the envelope."""

    id: str
    budget: int  # Records left for this hop and all that come of it. A fan-out divides them.
    parent: str | None = None  # The last hop that has a record.
    ancestry: Sequence[str] = ()

    @classmethod
    def of(cls, envelope: Envelope) -> Self | None:
        if not (stored := envelope.get("lineage")):
            return None
        return cls(stored["id"], stored["budget"], stored["parent"], stored["ancestry"])

    def stored(self) -> dict[str, Any]:
        return {"id": self.id, "budget": self.budget, "parent": self.parent, "ancestry": self.ancestry}


class Visit:
    """From the item's first attempt until it settles. The executor and the loop take turns with it."""

    trail: Trail | None = None
    sampled = True  # If not, it has a trail only for the sake of its contributors.
    span: "Span | None" = None
    exited: float | None = None
    exited_ns: int | None = None  # In real time, as spans are.
    noted: BaseException | None = None  # The last error that the span was told of.
    absorbed = False  # A batch step has made it part of another item's outputs...
    contributors: Sequence[str] = ()  # ...and that item has its correlation id here.

    def __init__(self, entered: float) -> None:
        self.entered = entered

    def exit(self, now: float) -> None:
        self.exited, self.exited_ns = now, time.time_ns()


def entered_at(item: Item) -> tuple[Partition, int] | None:
    """What it is sampled by, if it enters the topology here: from the user's topic, or as a timer."""
    if not isinstance(message := item.message, Due | Released):
        return None if item.partition.own else (item.partition.id, item.offset)
    if (origin := message.origin) is None:
        return item.partition.id, lasting_offset(message)
    return None if origin.topic == item.partition.id.topic else (Partition(*origin[:2]), origin.offset)
