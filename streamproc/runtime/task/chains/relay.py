"""Keeps a node's item unsettled until the stages behind it have finished with its outputs."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial
from itertools import count
from typing import Final

from streamproc.model.errors import ItemError
from streamproc.model.identity import Handover
from streamproc.model.records import Outcome
from streamproc.runtime.core.items import Continuation, Item, Result, StageOutcome, Status, Write, in_turn
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.core.spool import Writes, count_by_topic, weight_of_writes
from streamproc.runtime.operators.following import Following
from streamproc.runtime.task.chains.stage import Stage
from streamproc.runtime.task.processor import Processor

_MOST_AT_ONCE: Final = 4000  # Of one item's outputs, so that millions can wait on disk.


class _Parent:
    """An item whose own node has finished with it, and what the stages have made of it so far."""

    def __init__(self, item: Item, result: Result, group: "_Group") -> None:
        self.item = item
        self.outcome = result.outcome
        self.group = group
        self.unsent: Iterator[Write] = iter(result.writes)
        self.ordinals: defaultdict[str, Iterator[int]] = defaultdict(count)
        self.in_stages = 0
        self.writes = Writes(item.partition.id, item.offset)
        self.applies = [result.apply] if result.apply else []
        self.stages: Counter[StageOutcome] = Counter(result.stages)
        self.error: ItemError | None = None

    def keep(self, writes: Sequence[Write]) -> None:
        try:
            if self.error is None:
                self.writes.extend(writes)
        except ItemError as error:
            self.error, self.unsent = error, iter(())


class _Group:
    """Items that settle at one moment, in order."""

    def __init__(self, size: int) -> None:
        self.parents: list[_Parent] = []
        self.unfinished = size


class Relay:
    """Only the task's loop calls it. `stages` are all those of the task, by their `.in` topics."""

    def __init__(self, processor: Processor, stages: Mapping[str, Stage], following: Following) -> None:
        self._processor = processor
        self._stages = stages
        self._following = following
        self._groups: dict[_Group, None] = {}
        self._tied: dict[Item, _Group] = {}

    @property
    def holding(self) -> bool:
        return bool(self._groups)

    def tie(self, finished: Sequence[Continuation]) -> None:
        """These are about to settle from one batch step. A key's items must not overtake each other in the
        stages, and if one item has the outputs of the rest, none may commit without it."""
        results = [each.result for each in finished if each.result]
        whole = any(result.outcome is Outcome.PROCESSED and not result.writes for result in results)
        tied: defaultdict[Hashable, list[Item]] = defaultdict(list)
        for item in (each.item for each in finished):
            if whole or item.ordering_key is not None:
                tied[None if whole else (item.partition, item.ordering_key)].append(item)
        for items in tied.values():
            if len(items) > 1:
                self._tied |= dict.fromkeys(items, _Group(len(items)))

    def hands_on(self, item: Item, result: Result) -> bool:
        """Returns whether the item stays unsettled for now. If so, this finishes it in time."""
        group = self._tied.pop(item, None)
        if not (group or result.pending or self._stages.keys() & count_by_topic(result.writes)):
            return False
        parent = _Parent(item, result, group := group or _Group(1))
        group.parents.append(parent)
        self._groups[group] = None
        item.status, item.continuation, item.error = Status.HANDED_ON, None, None
        if type(result.writes) is not Writes:
            item.partition.keep(item.offset, weight_of_writes(result.writes))
        parent.in_stages = len(result.pending) + 1  # One for this call, as a stage may answer at once.
        for continuation in result.pending:
            stage = self._stages[continuation.item.partition.id.topic]
            stage.take_up(continuation, partial(self._stage_settled, parent, stage))
        self._one_fewer(parent)
        return True

    def dropped(self, partition: PartitionState) -> None:
        """The rest of a group that has lost an item runs again."""
        for group in list(self._groups):
            items = [parent.item for parent in group.parents]
            if any(item.partition is partition for item in items):
                del self._groups[group]
                self._processor.schedule.release_all([each for each in items if not each.partition.dropped])

    def _stage_settled(self, parent: _Parent, stage: Stage, result: Result) -> None:
        parent.keep(result.writes)
        if result.apply:
            parent.applies.append(result.apply)
        parent.stages[stage.node.layout.stored_name, result.outcome] += 1
        if result.stages:
            parent.stages.update(result.stages)
        self._one_fewer(parent)

    def _one_fewer(self, parent: _Parent) -> None:
        parent.in_stages -= 1
        if parent.group not in self._groups:
            return
        if parent.in_stages <= _MOST_AT_ONCE // 2:
            self._send(parent)
        if not parent.in_stages:
            parent.group.unfinished -= 1
            if not parent.group.unfinished:
                self._finish(parent.group)

    def _send(self, parent: _Parent) -> None:
        item = parent.item
        for write in parent.unsent:
            topic, row = write
            if (stage := self._stages.get(topic)) is None:
                parent.keep((write,))
                continue
            message: Handover = self._following.handover(item, topic, row, next(parent.ordinals[topic]))
            stage.receive(item.partition.stages[topic], message, partial(self._stage_settled, parent, stage))
            parent.in_stages += 1
            if parent.in_stages >= _MOST_AT_ONCE:
                return

    def _finish(self, group: _Group) -> None:
        del self._groups[group]
        for parent in group.parents:
            try:
                if parent.error:
                    raise parent.error
                writes = parent.writes.plain()
            except ItemError as error:
                continuation = Continuation(parent.item)
                continuation.fail(error, "chain")
                self._processor.failures.handle([continuation], self._processor.node.clock.now())
            else:
                result = Result(parent.outcome, writes, in_turn(parent.applies), parent.stages)
                self._processor.schedule.finish(parent.item, result)
