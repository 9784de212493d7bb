"""The auction site as the queries see it: its topics, and what it promises of its events."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from streamproc import Stream, Topology

Row = dict[str, Any]  # Its times are epoch milliseconds.

DISORDER = 4  # Seconds by which an event may come out of order.
LONGEST_AUCTION = 60  # Seconds.
SIDE_KEYS = 10_000
DAY = 86_400


@dataclass(frozen=True)
class Site:
    app: Topology
    topic: str  # Of persons, auctions and bids, which `type` tells apart.
    folder: str  # For files.

    def events(self) -> Stream[Row]:
        return self.app.topic(self.topic)

    def timed_events(self) -> Stream[Row]:
        return self.app.topic(
            self.topic, event_time=lambda event: event["ts"] / 1000, max_out_of_orderness=DISORDER
        )

    @property
    def side_topic(self) -> str:
        return f"{self.topic}-side"


def is_a(kind: str) -> Callable[[Row], bool]:
    return lambda event: event["type"] == kind


def select(kind: str, *fields: str) -> Callable[[Row], Row | None]:
    """A step that keeps these fields of this kind of event, so that no hop and no state carries the rest."""
    return lambda event: {name: event[name] for name in fields} if event["type"] == kind else None


def ms(seconds: float | None) -> int:
    """A window's bound, as the events give times."""
    assert seconds is not None
    return round(seconds * 1000)
