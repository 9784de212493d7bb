"""Steps over many items at once: `batch` and `whole_stream`."""

from collections.abc import AsyncIterator, Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice, zip_longest
from math import inf
from typing import Any, Final, NamedTuple

from streamproc.model.context import BatchContext, Context
from streamproc.model.copies import copied
from streamproc.model.errors import StreamprocError
from streamproc.model.records import CARRIED, Record
from streamproc.resilience.classifier import is_transient, retry_after
from streamproc.runtime.core.context import NodeContext
from streamproc.runtime.core.items import UNDECODED, Continuation
from streamproc.runtime.core.jobs import Attempt
from streamproc.runtime.core.spool import Growing, Spool, extended, gathered
from streamproc.runtime.operators.calls import Shared, call
from streamproc.runtime.operators.pipeline import Pipeline, goes_on
from streamproc.topology.steps import Step

# When this many calls in a row have failed transiently, it is an outage, and halving would only add to it.
_MOST_FAILURES_IN_A_ROW: Final = 32


@dataclass
class Streak:
    """The calls that have failed in a row, of one batch and its halves."""

    failures: int = 0


@dataclass
class Progress:
    """Of one attempt."""

    fused: dict[Continuation, None] = field(default_factory=dict)
    streak: Streak = field(default_factory=Streak)


class Entry(NamedTuple):
    continuation: Continuation
    index: int  # type: ignore[assignment]  # Among the continuation's inputs.
    given: Any


class BatchPipeline(Pipeline):
    """Takes a group of items through the steps side by side. Where one stops, later ones of its key stop.

    Items whose outputs cannot be told apart are "fused": they settle together, or all start again.
    """

    def __init__(self, node: NodeContext) -> None:
        super().__init__(node)
        over_many = [step for step in self.steps if step.kind != "item"]
        self.batch_size = max(step.max_size for step in over_many)
        self.batch_wait = min(step.max_wait for step in over_many)
        self._warned = False
        # Told of a one-to-one step's inputs and results when their counts differ. It may raise.
        self.on_mismatch: Callable[[Step, int, int], None] = self._warn_of_mismatch
        self._succeeded_at = -inf  # Any attempt may set it without a lock: a recent value will do.

    async def attempt(self, job: Attempt) -> None:
        progress = Progress()
        await self.take_steps(job, progress)
        undo_unless_whole(job.continuations, progress.fused)

    async def take_steps(self, job: Attempt, progress: Progress) -> None:
        for continuation in job.continuations:
            if continuation.step == UNDECODED:
                self.begin(continuation)
        for number, step in enumerate(self.steps):
            if step.kind == "item":
                for continuation in _in_key_order(job.continuations, lambda each: each.step > number):  # noqa: B023
                    if continuation.step == number:
                        await self.take_step(continuation, job)
            else:
                await self._take_together(job, number, progress)
        for continuation in _in_key_order(job.continuations, lambda each: each.result is not None):
            if continuation.step == len(self.steps):
                self.finish(continuation)

    async def _take_together(self, job: Attempt, number: int, progress: Progress) -> None:
        step = job.step = self.steps[number]
        free = _in_key_order(job.continuations, lambda each: True)
        continuations = [each for each in free if each.step == number]
        await self.call_for_all(job, step, continuations, progress)
        for continuation in _in_key_order(continuations, lambda each: each.step > number):
            while continuation.index < len(continuation.inputs) and self.passes_tombstone(continuation):
                pass
            if continuation.error is None and continuation.index == len(continuation.inputs):
                continuation.go_to(number + 1, continuation.outputs)

    async def call_for_all(
        self, job: Attempt, step: Step, continuations: list[Continuation], progress: Progress
    ) -> None:
        entries = self.entries_of(continuations)
        while group := list(islice(entries, step.max_size)):
            await self.call_or_halve(job, step, group, progress)

    async def take_halves(
        self, job: Attempt, step: Step, halves: list[list[Entry]], progress: Progress
    ) -> None:
        for part in halves:
            job.started = self.node.clock.now()  # Or one bad item would time the whole batch out.
            lent = [again for entry in part if (again := self._lend_again(entry))]
            await self.call_or_halve(job, step, lent, progress)

    def entries_of(self, continuations: list[Continuation]) -> Iterator[Entry]:
        return chain.from_iterable(map(self._entries, continuations))

    def _entries(self, continuation: Continuation) -> Iterator[Entry]:
        """One by one, as an earlier step may have made millions."""
        wanted = self.takes_record[continuation.step]
        for index in range(continuation.index, len(continuation.inputs)):
            if continuation.error is not None:
                return
            piece = continuation.inputs[index]
            if wanted or type(piece) is not Record or piece.value is not None:
                try:
                    yield Entry(continuation, index, self.lend(continuation, index))
                except Exception as error:
                    continuation.fail(error, "decode")

    async def call_or_halve(self, job: Attempt, step: Step, entries: list[Entry], progress: Progress) -> None:
        if any(each.error for each in job.continuations):
            free = set(_in_key_order(job.continuations, lambda each: True))
            entries = [entry for entry in entries if entry.continuation in free]
        if not entries:
            return
        members = [self.node.context_of(entry.continuation.item) for entry in entries if step.takes_context]
        try:
            results, attributed = await self._call(job, step, entries, members)
        except BaseException as error:
            progress.streak.failures += 1
            if len(entries) > 1 and self._is_worth_halving(job, step, entries, error, progress):
                half = len(entries) // 2
                await self.take_halves(job, step, [entries[:half], entries[half:]], progress)
                return
            for entry in entries:
                if self._move_to(entry):
                    await self.dispose(entry.continuation, job, error)
            return
        progress.streak.failures, self._succeeded_at = 0, self.node.clock.now()
        if self.gated:
            has_output = any(each is not None for made in results for each in made)
            for entry, member in zip_longest(entries, members):
                self.note_answer(entry.continuation, member, has_output)
        for entry, made in zip(entries, results, strict=True):
            if self._move_to(entry):
                self.accept(entry.continuation, entry.given, made)
            if not attributed:
                progress.fused[entry.continuation] = None
                entry.continuation.delivered |= any(results)

    async def _call(
        self, job: Attempt, step: Step, entries: list[Entry], members: list[Context]
    ) -> tuple[list[Sequence[Any]], bool]:
        """Each entry's results, and whether they are known to come from it alone."""
        context = [BatchContext(members)] if members else []
        values = [entry.given for entry in entries]
        if step.kind == "stream":
            stream = _Stream(values, self.shared)
            await self.call(job, step, stream.collector(step), context)
            return list(stream.results), False
        returned, _ = await self.call(job, step, step.fn, [values, *context])
        if returned is None or (self.delivers and step is self.steps[-1]):
            return [()] * len(entries), True
        if not isinstance(returned, list | tuple | Spool):
            raise StreamprocError(f"a batch step returns a list or None, not a {type(returned).__name__}")
        if any(self.changes_input[entries[0].continuation.step + 1 :]):  # The results may share parts.
            returned = gathered(map(self.copy, returned), self.shared)
        if step.one_to_one:
            if len(returned) == len(entries):
                return [(each,) for each in returned], True
            self.on_mismatch(step, len(entries), len(returned))
        if len({entry.continuation.item.message.key() for entry in entries}) > 1:
            returned = gathered((_without_key(each) for each in returned if each is not None), self.shared)
        return [*[()] * (len(entries) - 1), returned], False

    def _is_worth_halving(
        self, job: Attempt, step: Step, entries: list[Entry], error: BaseException, progress: Progress
    ) -> bool:
        """A batch is retried whole, and halved before any of it is given up."""
        if step.kind == "stream" or job.timed_out or job.abandoned or self.node.stopping:
            return False
        options, disposition = self.node.plan.resilience, step.disposition(error)
        retries_left = options.item_retry.max_retries - max(
            each.continuation.item.attempts for each in entries
        )
        if not is_transient(error, options.item_retry.transient):
            return disposition != "retry" or retries_left <= 0
        if progress.streak.failures >= _MOST_FAILURES_IN_A_ROW or retry_after(error, self.node.clock.now()):
            return False
        if disposition == "error" or goes_on(disposition):
            return True
        if retries_left == 0 and options.breaker and options.breaker.when_open == "pause":
            # The items are kept, not given up, while nothing shows that the dependency works.
            return self._succeeded_at >= min(each.continuation.item.since for each in entries)
        return retries_left <= 0

    def _lend_again(self, entry: Entry) -> Entry | None:
        try:
            self.restore(entry.continuation)
            return entry._replace(given=self.lend(entry.continuation, entry.index))
        except Exception as error:
            entry.continuation.fail(error, "decode")
            return None

    def _move_to(self, entry: Entry) -> bool:
        """Returns whether its item is still on its way."""
        while entry.continuation.error is None and entry.continuation.index < entry.index:
            self.passes_tombstone(entry.continuation)
        return entry.continuation.error is None

    def _warn_of_mismatch(self, step: Step, inputs: int, results: int) -> None:
        if not self._warned:
            self._warned = True
            self.node.log.warning(
                'node "%s": batch step "%s" returned %d results for %d values, so keys cannot carry over; '
                "return one for each (None for none), or say one_to_one=False",
                *(self.node.name, step.name, results, inputs),
            )


class _Stream:
    """Feeds a whole-stream function. A result takes key and timestamp from the value last handed out."""

    def __init__(self, values: list[Any], shared: Shared) -> None:
        self._values = values
        self._shared = shared
        self._current = 0
        self.results: list[Growing] = [[] for _ in values]

    def __iter__(self) -> Iterator[Any]:
        for number, value in enumerate(self._values):
            self._current = number
            yield value

    async def __aiter__(self) -> AsyncIterator[Any]:
        for value in self:
            yield value

    def _add(self, result: Any) -> None:
        made = (copied(result, self._shared),)
        self.results[self._current] = extended(self.results[self._current], made, self._shared)

    def collector(self, step: Step) -> Callable[..., Any]:
        def collect(*context: Any) -> None:
            for result in step.fn(iter(self), *context) or ():
                self._add(result)

        async def collect_async(*context: Any) -> None:
            results = step.fn(aiter(self), *context)
            if not hasattr(results, "__aiter__"):
                returned, _ = await call(lambda: results, (), is_async=True, offload=None)
                for result in returned or ():
                    self._add(result)
                return
            async for result in results:
                self._add(result)

        return collect_async if step.is_async else collect


def _in_key_order(
    continuations: Sequence[Continuation], has_passed: Callable[[Continuation], bool]
) -> Iterator[Continuation]:
    """Those that no earlier one of their key holds back, as judged after the caller has had each."""
    stopped: set[Hashable] = set()
    for continuation in continuations:
        ordering_key = continuation.item.partition.key_queues, continuation.item.ordering_key
        if ordering_key in stopped:
            continue
        if continuation.error is None:
            yield continuation
        if continuation.item.ordering_key is not None and (
            continuation.error is not None or not has_passed(continuation)
        ):
            stopped.add(ordering_key)


def undo_unless_whole(continuations: Sequence[Continuation], fused: dict[Continuation, None]) -> None:
    if all(each.result for each in fused):
        return
    culprit = next((each for each in fused if each.error), None)
    for continuation in fused:
        continuation.go_to(UNDECODED, [])
        continuation.result = None
        if culprit and culprit.error:
            continuation.fail(culprit.error, culprit.failed_step)
    settling = set(_in_key_order(continuations, lambda each: each.result is not None))
    for continuation in continuations:
        if continuation not in settling:
            continuation.result = None


def _without_key(result: Any) -> Record[Any]:
    record = result if type(result) is Record else Record(result)
    return Record(
        record.value,
        key=None if record.key is CARRIED else record.key,
        headers=() if record.headers is CARRIED else record.headers,
        timestamp=record.timestamp,
    )
