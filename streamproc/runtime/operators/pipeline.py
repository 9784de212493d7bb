"""The careful path: one item through a node's steps, in a way that can stop and go on at any step."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from streamproc.model.context import Context
from streamproc.model.copies import copied, only_reads
from streamproc.model.errors import ItemError
from streamproc.model.records import CARRIED, Outcome, Record
from streamproc.resilience.evidence import Answers
from streamproc.resilience.policy import Policy
from streamproc.runtime.core.context import NodeContext
from streamproc.runtime.core.items import FILTERED, PROCESSED, UNDECODED, Continuation, Result, Write
from streamproc.runtime.core.jobs import Attempt
from streamproc.runtime.core.outputs import Carried
from streamproc.runtime.core.seams import Operator
from streamproc.runtime.core.spool import FEW, extended, gathered_writes
from streamproc.runtime.operators.calls import Made, Offload, call
from streamproc.topology.graph import MAIN
from streamproc.topology.steps import Fallback, Step, as_step


class Pipeline(Operator):
    """A "piece" is one value between two steps: a plain one, or a `Record` if a step set more.

    A step may change its input. So where that can be needed again, the step gets the piece itself and the
    continuation keeps a spare. The first step needs none, as its input can be decoded again.
    """

    def __init__(self, node: NodeContext) -> None:
        self.node = node
        self.steps = node.plan.node.all_steps
        self.is_async = any(step.is_async for step in self.steps)
        self.has_fast_path = False
        self.offload: Offload = None
        self.delivers = node.kind == "deliver"
        self.takes_record = [step.takes_record for step in self.steps]
        self.decoders = node.inlets.decoders(self.steps[0].input_type)
        self.shared = node.scope.resources.values()
        self.copy: Callable[[Any], Any] = partial(copied, shared=self.shared)
        self.changes_input = [not only_reads(step.fn) for step in self.steps]
        key_codecs = (inlet.key_codec for inlet in node.plan.inlets.values())
        self._quick = {id(codec): node.outputs.quick(MAIN, codec) for codec in key_codecs}
        options = node.plan.resilience
        self.gated = bool(options.breaker or options.rate_limit)
        self._warns_of_free_calls = bool(options.rate_limit)
        retries = options.item_retry.max_retries or options.breaker or type(node.plan.policy) is not Policy
        self.needs_spare = [
            bool(number and self.changes_input[number] and (retries or step.on_error or step.kind == "batch"))
            for number, step in enumerate(self.steps)
        ]
        # How an item ends whose only value the step of that number has left nothing of.
        last = len(node.plan.node.steps) - 1
        self.without_output = [
            PROCESSED if self.delivers and number >= last else FILTERED for number in range(len(self.steps))
        ]

    async def attempt(self, job: Attempt) -> None:
        (continuation,) = job.continuations
        if continuation.step == UNDECODED:
            self.begin(continuation)
        while continuation.error is None and continuation.step < len(self.steps):
            await self.take_step(continuation, job)
        if continuation.error is None:
            self.finish(continuation)

    def begin(self, continuation: Continuation) -> None:
        try:
            value = self.node.inlets.decode(continuation, self.decoders)
        except Exception as error:
            return continuation.fail(error, "decode")
        continuation.delivered = False
        if continuation.item.message.value() is not None:
            continuation.go_to(0, [value])
        elif self.takes_record[0]:
            continuation.go_to(0, [Record(None)])
        else:
            continuation.go_to(len(self.steps), [Record(None)])
            if self.delivers:
                self.node.context_of(continuation.item).logger.info(
                    'node "%s" filtered a tombstone; to get them, make its step take a Record', self.node.name
                )

    async def take_step(self, continuation: Continuation, job: Attempt) -> None:
        """Call one step for each of its inputs that is left."""
        step = job.step = self.steps[continuation.step]
        if self._warns_of_free_calls and len(continuation.inputs) > 1:
            self._warn_of_free_calls(continuation)
        while continuation.error is None and continuation.index < len(continuation.inputs):
            if self.passes_tombstone(continuation):
                continue
            try:
                given = self.lend(continuation, continuation.index)
            except Exception as error:
                return continuation.fail(error, "decode")
            context = self.context(continuation) if step.takes_context else None
            made = self.call(job, step, step.fn, (given, context) if context else (given,))
            await self.conclude(continuation, job, given, context, made)
        if continuation.error is None:
            continuation.go_to(continuation.step + 1, continuation.outputs)
        return None

    def _warn_of_free_calls(self, continuation: Continuation) -> None:
        """They cannot be charged, as the step may only tidy what one call of an earlier step has fetched."""
        if continuation.step < len(self.node.plan.node.steps):
            self._warns_of_free_calls = False
            self.node.log.warning(
                'node "%s" takes tokens once for an item, but calls step "%s" for each of its %d values; if '
                "that step calls the limited service, give it a node of its own, with the rate_limit=",
                *(self.node.name, self.steps[continuation.step].name, len(continuation.inputs)),
            )

    async def conclude(
        self,
        continuation: Continuation,
        job: Attempt,
        given: Any,
        context: Context | None,
        made: Awaitable[Made],
    ) -> None:
        """Act on the outcome of a call for the current input. The fast paths come here with theirs."""
        try:
            returned, many = await made
        except BaseException as error:
            await self.dispose(continuation, job, error)
        else:
            results = returned if many else (returned,)
            if self.gated:
                self.note_answer(continuation, context, any(each is not None for each in results))
            self.accept(continuation, given, results)

    def note_answer(self, continuation: Continuation, context: Context | None, has_output: bool) -> None:
        """The current step has returned. With no output, all but a delivery may have made no call."""
        (returned, certain, spared), bit = continuation.answers, 1 << continuation.step
        if context and context._spared:
            continuation.answers = Answers(returned, certain, spared | bit)
        elif has_output or self.without_output[continuation.step] is PROCESSED:
            continuation.answers = Answers(returned | bit, certain | bit, spared)
        else:
            continuation.answers = Answers(returned | bit, certain, spared)

    def context(self, continuation: Continuation) -> Context:
        return self.node.context_of(continuation.item, timestamp=continuation.timestamp)

    async def call(self, job: Attempt, step: Step, fn: Any, arguments: Sequence[Any]) -> Made:
        try:
            if not job.abandoned:
                made = await call(
                    fn, arguments, is_async=step.is_async, offload=self.offload, shared=self.shared
                )
        except BaseException:
            if not job.timed_out:
                raise
        if job.timed_out or job.abandoned:
            raise timeout_error(self.node.plan.resilience.timeout)
        return made

    def passes_tombstone(self, continuation: Continuation) -> bool:
        piece = continuation.inputs[continuation.index]
        if type(piece) is not Record or piece.value is not None or self.takes_record[continuation.step]:
            return False
        self.pass_on(continuation, (piece,))
        return True

    def lend(self, continuation: Continuation, index: int) -> Any:
        """The step's argument for one of its inputs. After a call that failed, `restore` that input."""
        piece = continuation.inputs[index]
        if self.needs_spare[continuation.step]:
            continuation.inputs[index] = self.copy(piece)
        return self.argument(continuation, piece)

    def restore(self, continuation: Continuation) -> None:
        item = continuation.item
        if continuation.step == 0 and (data := item.message.value()) is not None:
            continuation.inputs[0] = self.decoders[self.node.inlets.of(item).topic](data)

    def argument(self, continuation: Continuation, piece: Any) -> Any:
        if not self.takes_record[continuation.step]:
            return piece.value if type(piece) is Record else piece
        item, record = continuation.item, piece if type(piece) is Record else Record(piece)
        if record.key is CARRIED:
            data = item.message.key()
            key = None if data is None else self.node.inlets.of(item).key_codec.decode(data)
        else:
            key = copied(record.key)  # Other pieces may share it, and the headers.
        return Record(
            record.value,
            key=key,
            headers=list(item.headers or ()) if record.headers is CARRIED else copied(record.headers),
            timestamp=max(continuation.timestamp, 0) / 1000
            if record.timestamp is CARRIED
            else record.timestamp,
        )

    def accept(self, continuation: Continuation, given: Any, results: Sequence[Any]) -> None:
        """The step has made these of its current input."""
        piece = continuation.inputs[continuation.index]
        if self.without_output[continuation.step] is PROCESSED:
            continuation.delivered = True
        if len(outputs := continuation.outputs) + len(results) >= FEW:
            merged = (_merged(piece, given, each) for each in results if each is not None)
            return self.pass_on(continuation, merged)
        for result in results:
            if result is not None:
                outputs.append(_merged(piece, given, result))
        continuation.index += 1
        return None

    def pass_on(self, continuation: Continuation, pieces: Iterable[Any]) -> None:
        """The current input is dealt with, and these are for the next step. Too many fail the item."""
        try:
            continuation.outputs = extended(continuation.outputs, pieces, self.shared)
            continuation.index += 1
        except ItemError as error:
            continuation.fail(error, self.steps[continuation.step].name)
            continuation.go_to(UNDECODED, [])

    async def dispose(self, continuation: Continuation, job: Attempt, error: BaseException) -> None:
        """Deal with an error as the step's `on_error` says."""
        number, step = continuation.step, self.steps[continuation.step]
        disposition = step.disposition(error)
        # What shutdown interrupts has not failed, so it gets no fallback either.
        if not goes_on(disposition) or job.abandoned or self.node.stopping:
            return self.fail_step(continuation, error)
        if job.timed_out:  # The later steps get the time afresh.
            job.started, job.timed_out = self.node.clock.now(), False
        continuation.excused, continuation.excused_step = error, number
        try:
            self.restore(continuation)
        except Exception as second:
            return continuation.fail(second, "decode")
        piece = continuation.inputs[continuation.index]
        if disposition == "next":
            return self.pass_on(continuation, (piece,))
        if not isinstance(disposition, Fallback) or step.kind != "item":
            continuation.index += 1
            return None
        if not callable(disposition.value):
            return self.accept(continuation, None, (self.copy(disposition.value),))
        try:
            fallback, given = as_step(disposition.value), self.argument(continuation, self.copy(piece))
            returned, many = await self.call(job, fallback, fallback.fn, (given, error)[: fallback.arity])
        except BaseException as second:
            return continuation.fail(second, f"fallback of {step.name}")
        return self.accept(continuation, given, returned if many else (returned,))

    def fail_step(self, continuation: Continuation, error: BaseException) -> None:
        continuation.fail(error, self.steps[number := continuation.step])
        if self.changes_input[number] and not self.needs_spare[number]:  # It may yet wait for a codec.
            continuation.go_to(UNDECODED, [])

    def finish(self, continuation: Continuation) -> None:
        if self.delivers or not continuation.inputs:
            continuation.result = PROCESSED if continuation.delivered else FILTERED
            return None
        item, emit = continuation.item, self.node.outputs.emit
        inlet, key, pieces = self.node.inlets.of(item), item.message.key(), continuation.inputs
        carried = Carried(key, timestamp := continuation.timestamp, item.headers, inlet.key_codec)
        try:
            if len(pieces) < FEW and not item.headers and Record not in map(type, pieces):
                quick = self._quick[id(inlet.key_codec)]
                writes: Sequence[Write] = [write for each in pieces for write in quick(each, key, timestamp)]
            elif len(pieces) == 1:
                writes = emit(MAIN, pieces[0], carried)
            else:
                made = chain.from_iterable(emit(MAIN, piece, carried) for piece in pieces)
                writes = gathered_writes(made, item.partition.id, item.offset)
        except Exception as error:
            return continuation.fail(error, "encode")
        continuation.result = Result(Outcome.PROCESSED, writes)


def goes_on(disposition: object) -> bool:
    return disposition in ("end", "next") or isinstance(disposition, Fallback)


def timeout_error(timeout: float | None) -> TimeoutError:
    return TimeoutError(f"the attempt took longer than timeout={timeout or 0:g} s")


def _merged(piece: Any, given: Any, result: Any) -> Any:
    """What an earlier step set stays set."""
    if type(result) is not Record:
        return replace(piece, value=result) if type(piece) is Record else result
    if result is given and result.value is None:
        return piece  # JSON's null, handed back as it came, is still no tombstone.
    if type(piece) is not Record:
        return result
    return Record(
        result.value,
        key=piece.key if result.key is CARRIED else result.key,
        headers=piece.headers if result.headers is CARRIED else result.headers,
        timestamp=piece.timestamp if result.timestamp is CARRIED else result.timestamp,
    )
