"""One life of a worker's process, and the places in it where faults strike."""

from collections.abc import Callable
from typing import Final

from simulator.world.scheduler import Killed, Life, Scheduler

EPOCH: Final = 1_700_000_000.0  # The time of day when a scenario begins.


class Process(Life):
    def __init__(self, scheduler: Scheduler, name: str) -> None:
        super().__init__(name)
        self.scheduler = scheduler
        self.cut_until = 0.0  # Nothing passes between it and the brokers.
        self.connection_broke = False  # The request under way fails at once, whatever became of it.
        self.disk_full = False
        self.traps: dict[str, Callable[[], None]] = {}  # What happens when it next comes to a step.
        self.at_death: list[Callable[[], object]] = []  # What the kernel does for it.

    def step(self, name: str) -> None:
        """Called before anything that the outside can see. Others may run meanwhile, and a fault strike."""
        if not self.alive:
            raise Killed
        if trap := self.traps.pop(name, None):
            self.scheduler.note(f"comes to '{name}'")
            trap()
        self.scheduler.wait(self.scheduler.lag())

    def end(self) -> None:
        self.scheduler.kill(self)
        while self.at_death:
            self.at_death.pop()()


def running(scheduler: Scheduler) -> Process:
    """The process whose code has called."""
    process = scheduler.current.life
    assert isinstance(process, Process)
    return process


def time_of_day(scheduler: Scheduler) -> float:
    """By the clock of the process that asks."""
    return EPOCH + scheduler.now + scheduler.current.life.clock_error
