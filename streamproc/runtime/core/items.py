"""An item that has left the fast path, its way through the steps, and how it ends."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from enum import Enum, auto
from typing import Any, Final, NamedTuple

from streamproc.fleet.quota import Charge, Costs
from streamproc.model.context import NodeScope
from streamproc.model.envelope import ENVELOPE, Envelope, unseal
from streamproc.model.identity import Due, Handover, ordinal_of
from streamproc.model.records import Headers, Message, Outcome, Row
from streamproc.resilience.evidence import Account, Answers
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.core.spool import Growing
from streamproc.topology.steps import Step

Write = tuple[str, Row]  # To which topic, and what.

StageOutcome = tuple[str, Outcome]  # With the stored name of a chain's stage.

NO_ENVELOPE: Final[Envelope] = {}
NO_ANSWERS: Final = Answers()
UNDECODED: Final = -1


class Result(NamedTuple):
    """A final outcome. Its writes are known to fit."""

    outcome: Outcome
    writes: Sequence[Write] = ()
    apply: Callable[[], None] | None = None  # Changes state. The loop calls it as the item settles.
    stages: Mapping[StageOutcome, int] = {}  # How its outputs have ended in the stages of its chain.
    # Outputs that a record batch has taken to a stage but not through it. Until they are, it is not final.
    pending: "Sequence[Continuation]" = ()
    counted: bool = True  # Not if the item was stored for later, or was due and has only tidied the state.


def in_turn(applies: Sequence[Callable[[], None]]) -> Callable[[], None] | None:
    def apply() -> None:
        for each in applies:
            each()

    return apply if applies else None


PROCESSED: Final = Result(Outcome.PROCESSED)
FILTERED: Final = Result(Outcome.FILTERED)
UNCOUNTED: Final = Result(Outcome.FILTERED, counted=False)
PARKED: Final = Result(Outcome.FILTERED, counted=False)  # Told from that by identity.


class Status(Enum):
    BEHIND = auto()  # An earlier item of its key comes first.
    READY = auto()
    RUNNING = auto()  # Or queued in the executor.
    WAITING = auto()  # For its next attempt.
    PENDING = auto()  # For a verdict on an outage, or for the user's dead-letter sink.
    HANDED_ON = auto()  # The stages of its chain have its outputs.
    PARKED = auto()  # It has left for the store, behind a held key.
    GONE = auto()  # Settled, or given up with its partition.


class Item:
    __slots__ = (
        "account",
        "attempts",
        "charge",
        "continuation",
        "costs",
        "envelope",
        "error",
        "half",
        "headers",
        "message",
        "offset",
        "ordering_key",
        "partition",
        "refused_at",
        "scope",
        "since",
        "status",
    )

    def __init__(self, partition: "PartitionState[Item]", message: Message) -> None:
        self.partition = partition
        self.message = message
        self.offset = message.offset()
        self.envelope = NO_ENVELOPE
        self.headers: Headers | None = message.headers()  # The user's own.
        if self.headers and partition.own and self.headers[0][0] == ENVELOPE:
            self.envelope, self.headers = unseal(self.headers)
        if type(message) is Handover:
            stage = {"ordinal": ordinal_of(message, NO_ENVELOPE), "timestamp": message.row[2]}
            self.envelope = {**self.envelope, "stage": stage}
        elif type(message) is Due and not message.origin:
            self.envelope = {"due": {"id": message.id}}
        self.ordering_key: Hashable = None  # What it shares with the items that it must not overtake.
        self.status = Status.GONE
        self.since = 0.0  # When it entered the window.
        self.attempts = 0  # Those that failed.
        self.error: BaseException | None = None  # The last attempt's.
        self.continuation: Continuation | None = None  # Where the next attempt goes on.
        self.account: Account | None = None
        self.refused_at: float | None = None  # Since when a breaker has kept it waiting.
        self.scope: NodeScope | None = None  # With its attempt's resources, where they may be renewed.
        # Behind rate limits: its price, its attempt's tokens, and the half of a failed batch that it is in.
        self.costs: Costs | None = None
        self.charge: Charge | None = None
        self.half: Any = None

    @property
    def is_suspect(self) -> bool:
        return self.account is not None and self.account.suspect

    def begin_attempt(self) -> "Continuation":
        self.status, self.refused_at = Status.RUNNING, None
        if (continuation := self.continuation) is None:
            self.continuation = continuation = Continuation(self)
        else:
            continuation.result = continuation.error = continuation.excused = None
            continuation.answers = NO_ANSWERS
        return continuation


class Continuation:
    """An item's way through the steps. The executor owns it for the length of a job.

    A job leaves it with a `result`, with an `error`, or with neither if an earlier item stopped it.
    """

    __slots__ = (
        "ahead",
        "answers",
        "delivered",
        "error",
        "excused",
        "excused_step",
        "failed_step",
        "index",
        "inputs",
        "item",
        "outputs",
        "result",
        "state",
        "step",
        "timestamp",
    )

    def __init__(self, item: Item) -> None:
        self.item = item
        self.step = UNDECODED  # The number of the step to go on with.
        self.inputs: Growing = []  # That step's: plain values, or `Record`s where more was set.
        self.index = 0  # How many of them it has dealt with...
        self.outputs: Growing = []  # ...and what it made of those.
        self.timestamp = 0
        self.answers = NO_ANSWERS  # Of this attempt. Kept only behind a breaker or a rate limit.
        self.excused: BaseException | None = None  # An error of this attempt that `on_error` went on from.
        self.excused_step = 0
        self.delivered = False  # It counts as processed even with no output of its own.
        self.state: Any = None  # `ctx.state`
        self.ahead: Due | None = None  # It has yielded, as this timer of its key has to run first.
        self.result: Result | None = None
        self.error: BaseException | None = None
        self.failed_step: Step | str = ""  # A name stands for work of our own, such as "decode".

    def go_to(self, step: int, inputs: Growing) -> None:
        self.step, self.inputs, self.index, self.outputs = step, inputs, 0, []

    def fail(self, error: BaseException, step: Step | str) -> None:
        self.error, self.failed_step, self.result = error, step, None
        if self.step == 0:  # The step may have changed its input.
            self.go_to(UNDECODED, [])
