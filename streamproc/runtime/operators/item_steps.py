"""Steps over one item each, with short cuts past the careful path for an item that goes well."""

from inspect import iscoroutinefunction
from itertools import pairwise
from typing import Any

from streamproc.broker.interface import record_size
from streamproc.connectors.codecs import JSON
from streamproc.model.context import Context
from streamproc.model.envelope import ENVELOPE
from streamproc.model.records import Outcome, Record
from streamproc.resilience.evidence import Answers
from streamproc.runtime.core.context import NodeContext
from streamproc.runtime.core.items import PROCESSED, UNDECODED, Continuation, Result
from streamproc.runtime.core.jobs import Attempt, drive
from streamproc.runtime.core.outputs import Outlet, latest_timestamp
from streamproc.runtime.operators.calls import completed
from streamproc.runtime.operators.fast_path import SPECIAL, FastOperator, Unusual
from streamproc.runtime.operators.links import DECODE, SMALL_BYTES, Builder, Call, Encoder, Link, Stop
from streamproc.runtime.operators.pipeline import Pipeline
from streamproc.topology.graph import MAIN


class _Shortcut(Pipeline):
    def __init__(self, node: NodeContext) -> None:
        Pipeline.__init__(self, node)
        # Those of an item that has come up to the step of that number.
        self._answers_before = [Answers(*[(1 << number) - 1] * 2) for number in range(len(self.steps) + 1)]
        self.all_answered = self._answers_before[-1]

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

    def _quickest_encoder(self, outlet: Outlet) -> Encoder:
        """A pydantic model writes its own JSON, so it need not go round through orjson."""
        general, declared = outlet.encode, self.steps[-1].output_type
        if outlet.edge.codec is not JSON or outlet.edge.checks or not hasattr(declared, "model_fields"):
            return general
        if (serializer := getattr(declared, "__pydantic_serializer__", None)) is None:
            return general
        to_json = serializer.to_json
        return lambda value: to_json(value, by_alias=True) if type(value) is declared else general(value)


class FastPipeline(_Shortcut, FastOperator):
    """For plain steps."""

    def __init__(self, node: NodeContext) -> None:
        _Shortcut.__init__(self, node)
        FastOperator.__init__(self)
        self.has_fast_path = True

    def process(self, continuation: Continuation) -> None:
        drive(self.attempt(Attempt([continuation])))

    def link(self, builder: Builder) -> Link | None:
        if any(self.takes_record):
            return None
        calls = []
        for number, (before, after) in enumerate(pairwise(self._answers_before)):
            step, result = self.steps[number], self.without_output[number]
            answers = Answers(after.returned, (after if result is PROCESSED else before).certain)
            way = builder.way(result.outcome)
            needs = step.takes_context, self.needs_spare[number]
            calls.append(Call(number, step.fn, *needs, not any(needs), way, answers))
        if len(outlets := self.node.outputs.ports.get(MAIN, ())) > 1:
            return builder.link(calls, builder.fork(MAIN))
        key = next((outlet.key for outlet in outlets), None)
        return builder.link(
            calls, builder.exit(MAIN, self._quickest_encoder, key and (lambda value, _: key(value)))
        )

    def take_over(self, continuation: Continuation, stop: Stop) -> None:
        at, value, error, last = stop.at, stop.value, stop.error, len(self.steps)
        if isinstance(at, Call):
            if error is not None and self.steps[at.number].on_error is None:
                continuation.answers = self._answers_before[at.number]
                continuation.go_to(at.number, [value])
                return self.fail_step(continuation, error)
            if (
                error is not None
                or at.number + 1 < last
                or type(stop.made) is not Record
                or self.gated
                or self.delivers
            ):
                job, timestamp = Attempt([continuation]), continuation.timestamp
                return drive(self._resume(job, timestamp, at.number, value, stop.context, stop.made, error))
            value = stop.made
        if at != DECODE:
            continuation.answers = self.all_answered
            continuation.go_to(last, [value])
        return continuation.fail(error, str(at)) if error is not None else self.finish(continuation)


class AsyncPipeline(_Shortcut):
    """For a node with an async step. Where all are coroutine functions, an item takes one coroutine."""

    def __init__(self, node: NodeContext) -> None:
        super().__init__(node)
        coroutines = all(iscoroutinefunction(step.fn) for step in self.steps)
        self._direct = coroutines and not any(self.takes_record) and node.plan.resilience.timeout is None
        self._latest = latest_timestamp()
        self._compacted = node.services.compacted
        self._calls = [
            (number, step.fn, step.takes_context, self.needs_spare[number])
            for number, step in enumerate(self.steps)
        ]
        self._encode: Encoder | None = None
        outlets = node.outputs.ports.get(MAIN, ())
        if len(outlets) == 1 and all(
            outlets[0].carries_over(each.key_codec) for each in node.plan.inlets.values()
        ):
            self._topic, self._small = outlets[0].edge.topic, min(outlets[0].limit, SMALL_BYTES)
            self._encode = self._quickest_encoder(outlets[0])

    async def attempt(self, job: Attempt) -> None:
        continuation = job.continuations[0]
        item, node = continuation.item, self.node
        message, headers = item.message, item.headers
        try:
            if (
                continuation.step != UNDECODED
                or not self._direct
                or "retry" in item.envelope
                or "unreadable" in item.envelope
                or (data := message.value()) is None
            ):
                raise Unusual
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
            if type(value) in SPECIAL or job.abandoned or (context and context._spared):
                return await self._resume(job, timestamp, number, piece, context, value, error)
        if self._encode is not None and not (headers and headers[0][0] == ENVELOPE):
            try:
                row = self._encode(value), message.key(), timestamp, headers
                if timestamp > self._latest:
                    self._latest = latest_timestamp()
                elif record_size(row) <= self._small and (row[1] or self._topic not in self._compacted):
                    continuation.answers = self.all_answered
                    continuation.result = Result(Outcome.PROCESSED, ((self._topic, row),))
                    return None
            except Exception:
                pass
        return await self._resume(job, timestamp, len(self.steps), value, None, None, None)
