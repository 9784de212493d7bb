"""Dead letters as an operator sees them: their ids, their statuses, and ways to pick some."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Final, NamedTuple

from streamproc.metadata.dead_letters import DeadLetter, clip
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

    @property
    def id(self) -> str:
        return f"{self.node}-{self.partition}-{self.offset}"

    def to_json(self) -> dict[str, Any]:
        hidden = ("partition", "offset", "origin", "action")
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

    def __post_init__(self) -> None:
        if self.status not in STATUS_FILTERS:
            raise DefinitionError(f'there is no status "{self.status}"; use {", ".join(STATUS_FILTERS)}')
        if self.since is not None and self.until is not None and self.since > self.until:
            raise DefinitionError(f"since ({moment(self.since)}) is after until ({moment(self.until)})")
        if any(re.search("[\ud800-\udfff]", text or "") for text in (self.error, self.search)):
            raise DefinitionError("an error type or a search has to be UTF-8 text")
        if len(self.ids) > MOST_IDS:
            raise DefinitionError(
                f"at most {MOST_IDS:,} ids go in one request; pick by error or time instead"
            )

    @property
    def is_narrowed(self) -> bool:
        """By more than the node and the status."""
        return bool(self.ids or self.error or self.search) or (self.since, self.until) != (None, None)

    def __str__(self) -> str:
        parts = [
            self.ids and clip(", ".join(self.ids), 200),
            f'node "{self.node}"' if self.node else not self.ids and "all nodes",
            self.error and f"error {self.error}",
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


def parse_time(text: str | None, name: str) -> float | None:
    """An age such as 15m, epoch seconds, or an ISO 8601 time, which is in UTC unless it says otherwise."""
    if not text:
        return None
    try:
        if age := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)([smhd])", text.strip()):
            when = datetime.fromtimestamp(time.time() - float(age[1]) * _UNITS[age[2]], UTC)
        elif re.fullmatch(r"[0-9]{9,}(\.[0-9]+)?", text):
            datetime.fromtimestamp(float(text), UTC)  # Refuses milliseconds.
            return float(text)
        else:
            when = datetime.fromisoformat(text.strip())
        return when.replace(tzinfo=when.tzinfo or UTC).astimezone(UTC).timestamp()
    except (ValueError, OverflowError, OSError):
        raise DefinitionError(
            f'{name}: "{clip(text, 100)}" is neither an age such as 15m, 2h or 7d, '
            "nor a time such as 2025-03-01T14:30"
        ) from None
