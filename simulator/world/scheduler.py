"""Virtual time, and the threads that take turns in it.

A thread is a greenlet, which runs until it waits. So the engine's own executors and side threads run
unchanged, and the seed alone decides which goes next. Whoever made the scheduler drives it, by waiting too.
"""

import asyncio
import hashlib
import heapq
import math
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from random import Random
from typing import Any, Final

from greenlet import getcurrent, greenlet

_USUAL_LAG: Final = 0.002
_LONG_LAG: Final = 0.1
_LONG_LAG_ODDS: Final = 0.02


class Killed(BaseException):
    """Unwinds a thread of a process that has died. Whatever it still tries raises this again."""


@dataclass(eq=False)
class Life:
    """What the threads of one process have in common."""

    name: str
    alive: bool = True
    frozen_until: float = 0.0
    clock_error: float = 0.0


@dataclass(eq=False, slots=True)
class Thread:
    life: Life
    stack: greenlet
    turn: int = 0  # A wake-up is for one turn, and void after it.


class Scheduler:
    def __init__(self, chance: Random, show: Callable[[str], None] | None = None) -> None:
        self.chance = chance
        self.now = 0.0
        self.tick = 0.0  # A wait that times out lasts this long at least, as on a busy machine.
        self.current = self._driver = Thread(Life("simulator"), getcurrent())
        self.threads: dict[Thread, None] = {}
        self.history = hashlib.sha256()
        self.problems: list[str] = []  # Any of them ends the scenario.
        self._show = show
        self._due: list[tuple[float, int, Any, int]] = []
        self._ties = count()

    def note(self, what: str) -> None:
        """Add to the history, of which the digest is made."""
        line = f"{self.now:10.4f} {self.current.life.name}: {what}"
        self.history.update(line.encode())
        if self._show:
            self._show(line)

    def lag(self) -> float:
        """How long a thread takes to get a core, or a message to arrive."""
        draw = self.chance.random()
        return draw * (_LONG_LAG / _LONG_LAG_ODDS if draw < _LONG_LAG_ODDS else _USUAL_LAG)

    def after(self, seconds: float, action: Callable[[], object]) -> None:
        """The action must not wait."""
        heapq.heappush(self._due, (self.now + seconds, next(self._ties), action, 0))

    def start(self, life: Life, work: Callable[[], object]) -> None:
        def run() -> None:
            try:
                work()
            except Killed:
                pass
            except Exception:
                if life.alive:
                    self.problems.append(f"a thread of {life.name} crashed: {traceback.format_exc()}")
            finally:
                del self.threads[thread]

        thread = Thread(life, greenlet(run, self._driver.stack))
        self.threads[thread] = None
        self.wake(thread, self.lag())

    def wake(self, thread: Thread, seconds: float) -> None:
        heapq.heappush(self._due, (self.now + seconds, next(self._ties), thread, thread.turn))

    def wait(self, seconds: float | None) -> None:
        """Let others run, for that long or until a `wake`. Raises `Killed`."""
        me = self.current
        if not me.life.alive:
            raise Killed
        if seconds is not None and seconds != math.inf:
            self.wake(me, seconds)
        loop = asyncio._get_running_loop()  # asyncio keeps this for each real thread.
        asyncio._set_running_loop(None)
        try:
            self._run_others() if me is self._driver else self._driver.stack.switch()
        finally:
            asyncio._set_running_loop(loop)
        if not me.life.alive:
            raise Killed

    def kill(self, life: Life) -> None:
        life.alive, life.frozen_until = False, 0.0
        for thread in self.threads:
            if thread.life is life:
                self.wake(thread, 0)

    def _run_others(self) -> None:
        while True:
            self.now, _, what, turn = heapq.heappop(self._due)
            if type(what) is not Thread:
                what()
            elif turn != what.turn or what.stack.dead:
                continue
            elif what.life.frozen_until > self.now:
                self.wake(what, what.life.frozen_until - self.now + self.lag())
            else:
                what.turn += 1
                if what is self._driver:
                    return
                self.current = what
                try:
                    what.stack.switch()
                finally:
                    self.current = self._driver
