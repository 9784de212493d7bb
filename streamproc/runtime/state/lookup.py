"""Look-ups in a table: a topic whose latest values every worker holds whole."""

import math
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any, Final

from streamproc.broker.interface import OffsetOutOfRange, Reader
from streamproc.connectors.codecs import JSON
from streamproc.connectors.typed import borrowed
from streamproc.connectors.values.keys import canonical_json, spellings
from streamproc.metadata.provision import partitions_of
from streamproc.model.copies import copied
from streamproc.model.errors import DefinitionError, NodeFailed
from streamproc.model.records import Outcome, Partition, Record
from streamproc.model.side_thread import SideThread
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.inlets import Decoders
from streamproc.runtime.core.items import FILTERED, Continuation, Item, Result
from streamproc.runtime.core.outputs import Carried
from streamproc.runtime.core.seams import CommitHook, Operator
from streamproc.runtime.state.local import LocalCopy, LocalState
from streamproc.runtime.state.store import Store, relieve
from streamproc.topology.graph import MAIN
from streamproc.topology.plan import topic_codecs
from streamproc.topology.state_specs import LookupSpec
from streamproc.topology.stateful import parameter_type
from streamproc.topology.steps import Function
from streamproc.windows.joins import Joined
from streamproc.windows.layout import ABSENT, pack_key
from streamproc.windows.values import StateError

_RECORDS_PER_POLL: Final = 5000
_PRESENT: Final = b"="  # Before each value, which may be empty.
_GROWTH_SECONDS: Final = 60.0  # How often to look for partitions that were added.


class TableCopy(CommitHook):
    """Holds the node back until it has read all that the topic had at the start, then follows it."""

    def __init__(self, node: NodeContext, task: TaskState, topic: str, *, json_keys: bool) -> None:
        self._json_keys = json_keys
        self._node = node
        self._task = task
        self._topic = topic
        self._reader: Reader | None = None
        self._positions: dict[Partition, int] = {}
        self._admin = SideThread(f"{node.name}-table", task.wake.set)
        self._starts: Future[dict[Partition, int]] | None = None
        self._counted_at = node.monotonic()
        self._add_partitions(self._find_starts())
        if not self._positions:
            raise DefinitionError(
                f'node "{node.name}": table topic "{topic}" does not exist '
                f"at {node.services.broker.location}; create it, or fill it with streamproc produce"
            )
        self._ends = node.services.broker.offsets(list(self._positions), "end")
        self._total = self._left = self._unread()
        self._local = LocalState.empty(node.folder / "table") if node.folder else None
        self._store = Store(LocalCopy(self._local, 0) if self._local else None)

    def get(self, key: bytes) -> bytes | None:
        stored = self._store.get(pack_key(key))
        return stored[len(_PRESENT) :] if stored else None

    @property
    def blocked(self) -> str | None:
        return f'loading table "{self._topic}": {self._share:.0%}' if self._left else None

    @property
    def busy(self) -> bool:
        return bool(self._left or self._starts) and not self._node.stopping

    def tick(self, now: float, *, suspended: bool) -> None:
        self._look_for_partitions()
        if not self._positions:
            return
        reader = self._reader = self._reader or self._node.services.broker.reader(self._positions)
        try:
            batches = reader.poll(_RECORDS_PER_POLL, 0.005 if self._left else 0)
        except OffsetOutOfRange as error:  # The next look finds where it now starts.
            del self._positions[error.partition]
            self._counted_at = -math.inf
            self._close_reader()
            return
        for fetched in batches:
            self._positions[fetched.partition] = fetched.end
            self._store.load(
                {
                    self._entry(message.key()): ABSENT
                    if (value := message.value()) is None
                    else _PRESENT + value
                    for message in fetched.messages
                }
            )
        if batches:
            self._left = self._left and self._unread()
            relieve({self._store: self._store.write_back})
            self._task.wake.set()

    def report(self) -> Mapping[str, Any]:
        return {"restore_progress": self._share}

    def close(self, seconds: float) -> None:
        self._admin.close(seconds)
        self._close_reader()
        self._store.close()
        if self._local:
            self._local.close()

    @property
    def _share(self) -> float:
        return 1 - self._left / max(self._total, 1)

    def _entry(self, key: bytes | None) -> bytes:
        return pack_key(canonical_json(key) if self._json_keys and key else key)

    def _unread(self) -> int:
        return sum(max(end - self._positions.get(partition, 0), 0) for partition, end in self._ends.items())

    def _look_for_partitions(self) -> None:
        """On the side thread, as the loop's transaction may be open."""
        if self._starts is None:
            if self._node.monotonic() - self._counted_at > _GROWTH_SECONDS:
                self._starts = self._admin.submit(self._find_starts)
        elif self._starts.done():
            answer, self._starts = self._starts, None
            self._add_partitions(answer.result())
            self._counted_at = self._node.monotonic()

    def _find_starts(self) -> dict[Partition, int]:
        broker = self._node.services.broker
        found = partitions_of([self._topic], broker.partition_counts([self._topic]))
        return broker.offsets(found, "earliest") if found else {}

    def _add_partitions(self, starts: Mapping[Partition, int]) -> None:
        if starts.keys() - self._positions.keys():
            self._positions = {**starts, **self._positions}
            self._close_reader()

    def _close_reader(self) -> None:
        if self._reader:
            self._reader.close()
            self._reader = None


class Lookup(Operator):
    def __init__(self, node: NodeContext, task: TaskState) -> None:
        spec: LookupSpec = node.spec
        table, graph = spec.table, node.services.plan.graph
        self._node = node
        self._spec = spec
        # No annotation has a say in what is written, so each key function gets a value of its own.
        self._passing = node.inlets.passing_decoders()
        named = parameter_type(spec.key) is not Any
        self._decoders = (
            node.inlets.decoders(spec.item_type if named else borrowed(spec.item_type))
            if spec.key
            else self._passing
        )
        rekeys = any(edge.key for edge in node.plan.edges.get(MAIN, ()))
        self._onward = _typed_if_possible(node, borrowed(spec.item_type)) if rekeys else self._passing
        codec, self._key_codec = topic_codecs(graph, table.topic, table.codec, table.key_codec)
        self._decode_found = node.inlets.passing(codec)
        self._table = TableCopy(node, task, table.topic, json_keys=self._key_codec is JSON)
        self.hooks = [self._table]

    def process(self, continuation: Continuation) -> None:
        node, item, stage = self._node, continuation.item, "decode"
        inlet, data = node.inlets.of(item), item.message.value()
        try:
            value = node.inlets.decode(continuation, self._decoders)
            output: Any = Record(None)  # A tombstone has no value to look up, and passes even if inner.
            call: Callable[[Function], Any] | None = None
            if data is not None:
                stage = "key"
                if self._spec.key:
                    key, value = self._spec.key(value), self._passing[inlet.topic](data)
                else:
                    key = None if (own := item.message.key()) is None else inlet.key_codec.decode(own)
                found = self._find(key, item)
                if found is None and not self._spec.keeps_unmatched:
                    continuation.result = FILTERED
                    return
                stage = "table"
                output = Joined(key, value, None if found is None else self._decode_found(found))
                call = partial(self._call, self._onward[inlet.topic], data, output)
            stage = "encode"
            carried = Carried(item.message.key(), continuation.timestamp, item.headers, inlet.key_codec)
            continuation.result = Result(
                Outcome.PROCESSED, node.outputs.emit(MAIN, output, carried, call=call)
            )
        except StateError as error:
            raise NodeFailed(node.name, str(error)) from error
        except Exception as error:
            continuation.fail(error, stage)

    def _find(self, key: Any, item: Item) -> bytes | None:
        if key is None:
            return None
        for spelling in spellings(self._key_codec, key):
            if (found := self._table.get(spelling)) is not None:
                return found
        # A codec need not write a key as it has read it, and the table may hold the very same bytes.
        own = None if self._spec.key else item.message.key()
        same_format = type(self._node.inlets.of(item).key_codec) is type(self._key_codec)
        return self._table.get(own) if own and same_format and own != spelling else None

    @staticmethod
    def _call(decode: Callable[[bytes], Any], data: bytes, pair: Joined[Any, Any], key: Function) -> Any:
        """The key function of a node further on gets the item typed."""
        return key(Joined(copied(pair.key), decode(data), copied(pair.right)))


def _typed_if_possible(node: NodeContext, annotation: Any) -> Decoders:
    try:
        return node.inlets.decoders_beside(annotation)
    except DefinitionError:  # A result's annotation need not be one that can be validated.
        return node.inlets.decoders_beside(Any)
