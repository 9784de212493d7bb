"""The one node of a table join whose rows share their keys."""

from streamproc.model.envelope import Envelope
from streamproc.model.errors import ItemError
from streamproc.model.records import Message
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.items import FILTERED, PROCESSED, Result
from streamproc.runtime.core.seams import Observer
from streamproc.runtime.state.joins.tables.changes import TableOperator, time_of
from streamproc.runtime.state.joins.tables.pairs import Pairs
from streamproc.runtime.state.windowed import Pass
from streamproc.topology.state_specs import SIDES
from streamproc.windows.layout import Entries
from streamproc.windows.table_join import Rows


class JoiningRows(TableOperator[Rows]):
    def __init__(self, node: NodeContext, task: TaskState, observer: Observer | None) -> None:
        super().__init__(node, task, observer)
        self._decode = self.decoders[node.layout.in_topic]
        self._pairs = Pairs(self)

    def open(self, entries: Entries) -> Rows:
        return Rows(entries)

    def row_name(self, key: bytes, envelope: Envelope) -> bytes:
        return (b"l" if envelope.get("side") == "left" else b"r") + key

    def change(self, go: Pass, tables: Rows, key: bytes, message: Message, envelope: Envelope) -> Result:
        if (side := envelope.get("side")) not in SIDES:
            raise ItemError("the record was written by neither side of the join", code="no_side")
        row, is_left = message.value(), side == "left"
        if row is not None:
            self._decode(row)  # Now, so that it cannot fail its partner later.
            self.check_size(len(key) + len(row))
        before = left, right = tables.of(key)
        if row is None and (left if is_left else right) is None:
            return FILTERED
        left, right = (row, right) if is_left else (left, row)
        go.stage, result = "encode", PROCESSED
        if left is not None and self._in_result(left, right):
            result = self._pairs.emit(key, time_of(message), self._pairs.pack(left, right))
        elif self._in_result(*before):
            result = self._pairs.emit(key, time_of(message), None)
        tables.put(key, row, is_left=is_left)
        return result

    def _in_result(self, left: bytes | None, right: bytes | None) -> bool:
        return left is not None and (right is not None or self.spec.keeps_unmatched)
