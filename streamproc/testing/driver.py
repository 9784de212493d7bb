"""The engine's tasks, run in turns on the caller's thread until nothing is left to do."""

import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Literal, Self

from streamproc.app import Topology
from streamproc.broker.interface import TopicSpec
from streamproc.broker.sqlite import SqliteBroker
from streamproc.connectors.codecs import JSON
from streamproc.fleet import open_fleet
from streamproc.metadata import control
from streamproc.metadata.counts import read_counts
from streamproc.metadata.dead_letters import DeadLetter
from streamproc.metadata.held_keys import release_row
from streamproc.metadata.holdings import hold_figures
from streamproc.metadata.input_ends import found_ends
from streamproc.metadata.provision import partitions_of, read_checkpoints
from streamproc.model.clock import Duration, SystemClock, seconds
from streamproc.model.context import RunContext
from streamproc.model.errors import DefinitionError
from streamproc.model.identity import stored_ordinal
from streamproc.model.records import CARRIED, Outcome, Record, Row
from streamproc.ops.state.decoding import StateReader
from streamproc.runtime.core.settings import RunSettings
from streamproc.runtime.core.shutdown import Shutdown
from streamproc.runtime.core.taps import Taps
from streamproc.runtime.state.manager import StateManager
from streamproc.runtime.task.stream_task import StreamTask
from streamproc.runtime.worker.startup import chosen_nodes, prepare
from streamproc.testing.clock import FakeClock
from streamproc.testing.topics import Topics
from streamproc.topology.graph import Graph
from streamproc.topology.layout import START_GROUPS
from streamproc.topology.node_plan import NodePlan
from streamproc.topology.plan import Plan, make_plan
from streamproc.topology.streams import Stream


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
        self._context, self._partitions = context or RunContext(), partitions
        taps = Taps(_on_clock(make_plan(app._graph, self._context), self.clock))
        self._broker = SqliteBroker(None)
        self._fleet = open_fleet(None, None)
        self._producer = self._broker.producer(None)
        self._tasks: list[_Task] = []
        self._resolved: set[tuple[str, str, int]] = set()
        self._load(app._graph, taps)
        self._start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def send(self, topic: str, *values: Any, key: Any = None) -> None:
        """Write values or `Record`s to an input topic. Bytes go as they are."""
        self._producer.write(topic, self._topics.rows(topic, values, key))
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
        """Do as the end of input does: close windows, fire event timers, and judge the suspects left."""
        for node in self._plan.layout.nodes:
            partitions = partitions_of(node.topics, self._services.partition_counts)
            ends = self._broker.offsets(partitions, "end")
            ends |= found_ends(node, read_checkpoints(self._broker, node, partitions))
            self._services.flushes.request(node.name, ends)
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

    def read(self, topic: str | Stream[Any]) -> list[Record[Any]]:
        """All that a topic holds, decoded, partition by partition. Or all that a stream has carried."""
        return self._topics.read(topic)

    def state(self, node: str, key: Any) -> Any:
        """A copy of what the node holds for a key: its `ctx.state`, or by `(start, end)` its open windows."""
        reader = StateReader(self._plan.nodes[self._plan.layout.node(node).name])
        hooks = [hook for task in self._tasks if task.node.name == node for hook in task.state.hooks]
        if (manager := next((hook for hook in hooks if isinstance(hook, StateManager)), None)) is None:
            raise DefinitionError(f'node "{node}" has stopped; ask for its state while the driver runs it')
        return reader.state([store for _, store in sorted(manager.stores.items())], key, self.clock.time)

    def dead_letters(self, node: str) -> list[DeadLetter]:
        layout = self._plan.layout.node(node)
        topic = layout.dead_letter_topic
        letters = map(DeadLetter.from_message, self._topics.messages(topic) if topic else ())
        return [letter for letter in letters if letter and letter.node == layout.stored_name]

    def retry(self, letter: DeadLetter, *, value: Any = CARRIED) -> None:
        """Do as `streamproc dlq retry` does, with a corrected value if one is given. Bytes go as they are."""
        corrected = None
        if value is not CARRIED:
            node = self._node_of(letter)
            inlet = node.inlets.get(letter.origin.topic) or node.inlets[node.layout.in_topic]
            codec = JSON if "due" in letter.envelope else inlet.codec
            corrected = value if isinstance(value, bytes) else codec.encode(value)
        self._resolve(letter, letter.retry_row(corrected))

    def cancel(self, letter: DeadLetter) -> None:
        """Do as `streamproc dlq cancel` does. If the letter holds a key, that releases it."""
        self._resolve(letter, release_row(letter) if self._node_of(letter).layout.holds else None)

    def held(self, node: str) -> dict[str, int]:
        """The node's committed `held_keys` and `parked`, as `status` gives them."""
        figures = hold_figures(self._broker, self._plan.layout.node(node))
        return {"held_keys": figures.held_keys, "parked": figures.parked}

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

    def deploy(self, app: Topology) -> None:
        """Stop, and go on with other code over the same topics and state.

        Raises `DefinitionError` where a worker would refuse to start, and then the old code runs on.
        """
        if app._graph.name != self._graph.name:
            raise DefinitionError(
                f'deploy takes other code for topology "{self._graph.name}", not "{app._graph.name}"'
            )
        old = self._graph, self._taps
        taps = Taps(_on_clock(make_plan(app._graph, self._context), self.clock), self._taps)
        rows = [control.control_row(key, entry) for key, entry in self._rollout.due().items()]
        self._end(commit=True)
        self._producer.write(self._plan.layout.control_topic, rows, control.STEERING)
        self._producer.commit()
        self._load(app._graph, taps)
        try:
            self._prepare()
        except DefinitionError:
            self._load(*old)
            self._start()
            raise
        self._settle()

    def close(self) -> None:
        self._end(commit=True)

    def _node_of(self, letter: DeadLetter) -> NodePlan:
        names = {node.stored_name: node.name for node in self._plan.layout.nodes}
        return self._plan.nodes[self._plan.layout.node(names.get(letter.node, letter.node)).name]

    def _resolve(self, letter: DeadLetter, row: Row | None) -> None:
        node = self._node_of(letter).layout
        which = letter.node, f"{letter.origin}{stored_ordinal(letter.envelope)}", letter.manual_retries
        if which in self._resolved:
            raise DefinitionError(f"the dead letter of {letter.origin} is no longer waiting")
        self._resolved.add(which)
        if row:
            self._producer.write(node.in_topic, [row], letter.origin.partition if node.stateful else None)
            self._producer.commit()
        self._settle()

    def _load(self, graph: Graph, taps: Taps) -> None:
        self._graph, self._taps, self._plan = graph, taps, taps.plan
        self._topics = Topics(graph, taps, self._broker, self.clock)
        inputs = self._plan.layout.input_topics
        self._broker.create_topics([TopicSpec(topic, self._partitions, None, {}) for topic in inputs])
        self._broker.create_topics(taps.topics)
        for node in self._plan.layout.nodes:
            for topic, group in node.details.get(START_GROUPS, {}).items():
                self._broker.stand_in_for(group, topic)

    def _start(self) -> None:
        self._prepare()
        self._settle()

    def _prepare(self) -> None:
        settings = RunSettings()
        nodes = chosen_nodes(self._plan, settings)
        services, self._rollout = prepare(
            self._plan, settings, self._broker, self._fleet, "driver", None, Shutdown(0, SystemClock())
        )
        limits = self._broker.max_record_bytes([spec.name for spec in self._taps.topics])
        self._services = replace(services, record_limits={**services.record_limits, **limits})
        self._tasks = [_Task(self._services, node) for node in nodes]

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


def _on_clock(plan: Plan, clock: FakeClock) -> Plan:
    nodes = {
        name: replace(node, resilience=replace(node.resilience, clock=clock))
        for name, node in plan.nodes.items()
    }
    return replace(plan, nodes=nodes, graph=replace(plan.graph, commit_interval=0, create_topics=True))
