"""What workers and operators tell each other of held keys: the figures, and the record that releases one."""

import base64
from collections.abc import Iterable, Mapping
from typing import Any, Final, NamedTuple, Self

from streamproc.metadata.dead_letters import SUMMARY_BYTES, DeadLetter, clip
from streamproc.model.envelope import seal
from streamproc.model.errors import NewerFormat
from streamproc.model.records import Row
from streamproc.progress.checkpoint import Checkpoint

FIGURES: Final = "hold"  # In the `extra` of the checkpoints of `.in`, unless all are 0.
VERSION: Final = 1

# Fields of the envelope. Each names an item.
HOLDS_KEY: Final = "hold"  # In its dead letter, and so in its manual retry.
RELEASE: Final = "release"  # That letter has been cancelled. Such a record is no item.


class Figures(NamedTuple):
    held_keys: int = 0
    parked: int = 0
    moving: int = 0  # Keys whose parked items will run without an operator.

    @classmethod
    def of(cls, extra: Mapping[str, Any]) -> Self:
        version, *figures = extra.get(FIGURES, (VERSION,))
        if version > VERSION:
            raise NewerFormat("the count of held keys", version, VERSION)
        return cls(*figures)

    @classmethod
    def total(cls, checkpoints: Iterable[Checkpoint]) -> Self:
        return cls(*map(sum, zip(*(cls.of(each.extra) for each in checkpoints), strict=True)))

    def stored(self) -> list[int] | None:
        return [VERSION, *self] if any(self) else None

    def __str__(self) -> str:
        counts = (self.held_keys, "held key"), (self.parked, "parked item")
        return " and ".join(f"{count:,} {noun}{'' if count == 1 else 's'}" for count, noun in counts)


def shown_key(key: bytes) -> str:
    """As a list of dead letters has it, so that their filter by key finds the one that holds it."""
    try:
        return clip(key.decode(), SUMMARY_BYTES)
    except UnicodeDecodeError:
        return clip(base64.b64encode(key).decode(), SUMMARY_BYTES)


def release_row(letter: DeadLetter) -> Row | None:
    """What a cancellation writes to the node's `.in` topic, if the letter holds a key."""
    if HOLDS_KEY not in letter.envelope:
        return None
    # A node without hold fails an unreadable record. It would take any other for the key's tombstone.
    reason = 'the record releases a held key, and the node has no on_item_failure="hold"'
    return None, letter.key, 0, seal({RELEASE: letter.envelope[HOLDS_KEY], "unreadable": reason})


def refusal_to_end_hold(figures: Figures) -> str:
    return (
        f'has {figures}, which only on_item_failure="hold" can release; keep that until their dead letters '
        "have been retried or cancelled, and `streamproc status` shows none parked"
    )
