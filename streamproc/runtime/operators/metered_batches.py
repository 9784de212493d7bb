"""Batch steps behind a rate limit, where every call has to take its tokens first."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice

from streamproc.runtime.core.context import NodeContext
from streamproc.runtime.core.items import UNDECODED, Continuation
from streamproc.runtime.core.jobs import Attempt
from streamproc.runtime.operators.batches import BatchPipeline, Entry, Progress, Streak, undo_unless_whole
from streamproc.topology.steps import Step


@dataclass(frozen=True, eq=False)
class Half:
    """Of a batch that has failed. The items that share one are gathered with each other alone."""

    step: Step
    size: int  # In values, of which an earlier step may have made many for one item.
    streak: Streak


@dataclass(frozen=True, eq=False)
class Party:
    """Takes the place of a `Half` for a batch with fused items, which waits for its next call as one."""

    fused: Mapping[Continuation, int]  # With the step that each has come to.
    halves: Mapping[Continuation, Half]


class MeteredBatchPipeline(BatchPipeline):
    """An attempt calls each batch step once. Items that need another call are put off, and wait for their
    tokens as any item does.
    """

    def __init__(self, node: NodeContext) -> None:
        super().__init__(node)
        self.batch_size = min(step.max_size for step in self.steps if step.kind != "item")

    async def attempt(self, job: Attempt) -> None:
        progress = Progress(fused=_take_up(job))
        await self.take_steps(job, progress)
        is_whole = all(each.result for each in progress.fused)
        if is_whole or job.abandoned or any(each.error for each in job.continuations):
            undo_unless_whole(job.continuations, progress.fused)
        else:
            _keep_together(job, progress)

    async def call_for_all(
        self, job: Attempt, step: Step, continuations: list[Continuation], progress: Progress
    ) -> None:
        entries = self.entries_of(continuations)
        if (first := next(entries, None)) is None:
            return
        half = first.continuation.item.half
        if is_half := half is not None and half.step is step:
            progress.streak = half.streak
        group = [first, *islice(entries, (half.size if is_half else step.max_size) - 1)]
        await self.call_or_halve(job, step, group, progress)
        for continuation, _, _ in group if is_half else ():
            if continuation.item.half is half and continuation.error is None:
                continuation.item.half = None

    async def take_halves(
        self, job: Attempt, step: Step, halves: list[list[Entry]], progress: Progress
    ) -> None:
        for part in reversed(halves):  # An item with values in both goes with the first.
            half = Half(step, len(part), progress.streak)
            for continuation, _, _ in part:
                continuation.item.half = half
                continuation.answers = continuation.answers._replace(spared=0)  # The call was made.


def _keep_together(job: Attempt, progress: Progress) -> None:
    """Those that are through wait too, and are finished again."""
    halves = {each: each.item.half for each in job.continuations if each.item.half}
    party = Party({each: each.step for each in progress.fused}, halves)
    for continuation in job.continuations:
        continuation.item.half, continuation.result = party, None


def _take_up(job: Attempt) -> dict[Continuation, None]:
    """Those that earlier attempts have fused. If one is missing, as after a rebalance, all start again."""
    party = job.continuations[0].item.half
    if not isinstance(party, Party):
        return {}
    here = set(job.continuations)
    is_whole = all(each in here and each.step == step for each, step in party.fused.items())
    for continuation in job.continuations:
        continuation.item.half = party.halves.get(continuation) if is_whole else None
        if not is_whole:
            continuation.go_to(UNDECODED, [])
    return dict.fromkeys(party.fused) if is_whole else {}
