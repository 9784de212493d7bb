"""What the nodes of a table join share: each item changes one row, and no retry undoes a later change."""

from collections.abc import Sequence
from typing import Any, Final, Generic, TypeVar

from streamproc.connectors.encoded import unreadable_envelope, unreadable_error
from streamproc.connectors.error_rows import problems_by_field
from streamproc.model.envelope import Envelope, is_watermark, seal, unseal
from streamproc.model.errors import CodecUnavailable, ItemError
from streamproc.model.identity import Due, first_appearance
from streamproc.model.records import Message, Outcome
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.items import FILTERED, Item, Result
from streamproc.runtime.core.seams import BATCH_BYTES, CommitHook, Observer
from streamproc.runtime.core.spool import weight_of_writes
from streamproc.runtime.state.manager import StateManager
from streamproc.runtime.state.windowed import Pass, WindowedOperator
from streamproc.topology.state_specs import TableJoinSpec
from streamproc.windows.layout import Entries
from streamproc.windows.table_join import Draft, Failed
from streamproc.windows.values import StateError

_ENTRY_ROOM: Final = 1024  # For what an entry or an envelope holds beside a row and its keys.

Tables = TypeVar("Tables")


class TableOperator(WindowedOperator[Any], Generic[Tables]):
    def __init__(self, node: NodeContext, task: TaskState, observer: Observer | None) -> None:
        super().__init__(node, task, observer)
        self.spec: TableJoinSpec = node.spec
        self.last = node.services.plan.nodes[self.spec.join]
        self._hands_on_failures = not self.spec.is_last and bool(self.last.node.error_fields)
        self.hooks = [*self.hooks, _GivenUp(self, self._manager)]

    def open(self, entries: Entries) -> Tables:
        raise NotImplementedError

    def change(
        self, go: Pass, tables: Tables, key: bytes, message: Message, envelope: Envelope
    ) -> Result | None:
        """`None` if the item is out of date. It raises only before it has changed the tables."""
        raise NotImplementedError

    def row_name(self, key: bytes, envelope: Envelope) -> bytes:
        """The same for all items that replace each other."""
        return key

    def take(self, go: Pass, messages: Sequence[Message]) -> None:
        draft, weight = Draft(go.entries), 0
        tables, failed = self.open(draft), Failed(draft)
        for message in messages:
            go.stage = "decode"
            envelope = unseal(message.headers())[0]
            if is_watermark(envelope) or weight > BATCH_BYTES:
                break
            try:
                result = self._take_one(go, tables, failed, message, envelope)
            except (CodecUnavailable, StateError):
                raise
            except Exception as error:
                if not self._hands_on_failures:
                    raise
                result = self._handed_on(go, message, envelope, error)
            go.results.append(result)
            if result.writes:
                weight += weight_of_writes(result.writes)
        go.changes = draft.changes

    def check_size(self, size: int) -> None:
        """Of a row and its keys, so that it fails now, and not in a node further on."""
        if size > (limit := self.entry_limit - _ENTRY_ROOM):
            raise ItemError(
                f"the row and its keys take {size:,} bytes, and the limit is {limit:,}; keep less in it, "
                "or let the join's topics take larger records",
                code="state_too_large",
            )

    def gave_up(self, entries: Entries, item: Item, outcome: Outcome) -> None:
        """On the loop. No pass of the partition is under way, as its items settle in order."""
        key, envelope = item.message.key(), item.envelope
        # A retry is noted already, or out of date.
        if outcome is Outcome.DEAD_LETTERED and key is not None and "retry" not in envelope:
            Failed(entries).note(self.row_name(key, envelope), item.offset)

    def _take_one(
        self, go: Pass, tables: Tables, failed: Failed, message: Message, envelope: Envelope
    ) -> Result:
        key = message.key()
        if "retry" in envelope and key is not None and "due" not in envelope:
            first = first_appearance(go.partition.id, message, envelope)
            if not failed.is_latest(self.row_name(key, envelope), first.offset):
                return FILTERED
        if "unreadable" in envelope:
            raise unreadable_error(envelope)
        if key is None:
            raise ItemError("a table's record needs a key, which says what row it changes", code="no_key")
        if (result := self.change(go, tables, key, message, envelope)) is None:
            return FILTERED
        if failed.count and "due" not in envelope:
            failed.clear(self.row_name(key, envelope))
        return result

    def _handed_on(self, go: Pass, message: Message, envelope: Envelope, error: Exception) -> Result:
        """The user wrote one node, so all share the error hop of the last."""
        failure: Envelope = {name: envelope[name] for name in ("unreadable", "fields") if name in envelope}
        where = f"{go.partition.id} offset {message.offset()}"
        headers = seal(failure or unreadable_envelope(where, problems_by_field(error)))
        topic, row = self.last.layout.in_topic, (message.value(), message.key(), time_of(message), headers)
        self.node.outputs.check(row, self.node.services.record_limits[topic], topic, is_input=True)
        return Result(Outcome.PROCESSED, [(topic, row)])


class _GivenUp(CommitHook):
    def __init__(self, operator: TableOperator[Any], manager: StateManager) -> None:
        self._operator = operator
        self._manager = manager

    def settled(self, item: Item, result: Result) -> None:
        if result.outcome not in (Outcome.PROCESSED, Outcome.FILTERED) and type(item.message) is not Due:
            self._operator.gave_up(self._manager.store_of(item.partition), item, result.outcome)


def time_of(message: Message) -> int:
    return max(message.timestamp()[1], 1)  # To the producer, 0 means now.
