"""What an item comes to that has failed for good: a skip, an error row or a dead letter.

The loop asks for these once it has decided. Where there is nothing to decide, a record batch asks itself.
"""

import json
import sys
from functools import partial
from typing import Final

from streamproc.broker.interface import record_size
from streamproc.connectors.error_rows import error_row
from streamproc.metadata.dead_letters import DeadLetter, clip, error_texts
from streamproc.metadata.provision import HEADER_ROOM
from streamproc.model.context import Context, NodeScope
from streamproc.model.errors import CodecUnavailable, ItemError, NodeFailed, StreamprocError, describe
from streamproc.model.identity import NO_OFFSET, Due, first_appearance, place_of
from streamproc.model.records import Outcome
from streamproc.resilience.classifier import is_transient
from streamproc.resilience.policy import Policy, may_be_retried
from streamproc.runtime.core.inlets import Inlets
from streamproc.runtime.core.items import Continuation, Result
from streamproc.runtime.core.outputs import Carried, Outputs
from streamproc.runtime.core.services import Services
from streamproc.telemetry.lineage import key_text
from streamproc.telemetry.logs import Line, warn_lazily
from streamproc.topology.graph import ERRORS
from streamproc.topology.node_plan import NodePlan
from streamproc.topology.steps import Step

_LOGGED_BYTES: Final = 500
_SKIPPED: Final = Result(Outcome.SKIPPED)


class Dispositions:
    """One node's. Any thread may call it for a failed continuation that it owns, and it never blocks."""

    def __init__(
        self, plan: NodePlan, services: Services, inlets: Inlets, outputs: Outputs, scope: NodeScope
    ) -> None:
        self._plan = plan
        self._inlets = inlets
        self._outputs = outputs
        self._scope = scope
        self._record_limits = services.record_limits
        self._options = options = plan.resilience
        self._loop_decides = bool(
            options.on_item_failure in ("fail", "hold")
            or options.breaker
            or plan.dead_letter_sink
            or type(plan.policy) is not Policy
        )
        # The budget of `settle_at_once`. No lock: only the executor's one slot adds to the count, and only
        # the loop moves the ceiling, by which it allows for the failures that it has yet to harvest.
        self.settled_at_once = 0
        self.ceiling = 0 if options.error_limits else sys.maxsize

    def settle_at_once(self, continuation: Continuation) -> bool:
        """In a record batch: give a failed continuation its result, unless the loop has to decide.

        It raises nothing. After `False`, nothing has changed and nothing is logged.
        """
        item, error = continuation.item, continuation.error
        if self._loop_decides or error is None or self.settled_at_once >= self.ceiling:
            return False
        if type(item.message) is Due:  # Its entry has to go, which the loop sees to.
            return False
        if isinstance(error, CodecUnavailable) or self._scope.stopping.is_set():
            return False
        attempts = item.attempts + 1
        if may_be_retried(attempts, self._options.item_retry.max_retries) and self.is_transient(continuation):
            return False
        try:
            if (decision := self._options.on_item_failure) == "skip":
                result = self.skip(continuation, error)
            elif decision == "error_hop":
                result = self.error_row(continuation, error)
            else:
                result = self.in_topic(continuation, error, self.dead_letter(continuation, error, attempts))
        except Exception:
            return False  # The loop meets the same trouble, and knows what to do instead.
        self.settled_at_once += 1
        continuation.result, continuation.error = result, None
        error.__traceback__ = None  # Its frames refer back to it, and the collector is slow to come.
        return True

    def blames_service(self, continuation: Continuation) -> bool:
        error, step = continuation.error, continuation.failed_step
        rules = self._options.item_retry.transient
        return error is not None and isinstance(step, Step) and is_transient(error, rules)

    def is_transient(self, continuation: Continuation) -> bool:
        """Whether another attempt may help: as the step's `on_error` says, or else by the error."""
        error, step = continuation.error, continuation.failed_step
        disposition = step.disposition(error) if error is not None and isinstance(step, Step) else None
        return disposition == "retry" or (disposition != "error" and self.blames_service(continuation))

    def skip(self, continuation: Continuation, error: BaseException) -> Result:
        self.log(continuation, error, "skipped")
        return _SKIPPED

    def error_row(self, continuation: Continuation, error: BaseException) -> Result:
        """Raises `NodeFailed` in a node without an error hop, and whatever keeps the row from its topic."""
        item, fields = continuation.item, self._plan.node.error_fields
        if fields is None:
            raise NodeFailed(self._plan.name, 'its policy chose "error_hop", and it has none')
        message, inlet = item.message, self._inlets.of(item)
        timestamp = continuation.timestamp or message.timestamp()[1]
        row = error_row(fields, error, message.value(), self._inlets.passing(inlet.codec))
        carried = Carried(message.key(), timestamp, item.headers, inlet.key_codec)
        return Result(Outcome.ERROR_ROW, self._outputs.emit(ERRORS, row, carried))

    def dead_letter(self, continuation: Continuation, error: BaseException, attempts: int) -> DeadLetter:
        item = continuation.item
        return DeadLetter(
            self._scope.topology,
            self._plan.layout.stored_name,
            _step_name(continuation),
            item.message.key(),
            item.message.value(),
            item.headers or [],
            first_appearance(item.partition.id, item.message, item.envelope),
            *error_texts(error),
            attempts,
            self._options.clock.now(),
            item.envelope,
            error,
        )

    def in_topic(self, continuation: Continuation, error: BaseException, letter: DeadLetter) -> Result:
        """Raises `StreamprocError`, with the item's error as its cause, if no topic takes the letter."""
        topic, row = self._plan.layout.dead_letter_topic, letter.to_row()
        problem = "its policy chose a dead letter, and dead_letters=None"
        if topic is not None:
            try:
                if not self._surely_fits(letter, self._record_limits[topic]):
                    self._outputs.check(row, self._record_limits[topic], topic, is_input=True)
            except ItemError as refused:
                way_out = (
                    "change its cleanup.policy" if refused.code == "no_key" else "raise its max.message.bytes"
                )
                problem = f'the dead letter does not fit in topic "{topic}"; {way_out}'
            else:
                self.log(continuation, error, "dead-lettered")
                return Result(Outcome.DEAD_LETTERED, [(topic, row)])
        raise StreamprocError(f"{describe(error)}; {problem}") from error

    @staticmethod
    def _surely_fits(letter: DeadLetter, limit: int) -> bool:
        """The headers that we add are of bounded size, and adding them up would cost a tenth of a failure."""
        if letter.key is None or letter.envelope:
            return False
        return record_size((letter.value, letter.key, 0, letter.headers)) + HEADER_ROOM <= limit

    def log(self, continuation: Continuation, error: BaseException, verb: str) -> None:
        line = partial(self._line, continuation, error)
        warn_lazily(self._scope.logger, self._plan.name, f'node "%s" {verb} %s: %s', line)

    def _line(self, continuation: Continuation, error: BaseException) -> Line:
        item = continuation.item
        arguments = self._plan.name, where(continuation), clip(describe(error), _LOGGED_BYTES)
        return Line(arguments, Context(self._scope, item.partition.id, item.message).logger.extra)


def where(continuation: Continuation) -> str:
    item = continuation.item
    place = place_of(item.partition.id, item.message)
    what = f"offset {place.offset}"
    if place.offset == NO_OFFSET:
        what = f"(a timer or window of key {json.dumps(key_text(item.message.key()), ensure_ascii=False)})"
    return f'{place.partition} {what}, in "{_step_name(continuation)}"'


def _step_name(continuation: Continuation) -> str:
    step = continuation.failed_step
    return step if isinstance(step, str) else step.name
