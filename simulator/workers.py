"""The workers, and what an orchestrator does for them: it starts them again, and stops them."""

import math
import shutil
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Final

from simulator.stand_ins import World
from simulator.world.process import Process
from streamproc import RunContext, Topology
from streamproc.broker.interface import BrokerUnavailable

GRACE: Final = 10.0


@dataclass(eq=False)
class Worker:
    """It keeps its name and its disk from one process to the next."""

    name: str
    folder: Path
    static: bool  # A static member of its groups.
    wanted: bool = True
    process: Process | None = None
    stop: threading.Event | None = None


class Workers:
    def __init__(self, world: World, build: Callable[[], Topology], folder: Path, *, redis: bool) -> None:
        self._world = world
        self._scheduler = world.scheduler
        self._build = build
        self._folder = folder
        self._redis = "redis://simulated" if redis else None
        self.all: list[Worker] = []
        self.deaths = 0  # A process that ends without reaching the brokers looks like one that was killed.

    @property
    def running(self) -> list[Worker]:
        return [worker for worker in self.all if worker.process]

    def add(self, **options: Any) -> Worker:
        """`options` are those of `Topology.run`."""
        name = f"w{len(self.all)}"
        worker = Worker(name, self._folder / name, static=self._scheduler.chance.random() < 0.4)
        self.all.append(worker)
        self._start(worker, **options)
        return worker

    def kill(self, worker: Worker) -> None:
        self._ended(worker)

    def terminate(self, worker: Worker) -> None:
        assert worker.stop
        worker.stop.set()

    def wipe(self, worker: Worker) -> None:
        shutil.rmtree(worker.folder, ignore_errors=True)

    def _start(self, worker: Worker, **options: Any) -> None:
        if worker.wanted:
            worker.process, worker.stop = Process(self._scheduler, worker.name), threading.Event()
            self._scheduler.start(worker.process, partial(self._live, worker, worker.process, options))

    def _live(self, worker: Worker, process: Process, options: dict[str, Any]) -> None:
        assert worker.stop
        self._scheduler.note("starts")
        try:
            self._build().run(
                context=RunContext(cancellation=worker.stop),
                brokers="simulated",
                redis=self._redis,
                data_dir=worker.folder,
                grace=GRACE,
                instance_id=worker.name if worker.static else None,
                **options,
            )
            if process.alive and not worker.stop.is_set() and not options:
                self._scheduler.problems.append(f"{worker.name} ended unasked")
        except Exception as error:
            if process.alive and not _is_excused(error, process):
                self._scheduler.problems.append(
                    f"{worker.name} failed: {''.join(traceback.format_exception(error))}"
                )
        if process.alive:
            self._scheduler.note("ends")
            worker.wanted &= not options
            self._ended(worker)

    def _ended(self, worker: Worker) -> None:
        assert worker.process
        process, worker.process = worker.process, None
        process.end()
        self.deaths += 1
        self._world.cluster.hears_nothing(process, math.inf)
        self._scheduler.after(self._scheduler.chance.random() ** 3 * 3, partial(self._start, worker))


def _is_excused(error: Exception, process: Process) -> bool:
    """A worker gives up on a full disk, and on brokers that it cannot reach as it starts."""
    if isinstance(error, BrokerUnavailable):
        return any(frame.name == "prepare" for frame in traceback.extract_tb(error.__traceback__))
    return process.disk_full and "No space left" in str(error)
