"""Runs a topology in memory on a fake clock, with the engine that runs it on Kafka."""

import time
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any, Literal, Self

from streamproc.app import Topology
from streamproc.broker.interface import TopicSpec
from streamproc.broker.sqlite import SqliteBroker
from streamproc.connectors.codecs import JSON, Codec, TextCodec
from streamproc.fleet import open_fleet
from streamproc.metadata import control
from streamproc.metadata.counts import read_counts
from streamproc.metadata.dead_letters import DeadLetter
from streamproc.metadata.provision import partitions_of
from streamproc.model.clock import Duration, SystemClock, seconds
from streamproc.model.context import RunContext
from streamproc.model.errors import DefinitionError
from streamproc.model.records import CARRIED, Message, Outcome, Record, Row
from streamproc.runtime.core.outputs import encode_headers, encode_timestamp
from streamproc.runtime.core.settings import RunSettings
from streamproc.runtime.core.shutdown import Shutdown
from streamproc.runtime.task.stream_task import StreamTask
from streamproc.runtime.worker.startup import chosen_nodes, prepare
from streamproc.topology.plan import Plan, make_plan

__all__ = ["Driver", "FakeClock"]


class FakeClock:
    """Stands still until it is moved."""

    def __init__(self, start: float = 0.0) -> None:
        self.time = start

    def now(self) -> float:
        return self.time


class _Task(StreamTask):
    commits = True

    def _commit_if_due(self) -> None:
        if self.commits:
            super()._commit_if_due()


class Driver:
    """Each method that changes something returns once the topology has nothing more to do.

    A node that fails for good raises `NodeFailed` from that method. A call that has not returned after
    `patience` real seconds is left running, and `when_stuck` says whether to warn of that or to raise.
    """

    def __init__(
        self,
        app: Topology,
        *,
        context: RunContext | None = None,
        clock: FakeClock | None = None,
        partitions: int = 1,
        patience: Duration = 10,
        when_stuck: Literal["warn", "raise", "ignore"] = "warn",
    ) -> None:
        if when_stuck not in ("warn", "raise", "ignore"):
            raise DefinitionError(f'when_stuck must be "warn", "raise" or "ignore", not {when_stuck!r}')
        self._when_stuck = when_stuck
        self.clock = clock or FakeClock()
        self._patience = seconds(patience, "patience")
        self._plan = _on_clock(make_plan(app._graph, context or RunContext()), self.clock)
        self._broker = SqliteBroker(None)
        self._fleet = open_fleet(None, None)
        self._producer = self._broker.producer(None)
        self._tasks: list[_Task] = []
        layout = self._plan.layout
        inputs = {topic for node in layout.nodes for topic in node.user_topics}
        inputs |= {node.details["table"] for node in layout.nodes if "table" in node.details}
        self._broker.create_topics([TopicSpec(topic, partitions, None, {}) for topic in inputs])
        self._start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def send(self, topic: str, *values: Any, key: Any = None) -> None:
        """Write values or `Record`s to an input topic. Bytes go as they are."""
        codecs = self._codecs(topic)
        self._producer.write(topic, [self._row(value, key, *codecs) for value in values])
        self._producer.commit()
        self._settle()

    def advance(self, duration: Duration = 0) -> None:
        """Move the clock, stopping at each moment when something is due."""
        end = self.clock.time + seconds(duration, "duration")
        self._settle()
        while self.clock.time < end:
            due = (at for task in self._tasks if (at := task.next_at()) is not None and at > self.clock.time)
            self.clock.time = min([end, *due])
            self._settle()

    def flush(self) -> None:
        """Do as the end of input does: close every open window, and judge the suspects that are left."""
        for node in self._plan.layout.nodes:
            partitions = partitions_of(node.topics, self._services.partition_counts)
            self._services.flushes.request(node.name, ends := self._broker.offsets(partitions, "end"))
            self._services.input_ends.request(node.name, ends)
            self._settle()
            self._services.input_ends.withdraw(node.name)

    def close_breaker(self, name: str) -> None:
        """Do as `streamproc breaker close` does."""
        circuits = (task.gate.circuit for task in self._tasks if task.node.layout.breaker == name)
        if (circuit := next(circuits, None)) is None:
            raise DefinitionError(f'topology "{self._plan.layout.name}" runs no node with breaker "{name}"')
        circuit.close_by_order(self.clock.time)
        self._settle()

    def read(self, topic: str) -> list[Record[Any]]:
        """All that a topic holds, decoded, partition by partition."""
        codec, key_codec = self._codecs(topic)
        return [
            Record(
                None if (value := message.value()) is None else codec.decode(value),
                key=None if (key := message.key()) is None else key_codec.decode(key),
                headers=message.headers() or [],
                timestamp=message.timestamp()[1] / 1000,
            )
            for message in self._messages(topic)
        ]

    def dead_letters(self, node: str) -> list[DeadLetter]:
        layout = self._plan.layout.node(node)
        topic = layout.dead_letter_topic
        letters = map(DeadLetter.from_message, self._messages(topic) if topic else ())
        return [letter for letter in letters if letter and letter.node == layout.stored_name]

    def counts(self, node: str) -> dict[str, int]:
        """The node's committed accounting, with the names that `status` uses."""
        counts = read_counts(self._broker, self._plan.layout)[self._plan.layout.node(node).name]
        return {"read": counts.total(), **{outcome.value: counts[outcome] for outcome in Outcome}}

    def suspects(self, node: str) -> int:
        """How many of the node's items are out of retries, and not yet known to be bad."""
        self._plan.layout.node(node)
        return sum(task.describe()["suspects"] for task in self._tasks if task.node.name == node)

    @property
    def halted(self) -> str | None:
        """Why an error limit has halted the topology, if one has."""
        halt = self._services.control.entries.get(control.HALT)
        return str(halt["reason"]) if halt else None

    def crash(self) -> None:
        """End as after `kill -9`, and start again. What was waiting in memory is read anew."""
        self._end(commit=False)
        self._start()

    @contextmanager
    def crash_before_commit(self, *, node: str | None = None) -> Iterator[None]:
        """In the block that node, or every one, works but commits nothing. A crash then loses that work."""
        if node is not None:
            self._plan.layout.node(node)
        for task in self._tasks:
            task.commits = node not in (None, task.node.name)
        yield
        self.crash()

    def close(self) -> None:
        self._end(commit=True)

    def _start(self) -> None:
        settings = RunSettings()
        nodes = chosen_nodes(self._plan, settings)
        self._services, _ = prepare(
            self._plan, settings, self._broker, self._fleet, "driver", None, Shutdown(0, SystemClock())
        )
        self._tasks = [_Task(self._services, node) for node in nodes]
        self._settle()

    def _end(self, *, commit: bool) -> None:
        tasks, self._tasks = self._tasks, []
        self._services.shutdown.request()
        for task in tasks:
            if commit:
                task.drain(time.monotonic())
            task.close(time.monotonic() + self._patience)

    def _settle(self) -> None:
        quiet_rounds, quiet_since, seen = 0, time.monotonic(), None
        while True:
            self._services.control.refresh()
            for task in list(self._tasks):
                task.run_once(0)
                self._check(task)
            activity = [
                (task.intake.fetches, task.member.commits, each.collector.collected, each.supervisor.phase)
                for task in self._tasks
                for each in task.processors
            ]
            quiet_rounds += 1
            if activity != seen:
                quiet_rounds, quiet_since, seen = 0, time.monotonic(), activity
            elif working := [task for task in self._tasks if task.in_flight]:
                if time.monotonic() - quiet_since > self._patience:
                    return self._run_out_of_patience(working[0].node.name)
                quiet_rounds = 0
                working[0].state.wake.wait(0.002)
            elif quiet_rounds > 1:
                return None

    def _run_out_of_patience(self, node: str) -> None:
        problem = (
            f'node "{node}" is still at work after patience={self._patience:g} s, so what the test reads '
            'next depends on timing; raise patience, or say when_stuck="ignore" if a call is meant to hang'
        )
        if self._when_stuck == "raise":
            raise TimeoutError(problem)
        if self._when_stuck == "warn":
            warnings.warn(problem, RuntimeWarning, stacklevel=4)

    def _check(self, task: _Task) -> None:
        if (failure := task.supervisor.failure) is None:
            return
        if not task.supervisor.dispensable:
            self.close()
            raise failure
        self._tasks.remove(task)
        task.drain(time.monotonic())
        task.close(time.monotonic() + self._patience)

    def _codecs(self, topic: str) -> tuple[Codec, Codec]:
        for node in self._plan.nodes.values():
            edges = (edge for edges in node.edges.values() for edge in edges)
            for each in (*node.inlets.values(), *edges):
                if each.topic == topic:  # type: ignore[attr-defined]
                    return each.codec, each.key_codec  # type: ignore[attr-defined]
        if not self._broker.partition_counts([topic]):
            raise DefinitionError(f'topology "{self._plan.layout.name}" neither reads nor writes "{topic}"')
        return JSON, TextCodec()

    def _row(self, value: Any, key: Any, codec: Codec, key_codec: Codec) -> Row:
        headers, timestamp, tombstone = None, encode_timestamp(self.clock.time), False
        if isinstance(value, Record):
            key = key if value.key is CARRIED else value.key
            headers = None if value.headers is CARRIED else encode_headers(value.headers)
            timestamp = timestamp if value.timestamp is CARRIED else encode_timestamp(value.timestamp)
            value, tombstone = value.value, value.value is None
        data = value if tombstone or isinstance(value, bytes) else codec.encode(value)
        return (
            data,
            key if key is None or isinstance(key, bytes) else key_codec.encode(key),
            timestamp,
            headers,
        )

    def _messages(self, topic: str) -> list[Message]:
        messages: list[Message] = []
        partitions = partitions_of([topic], self._broker.partition_counts([topic]))
        for partition, start in self._broker.offsets(partitions, "earliest").items():
            with closing(self._broker.reader({partition: start})) as reader:
                while batches := reader.poll(10_000, 0):
                    messages += batches[0].messages
        return messages


def _on_clock(plan: Plan, clock: FakeClock) -> Plan:
    nodes = {
        name: replace(node, resilience=replace(node.resilience, clock=clock))
        for name, node in plan.nodes.items()
    }
    return replace(plan, nodes=nodes, graph=replace(plan.graph, commit_interval=0, create_topics=True))
