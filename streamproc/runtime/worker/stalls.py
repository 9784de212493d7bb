"""Tells a watermark that has stalled from one that only waits for more input."""

from typing import Final, NamedTuple

_STALLED_SECONDS: Final = 30.0


class _Seen(NamedTuple):
    watermark: float
    moved_at: float
    items: int
    read_at: float


class WatermarkStalls:
    def __init__(self) -> None:
        self._seen: dict[str, _Seen] = {}

    def is_stalled(self, node: str, watermark: float, items: int, now: float) -> bool:
        """Whether items have gone on coming, long after the watermark last moved."""
        seen = self._seen.get(node)
        if seen is None or seen.watermark != watermark:
            seen = _Seen(watermark, now, items, now)
        elif seen.items != items:
            # After a silence, the first items may come a report sooner than the watermark that they move.
            was_silent = now - seen.read_at >= _STALLED_SECONDS > seen.read_at - seen.moved_at
            seen = _Seen(watermark, now if was_silent else seen.moved_at, items, now)
        self._seen[node] = seen
        return seen.read_at - seen.moved_at >= _STALLED_SECONDS
