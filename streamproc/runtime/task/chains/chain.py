"""All the stages of a task, as one hook of its head: they get their partitions and commits from here."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from streamproc.metadata.counts import STAGES, Counts, stage_counts, stored_counts
from streamproc.model.records import Outcome
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.items import StageOutcome
from streamproc.runtime.core.jobs import RecordBatch
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.core.seams import CommitHook
from streamproc.runtime.operators.following import StageOperator
from streamproc.runtime.task.chains.cutover import Cutover
from streamproc.runtime.task.chains.relay import Relay
from streamproc.runtime.task.chains.stage import Stage
from streamproc.runtime.task.processor import Processor
from streamproc.runtime.task.status import TaskStatus
from streamproc.topology.chains import COUNTS_ROOM, stages_behind


class _Hold(CommitHook):
    """What keeps one node of a chain from starting items keeps them all."""

    reason: str | None = None

    @property
    def blocked(self) -> str | None:
        return self.reason


class _Deliveries(CommitHook):
    """A stage earns its restarts back also by the items that pass it within an earlier node's batch."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        self._stages = stages

    def harvested(self, batch: RecordBatch, start: int, stop: int) -> None:
        for stage in self._stages:
            if stage.supervisor.may_earn_restarts:
                processed = stage.node.layout.stored_name, Outcome.PROCESSED
                passed = (batch.result_at(index).stages.get(processed, 0) for index in range(start, stop))
                stage.supervisor.delivered(sum(passed))


class Chain(CommitHook):
    """Only the task's loop calls it. For a node that feeds no stage, it is empty and no hook."""

    saves_much = True

    def __init__(self, node: NodeContext, task: TaskState) -> None:
        self._node = node
        self._task = task
        self._hold = _Hold()
        self._relays: list[Relay] = []
        self._by_topic: dict[str, Stage] = {}
        self._uncommitted: Counter[StageOutcome] = Counter()
        self.stages: list[Stage] = []  # Each after the one that feeds it.
        self.operators: dict[str, StageOperator] = {}  # By `.in` topic.
        # What this worker has committed, by stored name. Replaced and never changed, for the status.
        self.totals: Mapping[StageOutcome, int] = {}

    def build(self) -> Iterator[Stage]:
        """From the last stage to the first, as an operator is told of those behind it."""
        services = self._node.services
        for plan in reversed(stages_behind(services.plan.nodes, self._node.plan)):
            stage = Stage(
                NodeContext.of(services, plan, runs_in=self._node.layout), self._task, self.operators
            )
            self.stages.insert(0, stage)
            self._by_topic[plan.layout.in_topic], self.operators[plan.layout.in_topic] = stage, stage.as_stage
            yield stage

    def attach(self, head: Processor) -> None:
        if not self.stages:
            return
        for each in (head, *self.stages):
            each.state.hooks = [*each.state.hooks, self._hold]
            if following := each.following:
                each.state.relay = relay = Relay(each, self._by_topic, following)
                each.state.hooks = [*each.state.hooks, _Deliveries(self.stages)]
                self._relays.append(relay)
        cutover = Cutover(self._node, self._task, [stage.node.layout for stage in self.stages])
        self._task.hooks = [cutover, *self._task.hooks, self]

    def review(self, head: Processor) -> None:
        """Call it once the supervisors have had their say, and before anything is dispatched."""
        self._hold.reason = None
        reasons = ((stage.node.name, stage.supervisor.obstacle()) for stage in self.stages)
        behind = (f'node "{name}" of its chain: {reason}' for name, reason in reasons if reason)
        self._hold.reason = head.supervisor.obstacle() or next(behind, None)
        for stage in self.stages:
            if stage.supervisor.failure and not head.supervisor.failure:
                head.supervisor.end_with(stage.supervisor)

    def assigned(self, partition: PartitionState) -> None:
        stage_counts(partition.extra)  # It refuses a newer format before anything has run.
        for stage in self.stages:
            stage.open_partition(partition)

    def dropped(self, partition: PartitionState, *, clean: bool) -> None:
        for stage in self.stages:
            stage.drop_partition(partition, clean=clean)
        for relay in self._relays:
            for each in (partition, *partition.stages.values()):
                relay.dropped(each)

    def prepare(self) -> None:
        for hook in self._stage_hooks():
            hook.prepare()
        for partition in self._task.partitions.values():
            if partition.stage_counts:
                self._save_counts(partition)

    def committed(self) -> None:
        for hook in self._stage_hooks():
            hook.committed()
        if self._uncommitted:
            self.totals, self._uncommitted = self._uncommitted + Counter(self.totals), Counter()

    def rolled_back(self) -> None:
        for hook in self._stage_hooks():
            hook.rolled_back()
        self._uncommitted.clear()

    def statuses(self, now: float) -> dict[str, TaskStatus]:
        return {
            stage.node.name: TaskStatus(
                now,
                report=stage.describe(),
                counts={each: self.totals.get((stage.node.layout.stored_name, each), 0) for each in Outcome},
                retries=stage.retries,
                restarts=stage.supervisor.restarts,
            )
            for stage in self.stages
        }

    def _stage_hooks(self) -> list[CommitHook]:
        return [hook for stage in self.stages for hook in stage.state.hooks]

    def _save_counts(self, partition: PartitionState) -> None:
        counts: defaultdict[str, Counts] = defaultdict(Counter, stage_counts(partition.extra))
        for (name, outcome), more in partition.stage_counts.items():
            counts[name][outcome] += more
        self._uncommitted.update(partition.stage_counts)
        partition.stage_counts.clear()
        partition.save(STAGES, self._within_room(counts))

    def _within_room(self, counts: dict[str, Counts]) -> Any:
        """Nodes that have left the chain keep their counts, for as long as those fit."""
        running = {stage.node.layout.stored_name for stage in self.stages}
        former = [name for name in counts if name not in running]
        while former and len(str(stored_counts(counts))) > COUNTS_ROOM:
            del counts[former.pop(0)]
        return stored_counts(counts)
