"""Steps with `ctx.state`. Each item works on its own copy, which reaches the store as the item settles."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from streamproc.model.context import Context
from streamproc.model.errors import ItemError, NodeFailed
from streamproc.model.records import Message, Record
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.items import UNDECODED, Continuation, Item
from streamproc.runtime.core.jobs import Attempt, RecordBatch, drive
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.operators.calls import UNFINISHED, Made, completed
from streamproc.runtime.operators.pipeline import Pipeline
from streamproc.runtime.state.expiry import Expiry
from streamproc.runtime.state.manager import StateManager
from streamproc.topology.state_specs import StateSpec
from streamproc.topology.steps import Step
from streamproc.windows.keyed import BEFORE_TIMERS
from streamproc.windows.layout import Changes, Overlay, Readable, check_sizes
from streamproc.windows.migration import Migrated, VersionedCodec
from streamproc.windows.timers import KeyTimers, Timers
from streamproc.windows.values import StateError


class KeyState(dict[Any, Any]):
    """What a step sees as a dict. It carries the key's timers too, so that they are undone with it."""

    __slots__ = ("kept", "lent", "may_set_timers", "read", "unpacked")
    read: bytes  # As the item found it.
    kept: bytes  # As the last call that succeeded left it.
    lent: bool  # A call has had it, so its results may hold parts of it.
    may_set_timers: bool
    unpacked: KeyTimers | None

    @property
    def has_timers(self) -> bool:
        return BEFORE_TIMERS in self.read or BEFORE_TIMERS in self.kept

    def all_timers(self) -> KeyTimers:
        if self.unpacked is None:
            self.unpacked = KeyTimers.unpack(self.kept.partition(BEFORE_TIMERS)[2])
        return self.unpacked

    def timers(self, by_clock: bool) -> Timers | None:
        return Timers(self.all_timers()[by_clock]) if self.may_set_timers else None


class KeyedPipeline(Pipeline):
    def __init__(self, node: NodeContext, task: TaskState) -> None:
        spec: StateSpec = node.spec
        super().__init__(node)
        self.has_fast_path = not self.is_async
        self.timer_step = count = len(node.plan.node.steps)
        # By number, whether a step is all that its item or timer takes, and `process` can call it.
        self._is_alone = {
            number: step.takes_context and not (step.takes_record or step.on_error or self.gated)
            for number, step in enumerate(self.steps)
            if count in (1, number)
        }
        self.logic, self._codec = spec.logic, spec.codec
        self._up_to_date = spec.codec.up_to_date if isinstance(spec.codec, VersionedCodec) else None
        self.manager = StateManager(node, task)
        self.expiry = Expiry(node, self.manager, spec.logic)
        # The store under the changes of a batch whose results the loop has yet to take.
        self._unsettled: Overlay | None = None  # Record batches run only where there is one slot.
        self.hooks = [self.expiry, self.manager]

    def process(self, continuation: Continuation) -> None:
        """In a record batch. A call that goes well takes a short cut past the careful path's coroutines."""
        if not self.begins(continuation):
            return None
        number, job = continuation.step, None
        if self._is_alone.get(number) and type(given := continuation.inputs[0]) is not Record:
            context = self.context(continuation)
            try:
                made = self.steps[number].fn(given, context)
                if type(made) not in UNFINISHED:
                    results: Sequence[Any] = (made,)
                else:
                    made, many = drive(completed(made, None, None, self.shared))
                    results = made if many else (made,)
                self._keep_state(continuation.state)
            except BaseException as error:
                self._undo(continuation)
                drive(self.dispose(continuation, job := Attempt([continuation]), error))
            else:
                self.accept(continuation, given, results)
            if job is None and continuation.error is None:
                continuation.go_to(len(self.steps), continuation.outputs)
                return self.finish(continuation)
        return drive(self._take_steps(job or Attempt([continuation])))

    async def attempt(self, job: Attempt) -> None:
        if job.continuations[0].step != UNDECODED or self.begins(job.continuations[0]):
            await self._take_steps(job)

    async def _take_steps(self, job: Attempt) -> None:
        """`on_timer` is the last of the steps. Items pass that by, and timers begin there."""
        (continuation,) = job.continuations
        last = len(self.steps) if continuation.step >= self.timer_step else self.timer_step
        while continuation.error is None and continuation.step < last:
            await self.take_step(continuation, job)
        if continuation.error is None:
            continuation.step = len(self.steps)
            self.finish(continuation)

    def process_batch(self, batch: RecordBatch, messages: Sequence[Message]) -> None:
        if store := self.manager.stores.get(batch.partition.id.number):
            self._unsettled = Overlay(store)
            try:
                super().process_batch(batch, messages)
            finally:
                self._unsettled = None

    def begins(self, continuation: Continuation) -> bool:
        """Returns whether it goes on to the steps."""
        self.begin(continuation)
        if continuation.step == 0:
            self.read_state(continuation, self.now() if self.logic.ttl else 0)
        return continuation.error is None

    def entries_of(self, item: Item) -> Readable:
        return self._unsettled or self.manager.stores[item.partition.id.number]

    def read_state(self, continuation: Continuation, now: int) -> None:
        if (key := continuation.item.message.key()) is None:
            problem = "the record has no key, and state= keeps state for each key; set one in the node before"
            return continuation.fail(ItemError(problem, code="no_key"), "state")
        try:
            stored = self.logic.read(self.entries_of(continuation.item), key, now)
            if self._up_to_date:
                stored = self._up_to_date(stored)
            continuation.state = self._copy(stored, stored, False)
        except ItemError as error:
            continuation.fail(error, "migrate")
            continuation.go_to(UNDECODED, [])
        except StateError as error:
            raise NodeFailed(self.node.name, str(error)) from error
        return None

    def context(self, continuation: Continuation) -> Context:
        if (state := continuation.state).lent:
            continuation.state = state = self._copy(state.read, state.kept, state.may_set_timers)
        state.lent = True
        return self.node.context_of(continuation.item, state, None, continuation.timestamp)

    async def call(self, job: Attempt, step: Step, fn: Any, arguments: Sequence[Any]) -> Made:
        if not step.takes_context:
            return await super().call(job, step, fn, arguments)
        try:
            made = await super().call(job, step, fn, arguments)
            self._keep_state(job.continuations[0].state)
        except BaseException:
            self._undo(job.continuations[0])
            raise
        return made

    def finish(self, continuation: Continuation) -> None:
        super().finish(continuation)
        item = continuation.item
        if continuation.result is not None and not item.partition.dropped:
            self.keep(continuation, self.changes_of(continuation, self.entries_of(item)))

    def changes_of(self, continuation: Continuation, entries: Readable) -> Changes:
        if (state := continuation.state) is None:
            return {}
        if state.kept == state.read:
            if type(state.read) is not Migrated:
                return {}
            key = continuation.item.message.key()  # A migration alone does not renew the time to live.
            return self.logic.write(key, state.kept, self.logic.written_at(entries, key))
        return self.logic.write(
            continuation.item.message.key(), state.kept, self.write_time(continuation, entries)
        )

    def write_time(self, continuation: Continuation, entries: Readable) -> int:
        return self.now()

    def keep(self, continuation: Continuation, changes: Changes) -> None:
        """They take effect with its result."""
        if not (changes and continuation.result):
            return None
        try:
            check_sizes(changes, self.manager.entry_limit)
        except ItemError as error:
            return continuation.fail(error, "state")
        if self._unsettled:
            self._unsettled.changes |= changes
        item = continuation.item
        continuation.result = continuation.result._replace(
            apply=partial(self.apply, item.partition, item.message, changes)
        )
        return None

    def apply(self, partition: PartitionState, message: Message, changes: Changes) -> None:
        self.manager.stores[partition.id.number].update(changes)
        self.expiry.written(partition.id.number, changes)

    def now(self) -> int:
        return round(self.node.clock.now() * 1000)

    def _keep_state(self, state: KeyState) -> None:
        kept = self._codec.encode(dict(state))
        has_timers = state.unpacked is not None or (state.may_set_timers and BEFORE_TIMERS in state.kept)
        state.kept = state.all_timers().after(kept) if has_timers else kept

    def _undo(self, continuation: Continuation) -> None:
        state = continuation.state
        continuation.state = self._copy(state.read, state.kept, state.may_set_timers)

    def _copy(self, read: bytes, kept: bytes, may_set_timers: bool) -> KeyState:
        state = KeyState(self._codec.decode(kept.partition(BEFORE_TIMERS)[0]))
        state.read, state.kept, state.lent = read, kept, False
        state.may_set_timers, state.unpacked = may_set_timers, None
        return state
