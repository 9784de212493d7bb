"""A partition's checkpoint, and how it is kept in the metadata of a committed offset."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from typing import Any, Final

from streamproc.model.errors import NewerFormat, StreamprocError
from streamproc.model.records import Outcome
from streamproc.progress import rice

VERSION: Final = 1
METADATA_LIMIT: Final = 4095  # Kafka's default of 4,096 bytes, less the NUL that the client appends.
EXTRA_LIMIT: Final = 1_250
SMALL_EXTRA: Final = 250  # Enough for a changelog position, the shape of state and an event time.
_FIXED_FIELDS: Final = 345
# These fill up again by themselves. They lack room only if a node gained them while its window was full.
_EXPENDABLE: Final = ("marks", "errors")

_FORMAT = re.compile(r"streamproc/(\d+) (.*)", re.DOTALL)


class ForeignMetadata(Exception):
    """The commit's metadata was written by another program."""


@dataclass(frozen=True)
class Suspicion:
    """What is known of the processes that died while they owned the partition."""

    starts: int = 0  # Starts that have neither ended cleanly nor got past where they began.
    running: int | None = None  # The last offset of the stride that was about to run when this was committed.
    struck: int | None = None  # The last offset that was running at the last death.
    strikes: int = 0  # At how many deaths in a row it was running alone.
    strides: int = 0  # Those survived at the present length, by any owner.
    lives: tuple[str, ...] = ()  # The processes that made the latest of those starts, oldest first.
    started_at: int = 0  # When the last of them did, in epoch seconds.


@dataclass(frozen=True)
class Checkpoint:
    offset: int  # The first offset that is not settled.
    span: int = 0  # From `offset` to just past the last settled one. Within it, all else is settled but...
    unsettled: Sequence[int] = ()  # ...these, which ascend and begin with `offset`.
    counts: Mapping[Outcome, int] = field(default_factory=dict)
    attempts: Mapping[int, int] = field(default_factory=dict)  # Failed attempts, by offset.
    suspicion: Suspicion = Suspicion()
    extra: Mapping[str, Any] = field(default_factory=dict)  # A changelog position, a file's length.
    topic_id: str | None = None  # Of the topic that the offset was read in, where that is known.


def unsettled_bits(extra_room: int) -> int:
    """What the unsettled offsets may take, beside an `extra` of that many characters."""
    return (METADATA_LIMIT - _FIXED_FIELDS - extra_room) // 4 * 24  # In base 64.


def encode(checkpoint: Checkpoint) -> str:
    """ASCII text within `METADATA_LIMIT`. Lives and attempt counts are left out as far as that needs."""
    offset, suspicion = checkpoint.offset, checkpoint.suspicion
    fields: dict[str, Any] = {"at": offset, "counts": [checkpoint.counts.get(name, 0) for name in Outcome]}
    if checkpoint.topic_id:
        fields["topic"] = checkpoint.topic_id
    if checkpoint.unsettled:
        packed = rice.encode([each - offset for each in checkpoint.unsettled], checkpoint.span)
        fields["open"] = [checkpoint.span, len(checkpoint.unsettled), packed]
    if suspicion != Suspicion():
        fields["starts"] = astuple(suspicion)[:5]
    if checkpoint.extra:
        if (size := len(_dumps(checkpoint.extra))) > EXTRA_LIMIT:
            raise StreamprocError(f"a position of {size} characters is over the limit of {EXTRA_LIMIT}")
        fields["extra"] = checkpoint.extra
        if size > SMALL_EXTRA and len(_text(fields)) > METADATA_LIMIT:
            fields["extra"] = {key: each for key, each in checkpoint.extra.items() if key not in _EXPENDABLE}
    if suspicion.lives:
        fields["lives"] = [suspicion.started_at, *suspicion.lives]
        if len(_text(fields)) + len(',"tries":[]') > METADATA_LIMIT:
            del fields["lives"]
    if checkpoint.attempts:
        tries = fields["tries"] = []
        room = METADATA_LIMIT - len(_text(fields))
        for tried, attempts in sorted(checkpoint.attempts.items()):
            room -= len(f"[{tried - offset},{attempts}],")
            if room < 0:
                break
            tries.append([tried - offset, attempts])
    return _text(fields)


def decode(offset: int, metadata: str) -> Checkpoint:
    """Empty metadata, as Kafka's tools leave after a reset, is a checkpoint with no history."""
    if not metadata:
        return Checkpoint(offset)
    match = _FORMAT.fullmatch(metadata)
    if match is None:
        raise ForeignMetadata
    if int(match[1]) > VERSION:
        raise NewerFormat("the checkpoint", match[1], VERSION)
    try:
        return _from_fields(offset, json.loads(match[2]))
    except (ValueError, KeyError, TypeError) as error:
        raise StreamprocError(
            f"the checkpoint at offset {offset} is damaged; set it with kafka-consumer-groups --reset-offsets"
        ) from error


def _from_fields(offset: int, fields: dict[str, Any]) -> Checkpoint:
    counts = dict(zip(Outcome, fields["counts"], strict=True))
    extra = fields.get("extra", {})
    if fields["at"] != offset:  # A tool moved the offset and kept the metadata.
        return Checkpoint(offset, counts=counts, extra=extra)
    span, count, packed = fields.get("open", (0, 0, ""))
    started_at, *lives = fields.get("lives", [0])
    return Checkpoint(
        offset,
        span,
        [offset + each for each in rice.decode(packed, count, span)],
        counts,
        {offset + distance: attempts for distance, attempts in fields.get("tries", ())},
        replace(Suspicion(*fields.get("starts", ())), lives=tuple(lives), started_at=started_at),
        extra,
        fields.get("topic"),
    )


def _text(fields: Mapping[str, Any]) -> str:
    return f"streamproc/{VERSION} {_dumps(fields)}"


def _dumps(value: object) -> str:
    # Not orjson: escaping to ASCII makes characters and bytes the same count.
    return json.dumps(value, separators=(",", ":"))
