"""The outputs of a whole pass of an aggregate or a join go on through its stages, many in one batch."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Final

from streamproc.model.identity import Handover
from streamproc.model.records import Message, Outcome
from streamproc.runtime.core.items import NO_ENVELOPE, Continuation, Item, Result
from streamproc.runtime.core.jobs import RecordBatch, Way
from streamproc.runtime.operators.following import Following, gathered_result

_LONGEST_RUN: Final = 256  # Between two looks at the time. Runs begin short, as a stage's steps may be slow.


class FollowedPass:
    """In the executor. `done` gets the results that are final, and `stuck` the next item, if it is not."""

    def __init__(self, following: Following, batch: RecordBatch, ways: dict[Way, Way]) -> None:
        self._following = following
        self._ways = ways  # The node's own for each of its stage's. They are kept, as ways go by identity.
        self.done = RecordBatch(batch.partition, batch.messages, batch.dispositions, None)
        self.done.sampled = batch.sampled
        self.stuck: Continuation | None = None

    def follow(self, results: Sequence[Result], goes_on: Callable[[], bool]) -> None:
        done, length = self.done, 4
        while (start := len(done.results)) < len(results) and self.stuck is None and goes_on():
            topic, handed = self._next_run(results, start, length)
            if handed:
                self._follow_run(topic, handed, results)
                length = min(2 * length, _LONGEST_RUN)
            else:
                self._follow_one(results[start])
            while self.stuck is None and len(done.results) < len(results):
                if (result := results[len(done.results)]).writes:
                    break
                done.ways.append(None)
                done.results.append(result)

    def _next_run(self, results: Sequence[Result], start: int, length: int) -> tuple[str, dict[int, Message]]:
        """By their items' places, the next outputs that are their item's only one, and for the same stage."""
        partition, messages, sampled = self.done.partition, self.done.messages, self.done.sampled
        topic, inline, processed = "", self._following.inline, Outcome.PROCESSED
        handed: dict[int, Message] = {}
        for index in range(start, len(results)):
            if not (writes := results[index].writes):
                continue
            if len(writes) > 1 or index in sampled or results[index].outcome is not processed:
                break
            ((to, row),), message = writes, messages[index]
            if to != topic and (topic or to not in inline):
                break
            headers = message.headers()
            retried = headers and b'"retry":' in (headers[0][1] or b"")
            envelope = Item(partition, message).envelope if retried else NO_ENVELOPE
            topic, handed[index] = to, Handover(row, (partition.id, message, envelope), ".0")
            if len(handed) == length:
                break
        return topic, handed

    def _follow_run(self, topic: str, handed: dict[int, Message], results: Sequence[Result]) -> None:
        done, (node, operator) = self.done, self._following.inline[topic]
        partition, messages, name = (
            done.partition.stages[topic],
            list(handed.values()),
            node.layout.stored_name,
        )
        inner = RecordBatch(partition, messages, node.dispositions, operator.following)
        operator.process_batch(inner, messages)
        finished = len(inner.results)
        for place, index in enumerate(handed):
            if index > len(done.results):
                done.extend(results[len(done.results) : index])
            if place < finished and (way := inner.ways[place]):
                done.ways.append(self._ways.get(way) or self._own_way(way, name))
                done.results.append(inner.results[place])
                continue
            alone = RecordBatch(partition, messages[place : place + 1], node.dispositions, None)
            if place < finished:
                alone.extend([inner.result_at(place)])
            elif (failure := inner.failure) is None and place:
                return  # The stage's batch has only ended early.
            else:
                alone.failure = failure
            continuation = self._continuation(results[index])
            if not self._conclude(continuation, final=gathered_result(continuation, (), {name: alone})):
                return

    def _follow_one(self, result: Result) -> None:
        continuation = self._continuation(result)
        self._conclude(continuation, final=self._following.follow(self.done, continuation))

    def _continuation(self, result: Result) -> Continuation:
        continuation = Continuation(Item(self.done.partition, self.done.messages[len(self.done.results)]))
        continuation.result = result
        return continuation

    def _conclude(self, continuation: Continuation, *, final: bool) -> bool:
        result: Any = continuation.result
        if final:
            self.done.extend([result])
        else:
            self.stuck = continuation
        return final

    def _own_way(self, way: Way, stage: str) -> Way:
        stages = Counter(way.stages) + Counter([(stage, way.outcome)])
        return self._ways.setdefault(way, Way(way.topic, Outcome.PROCESSED, stages))
