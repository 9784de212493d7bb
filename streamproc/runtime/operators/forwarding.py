"""The nodes that pass values on unchanged: route, merge, re-keying, and a transform without steps."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from streamproc.connectors.encoded import unreadable_envelope
from streamproc.connectors.error_rows import problems_by_field
from streamproc.connectors.typed import Decoder, borrowed
from streamproc.model.copies import only_reads
from streamproc.model.envelope import seal
from streamproc.model.errors import CodecUnavailable, DefinitionError, ItemError
from streamproc.model.records import CARRIED, Outcome, Record
from streamproc.runtime.core.context import NodeContext
from streamproc.runtime.core.inlets import Decoders
from streamproc.runtime.core.items import FILTERED, Continuation, Result, Write
from streamproc.runtime.core.outputs import Carried
from streamproc.runtime.operators.fast_path import FastOperator
from streamproc.runtime.operators.links import DECODE, ENCODE, ROUTE, Builder, Exit, KeyOf, Link, Stop
from streamproc.topology.graph import BRANCH, MAIN
from streamproc.topology.layout import PLACES_FOR
from streamproc.topology.node_plan import NodePlan
from streamproc.topology.state_specs import TableJoinSpec
from streamproc.topology.steps import Function, annotation_of
from streamproc.topology.streams import Branches

T = TypeVar("T")


class Forwarding(FastOperator):
    def __init__(self, node: NodeContext) -> None:
        super().__init__()
        self.node = node
        spec = node.spec
        self._branches = spec if isinstance(spec, Branches) else None
        names = [*spec.conditions, spec.otherwise] if isinstance(spec, Branches) else []
        self._ports = [BRANCH + name for name in dict.fromkeys(names) if name] or [MAIN]
        edges = [edge for edges in node.plan.edges.values() for edge in edges]
        functions = [*(self._branches.conditions.values() if self._branches else ())]
        functions += [edge.key for edge in edges if edge.key]
        self.decoders = self._shared_decoders(functions)
        self._own_decoders = {
            id(each): self._decoders_for(each, alone=len(functions) == 1) for each in functions
        }
        # For the topics whose bytes cannot go on as they are. No annotation has a say in what is written.
        self._recoders = {
            topic: node.inlets.passing(inlet.codec)
            for topic, inlet in node.plan.inlets.items()
            if any(edge.codec is not inlet.codec for edge in edges)
        }
        # A re-keying node is part of what the user wrote as one node, so it shares that one's error hop.
        edge = node.plan.edges[MAIN][0] if node.kind == "rekey" else None
        reader = node.services.plan.nodes[edge.reader] if edge and edge.reader else None
        self._hop_topic = reader.layout.in_topic if reader and _takes_failures(node, reader) else None
        self._feeds_table = bool(reader and isinstance(reader.node.spec, TableJoinSpec))

    def process(self, continuation: Continuation) -> None:
        item, stage = continuation.item, DECODE
        try:
            value = self.node.inlets.decode(continuation, self.decoders)
            stage = ROUTE
            if (data := item.message.value()) is None:
                ports = self._ports  # The key's last value may have taken any branch.
            else:
                ports = list(filter(None, [self._chooser(self.node.inlets.of(item).topic, str)(value, data)]))
        except Exception as error:
            return self._fail(continuation, error, stage)
        return self._send(continuation, value, ports)

    def link(self, builder: Builder) -> Link | None:
        topic, codec = builder.inlet.topic, builder.inlet.codec

        def exit_at(port: str) -> Exit:
            if not port:
                return Exit(None, builder.way(Outcome.FILTERED))
            edges = self.node.plan.edges.get(port, ())
            if any(edge.codec is not codec for edge in edges):
                return Exit(port)
            key = next((edge.key for edge in edges), None)
            return builder.exit(port, lambda _: None, key and self._caller(topic, key))

        if self._branches is None:
            return builder.link((), exit_at(MAIN))
        return builder.link((), None, self._chooser(topic, exit_at))

    def take_over(self, continuation: Continuation, stop: Stop) -> None:
        if stop.error is not None:
            return self._fail(continuation, stop.error, str(stop.at))
        return self._send(continuation, stop.value, [stop.made.port])

    def _send(self, continuation: Continuation, value: Any, ports: Sequence[str]) -> None:
        item, emit = continuation.item, self.node.outputs.emit
        data, inlet = item.message.value(), self.node.inlets.of(item)
        carried = Carried(item.message.key(), continuation.timestamp, item.headers, inlet.key_codec)
        writes: list[Write] = []

        def call(function: Function) -> Any:
            return self._caller(inlet.topic, function)(value, data or b"")

        try:
            recode = self._recoders.get(inlet.topic)
            written = recode(data) if recode and ports and data is not None else None
            for port in ports:
                if data is None:
                    writes += emit(port, Record(None), carried)
                else:
                    writes += emit(port, written, carried, (inlet.codec, data), call)
        except Exception as error:
            return self._fail(continuation, error, ENCODE)
        continuation.result = Result(Outcome.PROCESSED, writes) if ports else FILTERED

    def _fail(self, continuation: Continuation, error: BaseException, stage: str) -> None:
        continuation.fail(error, stage)
        item, topic = continuation.item, self._hop_topic
        if topic is None or isinstance(error, CodecUnavailable):
            return
        where = f"{item.partition.id} offset {item.offset}"
        envelope = item.envelope
        if "unreadable" not in envelope:
            envelope = unreadable_envelope(where, problems_by_field(error))
        key = item.message.key()
        if self._feeds_table:  # A corrected retry has to find its row.
            outlet = self.node.outputs.ports[MAIN][0]
            envelope = envelope | {"side": outlet.edge.side} if outlet.edge.side else envelope
            with suppress(Exception):
                key, _ = outlet.address(CARRIED, key, None, self.node.inlets.of(item).key_codec)
        row = item.message.value(), key, 0, seal(envelope, item.headers)
        with suppress(ItemError):
            self.node.outputs.check(row, self.node.services.record_limits[topic], topic, is_input=True)
            continuation.error, continuation.result = None, Result(Outcome.PROCESSED, [(topic, row)])

    def _chooser(self, topic: str, at: Callable[[str], T]) -> Callable[[Any, bytes], T]:
        """Gives `at` the port that a value takes, which is "" for none."""
        branches = self._branches or Branches({}, None)
        choices = [
            (holds, self._own_decoder(topic, holds), at(BRANCH + name))
            for name, holds in branches.conditions.items()
        ]
        otherwise = at(BRANCH + branches.otherwise if branches.otherwise else "" if self._branches else MAIN)

        def choose(value: Any, data: bytes) -> T:
            for holds, decode, choice in choices:
                if holds(decode(data) if decode else value):
                    return choice
            return otherwise

        return choose

    def _caller(self, topic: str, function: Function) -> KeyOf:
        decode = self._own_decoder(topic, function)
        return lambda value, data: function(decode(data) if decode else value)

    def _own_decoder(self, topic: str, function: Function) -> Decoder | None:
        decoders = self._own_decoders.get(id(function))
        return decoders[topic] if decoders else None

    def _shared_decoders(self, functions: list[Function]) -> Decoders:
        """Into the first type that a function names, else the one that the writer does."""
        for function in functions:
            if (annotation := annotation_of(function, 0)) is not Any:
                return self.node.inlets.decoders(annotation)
        declared = [each.value_type for each in self.node.plan.node.inputs]
        try:
            if (functions or PLACES_FOR in self.node.layout.details) and all(
                each == declared[0] for each in declared
            ):
                return self.node.inlets.decoders(declared[0])
        except DefinitionError:  # A result's annotation need not be one that can be validated.
            pass
        return self.node.inlets.decoders(Any)

    def _decoders_for(self, function: Function, *, alone: bool) -> Decoders | None:
        """For a function that wants another type than the shared value's, or might change that value."""
        inlets, named = self.node.inlets, annotation_of(function, 0)
        wanted = borrowed(inlets.annotation) if named is Any else named
        if wanted == inlets.annotation and (alone or only_reads(function)):
            return None
        return inlets.decoders_beside(wanted)


def _takes_failures(node: NodeContext, reader: NodePlan) -> bool:
    """A table join takes dead letters too, as only it can tell whether a later change has replaced one."""
    if not isinstance(spec := reader.node.spec, TableJoinSpec):
        return bool(reader.node.error_fields)
    has_letters = reader.resilience.on_item_failure == "dead_letter" and reader.layout.dead_letter_topic
    return bool(has_letters or node.services.plan.nodes[spec.join].node.error_fields)
