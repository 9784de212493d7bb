"""An `Http` source. Every worker puts the requests that it takes into the node's own topic.

Whoever holds that topic passes them on, so they are counted, and given their time, in one place.
"""

from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial
from queue import SimpleQueue
from typing import Any

from streamproc.broker.interface import BrokerError, Producer, record_size
from streamproc.connectors.http import Http
from streamproc.connectors.http_port import claim_port
from streamproc.connectors.http_server import HttpServer, Refused, TooLarge
from streamproc.metadata.provision import HEADER_ROOM
from streamproc.model.errors import CodecUnavailable
from streamproc.model.records import Outcome, Row
from streamproc.model.side_thread import SideThread
from streamproc.runtime.core.context import NodeContext, TaskState
from streamproc.runtime.core.items import FILTERED, Continuation, Result
from streamproc.runtime.core.seams import CommitHook, Operator
from streamproc.runtime.sources.ingress import Ingress, Problems


class HttpIntake(CommitHook):
    def __init__(self, node: NodeContext, task: TaskState, source: Http, ingress: Ingress) -> None:
        self._node = node
        self._task = task
        self._source = source
        self._ingress = ingress
        self._topic = node.layout.in_topic
        outlets = [outlet for outlets in node.outputs.ports.values() for outlet in outlets]
        own_limit = node.services.record_limits[self._topic] - HEADER_ROOM
        self._limit = min([own_limit, *(outlet.limit for outlet in outlets)])
        self._thread = SideThread(f"{node.name}-requests", task.wake.set)
        self._waiting: SimpleQueue[tuple[Row, Future[None]]] = SimpleQueue()
        self._producer: Producer | None = None
        self._listening = ExitStack()
        self._refused = 0

    def setup(self) -> None:
        node, source = self._node, self._source
        self._listening.enter_context(claim_port(source.host, source.port, node.layout.group))
        decode = node.plan.inlets[self._topic].codec.decode
        self._listening.callback(HttpServer(source, decode, self._submit, self._count_refusal).close)
        node.log.info('node "%s" listens on %s:%d, at %s', node.name, source.host, source.port, source.path)

    def teardown(self) -> None:
        self._listening.close()

    def tick(self, now: float, *, suspended: bool) -> None:
        for partition in self._task.partitions.values():
            if partition.committed and partition.drained and not suspended:
                self._ingress.rest(partition, Problems())
            else:
                self._ingress.stir()
                self._ingress.set_waiting(False)

    def report(self) -> Mapping[str, Any]:
        return {"refused_requests": self._refused}

    def close(self, seconds: float) -> None:
        self._thread.submit(self._drop_producer)
        self._thread.close(seconds)

    def _count_refusal(self) -> None:
        self._refused += 1
        if self._ingress.observer:
            self._ingress.observer.refused()

    def _submit(self, row: Row) -> Future[None]:
        """On the listener's thread."""
        services = self._node.services
        if record_size(row) > self._limit:
            raise TooLarge(f"the record is over the {self._limit:,} bytes that its topic takes")
        if services.shutdown.requested.is_set():
            raise Refused("the worker is stopping")
        if services.control.why_suspended(self._node.layout.stored_name):
            raise Refused("the topology is paused or halted")
        future: Future[None] = Future()
        self._waiting.put(((row[0], row[1], int(self._node.clock.now() * 1000), row[3]), future))
        self._thread.submit(self._write)
        return future

    def _write(self) -> None:
        """All that came during the last write go together."""
        taken = [self._waiting.get() for _ in range(self._waiting.qsize())]
        taken = [(row, future) for row, future in taken if future.set_running_or_notify_cancel()]
        if not taken:
            return
        try:
            producer = self._producer = self._producer or self._node.services.broker.producer(None)
            producer.write(self._topic, [row for row, _ in taken], 0)
            producer.commit()
        except BrokerError as error:
            self._node.log.warning('node "%s" refuses %d requests: %s', self._node.name, len(taken), error)
            for _, future in taken:
                future.set_exception(Refused("the broker has not confirmed the record"))
            self._drop_producer()
        else:
            for _, future in taken:
                future.set_result(None)

    def _drop_producer(self) -> None:
        producer, self._producer = self._producer, None
        if producer:
            producer.close()


class HttpRelay(Operator):
    def __init__(self, node: NodeContext, task: TaskState, ingress: Ingress) -> None:
        self.hooks = [HttpIntake(node, task, node.spec, ingress), ingress]
        self._ingress = ingress
        self._codec = node.plan.inlets[node.layout.in_topic].codec

    def process(self, continuation: Continuation) -> None:
        item, message = continuation.item, continuation.item.message
        if message.value() is None:
            continuation.result = FILTERED
            return
        row = message.value(), message.key(), message.timestamp()[1], item.headers
        try:
            batch = self._ingress.rows.from_rows([row], self._codec)
        except CodecUnavailable as error:
            continuation.fail(error, "encode")
            return
        outcome = Outcome.SKIPPED if batch.lost else Outcome.PROCESSED
        continuation.result = Result(outcome, apply=partial(self._ingress.enter, batch))
