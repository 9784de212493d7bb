"""A node's operator, with its sampled items timed and run inside their spans."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial

from streamproc.model.errors import ItemError, describe
from streamproc.model.records import Message, Outcome
from streamproc.runtime.core.context import NodeContext
from streamproc.runtime.core.items import Continuation, Item
from streamproc.runtime.core.jobs import Attempt, RecordBatch
from streamproc.runtime.core.seams import BATCH_BYTES, Operator
from streamproc.runtime.observe.observer import SampledItems
from streamproc.runtime.observe.visits import Visit
from streamproc.runtime.operators.batches import BatchPipeline
from streamproc.telemetry.lineage import Lineage, LineageMismatch
from streamproc.topology.steps import Step


class ObservedOperator(Operator):
    def __init__(self, node: NodeContext, inner: Operator, observer: SampledItems) -> None:
        if (lineage := node.services.plan.graph.lineage) and isinstance(inner, BatchPipeline):
            inner.on_mismatch = partial(_mismatch, node, lineage)
        self._inner = inner
        self._observer = observer
        self._clock = node.clock
        # A batch that changes state or writes a file stands or falls as a whole.
        self._splits = not node.layout.has_own_state and node.kind != "sink"
        self.is_async = inner.is_async
        self.has_fast_path = inner.has_fast_path and (
            self._splits or not (node.layout.steps and observer.spans)
        )
        self.batch_size, self.batch_wait = inner.batch_size, inner.batch_wait

    async def attempt(self, job: Attempt) -> None:
        observer = self._observer
        visits = {each: visit for each in job.continuations if (visit := observer.visit(each.item))}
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

    def process_batch(self, batch: RecordBatch, messages: Sequence[Message]) -> None:
        observer = self._observer
        picks = observer.pick(batch)
        batch.sampled = range(len(messages)) if observer.may_tag_any() else frozenset(picks)
        if picks and self._splits:
            self._process_in_parts(batch, picks)
        else:
            self._inner.process_batch(batch, messages)
        if (continuation := batch.failure) and (visit := observer.visit(continuation.item)):
            observer.prepare_for_failure(continuation.item, visit)
            visit.exit(self._clock.now())

    def _process_in_parts(self, batch: RecordBatch, picks: Sequence[int]) -> None:
        """Each sampled record by itself, and those between them at full speed."""
        for index in picks:
            if not self._process_up_to(index, batch):
                return
            if (visit := self._observer.visit(Item(batch.partition, batch.messages[index]))) is None:
                continue
            with self._inside(visit):
                goes_on = self._process_up_to(index + 1, batch)
            visit.exit(self._clock.now())
            if not goes_on:
                return
        self._process_up_to(len(batch.messages), batch)

    def _process_up_to(self, stop: int, batch: RecordBatch) -> bool:
        """Returns whether the batch may go on."""
        if part := batch.messages[len(batch.results) : stop]:
            self._inner.process_batch(batch, part)
        return len(batch.results) == stop and not batch.stopped and batch.weight < BATCH_BYTES

    def _inside(self, visit: Visit | None) -> AbstractContextManager[object]:
        spans = self._observer.spans
        return spans.current(visit.span) if spans and visit and visit.span else nullcontext()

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


def _mismatch(node: NodeContext, options: Lineage, step: Step, inputs: int, outputs: int) -> None:
    problem = (
        f'batch step "{step.name}" returned {outputs} results for {inputs} values, so they cannot be '
        "traced to their inputs; return one for each (None for none), or say one_to_one=False"
    )
    if options.on_mismatch:
        try:
            options.on_mismatch(
                LineageMismatch(node=node.name, step=step.name, inputs=inputs, outputs=outputs)
            )
        except Exception as error:
            node.log.warning('node "%s": on_mismatch raised %s', node.name, describe(error))
    if options.strict:
        raise ItemError(problem, code="lineage_mismatch")
    if options.warn_on_mismatch:
        node.log.warning('node "%s": %s', node.name, problem)
