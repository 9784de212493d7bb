"""Steps with `ctx.state`. Each item works on its own copy, which reaches the store as the item settles."""

from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import Any, Final

from streamproc.model.context import Context
from streamproc.model.errors import ItemError, NodeFailed
from streamproc.model.records import Message
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.items import Continuation
from streamproc.runtime.core.jobs import Attempt, RecordBatch, drive
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.core.seams import CommitHook
from streamproc.runtime.operators.calls import Made
from streamproc.runtime.operators.pipeline import Pipeline
from streamproc.runtime.state.manager import StateManager
from streamproc.runtime.state.store import Store
from streamproc.topology.state_specs import StateSpec
from streamproc.topology.steps import Step
from streamproc.windows.keyed import KeyedState
from streamproc.windows.layout import EXPIRIES_END, EXPIRY, Changes, check_sizes
from streamproc.windows.values import StateError

_SLICE: Final = 5000  # The keys to expire in one `run_once`.


class KeyState(dict[Any, Any]):
    """What a step sees as a dict."""

    __slots__ = ("kept", "lent", "read")
    read: bytes  # As the item found it.
    kept: bytes  # As the last call that succeeded left it.
    lent: bool  # A call has had it, so its results may hold parts of it.


class _Unsettled:
    """A store, under the changes of a batch whose results the loop has yet to take."""

    def __init__(self, store: Store) -> None:
        self.changes: Changes = {}
        self._store = store

    def get(self, key: bytes) -> bytes:
        return self.changes[key] if key in self.changes else self._store.get(key)


class KeyedPipeline(Pipeline):
    def __init__(self, node: NodeContext, task: TaskState) -> None:
        spec: StateSpec = node.spec
        super().__init__(node)
        self.has_fast_path = not self.is_async
        self._logic, self._codec = spec.logic, spec.codec
        self._manager = StateManager(node, task, "steps with state=")
        self._expiry = Expiry(node, self._manager, spec.logic)
        self._unsettled: _Unsettled | None = None  # Record batches run only where there is one slot.
        self.hooks = [self._expiry, self._manager]

    def process(self, continuation: Continuation) -> None:
        drive(self.attempt(Attempt([continuation])))

    def process_batch(self, batch: RecordBatch, messages: Sequence[Message]) -> None:
        if store := self._manager.stores.get(batch.partition.id.number):
            self._unsettled = _Unsettled(store)
            try:
                super().process_batch(batch, messages)
            finally:
                self._unsettled = None

    def begin(self, continuation: Continuation) -> None:
        super().begin(continuation)
        if continuation.step != 0:
            return None
        item = continuation.item
        if (key := item.message.key()) is None:
            problem = "the record has no key, and state= keeps state for each key; set one in the node before"
            return continuation.fail(ItemError(problem, code="no_key"), "state")
        try:
            entries = self._unsettled or self._manager.stores[item.partition.id.number]
            stored = self._logic.read(entries, key, self._now())
            continuation.state = self._copy(stored, stored)
        except StateError as error:
            raise NodeFailed(self.node.name, str(error)) from error

    def context(self, continuation: Continuation) -> Context:
        if (state := continuation.state).lent:
            continuation.state = state = self._copy(state.read, state.kept)
        state.lent = True
        return self.node.context_of(continuation.item, state)

    async def call(self, job: Attempt, step: Step, fn: Any, arguments: Sequence[Any]) -> Made:
        if not step.takes_context:
            return await super().call(job, step, fn, arguments)
        state = job.continuations[0].state
        try:
            made = await super().call(job, step, fn, arguments)
            state.kept = self._codec.encode(dict(state))
        except BaseException:
            job.continuations[0].state = self._copy(state.read, state.kept)
            raise
        return made

    def finish(self, continuation: Continuation) -> None:
        super().finish(continuation)
        state, item = continuation.state, continuation.item
        if continuation.result is None or state is None or state.kept == state.read:
            return None
        changes = self._logic.write(item.message.key(), state.kept, self._now())
        try:
            check_sizes(changes, self._manager.entry_limit)
        except ItemError as error:
            return continuation.fail(error, "state")
        if self._unsettled:
            self._unsettled.changes |= changes
        continuation.result = continuation.result._replace(
            apply=partial(self._apply, item.partition.id.number, changes)
        )

    def _apply(self, number: int, changes: Changes) -> None:
        self._manager.stores[number].update(changes)
        self._expiry.written(number)

    def _copy(self, read: bytes, kept: bytes) -> KeyState:
        state = KeyState(self._codec.decode(kept))
        state.read, state.kept, state.lent = read, kept, False
        return state

    def _now(self) -> int:
        return round(self.node.clock.now() * 1000)


class Expiry(CommitHook):
    """Deletes the state that has outlived its time to live. Until then, reading hides it."""

    def __init__(self, node: NodeContext, manager: StateManager, logic: KeyedState) -> None:
        self._node = node
        self._manager = manager
        self._logic = logic
        self._due: dict[int, float] = {}  # When to look at each partition, if it has anything to expire.
        self._cursors: dict[int, bytes] = {}  # Before these lie only deletions, slow to pass over.

    def assigned(self, partition: PartitionState) -> None:
        if self._logic.ttl is not None:
            self._due[partition.id.number] = 0

    def dropped(self, partition: PartitionState, *, clean: bool) -> None:
        self._due.pop(partition.id.number, None)
        self._cursors.pop(partition.id.number, None)

    def written(self, number: int) -> None:
        if self._logic.ttl is not None and number not in self._due:
            self._due[number] = self._node.clock.now() + self._logic.ttl / 1000

    def next_at(self) -> float | None:
        return min((at for number, at in self._due.items() if number in self._manager.stores), default=None)

    def tick(self, now: float, *, held: bool) -> None:
        for number, at in list(self._due.items()):
            if at <= now and (store := self._manager.stores.get(number)):
                self._expire(number, store, round(now * 1000))
                if store.changed:
                    self._manager.partitions_of(number)[-1].request_commit()

    def _expire(self, number: int, store: Store, now: int) -> None:
        entries = store.scan(self._cursors.get(number, EXPIRY), EXPIRIES_END)
        for count, (entry, _) in enumerate(islice(entries, _SLICE + 1)):
            if (due := self._logic.due_at(entry)) > now or count == _SLICE:
                self._due[number] = due / 1000
                return
            self._logic.expire(entry, store, now)
            self._cursors[number] = entry
        del self._due[number]
