"""A node's operator, with its sampled items timed and run inside their spans."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from streamproc.model.records import Message, Outcome
from streamproc.runtime.core.context import Host
from streamproc.runtime.core.items import Continuation, Item
from streamproc.runtime.core.jobs import Attempt, RecordBatch
from streamproc.runtime.core.seams import BATCH_BYTES, Operator
from streamproc.runtime.observe.observer import Observer
from streamproc.runtime.observe.visits import Visit


class ObservedOperator(Operator):
    def __init__(self, host: Host, inner: Operator, observer: Observer) -> None:
        node = host.plan.node
        self._inner = inner
        self._observer = observer
        self._clock = host.clock
        # A batch that changes state or writes a file stands or falls as a whole.
        self._splits = not node.stateful and node.kind != "sink"
        self.is_async = inner.is_async
        self.has_fast_path = inner.has_fast_path and (self._splits or not (node.steps and observer.spans))
        self.topic = observer.topic = inner.topic
        self.batch_size, self.batch_wait = inner.batch_size, inner.batch_wait

    async def attempt(self, job: Attempt) -> None:
        observer = self._observer
        visits = {
            continuation: visit
            for continuation in job.continuations
            if (visit := observer.visit(continuation.item))
        }
        if not visits:
            return await self._inner.attempt(job)
        for continuation, visit in visits.items():
            observer.note_error(continuation.item, visit)
            observer.prepare_for_failure(
                continuation.item, visit
            )  # Now, for the loop gives up on a slow call.
        with self._inside(next((each for each in visits.values() if each.span), None)):
            await self._inner.attempt(job)
        for visit in visits.values():
            visit.exit(self._clock.now())
        if len(job.continuations) > 1 and observer.recorder and not job.abandoned:
            self._find_contributors(job.continuations, visits)
        return None

    def process_batch(self, batch: RecordBatch) -> None:
        observer = self._observer
        picks = observer.pick(batch)
        if picks and self._splits:
            self._run_in_parts(batch, picks)
        else:
            self._inner.process_batch(batch)
        if (continuation := batch.failure) and (visit := observer.visit(continuation.item)):
            observer.prepare_for_failure(continuation.item, visit)
            visit.exit(self._clock.now())

    def _run_in_parts(self, batch: RecordBatch, picks: Sequence[int]) -> None:
        """Each sampled record by itself, and those between them at full speed."""
        part, messages = _Part(batch), batch.messages
        for index in picks:
            if not self._run_up_to(index, part, messages):
                return
            if (visit := self._observer.visit(Item(batch.partition, messages[index]))) is None:
                continue
            with self._inside(visit):
                goes_on = self._run_up_to(index + 1, part, messages)
            visit.exit(self._clock.now())
            if not goes_on:
                return
        self._run_up_to(len(messages), part, messages)

    def _run_up_to(self, stop: int, part: RecordBatch, messages: list[Message]) -> bool:
        """Returns whether the batch may go on."""
        part.messages = messages[len(part.results) : stop]
        if part.messages:
            self._inner.process_batch(part)
        return len(part.results) == stop and not part.stopped and part.weight < BATCH_BYTES

    @contextmanager
    def _inside(self, visit: Visit | None) -> Iterator[None]:
        spans = self._observer.spans
        if not (spans and visit and visit.span):
            yield
            return
        token = spans.activate(visit.span)
        try:
            yield
        finally:
            spans.deactivate(token)

    def _find_contributors(
        self, continuations: Sequence[Continuation], visits: dict[Continuation, Visit]
    ) -> None:
        """Where a batch's outputs cannot be told apart, the last of its items has them all."""
        waiting: list[Visit] = []
        for continuation in continuations:
            if continuation.result is None or continuation.result.outcome is not Outcome.PROCESSED:
                continue
            if not continuation.result.writes:
                waiting += [visits[continuation]] if continuation in visits else []
            elif ids := [each.trail.id for each in waiting if each.trail]:
                self._observer.follow(continuation.item, ids)
                while waiting:
                    waiting.pop().absorbed = True


class _Part(RecordBatch):
    """Some of a batch's messages. All else is the batch's own, so the loop harvests and stops it as ever."""

    __slots__ = ("messages",)  # A slot comes before the shared dictionary, and costs no property call.

    def __init__(self, whole: RecordBatch) -> None:
        self.__dict__ = whole.__dict__
