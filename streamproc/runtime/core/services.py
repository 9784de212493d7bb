"""What the nodes of one worker share. Any thread may use all of it."""

import threading
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from streamproc.broker.interface import Broker
from streamproc.fleet import Fleet
from streamproc.metadata.control import ControlView
from streamproc.model.chance import chance
from streamproc.model.clock import WorkerClock
from streamproc.model.records import Partition
from streamproc.model.side_thread import SideThread
from streamproc.runtime.core.settings import RunSettings
from streamproc.runtime.core.shutdown import Shutdown
from streamproc.topology.plan import Plan


class PoisonPills:
    """The search for a record that kills the process, in which all nodes take turns."""

    def __init__(self) -> None:
        self.life = f"{chance.getrandbits(24):06x}"  # Tells this run of the worker from those before it.
        self.alone = threading.Lock()  # Locked while a suspect item runs.
        self.found = 0  # No lock: readers only ask whether it has changed.


class ChainThreads:
    """One thread for each chain, shared by the tasks of its nodes, so that their calls never overlap."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._threads: dict[str, SideThread] = {}
        self._users: Counter[str] = Counter()

    def acquire(self, head: str) -> SideThread:
        with self._lock:
            self._users[head] += 1
            return self._threads.setdefault(head, SideThread(f"{head}-chain"))

    def release(self, head: str) -> None:
        with self._lock:
            self._users[head] -= 1
            unused = None if self._users[head] else self._threads.pop(head)
        if unused:
            unused.close(0)


class InputEnds:
    """For some nodes, the offsets at which their input is over."""

    def __init__(self) -> None:
        # No lock: one thread replaces whole entries, and never changes one.
        self._ends: dict[str, Mapping[Partition, int]] = {}

    def request(self, node: str, ends: Mapping[Partition, int]) -> None:
        self._ends[node] = ends

    def withdraw(self, node: str) -> None:
        self._ends.pop(node, None)

    def ends_of(self, node: str) -> Mapping[Partition, int] | None:
        return self._ends.get(node)


@dataclass(frozen=True)
class Services:
    plan: Plan
    settings: RunSettings
    broker: Broker
    fleet: Fleet
    control: ControlView
    worker_id: str
    state_dir: Path | None  # This worker's alone. `None` keeps state in memory.
    partition_counts: Mapping[str, int]  # As they were at start.
    record_limits: Mapping[str, int]
    clock: WorkerClock
    shutdown: Shutdown
    canonical_keys: frozenset[str] = frozenset()  # The nodes that get one spelling for equal keys.
    has_topic_ids: bool = False
    # Of the user's topics that it writes. No lock: each use is one call of the set, which is atomic.
    compacted: set[str] = field(default_factory=set)
    chain_threads: ChainThreads = field(default_factory=ChainThreads)
    poison_pills: PoisonPills = field(default_factory=PoisonPills)
    flushes: InputEnds = field(default_factory=InputEnds)  # There a windowed node closes all its windows.
    input_ends: InputEnds = field(default_factory=InputEnds)  # Up to there `--until-done` waits for a node.
