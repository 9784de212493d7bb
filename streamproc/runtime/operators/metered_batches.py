"""Batch steps behind a rate limit, where every call has to take its tokens first."""

from dataclasses import dataclass
from itertools import islice

from streamproc.runtime.core.context import NodeContext
from streamproc.runtime.core.items import Continuation
from streamproc.runtime.core.jobs import Attempt
from streamproc.runtime.operators.batches import BatchPipeline, Entry, Progress, Streak
from streamproc.topology.steps import Step


@dataclass(frozen=True, eq=False)
class Half:
    """Of a batch that has failed. The items that share one are gathered with each other alone."""

    step: Step
    size: int  # In values, of which an earlier step may have made many for one item.
    streak: Streak


class MeteredBatchPipeline(BatchPipeline):
    """An attempt calls each batch step once. Items that need another call are put off, and wait for their
    tokens as any item does.

    Fused items cannot be, as they would start again. Their further calls are charged as they are made.
    """

    def __init__(self, node: NodeContext) -> None:
        super().__init__(node)
        self.batch_size = min(step.max_size for step in self.steps if step.kind != "item")

    async def call_for_all(
        self, job: Attempt, step: Step, continuations: list[Continuation], progress: Progress
    ) -> None:
        half = job.continuations[0].item.half
        if is_half := half is not None and half.step is step:
            progress.streak = half.streak
        entries = self.entries_of(continuations)
        group = list(islice(entries, half.size if is_half else step.max_size))
        await self.call_or_halve(job, step, group, progress)
        for continuation, _, _ in group if is_half else ():
            if continuation.item.half is half and continuation.error is None:
                continuation.item.half = None
        while progress.fused and (group := list(islice(entries, step.max_size))):
            _charge_a_call(job)
            await self.call_or_halve(job, step, group, progress)

    async def take_halves(
        self, job: Attempt, step: Step, halves: list[list[Entry]], progress: Progress
    ) -> None:
        if progress.fused:
            for part in halves:
                _charge_a_call(job)
                await super().take_halves(job, step, [part], progress)
            return
        for part in reversed(halves):  # An item with values in both goes with the first.
            half = Half(step, len(part), progress.streak)
            for continuation, _, _ in part:
                continuation.item.half = half
                continuation.answers = continuation.answers._replace(spared=0)  # The call was made.


def _charge_a_call(job: Attempt) -> None:
    if charge := job.continuations[0].item.charge:
        charge.add_call()
