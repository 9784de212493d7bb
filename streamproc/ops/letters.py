"""Dead letters as an operator sees them: their ids, their statuses, and ways to pick some."""

import hashlib
import re
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Final, NamedTuple

from streamproc.metadata.dead_letters import SUMMARY_BYTES, DeadLetter, clip
from streamproc.model.errors import DefinitionError
from streamproc.ops.text import moment, record_json

WAITING: Final = "waiting"
QUEUED: Final = "queued"  # Sent again, and not yet settled by its node.
FINISHED: Final = "finished"
FAILED_AGAIN: Final = "failed_again"  # A newer letter holds the item now.
CANCELLED: Final = "cancelled"
STATUSES: Final = (WAITING, QUEUED, FINISHED, FAILED_AGAIN, CANCELLED)

# What may be asked for, and the statuses that it stands for.
STATUS_FILTERS: Final[dict[str, Sequence[str]]] = {
    **{status: (status,) for status in STATUSES},
    "retried": (QUEUED, FINISHED, FAILED_AGAIN),
    "all": STATUSES,
}
MOST_IDS: Final = 1_000
_UNITS: Final = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_IDS_NAMED: Final = 5
_CLOCK: Final = re.compile(r"[^0-9W-][0-9]{2}(:?[0-9]{2})?(:?[0-9]{2})?(?:[.,]([0-9]{1,6}))?")
_LAST_SECOND: Final = 253_402_300_799.0  # Of the year 9999.


class NoSuchLetter(DefinitionError):
    def __init__(self, letter_id: str) -> None:
        super().__init__(
            f'there is no dead letter "{clip(letter_id, 100)}"; streamproc dlq list shows the ids'
        )


class Summary(NamedTuple):
    """What is kept at hand of a letter. The rest stays in its topic."""

    node: str
    partition: int
    offset: int
    time: float
    step: str
    error_type: str
    error_message: str  # Clipped, as the key is.
    key: str | None
    origin: str
    attempts: int
    manual_retries: int
    status: str = WAITING
    action: str | None = None  # The id of the retry or cancellation.
    key_digest: str | None = None  # Of the whole key, if `key` is clipped.

    @property
    def id(self) -> str:
        return f"{self.node}-{self.partition}-{self.offset}"

    def to_json(self) -> dict[str, Any]:
        hidden = ("partition", "offset", "origin", "action", "key_digest")
        return {"id": self.id} | {name: each for name, each in self._asdict().items() if name not in hidden}


class Letter(NamedTuple):
    summary: Summary
    content: DeadLetter

    def to_json(self) -> dict[str, Any]:
        content = self.content
        return self.summary.to_json() | {
            "error_message": content.error_message,
            **record_json(content.key, content.value, content.headers),
            "origin": content.origin._asdict() | {"timestamp": content.origin.timestamp / 1000},
            "correlation_id": content.correlation_id,
            "stacktrace": content.stacktrace,
        }


class Group(NamedTuple):
    """The letters of one node and error type."""

    node: str
    error_type: str
    letters: int
    first: float
    last: float
    error_message: str  # The latest letter's.

    def to_json(self) -> dict[str, Any]:
        return {"count" if name == "letters" else name: each for name, each in self._asdict().items()}


@dataclass(frozen=True)
class Selection:
    """A letter has to meet every condition that is set."""

    node: str | None = None
    ids: Sequence[str] = ()
    error: str | None = None  # With or without its module.
    since: float | None = None
    until: float | None = None
    search: str | None = None  # In the key or the error's message.
    status: str = WAITING
    error_type: str | None = None  # This class alone: "ConnectionError" is the built-in one.
    key: str | None = None  # The whole of it.
    action: str | None = None  # The id of the retry or cancellation that took it.
    last_seq: int | None = None  # Leaves out the letters that the index took in after this one.

    def __post_init__(self) -> None:
        if self.status not in STATUS_FILTERS:
            raise DefinitionError(f'there is no status "{self.status}"; use {", ".join(STATUS_FILTERS)}')
        if self.since is not None and self.until is not None and self.since > self.until:
            raise DefinitionError(f"since ({moment(self.since)}) is after until ({moment(self.until)})")
        if any(re.search("[\ud800-\udfff]", text or "") for text in self._texts):
            raise DefinitionError("an error type, a key or a search has to be UTF-8 text")
        if len(self.ids) > MOST_IDS:
            raise DefinitionError(
                f"at most {MOST_IDS:,} ids go in one request; pick by error or time instead"
            )

    @property
    def _texts(self) -> tuple[str | None, ...]:
        return self.error, self.error_type, self.key, self.search

    @property
    def is_narrowed(self) -> bool:
        """By more than the node and the status."""
        return bool(self.ids or any(self._texts)) or (self.since, self.until) != (None, None)

    def __str__(self) -> str:
        unnamed = len(self.ids[_IDS_NAMED:])
        parts = [
            ", ".join(self.ids[:_IDS_NAMED]) + f" and {unnamed:,} more" * bool(unnamed),
            f'node "{self.node}"' if self.node else not self.ids and "all nodes",
            self.error and f"error {self.error}",
            self.error_type and f"error type {self.error_type}",
            self.key and f'key "{clip(self.key, 100)}"',
            self.search and f'containing "{clip(self.search, 100)}"',
            self.since is not None and f"since {moment(self.since)}",
            self.until is not None and f"until {moment(self.until)}",
        ]
        return ", ".join(str(part) for part in parts if part)


def place_of(letter_id: str) -> tuple[str, int, int]:
    """The node, and the partition and offset in its dead-letter topic."""
    if found := re.fullmatch(r"([ -~]+)-([0-9]{1,9})-([0-9]{1,18})", letter_id):
        return found[1], int(found[2]), int(found[3])
    raise NoSuchLetter(letter_id)


def kept_key(text: str) -> tuple[str, str | None]:
    """What a summary has of a key: its ends, and if that is not all of it, a digest of the whole."""
    clipped = clip(text, SUMMARY_BYTES)
    return clipped, None if clipped == text else hashlib.sha256(text.encode()).hexdigest()[:32]


def key_labels(letters: Sequence[Summary], width: int) -> dict[str, str]:
    """By id."""
    whole = {
        each.id: each.key + (f" #{each.key_digest[:8]}" if each.key_digest else "")
        for each in letters
        if each.key is not None
    }
    short = short_keys(whole.values(), width)
    return {letter_id: short[key] for letter_id, key in whole.items()}


def short_keys(keys: Iterable[str], width: int) -> dict[str, str]:
    """Each loses its middle to fit in `width`, unless it would then look like another of these."""
    half = (width - 1) // 2
    short = {key: key if len(key) <= width else f"{key[:half]}…{key[-half:]}" for key in keys}
    uses = Counter(short.values())
    return {key: label if uses[label] == 1 else key for key, label in short.items()}


def parse_time(given: str | float | None, name: str, *, end: bool = False) -> float | None:
    """An age such as 15m, epoch seconds, or an ISO 8601 time, which is in UTC unless it says otherwise.

    An ISO time names a whole day, hour, minute or second. `end` asks for the last moment of that.
    """
    if given is None or given == "":
        return None
    text = str(given).strip()
    try:
        if age := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)([smhd])", text):
            when = datetime.fromtimestamp(time.time() - float(age[1]) * _UNITS[age[2]], UTC)
        elif not isinstance(given, str) or re.fullmatch(r"[0-9]{9,}(\.[0-9]+)?", text):
            datetime.fromtimestamp(float(text), UTC)  # Refuses milliseconds.
            return float(text)
        else:
            when = datetime.fromisoformat(text)
            if end:
                when += _span_of(text) - timedelta.resolution
        return min(when.replace(tzinfo=when.tzinfo or UTC).astimezone(UTC).timestamp(), _LAST_SECOND)
    except (ValueError, OverflowError, OSError):
        raise DefinitionError(
            f'{name}: "{clip(text, 100)}" is neither an age such as 15m, 2h or 7d, '
            "nor a time such as 2025-03-01T14:30"
        ) from None


def _span_of(iso_time: str) -> timedelta:
    if (clock := _CLOCK.search(iso_time)) is None:
        return timedelta(days=1)
    minute, second, fraction = clock.groups("")
    return timedelta(seconds=10 ** -len(fraction) if second else 60 if minute else 3600)
