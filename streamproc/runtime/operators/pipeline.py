"""The careful path: one item through a node's steps, in a way that can stop and go on at any step."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from streamproc.model.records import CARRIED, Outcome, Record
from streamproc.runtime.core.context import Host
from streamproc.runtime.core.items import FILTERED, PROCESSED, UNDECODED, Flow, Result, Write
from streamproc.runtime.core.jobs import Attempt
from streamproc.runtime.core.outputs import Carried
from streamproc.runtime.core.seams import Operator
from streamproc.runtime.operators.calls import Offload, call
from streamproc.topology.graph import MAIN
from streamproc.topology.steps import Fallback, Step, as_step


class Pipeline(Operator):
    """A "piece" is one value between two steps: a plain one, or a `Record` if a step set more."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self.steps = host.plan.node.steps
        self.is_async = any(step.is_async for step in self.steps)
        self.has_fast_path = False
        self.offload: Offload = None
        self.delivers = host.plan.node.kind == "deliver"
        self.takes_record = [step.takes_record for step in self.steps]
        self.decoders = host.inlets.decoders(self.steps[0].input_type)

    async def attempt(self, job: Attempt) -> None:
        (flow,) = job.flows
        if flow.step == UNDECODED:
            self.begin(flow)
        while flow.error is None and flow.step < len(self.steps):
            await self.take_step(flow, job)
        if flow.error is None:
            self.finish(flow)

    def begin(self, flow: Flow) -> None:
        try:
            value = self.host.inlets.decode(flow, self.decoders)
        except Exception as error:
            return flow.fail(error, "decode")
        flow.delivered = False
        if flow.item.message.value() is not None:
            flow.go_to(0, (value,))
        elif self.takes_record[0]:
            flow.go_to(0, (Record(None),))
        else:
            flow.go_to(len(self.steps), (Record(None),))
            if self.delivers:
                self.host.context_of(flow.item).logger.info(
                    'node "%s" filtered a tombstone; to get them, make its step take a Record', self.host.name
                )

    async def take_step(self, flow: Flow, job: Attempt) -> None:
        """Call one step for each of its inputs that is left."""
        step = job.step = self.steps[flow.step]
        while flow.index < len(flow.inputs):
            if self.passes_tombstone(flow):
                continue
            try:
                given = self.argument(flow, flow.inputs[flow.index])
            except Exception as error:
                return flow.fail(error, "decode")
            fn, flow.replay = flow.replay or step.fn, None
            context = self.host.context_of(flow.item, flow.state) if step.takes_context else None
            flow.called = True
            try:
                returned, many = await self.call(job, step, fn, (given, context) if context else (given,))
            except BaseException as error:
                if not await self.dispose(flow, job, given, error):
                    return None
            else:
                self.accept(flow, given, returned if many else (returned,))
        return flow.go_to(flow.step + 1, flow.outputs)

    async def call(self, job: Attempt, step: Step, fn: Any, arguments: Sequence[Any]) -> tuple[Any, bool]:
        try:
            if not job.abandoned:
                made = await call(fn, arguments, is_async=step.is_async, offload=self.offload)
        except BaseException:
            if not job.timed_out:
                raise
        if job.timed_out or job.abandoned:
            raise timeout_error(self.host.plan.resilience.timeout)
        return made

    def passes_tombstone(self, flow: Flow) -> bool:
        piece = flow.inputs[flow.index]
        if type(piece) is not Record or piece.value is not None or self.takes_record[flow.step]:
            return False
        flow.outputs.append(piece)
        flow.index += 1
        return True

    def argument(self, flow: Flow, piece: Any) -> Any:
        if not self.takes_record[flow.step]:
            return piece.value if type(piece) is Record else piece
        item, record = flow.item, piece if type(piece) is Record else Record(piece)
        key = record.key
        if key is CARRIED:
            data = item.message.key()
            key = None if data is None else self.host.inlets.of(item).key_codec.decode(data)
        return Record(
            record.value,
            key=key,
            headers=list(item.headers or ()) if record.headers is CARRIED else record.headers,
            timestamp=max(flow.timestamp, 0) / 1000 if record.timestamp is CARRIED else record.timestamp,
        )

    def accept(self, flow: Flow, given: Any, results: Sequence[Any]) -> None:
        """The step has made these of its current input."""
        piece = flow.inputs[flow.index]
        for result in results:
            if result is not None:
                flow.outputs.append(_merged(piece, given, result))
        flow.index += 1
        if self.delivers and flow.step == len(self.steps) - 1:
            flow.delivered = True

    async def dispose(self, flow: Flow, job: Attempt, given: Any, error: BaseException) -> bool:
        """Deal with an error as the step's `on_error` says. False if the item has failed."""
        step = self.steps[flow.step]
        disposition = step.disposition(error)
        # What shutdown interrupts has not failed, so it gets no fallback either.
        if not goes_on(disposition) or job.abandoned or self.host.shared.stopping.is_set():
            flow.fail(error, step)
            return False
        if job.timed_out:  # The later steps get the time afresh.
            job.started, job.timed_out = self.host.clock.now(), False
        flow.excused = error
        if disposition == "next":
            flow.outputs.append(flow.inputs[flow.index])
        if not isinstance(disposition, Fallback) or step.kind != "item":
            flow.index += 1
            return True
        returned, many = disposition.value, False
        try:
            if callable(returned):
                fallback = as_step(returned)
                arguments = (given, error)[: fallback.arity]
                returned, many = await self.call(job, fallback, returned, arguments)
        except BaseException as second:
            flow.fail(second, f"fallback of {step.name}")
            return False
        self.accept(flow, given, returned if many else (returned,))
        return True

    def finish(self, flow: Flow) -> None:
        if self.delivers or not flow.inputs:
            flow.result = PROCESSED if flow.delivered else FILTERED
            return None
        item, emit = flow.item, self.host.outputs.emit
        key_codec = self.host.inlets.of(item).key_codec
        carried = Carried(item.message.key(), flow.timestamp, item.headers, key_codec)
        writes: list[Write] = []
        try:
            for piece in flow.inputs:
                writes += emit(MAIN, piece, carried)
        except Exception as error:
            return flow.fail(error, "encode")
        flow.result = Result(Outcome.PROCESSED, writes)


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
