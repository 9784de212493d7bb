"""From two stored items to the rows of their `Joined`."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, Final

from streamproc.connectors.codecs import JSON, Codec
from streamproc.runtime.core.context import NodeContext
from streamproc.runtime.core.items import Write
from streamproc.runtime.core.outputs import Carried, latest_timestamp
from streamproc.topology.graph import MAIN
from streamproc.windows.joins import Joined, Match

_JOINED: Final = b'{"key":%b,"left":%b,"right":%b}'
_KEYS_REMEMBERED: Final = 1024
_SHORT_KEY: Final = 256


class PairWriter:
    """For the executor. Where JSON goes in and out, the items' bytes are set into the pair's unparsed."""

    def __init__(self, node: NodeContext, key_codec: Codec, shown_key: Callable[[bytes | None], Any]) -> None:
        topic, outlets = node.layout.in_topic, node.outputs.ports.get(MAIN, [])
        self.decode = node.inlets.passing_decoders()[topic]
        self._emit, self._key_codec, self._shown_key = node.outputs.emit, key_codec, shown_key
        self._splices = node.plan.inlets[topic].codec is JSON and all(
            each.edge.codec is JSON and not each.edge.checks and each.carries_over(key_codec)
            for each in outlets
        )
        self._topics = [each.edge.topic for each in outlets]
        self._limit = min((each.limit for each in outlets), default=0)
        self._key_json = lru_cache(_KEYS_REMEMBERED)(lambda key: JSON.encode(shown_key(key)))
        self._latest = 0  # No topic refuses a timestamp up to this one.

    def writes(self, match: Match) -> list[Write]:
        key, time, left, right = match
        if time > self._latest:
            self._latest = latest_timestamp()
        if self._splices and key is not None and len(key) < _SHORT_KEY and time <= self._latest:
            data = _JOINED % (self._key_json(key), left or b"null", right or b"null")
            if len(data) + len(key) <= self._limit:
                row = data, key, time or 1, None
                return [(topic, row) for topic in self._topics]
        pair = Joined(
            self._shown_key(key),
            None if left is None else self.decode(left),
            None if right is None else self.decode(right),
        )
        return self._emit(MAIN, pair, Carried(key, time or 1, None, self._key_codec))
