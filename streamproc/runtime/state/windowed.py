"""What the operators of aggregates and joins share: many items go into one draft, and settle together."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Final

from streamproc.model.errors import CodecUnavailable, NodeFailed, describe
from streamproc.model.records import Message, Outcome
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.items import Continuation, Item, Result, Write
from streamproc.runtime.core.jobs import RecordBatch
from streamproc.runtime.core.outputs import Carried, written_key
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.core.seams import Observer, Operator
from streamproc.runtime.event_time import routes
from streamproc.runtime.event_time.lateness import Late, LateReporter
from streamproc.runtime.event_time.stamps import Stamper, present
from streamproc.runtime.state.manager import StateManager
from streamproc.runtime.state.store import Store
from streamproc.runtime.state.windowing import PartitionWatermark, Windowing
from streamproc.topology.graph import LATE, MAIN
from streamproc.windows.assigners import Sliding
from streamproc.windows.event_time import EventTime
from streamproc.windows.layout import Changes, check_sizes
from streamproc.windows.values import StateError
from streamproc.windows.watermarks import Mover

_RESULT_ROOM: Final = 1024  # For what a result holds beside the state.
_MOST_CHANGES: Final = 100_000  # In one pass, where an item changes each window that it is in.


@dataclass
class Pass:
    """One go through some records. Nothing of it counts until it is applied."""

    partition: PartitionState
    store: Store
    watermark: int
    mover: Mover | None  # The watermark's, as the pass begins.
    results: list[Result] = field(default_factory=list)  # One for each record, as far as it has come.
    changes: Changes = field(default_factory=dict)
    latest: Mover | None = None  # The record that has moved the watermark furthest, if any has.
    first_late: Late | None = None
    late_count: int = 0
    stage: str = "decode"  # What was being done, if it has raised.


class WindowedOperator(Operator):
    def __init__(self, node: NodeContext, task: TaskState, observer: Observer | None, item_type: Any) -> None:
        plan = node.plan
        self.node = node
        self.observer = observer
        self.decoders = node.inlets.decoders(item_type)
        self.own_time = routes.own_time(plan)
        rules = self.own_time or replace(
            EventTime(), max_ahead_ms=routes.most_ahead(node.services.plan, plan)
        )
        self.stampers = {
            topic: Stamper(rules, node.clock, inlet.codec, item_type, ours=inlet.ours)
            for topic, inlet in plan.inlets.items()
        }
        self.key_codec = plan.inlets[plan.layout.topics[0]].key_codec
        self._manager = StateManager(node, task, f"{plan.node.kind} over {routes.window_of(plan)}")
        self._windowing = Windowing(node, task, self._manager, self._close)
        # Refusing an item is better than a window whose result cannot be written.
        limits = (outlet.limit - _RESULT_ROOM for outlet in node.outputs.ports.get(MAIN, ()))
        self._entry_limit = min([self._manager.entry_limit, *limits])
        window = routes.window_of(plan)
        overlap = -(-window.size_ms // window.slide_ms) if isinstance(window, Sliding) else 1
        self._longest_pass = _MOST_CHANGES // overlap
        self._reporter = LateReporter(node, task)
        # Closing changes what the manager then logs.
        self.hooks = [self._windowing, self._manager, self._reporter]

    def take(self, go: Pass, messages: Sequence[Message]) -> None:
        """Fill in the pass. It may stop short, as it must at a watermark."""
        raise NotImplementedError

    def closed(self, store: Store, entry: bytes, stored: bytes) -> tuple[bytes | None, int, int, list[Write]]:
        """The key, start and end of a closed window's entry, and what it comes to."""
        raise NotImplementedError

    def process(self, continuation: Continuation) -> None:
        results, failure = self._take_until_failure(continuation.item.partition, [continuation.item.message])
        if failure:
            continuation.fail(*failure)
        elif results:
            continuation.result = results[0]

    def process_batch(self, batch: RecordBatch, messages: Sequence[Message]) -> None:
        results, failure = self._take_until_failure(batch.partition, messages)
        batch.extend(results)
        if failure:
            batch.failure = Continuation(Item(batch.partition, messages[len(results)]))
            batch.failure.fail(*failure)

    def note_mover(self, go: Pass, message: Message, time: int) -> None:
        """This record has moved a watermark that starts here."""
        assert self.own_time
        now, offset = present(self.node.clock), message.offset()
        go.latest = Mover.of(go.partition.id, offset, message.key(), time, self.own_time, now)

    def late(self, go: Pass, message: Message, time: int, watermark: int) -> Result:
        item = Item(go.partition, message)
        go.first_late = go.first_late or Late(
            item.partition.id, item.offset, time, watermark, go.latest or go.mover
        )
        go.late_count += 1
        inlet = self.node.inlets.of(item)
        carried = Carried(
            written_key(item.envelope) or message.key(), time or 1, item.headers, inlet.key_codec
        )
        data = message.value() or b""
        value = self.node.inlets.passing(inlet.codec)(data) if LATE in self.node.outputs.ports else None
        return Result(Outcome.LATE, self.node.outputs.emit(LATE, value, carried, (inlet.codec, data)))

    def shown_key(self, key: bytes | None) -> Any:
        """A key in another format is no reason to lose a result: the record's own key stays exact."""
        if key is None:
            return None
        try:
            return self.key_codec.decode(key)
        except CodecUnavailable:
            raise
        except Exception:
            return key.decode(errors="backslashreplace")

    def _take_until_failure(
        self, partition: PartitionState, messages: Sequence[Message]
    ) -> tuple[list[Result], tuple[BaseException, str] | None]:
        """A failure spoils the draft, so the records before it go through again."""
        failure, messages = None, messages[: self._longest_pass]
        with suppress(_Gone):
            store, current = self._state_of(partition)
            while messages:
                go = Pass(partition, store, current.time, current.mover)
                try:
                    self.take(go, messages)
                    go.stage = "state"
                    check_sizes(go.changes, self._entry_limit)
                except StateError as error:
                    raise NodeFailed(self.node.name, str(error)) from error
                except BaseException as error:
                    if go.stage != "state":
                        messages, failure = messages[: len(go.results)], (error, go.stage)
                    else:  # Any of them may be at fault.
                        messages = messages[: len(go.results) // 2]
                        failure = None if messages else (error, go.stage)
                    continue
                if go.results:  # The loop takes them all at once.
                    apply: Callable[[], None] = partial(self._apply, current, replace(go, results=[]))
                    go.results[-1] = go.results[-1]._replace(apply=apply)
                return go.results, failure if len(go.results) == len(messages) else None
        return [], failure

    def _apply(self, current: PartitionWatermark, go: Pass) -> None:
        go.store.update(go.changes)
        if go.latest:
            current.passed(go.latest)
        if go.first_late:
            self._reporter.note(go.first_late, go.late_count)

    def _state_of(self, partition: PartitionState) -> tuple[Store, PartitionWatermark]:
        try:
            return self._manager.stores[partition.id.number], self._windowing.watermarks[partition.id.number]
        except KeyError:
            raise _Gone from None

    def _close(self, store: Store, entry: bytes, stored: bytes) -> Sequence[Write]:
        node = self.node
        try:
            key, start, end, writes = self.closed(store, entry, stored)
        except CodecUnavailable:
            raise
        except StateError as error:
            raise NodeFailed(node.name, str(error)) from error
        except Exception as error:
            problem = f"cannot write the result of a window: {describe(error)}"
            if node.plan.resilience.on_item_failure != "skip":
                way_out = 'it is kept, so change the codec, or drop it with on_item_failure="skip"'
                raise NodeFailed(node.name, f"it {problem}; {way_out}") from error
            node.log.warning('node "%s" %s; as on_item_failure says, it is skipped', node.name, problem)
            key, start, end, writes = None, 0, 0, []
        return self.observer.closed(store, entry, key, start, end, writes) if self.observer else writes


class _Gone(Exception):
    """The partition was given up while its job was on the way."""
