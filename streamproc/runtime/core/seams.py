"""Where features meet the node loop. A node has one operator and any number of participants."""

from collections.abc import Mapping
from typing import Any

from streamproc.runtime.core.items import Flow, Item, Result
from streamproc.runtime.core.jobs import Attempt, Run
from streamproc.runtime.core.partition import Lane

# A run ends once its large or many outputs weigh this much, which bounds what waits for the producer.
RUN_BYTES = 8 << 20
ROW_BYTES = 200  # About what a row costs in memory beside its value.
CODEC_WAIT = 1.0  # Seconds before a codec that raised `CodecUnavailable` is asked again.


class Operator:
    """What a node does with an item. It runs in the executor, and decides nothing about failures.

    A subclass needs only `process`.
    """

    is_async = False
    has_fast_path = True
    topic = ""  # Where a run's bare rows go.
    batch_size = 1
    batch_wait = 0.0

    def process(self, flow: Flow) -> None:
        """Give the flow a result, or fail it."""
        raise NotImplementedError

    async def attempt(self, job: Attempt) -> None:
        for flow in job.flows:
            self.process(flow)

    def run(self, run: Run) -> None:
        for message in run.messages:
            flow = Flow(Item(run.lane, message))
            if run.stopped or "mark" in flow.item.envelope:
                return
            self.process(flow)
            if not record_outcome(run, flow):
                return


def record_outcome(run: Run, flow: Flow) -> bool:
    """Returns whether the run may go on. Behind a breaker, its results stand for successful calls only."""
    if flow.result is None or (run.ticket and (flow.excused or not flow.called)):
        run.failure = flow
        return False
    run.plain = False
    run.results.append(flow.result)
    for _, row in flow.result.writes:
        run.weight += len(row[0] or b"") + ROW_BYTES
    return run.weight < RUN_BYTES


class Participant:
    """Takes part in a node's commits. All but `setup` and `teardown` run on the loop, and must not block.

    It writes through `host.outbox`, and keeps its position in `lane.extra`. Raising `NodeFailed` stops
    the worker without a commit.
    """

    def setup(self) -> None:
        """In the executor, under node retry, before any item runs and again after a restart."""

    def teardown(self) -> None:
        """In the executor, after each `setup` that was begun."""

    def assigned(self, lane: Lane) -> None: ...

    def dropped(self, lane: Lane, *, clean: bool) -> None:
        """The lane is gone. If `clean`, all that has settled in it is committed."""

    def ready(self, lane: Lane) -> bool:
        """Whether the lane's items may start."""
        return True

    def tick(self, now: float, *, held: bool) -> None:
        """Once a turn. `held` says that the node must start no new work."""

    def next_at(self) -> float | None:
        """When it next needs a tick, on the node's clock. Another thread can set `host.wake` instead."""
        return None

    @property
    def busy(self) -> bool:
        """Whether work is under way that needs neither input nor the clock to move."""
        return False

    @property
    def blocked(self) -> str | None:
        """Why the whole node must start no item."""
        return None

    def allowance(self) -> int | None:
        """How many more items may settle before it has to be asked again."""
        return None

    def mark(self, lane: Lane, mark: Any) -> None:
        """A mark has come, and everything before it in the lane has settled."""

    def settled(self, item: Item, result: Result) -> None:
        """An item has settled on the careful path."""

    def harvested(self, run: Run, start: int, stop: int) -> None:
        """These of the run's messages have settled. None of them was a failure."""

    def prepare(self) -> None:
        """A commit is about to be made: the last chance to write, or to change `lane.extra`."""

    def committed(self) -> None: ...

    def rolled_back(self) -> None:
        """What was written since the last commit may be lost. Every lane has been dropped."""

    def report(self) -> Mapping[str, Any]:
        """JSON facts for `status`. Under "note", a sentence for the operator."""
        return {}

    def close(self) -> None: ...
