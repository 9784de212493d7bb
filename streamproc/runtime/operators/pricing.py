"""What items cost, by their node's `RateLimit(cost=)`. As users' code, that runs in the executor."""

from collections.abc import Mapping
from typing import Any, Final

from streamproc.connectors.encoded import unreadable_error
from streamproc.fleet.quota import Costs
from streamproc.model.errors import ItemError
from streamproc.resilience.rate import whole_tokens
from streamproc.runtime.core.context import NodeContext
from streamproc.runtime.core.items import Continuation, Item
from streamproc.runtime.core.jobs import Attempt
from streamproc.runtime.core.seams import Operator
from streamproc.topology.stateful import parameter_type

# An item's `costs` after an error. It fails once its turn has come, so that its key stays in order.
UNPRICEABLE: Final[Costs] = {}


class Pricing(Attempt):
    """Gives its items their `costs` and holds them back. It calls no step, and takes no token."""

    def __init__(self, bursts: Mapping[str, int], *, may_fail: bool) -> None:
        super().__init__([])
        self.bursts = bursts
        self.may_fail = may_fail


class Priced(Operator):
    """The operator of a node whose limits have a cost. Such a node has no fast path."""

    has_fast_path = False

    def __init__(self, node: NodeContext, inner: Operator) -> None:
        self._inlets = node.inlets
        self._inner = inner
        self.is_async, self.batch_size, self.batch_wait = inner.is_async, inner.batch_size, inner.batch_wait
        self._as_for_steps = node.inlets.decoders_beside(node.inlets.annotation)
        self._costs = {
            limit.name: (limit.cost, self._decoders(parameter_type(limit.cost)))
            for limit in node.plan.resilience.rate_limits
            if limit.cost
        }

    async def attempt(self, job: Attempt) -> None:
        if not isinstance(job, Pricing):
            return await self._inner.attempt(job)
        for continuation in job.continuations:
            if job.may_fail:
                self._price_or_fail(continuation, job)
            elif continuation.item.costs is None and not job.abandoned:
                try:
                    continuation.item.costs = self._price(continuation.item, job)
                except BaseException:
                    continuation.item.costs = UNPRICEABLE
        return None

    def _decoders(self, named: Any) -> Mapping[str, Any]:
        return self._as_for_steps if named is Any else self._inlets.decoders_beside(named)

    def _price_or_fail(self, continuation: Continuation, job: Pricing) -> None:
        stage = "decode"
        try:
            if "due" not in continuation.item.envelope:
                self._inlets.decode(continuation, self._as_for_steps)  # An error row needs the event time.
            stage = "cost"
            continuation.item.costs = self._price(continuation.item, job)
        except BaseException as error:
            continuation.fail(error, stage)

    def _price(self, item: Item, job: Pricing) -> Costs:
        if "unreadable" in item.envelope:
            raise unreadable_error(item.envelope)
        costs = dict.fromkeys(self._costs, 0)
        if (data := item.message.value()) is None or "due" in item.envelope:  # A tombstone, or a timer.
            return costs
        for name, (cost, decoders) in self._costs.items():
            given = cost(decoders[self._inlets.of(item).topic](data))
            if (tokens := whole_tokens(given)) is None:
                problem = f'the cost= of rate limit "{name}" must give a number, 0 or more, not {given!r:.80}'
                raise ItemError(problem, code="bad_cost")
            if tokens > job.bursts[name]:
                raise ItemError(
                    f'the item costs {tokens:,} tokens, and rate limit "{name}" never has more than its '
                    f"burst of {job.bursts[name]:,}; raise burst, or split the item",
                    code="too_costly",
                )
            costs[name] = tokens
        return costs
