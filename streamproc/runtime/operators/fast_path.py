"""The fast path: decode, steps and encode in one go, with nothing kept for an item that goes well.

It decides nothing itself. At anything unusual it hands the item, as far as it has come, to the careful path.
"""

from collections.abc import Callable, Sequence
from inspect import iscoroutinefunction
from itertools import pairwise
from types import NoneType
from typing import Any, Final

from streamproc.broker.interface import record_size
from streamproc.connectors.codecs import JSON
from streamproc.connectors.typed import for_batch
from streamproc.model.context import Context
from streamproc.model.envelope import ENVELOPE, is_watermark
from streamproc.model.records import Message, Outcome, Record
from streamproc.resilience.evidence import Answers
from streamproc.runtime.core.context import NodeContext
from streamproc.runtime.core.items import PROCESSED, UNDECODED, Continuation, Item, Result
from streamproc.runtime.core.jobs import Attempt, RecordBatch, drive
from streamproc.runtime.core.outputs import Outlet, changes_keys, latest_timestamp
from streamproc.runtime.core.seams import record_outcome
from streamproc.runtime.operators.calls import UNFINISHED, completed
from streamproc.runtime.operators.pipeline import Pipeline
from streamproc.topology.graph import MAIN

_SPECIAL: Final = UNFINISHED | {NoneType, Record}
_SMALL_BYTES: Final = 8192  # A larger output counts toward the batch's weight.


class _Shortcut(Pipeline):
    def __init__(self, node: NodeContext) -> None:
        super().__init__(node)
        self._encode: Callable[[Any], bytes] | None = None
        self._small = 0
        self._compacted = node.services.compacted
        self._calls = [
            (number, step.fn, step.takes_context, self.needs_spare[number])
            for number, step in enumerate(self.steps)
        ]
        # Those of an item that has come up to the step of that number, and of one that it left nothing of.
        self._answers_before = [Answers(*[(1 << number) - 1] * 2) for number in range(len(self.steps) + 1)]
        self._answers_without_output = [
            Answers(after.returned, (after if result is PROCESSED else before).certain)
            for (before, after), result in zip(
                pairwise(self._answers_before), self.without_output, strict=True
            )
        ]
        if outlet := _only_plain_outlet(node):
            self.topic = outlet.edge.topic
            self._encode = _quickest_encoder(outlet, self.steps[-1].output_type)
            self._small = min(outlet.limit, _SMALL_BYTES)

    async def _resume(
        self,
        job: Attempt,
        timestamp: int,
        step: int,
        piece: Any,
        context: Context | None,
        made: Any,
        error: BaseException | None,
    ) -> None:
        """This step has made something special of that input, or raised, or all steps are through."""
        (continuation,) = job.continuations
        continuation.timestamp, continuation.answers = timestamp, self._answers_before[step]
        continuation.delivered = self.delivers and step == len(self.steps)
        continuation.go_to(step, [piece])
        if step == len(self.steps):
            return self.finish(continuation)
        job.step = self.steps[step]
        await self.conclude(
            continuation, job, piece, context, completed(made, error, self.offload, self.shared)
        )
        if continuation.error is None:
            await Pipeline.attempt(self, job)
        return None


class FastPipeline(_Shortcut):
    """For plain steps over one item each: a whole batch in one loop."""

    def __init__(self, node: NodeContext) -> None:
        super().__init__(node)
        self.has_fast_path = True

    def process(self, continuation: Continuation) -> None:
        drive(self.attempt(Attempt([continuation])))

    def process_batch(self, batch: RecordBatch, messages: Sequence[Message]) -> None:
        if any(self.takes_record):
            return super().process_batch(batch, messages)
        partition, scope, calls, special = batch.partition, self.node.scope, self._calls, _SPECIAL
        topic_partition, stamp, append = partition.id, self.node.inlets.stamp, batch.results.append
        decode = for_batch(self.decoders[topic_partition.topic], messages)
        decode_key = self.node.plan.inlets[topic_partition.topic].key_codec.decode
        encode, small, latest = self._encode, self._small, latest_timestamp()
        keyless_too = self.topic not in self._compacted
        error: BaseException | None

        for message in messages:
            if batch.stopped:
                return None
            data, headers = message.value(), message.headers()
            try:
                if data is None or (headers and headers[0][0] == ENVELOPE):
                    raise _Unusual
                value = decode(data)
                timestamp = message.timestamp()[1] if stamp is None else stamp(partition, message, value)
            except Exception:
                data = None
            if data is None:
                continuation = Continuation(Item(partition, message))
                if is_watermark(continuation.item.envelope):
                    return None
                self.process(continuation)
                if not record_outcome(batch, continuation):
                    return None
                continue
            for number, fn, takes_context, needs_spare in calls:  # noqa: B007
                piece = self.copy(value) if needs_spare else value
                try:
                    if takes_context:
                        made = fn(value, context := Context(scope, topic_partition, message, decode_key))
                        if context._spared and batch.ticket:
                            error = None
                            break
                    else:
                        made = fn(value)
                except BaseException as raised:
                    made, error = None, raised
                    break
                if type(made) in special:
                    error = None
                    break
                value = made
            else:
                if encode is not None:
                    try:
                        data, key = encode(value), message.key()
                        row = data, key, timestamp, headers
                        size = record_size(row) if headers else len(data) + len(key) if key else len(data)
                        if size <= small and timestamp <= latest and (keyless_too or key):
                            append(row)
                            continue
                    except Exception:
                        pass  # The careful path meets the same error, and knows what to do with it.
                if not self.delivers:
                    number, piece = len(calls), value
                made = error = None
            used = context if takes_context else None
            if made is None and error is None and number < len(calls) and not (used and used._spared):
                batch.plain = False
                if batch.ticket:
                    batch.answers[len(batch.results)] = self._answers_without_output[number]
                append(self.without_output[number])
                continue
            continuation = Continuation(Item(partition, message))
            drive(self._resume(Attempt([continuation]), timestamp, number, piece, used, made, error))
            if not record_outcome(batch, continuation):
                return None


class AsyncPipeline(_Shortcut):
    """For a node with an async step. Where all are coroutine functions, an item takes one coroutine."""

    def __init__(self, node: NodeContext) -> None:
        super().__init__(node)
        coroutines = all(iscoroutinefunction(step.fn) for step in self.steps)
        self._direct = coroutines and not any(self.takes_record) and node.plan.resilience.timeout is None
        self._latest = latest_timestamp()

    async def attempt(self, job: Attempt) -> None:
        continuation = job.continuations[0]
        item, node = continuation.item, self.node
        message, headers = item.message, item.headers
        try:
            if (
                continuation.step != UNDECODED
                or not self._direct
                or item.envelope
                or (data := message.value()) is None
            ):
                raise _Unusual
            value, stamp = self.decoders[item.partition.id.topic](data), node.inlets.stamp
            timestamp = message.timestamp()[1] if stamp is None else stamp(item.partition, message, value)
        except Exception:
            timestamp = None
        if timestamp is None:
            return await super().attempt(job)
        continuation.timestamp = timestamp
        for number, fn, takes_context, needs_spare in self._calls:
            piece, error = self.copy(value) if needs_spare else value, None
            context = node.context_of(item) if takes_context else None
            try:
                value = await (fn(value, context) if takes_context else fn(value))
            except BaseException as raised:
                value, error = None, raised
            if type(value) in _SPECIAL or job.abandoned or (context and context._spared):
                return await self._resume(job, timestamp, number, piece, context, value, error)
        if self._encode is not None and not (headers and headers[0][0] == ENVELOPE):
            try:
                row = self._encode(value), message.key(), timestamp, headers
                if timestamp > self._latest:
                    self._latest = latest_timestamp()
                elif record_size(row) <= self._small and (row[1] or self.topic not in self._compacted):
                    continuation.answers = self._answers_before[-1]
                    continuation.result = Result(Outcome.PROCESSED, ((self.topic, row),))
                    return None
            except Exception:
                pass
        return await self._resume(job, timestamp, len(self.steps), value, None, None, None)


class _Unusual(Exception):
    pass


def _only_plain_outlet(node: NodeContext) -> Outlet | None:
    """The node's one edge, if an output goes there with its key and headers as they came."""
    outlets = node.outputs.ports.get(MAIN, ())
    if len(outlets) != 1:
        return None
    edge = outlets[0].edge
    rekeys = edge.key or any(changes_keys(inlet.key_codec, edge) for inlet in node.plan.inlets.values())
    return None if rekeys or edge.side or outlets[0].respells_carried_keys else outlets[0]


def _quickest_encoder(outlet: Outlet, declared: Any) -> Callable[[Any], bytes]:
    """A pydantic model writes its own JSON, so it need not go round through orjson."""
    general = outlet.encode
    if outlet.edge.codec is not JSON or outlet.edge.checks or not hasattr(declared, "model_fields"):
        return general
    if (serializer := getattr(declared, "__pydantic_serializer__", None)) is None:
        return general
    to_json = serializer.to_json
    return lambda value: to_json(value, by_alias=True) if type(value) is declared else general(value)
