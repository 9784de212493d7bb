"""The nodes that pass values on unchanged: route, merge, re-keying, and a transform without steps."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from streamproc.connectors.encoded import unreadable_envelope
from streamproc.connectors.error_rows import problems_by_field
from streamproc.connectors.typed import borrowed
from streamproc.model.copies import only_reads
from streamproc.model.envelope import seal
from streamproc.model.errors import CodecUnavailable, DefinitionError, ItemError
from streamproc.model.records import Outcome, Record
from streamproc.runtime.core.context import NodeContext
from streamproc.runtime.core.inlets import Decoders
from streamproc.runtime.core.items import FILTERED, Continuation, Item, Result, Write
from streamproc.runtime.core.outputs import Carried
from streamproc.runtime.core.seams import Operator
from streamproc.topology.graph import BRANCH, MAIN
from streamproc.topology.steps import Function, annotation_of
from streamproc.topology.streams import Branches


class Forwarding(Operator):
    def __init__(self, node: NodeContext) -> None:
        self._node = node
        spec = node.spec
        self._branches = spec if isinstance(spec, Branches) else None
        edges = [edge for edges in node.plan.edges.values() for edge in edges]
        functions = [*(self._branches.conditions.values() if self._branches else ())]
        functions += [edge.key for edge in edges if edge.key]
        self._decoders = self._shared_decoders(functions)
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
        self._hop_topic = reader.layout.in_topic if reader and reader.node.error_fields else None

    def process(self, continuation: Continuation) -> None:
        item, node = continuation.item, self._node
        data, inlet, stage = item.message.value(), node.inlets.of(item), "decode"
        writes: list[Write] = []
        try:
            call = partial(self._call, item, node.inlets.decode(continuation, self._decoders))
            stage = "route"
            ports = self._ports(call, tombstone=data is None)
            stage = "encode"
            recode = self._recoders.get(inlet.topic)
            value = recode(data) if recode and ports and data is not None else None
            carried = Carried(item.message.key(), continuation.timestamp, item.headers, inlet.key_codec)
            for port in ports:
                if data is None:
                    writes += node.outputs.emit(port, Record(None), carried)
                else:
                    writes += node.outputs.emit(port, value, carried, (inlet.codec, data), call)
        except Exception as error:
            continuation.fail(error, stage)
            return self._pass_failure_on(continuation, error)
        continuation.result = Result(Outcome.PROCESSED, writes) if ports else FILTERED

    def _pass_failure_on(self, continuation: Continuation, error: Exception) -> None:
        item, topic = continuation.item, self._hop_topic
        if topic is None or isinstance(error, CodecUnavailable):
            return
        where = f"{item.partition.id} offset {item.offset}"
        envelope = item.envelope
        if "unreadable" not in envelope:
            envelope = unreadable_envelope(where, problems_by_field(error))
        row = item.message.value(), item.message.key(), 0, seal(envelope, item.headers)
        with suppress(ItemError):
            self._node.outputs.check(row, self._node.services.record_limits[topic], topic, is_input=True)
            continuation.error, continuation.result = None, Result(Outcome.PROCESSED, [(topic, row)])

    def _ports(self, call: Callable[[Function], Any], *, tombstone: bool) -> list[str]:
        if self._branches is None:
            return [MAIN]
        conditions, otherwise = self._branches.conditions, self._branches.otherwise
        if tombstone:  # The key's last value may have taken any branch.
            return [BRANCH + name for name in dict.fromkeys([*conditions, otherwise]) if name]
        chosen = next((name for name, holds in conditions.items() if call(holds)), otherwise)
        return [BRANCH + chosen] if chosen else []

    def _call(self, item: Item, value: Any, function: Function) -> Any:
        if (decoders := self._own_decoders.get(id(function))) is None:
            return function(value)
        return function(decoders[self._node.inlets.of(item).topic](item.message.value() or b""))

    def _shared_decoders(self, functions: list[Function]) -> Decoders:
        """Into the first type that a function names, else the one that the writer does."""
        for function in functions:
            if (annotation := annotation_of(function, 0)) is not Any:
                return self._node.inlets.decoders(annotation)
        declared = [each.value_type for each in self._node.plan.node.inputs]
        try:
            if functions and all(each == declared[0] for each in declared):
                return self._node.inlets.decoders(declared[0])
        except DefinitionError:  # A result's annotation need not be one that can be validated.
            pass
        return self._node.inlets.decoders(Any)

    def _decoders_for(self, function: Function, *, alone: bool) -> Decoders | None:
        """For a function that wants another type than the shared value's, or might change that value."""
        inlets, named = self._node.inlets, annotation_of(function, 0)
        wanted = borrowed(inlets.annotation) if named is Any else named
        if wanted == inlets.annotation and (alone or only_reads(function)):
            return None
        return inlets.decoders_beside(wanted)
