"""Counts a node's rows and errors, and halts the topology when the errors are too many.

A partition's count commits with its checkpoint, so neither a crash nor a rebalance changes it. The fleet
only tells each worker the counts of the partitions that others hold.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, Final

from streamproc.fleet.error_counts import Count
from streamproc.metadata import control
from streamproc.model.records import Outcome
from streamproc.resilience.limits import (
    broken_limit,
    errors_to_spare,
    good_rows_until_broken,
    rows_until_judged,
)
from streamproc.resilience.tally import Tally, Totals
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.items import Item, Result
from streamproc.runtime.core.jobs import RecordBatch
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.core.seams import CommitHook

_EXTRA: Final = "errors"
_ERRORS: Final = frozenset({Outcome.ERROR_ROW, Outcome.SKIPPED, Outcome.DEAD_LETTERED})
_MOST_AT_ONCE: Final = 10_000  # More errors than record batches get through between two turns of the loop.


class ErrorLimiter(CommitHook):
    saves_much = True

    def __init__(self, node: NodeContext, task: TaskState) -> None:
        assert node.plan.resilience.error_limits
        self._node = node
        self._task = task
        self._limits = node.plan.resilience.error_limits
        self._control = node.services.control
        self._fleet = node.services.fleet.error_counts(node.layout.group)
        self._since = self._last_resume()
        self._tallies: dict[PartitionState, Tally] = {}
        self._good: defaultdict[PartitionState, int] = defaultdict(
            int
        )  # Not yet tallied, which keeps them cheap.
        self._errors: dict[PartitionState, int] = {}  # How many of those in its counts are tallied.
        self._harvested_errors = 0
        self._known: Mapping[str, Count] | None = None  # What the fleet said when `_total` was made.
        self._total = Tally(self._limits.window)
        self._in_stages = 0
        self._unchecked = False
        self._uncommitted_halt: control.Entry | None = None

    def assigned(self, partition: PartitionState) -> None:
        self._follow_resume()
        self._tallies[partition] = self._tally_of(partition.extra.get(_EXTRA))
        self._errors[partition] = _errors_in(partition)
        self._known = None

    def dropped(self, partition: PartitionState, *, clean: bool) -> None:
        self._tallies.pop(partition, None)
        self._good.pop(partition, None)
        self._errors.pop(partition, None)
        self._fleet.leave(str(partition.id))
        self._known = None

    def settled(self, item: Item, result: Result) -> None:
        if result.outcome in _ERRORS:
            self._add_errors(item.partition.home, rows=1, errors=1)
        elif result.counted and self._has_rows(item.partition):
            self._good[item.partition.home] += 1

    def harvested(self, batch: RecordBatch, start: int, stop: int) -> None:
        partition, rows = batch.partition.home, stop - start
        if self._node.plan.node.timing:
            rows = sum(batch.result_at(index).counted for index in range(start, stop))
        if errors := _errors_in(partition) - self._errors[partition]:
            self._harvested_errors += errors
            self._add_errors(partition, rows=rows, errors=errors)
        elif self._has_rows(batch.partition):
            self._good[partition] += rows

    def tick(self, now: float, *, suspended: bool) -> None:
        self._review(now)

    def allowance(self) -> int | None:
        """Stops at `min_rows`, where even a good row can break the limit."""
        now = self._node.clock.now()
        self._review(now)
        self._set_ceiling(now)
        # With calls side by side, one that hangs would keep all keys waiting there: so only if it is sure.
        rows_until = rows_until_judged if self._node.plan.concurrency == 1 else good_rows_until_broken
        return rows_until(self._limits, self._totals(now))

    def prepare(self) -> None:
        self._review(self._node.clock.now())
        for partition, tally in self._tallies.items():
            if partition.changed:
                buckets = [[number, *totals] for number, totals in tally.buckets.items()]
                partition.save(
                    _EXTRA, {"since": self._since, "window": self._limits.window, "buckets": buckets}
                )

    def committed(self) -> None:
        self._uncommitted_halt = None
        for partition in self._tallies:
            self._fleet.publish(str(partition.id), partition.extra[_EXTRA])

    def rolled_back(self) -> None:
        """The breaking row will be read again. A halt read from the topic is another object, and stays."""
        if self._uncommitted_halt and self._control.entries.get(control.HALT) is self._uncommitted_halt:
            self._control.apply(control.HALT, None)
        self._uncommitted_halt = None

    def report(self) -> Mapping[str, Any]:
        rows, errors = self._totals(self._node.clock.now())
        return {"error_limits": {"rows": rows, "errors": errors}}

    def close(self, seconds: float) -> None:
        self._node.services.fleet.forget(self._fleet)

    def _has_rows(self, partition: PartitionState) -> bool:
        """A window that closes well is no row: its items were."""
        return partition.home is partition or self._node.plan.node.is_transform

    def _review(self, now: float) -> None:
        """Bring the total up to date, and halt if what has changed in it breaks a limit."""
        # A resume writes its time before it ends the halt. Read the other way round, old counts never halt.
        halted = control.HALT in self._control.entries
        self._follow_resume()
        if self._known is not self._fleet.known:
            self._add_up()
        while self._good:
            partition, rows = self._good.popitem()
            self._add(partition, now, rows=rows, errors=0)
        if (relay := self._task.relay) and relay.holding != self._in_stages:
            self._in_stages, self._unchecked = relay.holding, True
        if self._unchecked and self._tallies and not halted:
            self._unchecked = False
            if broken := broken_limit(self._limits, self._totals(now)):
                self._halt(broken, now)

    def _totals(self, now: float) -> Totals:
        """Good rows that wait in a chain's stages count at once, as errors do, but commit as they settle."""
        rows, errors = self._total.totals(now)
        return Totals(rows + self._in_stages, errors)

    def _set_ceiling(self, now: float) -> None:
        """Record batches may settle the errors that are sure to break no limit, and stop at the next.

        A slot waits for the loop after any other failure, so the ceiling is lowered before it goes on.
        """
        dispositions = self._node.dispositions
        if not any(partition.key_queues.in_batch for partition in self._tallies):
            self._harvested_errors = dispositions.settled_at_once  # A dropped partition's never will be.
        spare = errors_to_spare(self._limits, self._totals(now), _MOST_AT_ONCE)
        dispositions.ceiling = self._harvested_errors + spare

    def _add_errors(self, partition: PartitionState, *, rows: int, errors: int) -> None:
        now = self._node.clock.now()
        self._errors[partition] = _errors_in(partition)
        self._review(now)
        self._add(partition, now, rows=rows, errors=errors)
        self._review(now)
        self._set_ceiling(now)

    def _add(self, partition: PartitionState, now: float, *, rows: int, errors: int) -> None:
        self._tallies[partition].add(now, rows, errors)
        self._total.add(now, rows, errors)
        self._unchecked = True

    def _add_up(self) -> None:
        self._known, before = self._fleet.known, self._total.buckets
        owned = {str(partition.id) for partition in self._tallies}
        others = [
            self._tally_of(count)
            for topic_partition, count in self._known.items()
            if topic_partition not in owned
        ]
        self._total = Tally(self._limits.window)
        for tally in (*others, *self._tallies.values()):
            self._total.merge(tally.buckets)
        # A worker that is still being given its partitions has only a part of the picture.
        self._unchecked |= bool(others) and self._total.buckets != before

    def _tally_of(self, count: Count | None) -> Tally:
        """Empty for a count from before the last resume, or with another window's buckets."""
        tally = Tally(self._limits.window)
        if count and (count["since"], count["window"]) == (self._since, self._limits.window):
            tally.merge({number: totals for number, *totals in count["buckets"]})
        return tally

    def _follow_resume(self) -> None:
        if (since := self._last_resume()) != self._since:
            self._since, self._known = since, None
            self._tallies = {partition: Tally(self._limits.window) for partition in self._tallies}

    def _last_resume(self) -> float:
        return float(self._control.entries.get(control.RESUMED, {}).get("time", 0))

    def _halt(self, broken: str, now: float) -> None:
        node = self._node
        entry = {"node": node.name, "reason": f'node "{node.name}": {broken}', "time": now}
        rows = [control.control_row(control.HALT, entry)]
        self._task.outbox.extend(node.services.plan.layout.control_topic, rows, control.STEERING)
        self._task.outbox.urgent = True
        self._uncommitted_halt = entry
        self._control.apply(control.HALT, entry)
        node.log.error("%s; the topology is halted until `streamproc resume`", entry["reason"])


def _errors_in(partition: PartitionState) -> int:
    return sum(partition.counts[outcome] for outcome in _ERRORS)
