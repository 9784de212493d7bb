"""Two encoded rows as one value, on their way to a table join's last node and out of it."""

from typing import Any, Final

from streamproc.connectors.codecs import JSON, encode_json
from streamproc.model.errors import ItemError
from streamproc.model.records import CARRIED, Outcome, Record
from streamproc.runtime.core.items import Result
from streamproc.runtime.core.outputs import Carried, latest_timestamp
from streamproc.runtime.state.windowed import WindowedOperator
from streamproc.topology.graph import MAIN
from streamproc.windows.joins import Joined

_LENGTH_BYTES: Final = 4
_NO_RIGHT: Final = b"\xff" * _LENGTH_BYTES


class Pairs:
    """JSON rows are spliced into an object, so they are not written again and a dead letter is readable."""

    def __init__(self, operator: WindowedOperator[Any]) -> None:
        node, key_codec = operator.node, operator.key_codec
        codec = node.plan.inlets[node.layout.in_topic].codec
        self._operator = operator
        self._outputs = node.outputs
        self._is_json = codec is JSON
        self._decode = node.inlets.passing(codec)
        self._outlets = node.outputs.ports.get(MAIN, [])
        self._splices = self._is_json and all(
            outlet.edge.codec is JSON and not outlet.edge.checks for outlet in self._outlets
        )
        self._keeps_keys = all(outlet.carries_over(key_codec) for outlet in self._outlets)

    def pack(self, left: bytes, right: bytes | None) -> bytes:
        if self._is_json:
            return b'{"left":%b,"right":%b}' % (left, b"null" if right is None else right)
        return _NO_RIGHT + left if right is None else len(right).to_bytes(_LENGTH_BYTES) + right + left

    def emit(self, key: bytes, time: int, pair: bytes | None, *, trusted: bool = True) -> Result:
        """`None` gives a tombstone. An operator may have corrected a pair that is not `trusted`."""
        operator, data = self._operator, None
        if pair is not None and self._splices and trusted:
            data = b'{"key":%b,%b' % (encode_json(operator.shown_key(key)), pair[1:])
        elif pair is not None or not self._splices:
            output = Record(None) if pair is None else Joined(operator.shown_key(key), *self._rows(pair))
            carried = Carried(key, time, None, operator.key_codec)
            return Result(Outcome.PROCESSED, self._outputs.emit(MAIN, output, carried))
        writes = []
        for outlet in self._outlets:
            edge = outlet.edge
            placed, headers = (
                (key, None) if self._keeps_keys else outlet.address(CARRIED, key, None, operator.key_codec)
            )
            row = data, placed, time if edge.reader or time <= latest_timestamp() else 0, headers
            self._outputs.check(row, outlet.limit, edge.topic, is_input=False)
            writes.append((edge.topic, row))
        return Result(Outcome.PROCESSED, writes)

    def _rows(self, pair: bytes) -> tuple[Any, Any]:
        decode = self._decode
        if self._is_json:
            if type(both := decode(pair)) is not dict or both.keys() != {"left", "right"}:
                raise ItemError('a pair is an object of "left" and "right", and no more', code="no_pair")
            return both["left"], both["right"]
        if pair.startswith(_NO_RIGHT):
            return decode(pair[_LENGTH_BYTES:]), None
        end = _LENGTH_BYTES + int.from_bytes(pair[:_LENGTH_BYTES])
        return decode(pair[end:]), decode(pair[_LENGTH_BYTES:end])
