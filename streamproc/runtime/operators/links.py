"""A node, and the stages that can follow it, compiled for the fast path's one loop."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Final, NamedTuple

from streamproc.connectors.codecs import Codec
from streamproc.connectors.typed import Decoder, direct_handover
from streamproc.model.context import Context
from streamproc.model.identity import Handover
from streamproc.model.records import CARRIED, Headers, Message, Outcome
from streamproc.resilience.evidence import Answers
from streamproc.runtime.core.context import NodeContext
from streamproc.runtime.core.items import NO_ANSWERS, NO_ENVELOPE, Continuation, StageOutcome, Write
from streamproc.runtime.core.jobs import Way
from streamproc.runtime.core.outputs import Carried, Outlet
from streamproc.runtime.core.partition import PartitionState
from streamproc.runtime.core.seams import Operator
from streamproc.runtime.operators.following import Following
from streamproc.topology.node_plan import Inlet

Encoder = Callable[[Any], bytes]
KeyOf = Callable[[Any, bytes], Any]  # Gets the value, and the bytes that the node read.
Address = Callable[[Any, bytes, bytes | None, Headers | None], tuple[bytes | None, Headers | None]]

SMALL_BYTES: Final = 8192

# The names that a dead letter gives to work of our own.
DECODE: Final = "decode"
ROUTE: Final = "route"
ENCODE: Final = "encode"


@dataclass(frozen=True, slots=True)
class Call:
    number: int
    fn: Callable[..., Any]
    takes_context: bool
    needs_spare: bool
    simple: bool  # It does neither of those.
    without_output: Way  # How an item ends that it returns `None` for...
    answers_without_output: Answers  # ...and what a breaker learns of that.


@dataclass(frozen=True, slots=True)
class Exit:
    """What becomes of a value at one port. With neither `way` nor `link`, the careful path sends it."""

    port: str | None
    way: Way | None = None  # The item ends, with one row if the way has a topic.
    link: "Link | None" = None  # Or it goes on in this stage.
    encode: Encoder | None = None  # Without one, the bytes go on as they came.
    address: Address | None = None  # Without one, so do the key and the headers.
    limit: int = 0  # Of a row's size, if there is a row.
    small: int = 0  # Set if the way has a row. A larger one counts toward the batch's weight.
    # For a stage: an encoder that may raise `TypeError`, and a decoder that can rely on what it wrote.
    direct: tuple[Encoder, Decoder] | None = None
    # With several outlets, this makes a write for each, and the one at `onward` is for `link`.
    emit: Callable[[Any, Carried], list[Write]] | None = None
    onward: int = 0


class Stop(NamedTuple):
    """How far the loop has brought an item in one node."""

    data: bytes  # The node's input.
    timestamp: int
    at: Call | str
    value: Any  # The call's input, or else the node's output.
    made: Any  # What the call returned, or at `ENCODE` the `Exit`.
    context: Context | None
    error: BaseException | None


class Linkable(Operator):
    """An operator whose work on an ordinary item the loop can do for it."""

    node: NodeContext
    all_answered = NO_ANSWERS  # What a breaker learns of an item that has passed all its steps.
    decoders: dict[str, Decoder]
    copy: Callable[[Any], Any]

    def link(self, builder: "Builder") -> "Link | None":
        """`None` if none of its items is ordinary."""
        raise NotImplementedError

    def take_over(self, continuation: Continuation, stop: Stop) -> None:
        """As `process`, from where the loop has stopped. Nothing of the user's that has run, runs again."""
        raise NotImplementedError


@dataclass(frozen=True, slots=True)
class Link:
    operator: Linkable
    inlet: Inlet
    decode: Decoder
    calls: Sequence[Call]
    exit: Exit | None
    choose: Callable[[Any, bytes], Exit] | None  # Where a route has no one exit.
    path: Sequence[str]  # The stages from the batch's own node to this one, by stored name.

    def input_of(
        self, partition: PartitionState, message: Message, data: bytes, timestamp: int
    ) -> tuple[PartitionState, Message]:
        """What this node has been given, of a record that the batch's node has read."""
        if not self.path:
            return partition, message
        row = data, message.key(), timestamp, message.headers()
        handed = Handover(row, (partition.id, message, NO_ENVELOPE), ".0" * len(self.path))
        return partition.stages[self.inlet.topic], handed

    def context_of(self, partition: PartitionState, message: Message, data: bytes, timestamp: int) -> Context:
        if self.path:
            partition, message = self.input_of(partition, message, data, timestamp)
        decode_key = self.inlet.key_codec.decode
        return Context(self.operator.node.scope, partition.id, message, decode_key, None, 1, None, timestamp)


class Builder:
    """Helps an operator to describe itself, for the records of one topic."""

    def __init__(self, operator: Linkable, topic: str, path: Sequence[str] = ()) -> None:
        self._operator = operator
        self._path = path
        self.inlet = operator.node.plan.inlets[topic]

    def link(
        self, calls: Sequence[Call], exit: Exit | None, choose: Callable[[Any, bytes], Exit] | None = None
    ) -> Link:
        decode = self._operator.decoders[self.inlet.topic]
        return Link(self._operator, self.inlet, decode, calls, exit, choose, self._path)

    def way(self, outcome: Outcome, topic: str | None = None) -> Way:
        if not self._path:
            return Way(topic, outcome, {})
        return Way(topic, Outcome.PROCESSED, passed(self._path[:-1]) + Counter([(self._path[-1], outcome)]))

    def exit(self, port: str, encode: Callable[[Outlet], Encoder | None], key_of: KeyOf | None) -> Exit:
        """`key_of` stands for the key function of the port's edge."""
        outlets = self._operator.node.outputs.ports.get(port, ())
        if len(outlets) != 1:
            return Exit(port, None if outlets else self.way(Outcome.PROCESSED))
        (outlet,), following = outlets, self._operator.following
        topic, encoder, plain = outlet.edge.topic, encode(outlet), outlet.carries_over(self.inlet.key_codec)
        limit, small = outlet.limit, min(outlet.limit, SMALL_BYTES)
        if not isinstance(following, Following) or topic not in following.topics:
            address = None if plain else _address(outlet, key_of, self.inlet.key_codec)
            return Exit(port, self.way(Outcome.PROCESSED, topic), None, encoder, address, limit, small)
        if not (link := self._link_to(outlet, following)):
            return Exit(port)
        direct = direct_handover(encoder, link.decode) if encoder else None
        return Exit(port, None, link, encoder, None, limit, direct=direct)

    def fork(self, port: str) -> Exit:
        """For a port with several outlets. The loop can follow an item into one stage, but not into two."""
        outputs, following = self._operator.node.outputs, self._operator.following
        outlets, emit = outputs.ports[port], partial(outputs.emit, port)
        fed = following.topics if isinstance(following, Following) else ()
        places = [place for place, outlet in enumerate(outlets) if outlet.edge.topic in fed]
        if not (places and isinstance(following, Following)):
            return Exit(port, self.way(Outcome.PROCESSED), emit=emit)
        if len(places) == 1 and (link := self._link_to(outlets[places[0]], following)):
            return Exit(port, link=link, emit=emit, onward=places[0])
        return Exit(port)

    def _link_to(self, outlet: Outlet, following: Following) -> Link | None:
        stage, plain = (
            following.inline.get(topic := outlet.edge.topic),
            outlet.carries_over(self.inlet.key_codec),
        )
        if not (plain and stage and isinstance(operator := stage.operator, Linkable)):
            return None
        return operator.link(Builder(operator, topic, (*self._path, stage.layout.stored_name)))


def _address(outlet: Outlet, key_of: KeyOf | None, key_codec: Codec) -> Address:
    address = outlet.address
    return lambda value, data, key, headers: address(
        key_of(value, data) if key_of else CARRIED, key, headers, key_codec
    )


def passed(stages: Sequence[str]) -> Counter[StageOutcome]:
    return Counter((name, Outcome.PROCESSED) for name in stages)
