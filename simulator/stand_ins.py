"""Everything that the simulator puts in the place of the real thing, in one table.

The engine is not told. So its own executors, side threads and lifecycle run, and a feature that takes a
thread or waits for an event needs nothing here. Locks stay real: a thread that waited while it had one
would hang the simulator as soon as another wanted it.
"""

import importlib
import pkgutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Final
from unittest.mock import patch

from simulator.kafka.broker import SimulatedBroker
from simulator.kafka.cluster import Cluster
from simulator.world.backoffs import Backoffs
from simulator.world.disk import Disks, SinkFile, StateDisk
from simulator.world.process import running, time_of_day
from simulator.world.redis import Primary, Redis
from simulator.world.scheduler import Scheduler
from simulator.world.waiting import Condition, EventLoop, Queue, RunningThread
from streamproc.model.chance import chance

# So that a little state goes to disk, is swept out of the changelog, and closes in several slices.
_SMALL_LIMITS: Final = {
    "streamproc.runtime.state.store.CACHE_BYTES": 2000,
    "streamproc.runtime.state.changelog.SWEEP_AFTER_BYTES": 500,
    "streamproc.runtime.state.hold.ledger._MOST_KNOWN": 2,
    "streamproc.runtime.state.hold.manager._MOST_RELEASED": 5,
    "streamproc.runtime.state.local.KEPT_SECONDS": 2,
    "streamproc.runtime.state.manager._TIDY_SECONDS": 1,
    "streamproc.runtime.state.timekeeping._MOST_WAITING": 5,
    "streamproc.runtime.worker.housekeeping._PURGE_SECONDS": 2,
    "streamproc.windows.table_join.MOST_ANSWERS": 1,
}


@dataclass
class World:
    scheduler: Scheduler
    cluster: Cluster
    redis: Redis
    disks: Disks = field(default_factory=Disks)
    backoffs: Backoffs = field(default_factory=Backoffs)
    rechained: bool = False  # A deploy has turned chains on or off.


@contextmanager
def standing_in(world: World) -> Iterator[None]:
    """It changes the standard library for the whole interpreter, in which no real thread may be running."""
    _import_engine()
    scheduler = world.scheduler
    me = partial(running, scheduler)
    table = {
        "threading.Thread": partial(RunningThread, scheduler),
        "threading.Condition": partial(Condition, scheduler),
        "time.time": partial(time_of_day, scheduler),
        "time.time_ns": lambda: int(time_of_day(scheduler) * 1e9),
        "time.monotonic": lambda: scheduler.now,
        "time.sleep": scheduler.wait,
        "uvloop.new_event_loop": partial(EventLoop, scheduler),
        "streamproc.model.side_thread.SimpleQueue": partial(Queue, scheduler),
        "streamproc.runtime.worker.lifecycle.open_broker": lambda _: SimulatedBroker(world.cluster, me()),
        "streamproc.runtime.worker.lifecycle.worker_id": lambda *_: nullcontext(me().name),
        "streamproc.runtime.worker.housekeeping.describe_worker": lambda _, __, now: {"time": now},
        "streamproc.telemetry.system.Shortages.check": lambda *_: None,
        "streamproc.fleet.redis_store.RedisPrimary": lambda _: Primary(world.redis, me()),
        "streamproc.runtime.state.disk.Disk": lambda folder: StateDisk(world.disks, me(), folder),
        "streamproc.connectors.sinks.AppendedFile": lambda path: SinkFile(world.disks, me(), path),
    }
    chance.seed(scheduler.chance.random())
    with ExitStack() as stack:
        for name, stand_in in (table | _SMALL_LIMITS).items():
            stack.enter_context(patch(name, stand_in))
        yield


@cache
def _import_engine() -> None:
    """A module that was first imported during a scenario could keep that scenario's stand-ins."""
    for package in ("runtime", "fleet", "resilience"):
        found = importlib.import_module(f"streamproc.{package}")
        for module in pkgutil.walk_packages(found.__path__, f"{found.__name__}."):
            importlib.import_module(module.name)
