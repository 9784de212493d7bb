"""A node's rate limits as its loop meets them: pricing items, cutting batches, and paying for calls."""

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from datetime import UTC, datetime
from itertools import chain, islice, takewhile
from typing import Any

from streamproc.fleet.quota import Quota
from streamproc.resilience.classifier import retry_after
from streamproc.runtime.core.context import NodeContext
from streamproc.runtime.core.items import Continuation, Item
from streamproc.runtime.core.jobs import Job
from streamproc.runtime.core.seams import CommitHook
from streamproc.runtime.operators.pricing import UNPRICEABLE, Pricing


class Meter(CommitHook):
    """Only the task's loop calls it."""

    def __init__(self, node: NodeContext) -> None:
        limits = node.plan.resilience.rate_limits
        self._node = node
        self._quota = Quota([node.services.fleet.limiter(limit, node.clock) for limit in limits])
        limiters = self._quota.limiters
        self._bursts = {limit.name: limiters[limit.name].settings.burst for limit in limits if limit.cost}
        self._obeying = [limiters[limit.name] for limit in limits if limit.obey_retry_after]
        self._pricing: Pricing | None = None
        self._wanted = False  # Whether a call has been on its way since the last tick.
        self._next_at: float | None = None

    def is_pricing(self, jobs: Container[Job]) -> bool:
        """No call starts meanwhile, or later items would get ahead of those that are away."""
        if self._pricing and (self._pricing not in jobs or self._pricing.abandoned):
            self._pricing = None
        self._wanted |= self._pricing is not None
        return self._pricing is not None

    def pricing(
        self, items: Sequence[Item], ready: Sequence[Item], budget: int
    ) -> tuple[Pricing, list[Item]] | None:
        """The job that has to come before a call for these, if any, and the items to put in it."""
        if not self._bursts or all(item.costs for item in items):
            return None
        self._pricing = Pricing(self._bursts, may_fail=ready[0].costs is UNPRICEABLE)
        self._wanted = True
        # All that are ready go along, and so come back in the order that they have now.
        in_order = dict.fromkeys(chain(takewhile(set(items).__contains__, ready), items, ready))
        return self._pricing, list(islice(in_order, 1 if self._pricing.may_fail else budget))

    def cut(self, items: list[Item], size: int) -> tuple[list[Item], int]:
        """As much of a batch as the bursts allow, and the size at which it waits for no more."""
        total: Counter[str] = Counter()
        for place, item in enumerate(items if self._bursts else ()):
            if item.costs is None:
                return items, 0  # They are priced first.
            total.update(item.costs)
            if item.costs is UNPRICEABLE or any(total[name] > most for name, most in self._bursts.items()):
                return items[: max(place, 1)], 0
        return items, 0 if items[0].half else size

    def admit(self, items: Sequence[Item]) -> bool:
        """Charges a call for these, if every limit has the tokens."""
        charge = self._quota.take({id(item.message): item.costs or {} for item in items})
        self._wanted, self._next_at = charge is None, self._quota.next_at
        for item in items if charge else ():
            item.charge = charge
        return charge is not None

    def concluded(self, job: Job, continuations: Sequence[Continuation], now: float) -> None:
        if isinstance(job, Pricing) or (charge := continuations[0].item.charge) is None:
            return
        if spared := [id(each.item.message) for each in continuations if _spared_its_call(each)]:
            charge.spared(spared, whole_call=len(spared) == len(continuations))
        if self._obeying:
            errors = {id(e): e for each in continuations for e in (each.error, each.excused) if e is not None}
            if wait := max((retry_after(error, now) or 0 for error in errors.values()), default=0):
                for limiter in self._obeying:
                    limiter.stop(wait)

    def tick(self, now: float, *, suspended: bool) -> None:
        if not self._wanted:  # A node that is paused, or behind an open breaker, must keep nobody waiting.
            self._quota.withdraw()
        self._wanted, self._next_at = False, None

    def next_at(self) -> float | None:
        return self._next_at

    def report(self) -> Mapping[str, Any]:
        awaited, limiters = self._quota.waits_for if self._wanted else None, self._quota.limiters
        facts: dict[str, Any] = {"rate_limits": {name: name == awaited for name in limiters}}
        if awaited:
            facts["note"] = f'waits for rate limit "{awaited}"'
            if (until := limiters[awaited].stopped_until) > self._node.clock.now():
                end = datetime.fromtimestamp(until, UTC)
                facts["note"] += f", which a Retry-After has stopped until {end:%Y-%m-%dT%H:%M:%SZ}"
        return facts

    def close(self, seconds: float) -> None:
        self._quota.withdraw()


def _spared_its_call(continuation: Continuation) -> bool:
    answers = continuation.answers
    return bool(answers.spared & ~answers.returned) and continuation.error is continuation.excused is None
