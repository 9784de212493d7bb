"""Which of a changelog's records give a partition's state."""

from dataclasses import astuple, dataclass
from typing import Final

from streamproc.metadata import chunks
from streamproc.model.chance import chance
from streamproc.model.errors import NewerFormat

POSITION: Final = "state"  # Its key in the `extra` of the checkpoints of `.in`.


@dataclass
class Position:
    """What the checkpoint holds. Records `first` to `last` of this history, in order, give the state."""

    history: int  # Random, so that state from a topic that was deleted and made again is never mistaken.
    last: int = 0
    first: int = 1
    first_offset: int = 0  # No later than the first record.
    logged_bytes: int = 0  # Since the last sweep began.
    live_bytes: int = 0  # What the last sweep has copied.
    sweep_first: int = 0  # What `first` will be when the sweep ends; 0 between sweeps.
    sweep_offset: int = 0

    @classmethod
    def fresh(cls) -> "Position":
        return cls(chance.getrandbits(48))

    @classmethod
    def from_json(cls, fields: list[int]) -> "Position":
        if fields[0] > chunks.VERSION:
            raise NewerFormat("the changelog position", fields[0], chunks.VERSION)
        return cls(*fields[1:])

    def to_json(self) -> list[int]:
        return [chunks.VERSION, *astuple(self)]
