"""What becomes of an item whose attempt has failed."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import get_args

from streamproc.metadata.dead_letters import DeadLetter
from streamproc.metadata.held_keys import HOLDS_KEY
from streamproc.model.errors import CodecUnavailable, NodeFailed, RetryExhausted, StreamprocError, describe
from streamproc.model.identity import item_name
from streamproc.model.records import Outcome
from streamproc.resilience.classifier import retry_after
from streamproc.resilience.policy import Failure, ItemDecision
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.decisions import ask
from streamproc.runtime.core.dispositions import where
from streamproc.runtime.core.items import Continuation, Result, Status
from streamproc.runtime.core.jobs import ControlJob, Job
from streamproc.runtime.core.seams import CODEC_WAIT
from streamproc.runtime.operators.calls import Offload, call
from streamproc.runtime.task.gate import Gate
from streamproc.runtime.task.parking import Parking
from streamproc.runtime.task.schedule import Schedule
from streamproc.runtime.task.supervisor import Supervisor
from streamproc.runtime.task.suspects import Suspects
from streamproc.topology.steps import as_step


class Failures:
    def __init__(
        self,
        node: NodeContext,
        task: TaskState,
        schedule: Schedule,
        gate: Gate,
        supervisor: Supervisor,
        parking: Parking | None,
        submit: Callable[[Sequence[Job]], None],
        offload: Offload,
    ) -> None:
        self._node = node
        self._task = task
        self._schedule = schedule
        self._gate = gate
        self._supervisor = supervisor
        self._parking = parking
        self._submit = submit
        self._offload = offload
        self._options = node.plan.resilience
        self._dispositions = node.dispositions
        self.suspects = Suspects(node, task, schedule, gate)
        self.retries = 0

    def handle(self, continuations: Sequence[Continuation], now: float) -> None:
        """These failed in one job, of which the gate has heard. Those that retry do so as one batch."""
        if self._node.stopping:  # The stop may be what made them fail.
            self._supervisor.finishes_when_stopping = False
            return self._schedule.release_all([each.item for each in continuations])
        delays: dict[int, float] = {}
        for continuation in continuations:
            if continuation.item.status is not Status.PARKED:  # Behind an earlier one of them.
                self._decide(continuation, now, delays)
        return None

    def review(self, now: float, *, breaker_moved: bool, busy: bool) -> None:
        """Forgive what turns out to have been an outage, and end the items that are now known to be bad."""
        if not self._gate.refunds:
            return
        if breaker_moved:
            for item in (*self._schedule.waiting, *self._schedule.ready):
                self.suspects.refund(item)
        if self._supervisor.why_suspended():  # This wait is not the breaker's, and leaves max_pause alone.
            for item in self._schedule.ready:
                item.refused_at = None
        else:
            self.suspects.review(now, busy=busy)

    def next_at(self) -> float | None:
        at = self.suspects.next_at
        return None if at is None or self._supervisor.why_suspended() else at

    def _decide(self, continuation: Continuation, now: float, delays: dict[int, float]) -> None:
        item, error, retry = continuation.item, continuation.error, self._options.item_retry
        assert error is not None
        item.error = error
        if isinstance(error, CodecUnavailable):
            return self._schedule.wait(item, now + CODEC_WAIT)
        self._schedule.set_attempts(item, item.attempts + 1)
        in_doubt = (
            self._gate.refunds
            and self._dispositions.blames_service(continuation)
            and not self.suspects.end_doubt(item)
        )
        forgiven = in_doubt and self.suspects.refund(item) and not item.is_suspect
        if forgiven and not self._gate.closed:  # The breaker does the waiting.
            return self._schedule.wait(item, now + (retry_after(error, now) or 0))
        decision = "retry" if forgiven else self._ask_policy(continuation, error)
        if decision == "retry":
            self.retries += 1
            if item.account:
                item.account.suspect = False
            if item.attempts not in delays:
                delays[item.attempts] = retry.backoff.delay_for(max(item.attempts, 1))
            self._schedule.wait(item, now + max(delays[item.attempts], retry_after(error, now) or 0))
        elif in_doubt:
            self.suspects.hold(item, partial(self._end, continuation, decision))
        else:
            self._end(continuation, decision)
        return None

    def _ask_policy(self, continuation: Continuation, error: BaseException) -> ItemDecision:
        node, item, limit = self._node, continuation.item, self._options.item_retry.max_retries
        context = node.context_of(item, attempt=item.attempts)
        transient = self._dispositions.is_transient(continuation)
        failure = Failure(node.name, error, item.attempts, limit, transient, context, self._options)
        return ask(node.plan.policy.on_item_failure, failure, get_args(ItemDecision))

    def _end(self, continuation: Continuation, decision: ItemDecision) -> None:
        item, error = continuation.item, continuation.error
        assert error is not None
        if decision == "error_hop":
            decision = self._send_error_row(continuation, error)
        if decision == "skip":
            self._schedule.settle(item, self._dispositions.skip(continuation, error))
        elif decision == "dead_letter":
            self._dead_letter(continuation, error)
        elif decision == "hold":
            self._hold(continuation, error)
        elif decision == "fail":
            exhausted = (
                item.attempts > self._options.item_retry.max_retries > 0
                and self._dispositions.is_transient(continuation)
            )
            self._fail_node(continuation, RetryExhausted(item.attempts, error) if exhausted else error)

    def _send_error_row(self, continuation: Continuation, error: BaseException) -> ItemDecision:
        """Returns "error_hop" if that is done or will be tried again, else what to do instead."""
        node, item = self._node, continuation.item
        try:
            result = self._dispositions.error_row(continuation, error)
        except NodeFailed:
            raise
        except CodecUnavailable:
            self._schedule.set_attempts(item, item.attempts - 1)
            self._schedule.wait(item, node.clock.now() + CODEC_WAIT)
            return "error_hop"
        except Exception as second:
            self._dispositions.log(continuation, second, "cannot write the error row of")
            return "dead_letter" if node.plan.dead_letter_sink or node.layout.dead_letter_topic else "fail"
        self._schedule.settle(item, result)
        return "error_hop"

    def _hold(self, continuation: Continuation, error: BaseException) -> None:
        item, parking = continuation.item, self._parking
        if parking is None:
            raise NodeFailed(self._node.name, 'its policy chose "hold", which needs on_item_failure="hold"')
        if not parking.can_hold(item):
            return self._dead_letter(continuation, error)
        if len(item.message.key() or b"") > parking.longest_key:
            problem = f"{describe(error)}; a key of over {parking.longest_key:,} bytes cannot be held"
            return self._fail_node(continuation, StreamprocError(problem))
        if not parking.is_first(item):  # It fails again in its turn, or is parked before that.
            item.continuation = item.error = None
            self._schedule.set_attempts(item, max(item.attempts - 1, 0))
            return self._schedule.release(item)
        return self._dead_letter(continuation, error, holds=parking)

    def _dead_letter(
        self, continuation: Continuation, error: BaseException, holds: Parking | None = None
    ) -> None:
        node, item = self._node, continuation.item
        if holds:
            name = item_name(item.partition.id, item.message, item.envelope)
            item.envelope = item.envelope | {HOLDS_KEY: name}
        elif HOLDS_KEY in item.envelope:
            item.envelope = {field: each for field, each in item.envelope.items() if field != HOLDS_KEY}
        letter = self._dispositions.dead_letter(continuation, error, item.attempts)
        if sink := node.plan.dead_letter_sink:
            item.status = Status.PENDING
            work = partial(_hand_to_sink, sink, letter, self._offload)
            return self._submit([ControlJob(work, partial(self._sink_returned, continuation, error))])
        try:
            result = self._dispositions.in_topic(continuation, error, letter)
        except StreamprocError as refusal:
            return self._fail_node(continuation, refusal)
        if holds:
            holds.hold(item, item.envelope[HOLDS_KEY])
        return self._schedule.settle(item, result)

    def _sink_returned(
        self, continuation: Continuation, cause: BaseException, error: BaseException | None
    ) -> None:
        if continuation.item.status is not Status.PENDING:
            return
        if error is None:
            self._dispositions.log(continuation, cause, "dead-lettered")
            self._schedule.settle(continuation.item, Result(Outcome.DEAD_LETTERED))
        else:
            continuation.failed_step = "dead-letter sink"
            self._fail_node(continuation, error)

    def _fail_node(self, continuation: Continuation, error: BaseException) -> None:
        """The item stays unsettled, and starts afresh after a restart."""
        item = continuation.item
        if self._task.observer:
            self._task.observer.failed(item, error)
        self._supervisor.fail(error, where(continuation))
        item.continuation = item.account = None
        self._schedule.set_attempts(item, 0)
        self._schedule.release(item, first=True)


async def _hand_to_sink(sink: Callable[..., object], letter: DeadLetter, offload: Offload) -> None:
    is_async = as_step(sink).is_async
    if is_async and offload is None:
        import asyncio

        asyncio.run(call(sink, (letter,), is_async=True, offload=None))
    else:
        await call(sink, (letter,), is_async=is_async, offload=offload)
