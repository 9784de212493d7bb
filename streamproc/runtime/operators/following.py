"""Within a record batch, an item's outputs go straight on through the stages that share its thread."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Final, NamedTuple

from streamproc.model.errors import ItemError
from streamproc.model.identity import Handover
from streamproc.model.records import Message, Row
from streamproc.runtime.core.context import NodeContext
from streamproc.runtime.core.items import Continuation, Item, Result, Write
from streamproc.runtime.core.jobs import RecordBatch
from streamproc.runtime.core.seams import Operator
from streamproc.runtime.core.spool import Writes, count_by_topic, gathered_writes
from streamproc.topology.chains import shares_thread
from streamproc.topology.graph import ERRORS
from streamproc.topology.layout import WINDOWED, NodeLayout
from streamproc.topology.node_plan import NodePlan

_MOST_OUTPUTS: Final = 200  # More go by way of the loop, which can commit and stop between them.
_STRICTNESS: Final = {"none": 0, "key": 1, "partition": 2}


class StageOperator(NamedTuple):
    node: NodeContext
    operator: Operator  # With no observer around it: only items that are not sampled come this way.

    @property
    def layout(self) -> NodeLayout:
        return self.node.layout


class Following:
    """One node's, for any thread. `stages` has at least those that it feeds, by their `.in` topics."""

    def __init__(self, node: NodeContext, stages: Mapping[str, StageOperator]) -> None:
        fed = {topic: each for topic, each in stages.items() if each.node.name in node.plan.stages}
        self._node = node
        self._keeps_keys = {
            outlet.edge.topic
            for outlets in node.outputs.ports.values()
            for outlet in outlets
            if all(outlet.carries_over(inlet.key_codec) for inlet in node.plan.inlets.values())
            and node.kind not in WINDOWED  # Its order is the partition's, whatever the keys.
        }
        self.topics = fed.keys()
        self.inline = {
            topic: each
            for topic, each in fed.items()
            if each.operator.has_fast_path and _may_follow(node.plan, each.node.plan)
        }

    @property
    def takes_ordinary_outputs(self) -> bool:
        """Whether all but error rows can go on within a batch."""
        ordinary = (edge for port, edges in self._node.plan.edges.items() if port != ERRORS for edge in edges)
        return all(edge.topic in self.inline for edge in ordinary if edge.topic in self.topics)

    def handover(self, item: Item, topic: str, row: Row, ordinal: int) -> Handover:
        if row[1] != item.message.key() and topic in self._keeps_keys:
            self._keeps_keys = set()
            self._node.log.warning(
                'node "%s" changes keys inside a chain, whose stages keep only the order of the old ones; '
                "annotate the step to return a Record, or give the node after it chain=False",
                self._node.name,
            )
        return Handover(row, (item.partition.id, item.message, item.envelope), f".{ordinal}")

    def follow(self, batch: RecordBatch, continuation: Continuation) -> bool:
        item, result = continuation.item, continuation.result
        assert result
        many = type(result.writes) is Writes or len(result.writes) > _MOST_OUTPUTS
        topics = count_by_topic(result.writes) if many else [topic for topic, _ in result.writes]
        if not (onward := self.topics & topics):
            return True
        if many or len(batch.results) in batch.sampled or not onward <= self.inline.keys():
            return False
        messages: defaultdict[str, list[Message]] = defaultdict(list)
        for topic, row in result.writes:
            if topic in onward:
                messages[topic].append(self.handover(item, topic, row, len(messages[topic])))
        batches = {}
        for topic, handed in messages.items():
            node, operator = self.inline[topic]
            inner = RecordBatch(item.partition.stages[topic], handed, node.dispositions, operator.following)
            operator.process_batch(inner, handed)
            batches[node.layout.stored_name] = inner
        return gathered_result(
            continuation, [each for each in result.writes if each[0] not in onward], batches
        )


def gathered_result(
    continuation: Continuation, writes: Iterable[Write], batches: Mapping[str, RecordBatch]
) -> bool:
    """Gives its result these writes, and what those stages made of the rest. Returns whether it is final."""
    item, own = continuation.item, continuation.result
    assert own
    parts, stages, pending = [writes], Counter(own.stages), []
    for name, batch in batches.items():
        for result in map(batch.result_at, range(done := len(batch.results))):
            parts.append(result.writes)
            stages[name, result.outcome] += 1
            stages.update(result.stages)
        if batch.failure:
            pending.append(batch.failure)
        left = batch.messages[done + bool(batch.failure) :]
        pending += (Continuation(Item(batch.partition, message)) for message in left)
    try:
        together = gathered_writes(chain.from_iterable(parts), item.partition.id, item.offset)
    except ItemError as error:
        continuation.fail(error, "chain")
        return False
    continuation.result = Result(own.outcome, together, own.apply, stages, pending)
    return not pending


def _may_follow(node: NodePlan, stage: NodePlan) -> bool:
    """An item that passes the stage's queues by must be one that its own node's queues keep in order."""
    can_wait = stage.node.is_transform or stage.stages
    keeps_order = not can_wait or _STRICTNESS[stage.order] <= _STRICTNESS[node.order]
    return shares_thread(node) and shares_thread(stage) and keeps_order
