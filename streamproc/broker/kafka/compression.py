"""Writing records that fit their topic only when compressed.

A topic's limit counts compressed bytes, so an input may be far larger than its dead-letter topic's limit.
A librdkafka client has one codec for life, and compressing slows it. So a producer changes to a client
that compresses when it meets such a record, and changes back once they have stopped coming.
"""

import zlib
from collections.abc import Mapping, Sequence
from typing import Final, Literal

from streamproc.broker.interface import HEADER_OVERHEAD, record_size
from streamproc.broker.kafka.config import Settings
from streamproc.model.records import Row

Codec = Literal["gzip", "zstd"]

# Every client reads gzip, so it comes first. zstd, at librdkafka's highest level, also finds far repeats.
_LEVELS: Final[Mapping[Codec, int]] = {"gzip": 6, "zstd": 12}
_MARGIN: Final = 1.01  # librdkafka has builds of its own of both libraries.
_KEPT_SECONDS = 60.0


def codec_that_fits(row: Row, limit: int) -> Codec | None:
    value, key, _, headers = row
    parts = [key, value, *(part for name, content in headers or () for part in (name.encode(), content))]
    data, framing = b"".join(filter(None, parts)), HEADER_OVERHEAD * len(headers or ())
    fitting = (codec for codec in _LEVELS if len(_compressed(data, codec)) * _MARGIN + framing <= limit)
    return next(fitting, None)


def _compressed(data: bytes, codec: Codec) -> bytes:
    if codec == "gzip":
        return zlib.compress(data, _LEVELS[codec])
    import zstandard

    return zstandard.compress(data, _LEVELS[codec])


class Compression:
    """One producer's choice of codec. `limits` has the topics that may get such records, and can grow."""

    def __init__(self, limits: Mapping[str, int]) -> None:
        self._limits = limits
        self._codec: Codec | None = None
        self._needed_at = 0.0
        self._kept_for = _KEPT_SECONDS

    @property
    def settings(self) -> Settings:
        if self._codec is None:
            return {}
        return {"compression.codec": self._codec, "compression.level": _LEVELS[self._codec]}

    def changes_for(self, topic: str, rows: Sequence[Row], now: float, *, first_write: bool) -> bool:
        """Whether `settings` have changed. They change back only before the first write of a commit."""
        before = self._codec
        if first_write and now - self._needed_at > self._kept_for:
            self._codec = None
        if (limit := self._limits.get(topic)) is not None:
            for row in rows:
                if record_size(row) > limit and (codec := codec_that_fits(row, limit)):
                    self._codec, self._needed_at = "zstd" if self._codec == "zstd" else codec, now
        return self._codec != before

    def keep_longer(self) -> None:
        """The work has to be done again, and however slow it is, the codec must still be there at its end."""
        self._kept_for *= 2
