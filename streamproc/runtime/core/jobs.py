"""What the loop hands to the executor. Users' code runs nowhere else."""

from collections import deque
from collections.abc import Callable, Container, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast

from streamproc.model.context import NodeScope
from streamproc.model.records import Message, Outcome, Row
from streamproc.resilience.evidence import Answers
from streamproc.runtime.core.dispositions import Dispositions
from streamproc.runtime.core.items import Continuation, Item, Result, StageOutcome
from streamproc.runtime.core.partition import PartitionState
from streamproc.topology.steps import Step

if TYPE_CHECKING:
    from streamproc.resilience.circuit import Ticket

T = TypeVar("T")


class Job:
    """The loop owns it until it is submitted and once it is collected, and the executor in between.

    Meanwhile the loop only sets flags, which the executor looks at between calls. A late look costs a
    call whose outcome is ignored, so they need no lock.
    """

    started: float | None = None  # On the node's clock.
    ticket: "Ticket | None" = None
    began_mark = ended_mark = 0  # With a ticket, the executor takes these around the job.
    scope: NodeScope | None = None  # With the resources that it uses, where they may be renewed.
    crash: BaseException | None = None  # Raised outside users' code: the node cannot go on.
    abandoned = False  # Nobody waits for its outcome any more.
    # After a failure its slot takes no other job until this is called, so that the loop can stop the rest.
    release: Callable[[], None] | None = None

    @property
    def failed(self) -> bool:
        return False

    def touches(self, partitions: Container[PartitionState[Item]]) -> bool:
        return False


@dataclass(frozen=True, eq=False, slots=True)
class Way:
    """One of the few ways in which an ordinary item can end. They are made once, and told by identity."""

    topic: str | None  # Where its one row goes, if it has one.
    outcome: Outcome
    stages: Mapping[StageOutcome, int]


class Follower(Protocol):
    def follow(self, batch: "RecordBatch", continuation: Continuation) -> bool:
        """In the executor: take the result's outputs through the node's stages, as far as can be done here.

        It may block. Returns whether the result is then final.
        """


class RecordBatch(Job):
    """Consecutive records of one partition, on the fast path. It may end before its last message."""

    def __init__(
        self,
        partition: PartitionState[Item],
        messages: list[Message],
        dispositions: Dispositions,
        follower: Follower | None,
    ) -> None:
        self.partition = partition
        self.messages = messages
        self.dispositions = dispositions
        self.follower = follower
        self.passed: deque[Message] | None = (
            None  # Of held keys: they lie among the messages, and do not run.
        )
        # The places at which only the loop may settle a failure, or hand outputs to a stage.
        self.sampled: Container[int] = ()
        # One entry for each message, in order. The loop takes them while the batch goes on, with no lock:
        # the executor only appends, and the loop reads no further than a length that it has seen.
        self.results: list[Result | Row | None] = []
        # Appended to just before `results`. Beside a way stands only its row there, if it has one.
        self.ways: list[Way | None] = []
        # With a ticket: by their place, for the results that not every step has answered for certain.
        self.answers: dict[int, Answers] = {}
        self.harvested = 0
        self.failure: Continuation | None = (
            None  # Of the message after the last result. See `record_outcome`.
        )
        self.stopped = False  # The loop wants it to end soon.
        self.began = 0.0  # On the worker's monotonic clock, or 0 while it is queued.
        self.weight = 0  # Bytes of large or many outputs so far.

    @property
    def failed(self) -> bool:
        return self.failure is not None

    def touches(self, partitions: Container[PartitionState[Item]]) -> bool:
        return self.partition in partitions

    def result_at(self, index: int) -> Result:
        result: Any = self.results[index]
        if (way := self.ways[index]) is None:
            return cast("Result", result)
        return Result(way.outcome, [(way.topic, result)] if way.topic else (), None, way.stages)

    def replace(self, index: int, result: Result) -> None:
        self.results[index], self.ways[index] = result, None

    def extend(self, results: Sequence[Result]) -> None:
        """The loop gets all of them, or none yet."""
        self.ways += [None] * len(results)
        self.results += results


class Attempt(Job):
    """One attempt at one item, or at a batch of them."""

    step: Step | None = None  # The one that is being called.
    timed_out = False
    ghosts: "list[Item] | tuple[()]" = ()  # They keep its keys once it is abandoned.

    def __init__(self, continuations: list[Continuation]) -> None:
        self.continuations = continuations

    @property
    def failed(self) -> bool:
        for continuation in self.continuations:
            if continuation.error is not None or (continuation.excused and self.ticket):
                return True
        return False

    def touches(self, partitions: Container[PartitionState[Item]]) -> bool:
        return any(each.item.partition in partitions for each in self.continuations)


class ControlJob(Job):
    """Other work for users' code, such as opening resources. The loop calls `then` with its error, if any."""

    def __init__(
        self, work: Callable[[], Coroutine[Any, Any, object]], then: Callable[[BaseException | None], None]
    ) -> None:
        self.work = work
        self.then = then


def drive(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that never waits. It lets plain and async nodes share one careful path."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        value: T = stop.value
        return value
    raise RuntimeError("a node without async steps tried to wait")
