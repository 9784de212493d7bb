"""Keeps a node's item unsettled until the stages behind it have finished with its outputs."""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial
from itertools import count
from typing import Final

from streamproc.model.errors import ItemError
from streamproc.model.records import Outcome
from streamproc.model.weights import weight_of_row
from streamproc.runtime.core.items import Continuation, Item, Result, StageOutcome, Status, Write, in_turn
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.core.spool import CHUNK_BYTES, Writes, count_by_topic, weight_of_writes
from streamproc.runtime.operators.following import Following
from streamproc.runtime.task.chains.stage import OnSettled, Stage
from streamproc.runtime.task.processor import Processor

# One group may have this part of `max_buffer_bytes` in the stages at once. The rest can wait on disk.
_SHARES: Final = 32
_HANDOVER_BYTES: Final = 500  # What an output costs in a stage, beside its row.


class _Parent:
    """An item whose own node has finished with it, and what the stages have made of it so far."""

    def __init__(self, item: Item, result: Result, group: "_Group") -> None:
        self.item = item
        self.outcome = result.outcome
        self.group = group
        self.unsent: Iterator[Write] = iter(result.writes)
        self.ordinals: defaultdict[str, Iterator[int]] = defaultdict(count)
        self.weight = _HANDOVER_BYTES * (len(result.writes) + len(result.pending))  # In memory, at most.
        self.weight += weight_of_writes(result.writes)
        self.writes = Writes(item.partition.id, item.offset)
        self.made = 0  # What those take in memory.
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
    """Items that settle at one moment, in order. Their outputs enter the stages in that order too."""

    def __init__(self, size: int) -> None:
        self.parents: list[_Parent] = []
        self.missing = size  # Those that `hands_on` is not through with.
        self.sending: deque[_Parent] = deque()  # Those that may have unsent outputs.
        self.in_stages = 0  # The weight of the outputs that are there, which is never 0 for one.


class Relay:
    """Only the task's loop calls it. `stages` are all those of the task, by their `.in` topics."""

    def __init__(self, processor: Processor, stages: Mapping[str, Stage], following: Following) -> None:
        self._processor = processor
        self._stages = stages
        self._following = following
        self._most_in_stages = max(processor.node.plan.max_buffer_bytes // _SHARES, 1)
        self._groups: dict[_Group, None] = {}
        self._tied: dict[Item, _Group] = {}
        self.holding = 0

    @property
    def awaits_retry(self) -> bool:
        return any(stage.schedule.next_at() is not None for stage in self._stages.values())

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
        group.sending.append(parent)
        self._groups[group] = None
        self.holding += 1
        item.status, item.continuation, item.error = Status.HANDED_ON, None, None
        if type(result.writes) is Writes:
            parent.weight = min(parent.weight, self._most_in_stages + 2 * CHUNK_BYTES)
        item.partition.keep(item.offset, parent.weight)
        self._send(group)  # First, as these writes were made before whatever is pending.
        for continuation in result.pending:
            stage = self._stages[continuation.item.partition.id.topic]
            stage.take_up(continuation, self._entered(parent, stage, _HANDOVER_BYTES))
        group.missing -= 1
        self._go_on(group)
        return True

    def dropped(self, partition: PartitionState) -> None:
        """The rest of a group that has lost an item runs again."""
        for group in list(self._groups):
            items = [parent.item for parent in group.parents]
            if any(item.partition is partition for item in items):
                del self._groups[group]
                self.holding -= len(items)
                self._processor.schedule.release_all([each for each in items if not each.partition.dropped])

    def _entered(self, parent: _Parent, stage: Stage, weight: int) -> OnSettled:
        parent.group.in_stages += weight
        return partial(self._stage_settled, parent, stage, weight)

    def _stage_settled(self, parent: _Parent, stage: Stage, weight: int, result: Result) -> None:
        if (group := parent.group) not in self._groups:
            return
        parent.keep(result.writes)
        if result.apply:
            parent.applies.append(result.apply)
        parent.stages[stage.node.layout.stored_name, result.outcome] += 1
        if result.stages:
            parent.stages.update(result.stages)
        group.in_stages -= weight
        if group.in_stages and result.writes:  # They may have to wait long, for a sibling.
            parent.made = min(parent.made + weight_of_writes(result.writes), CHUNK_BYTES)
            parent.item.partition.keep(parent.item.offset, parent.weight + parent.made)
        self._go_on(group)

    def _go_on(self, group: _Group) -> None:
        if group.in_stages <= self._most_in_stages // 2:
            self._send(group)
        if not (group.in_stages or group.missing):
            self._finish(group)

    def _send(self, group: _Group) -> None:
        while group.sending and group.in_stages < self._most_in_stages:
            parent = group.sending[0]
            if (write := next(parent.unsent, None)) is None:
                group.sending.popleft()
            elif (stage := self._stages.get(write[0])) is None:
                parent.keep((write,))
            else:
                (topic, row), item = write, parent.item
                message = self._following.handover(item, topic, row, next(parent.ordinals[topic]))
                on_settled = self._entered(parent, stage, weight_of_row(row) + _HANDOVER_BYTES)
                stage.receive(item.partition.stages[topic], message, on_settled)

    def _finish(self, group: _Group) -> None:
        del self._groups[group]
        for parent in group.parents:
            self.holding -= 1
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
