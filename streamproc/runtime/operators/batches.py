"""Steps over many items at once: `batch` and `whole_stream`."""

from collections.abc import AsyncIterator, Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from streamproc.model.context import BatchContext
from streamproc.model.errors import StreamprocError
from streamproc.model.records import CARRIED, Record
from streamproc.resilience.classifier import is_transient
from streamproc.runtime.core.context import Host
from streamproc.runtime.core.items import UNDECODED, Flow
from streamproc.runtime.core.jobs import Attempt
from streamproc.runtime.operators.calls import call
from streamproc.runtime.operators.pipeline import Pipeline
from streamproc.topology.steps import Step


class _Entry(NamedTuple):
    flow: Flow
    index: int  # type: ignore[assignment]  # Among the flow's inputs.
    given: Any


class BatchPipeline(Pipeline):
    """Takes a group of items through the steps side by side. Where one stops, later ones of its key stop.

    Items whose outputs cannot be told apart are "fused": they settle together, or all start again.
    """

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        over_many = [step for step in self.steps if step.kind != "item"]
        self.batch_size = max(step.max_size for step in over_many)
        self.batch_wait = min(step.max_wait for step in over_many)
        self._warned = False
        # Told of a one-to-one step's inputs and results when their counts differ. It may raise.
        self.on_mismatch: Callable[[Step, int, int], None] = self._warn_of_mismatch

    async def attempt(self, job: Attempt) -> None:
        fused: dict[Flow, None] = {}
        for flow in job.flows:
            if flow.step == UNDECODED:
                self.begin(flow)
        for number, step in enumerate(self.steps):
            if step.kind == "item":
                for flow in _in_line(job.flows, lambda flow, number=number: flow.step > number):  # type: ignore[misc]
                    if flow.step == number:
                        await self.take_step(flow, job)
            else:
                await self._take_together(job, number, fused)
        for flow in _in_line(job.flows, lambda flow: flow.result is not None):
            if flow.step == len(self.steps):
                self.finish(flow)
        _undo_unless_whole(job.flows, fused)

    async def _take_together(self, job: Attempt, number: int, fused: dict[Flow, None]) -> None:
        step = job.step = self.steps[number]
        flows, entries = [], []
        for flow in _in_line(job.flows, lambda flow: True):
            if flow.step == number:
                flows.append(flow)
                entries += self._entries(flow)
        for start in range(0, len(entries), step.max_size):
            await self._call_or_halve(job, step, entries[start : start + step.max_size], fused)
        for flow in _in_line(flows, lambda flow: flow.step > number):
            while flow.index < len(flow.inputs) and self.passes_tombstone(flow):
                pass
            if flow.index == len(flow.inputs):
                flow.go_to(number + 1, flow.outputs)

    def _entries(self, flow: Flow) -> list[_Entry]:
        wanted = self.takes_record[flow.step]
        try:
            return [
                _Entry(flow, index, self.argument(flow, piece))
                for index, piece in enumerate(flow.inputs[flow.index :], flow.index)
                if wanted or type(piece) is not Record or piece.value is not None
            ]
        except Exception as error:
            flow.fail(error, "decode")
            return []

    async def _call_or_halve(
        self, job: Attempt, step: Step, entries: list[_Entry], fused: dict[Flow, None]
    ) -> None:
        if any(flow.error for flow in job.flows):
            free = set(_in_line(job.flows, lambda flow: True))
            entries = [entry for entry in entries if entry.flow in free]
        if not entries:
            return
        for entry in entries:
            entry.flow.called = True
        try:
            results, attributed = await self._call(job, step, entries)
        except BaseException as error:
            if len(entries) > 1 and self._is_worth_halving(job, step, error):
                half = len(entries) // 2
                for part in (entries[:half], entries[half:]):
                    job.started = self.host.clock.now()  # Or one bad item would time the whole batch out.
                    await self._call_or_halve(job, step, part, fused)
                return
            for entry in entries:
                if entry.flow.error is None:
                    self._move_to(entry)
                    await self.dispose(entry.flow, job, entry.given, error)
            return
        for entry, made in zip(entries, results, strict=True):
            self._move_to(entry)
            self.accept(entry.flow, entry.given, made)
            if not attributed:
                fused[entry.flow] = None
                entry.flow.delivered |= any(results)

    async def _call(
        self, job: Attempt, step: Step, entries: list[_Entry]
    ) -> tuple[list[Sequence[Any]], bool]:
        """Each entry's results, and whether they are known to come from it alone."""
        context = []
        if step.takes_context:
            members = [self.host.context_of(entry.flow.item) for entry in entries]
            context = [BatchContext(self.host.scope, members)]
        values = [entry.given for entry in entries]
        if step.kind == "stream":
            stream = _Stream(values)
            await self.call(job, step, stream.collector(step), context)
            return list(stream.results), False
        returned, _ = await self.call(job, step, step.fn, [values, *context])
        if returned is None or (self.delivers and step is self.steps[-1]):
            return [()] * len(entries), True
        if not isinstance(returned, list | tuple):
            raise StreamprocError(f"a batch step returns a list or None, not a {type(returned).__name__}")
        if step.one_to_one:
            if len(returned) == len(entries):
                return [(each,) for each in returned], True
            self.on_mismatch(step, len(entries), len(returned))
        if len({entry.flow.item.message.key() for entry in entries}) > 1:
            returned = [_without_key(each) for each in returned if each is not None]
        return [*[()] * (len(entries) - 1), returned], False

    def _is_worth_halving(self, job: Attempt, step: Step, error: BaseException) -> bool:
        if step.kind == "stream" or job.timed_out or job.abandoned or self.host.shared.stopping.is_set():
            return False
        rules = self.host.plan.resilience.item_retry.transient
        return step.disposition(error) != "retry" and not is_transient(error, rules)

    def _move_to(self, entry: _Entry) -> None:
        while entry.flow.index < entry.index:
            self.passes_tombstone(entry.flow)

    def _warn_of_mismatch(self, step: Step, inputs: int, results: int) -> None:
        if not self._warned:
            self._warned = True
            self.host.log.warning(
                'node "%s": batch step "%s" returned %d results for %d values, so keys cannot carry over; '
                "return one for each (None for none), or say one_to_one=False",
                *(self.host.name, step.name, results, inputs),
            )


class _Stream:
    """Feeds a whole-stream function. A result takes key and timestamp from the value last handed out."""

    def __init__(self, values: list[Any]) -> None:
        self._values = values
        self._current = 0
        self.results: list[list[Any]] = [[] for _ in values]

    def __iter__(self) -> Iterator[Any]:
        for number, value in enumerate(self._values):
            self._current = number
            yield value

    async def __aiter__(self) -> AsyncIterator[Any]:
        for value in self:
            yield value

    def collector(self, step: Step) -> Callable[..., Any]:
        def collect(*context: Any) -> None:
            for result in step.fn(iter(self), *context) or ():
                self.results[self._current].append(result)

        async def collect_async(*context: Any) -> None:
            results = step.fn(aiter(self), *context)
            if not hasattr(results, "__aiter__"):
                returned, _ = await call(lambda: results, (), is_async=True, offload=None)
                self.results[self._current] += returned or ()
                return
            async for result in results:
                self.results[self._current].append(result)

        return collect_async if step.is_async else collect


def _in_line(flows: Sequence[Flow], has_passed: Callable[[Flow], bool]) -> Iterator[Flow]:
    """The flows that no earlier one of their key holds back, as judged after the caller has had each."""
    stopped: set[Hashable] = set()
    for flow in flows:
        line = flow.item.lane.track, flow.item.line
        if line in stopped:
            continue
        if flow.error is None:
            yield flow
        if flow.item.line is not None and (flow.error is not None or not has_passed(flow)):
            stopped.add(line)


def _undo_unless_whole(flows: Sequence[Flow], fused: dict[Flow, None]) -> None:
    if all(flow.result for flow in fused):
        return
    culprit = next((flow for flow in fused if flow.error), None)
    for flow in fused:
        flow.go_to(UNDECODED, ())
        flow.result = None
        if culprit and culprit.error:
            flow.fail(culprit.error, culprit.failed_step)
    settling = set(_in_line(flows, lambda flow: flow.result is not None))
    for flow in flows:
        if flow not in settling:
            flow.result = None


def _without_key(result: Any) -> Record[Any]:
    record = result if type(result) is Record else Record(result)
    return Record(
        record.value,
        key=None if record.key is CARRIED else record.key,
        headers=() if record.headers is CARRIED else record.headers,
        timestamp=record.timestamp,
    )
