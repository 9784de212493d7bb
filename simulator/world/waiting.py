"""The standard library's ways to wait, in virtual time. They need no locks, as no thread is interrupted."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Generic, TypeVar

from simulator.world.scheduler import Killed, Scheduler, Thread

T = TypeVar("T")


class Condition:
    """Events, futures and semaphores are built on it, so they wait in virtual time too."""

    def __init__(self, scheduler: Scheduler, lock: object = None, *, punctual: bool = False) -> None:
        self._scheduler = scheduler
        self._tick = 0 if punctual else scheduler.tick
        self._waiting: dict[Thread, None] = {}

    def __enter__(self) -> bool:
        return True

    def __exit__(self, *_: object) -> None:
        pass

    acquire, release = __enter__, __exit__

    def wait(self, timeout: float | None = None) -> bool:
        scheduler = self._scheduler
        me = scheduler.current
        self._waiting[me] = None
        try:
            scheduler.wait(
                None if timeout is None else (timeout and max(timeout, self._tick)) + scheduler.lag()
            )
            return me not in self._waiting
        finally:
            self._waiting.pop(me, None)

    def wait_for(self, predicate: Callable[[], T], timeout: float | None = None) -> T:
        """Always lets others run, so that a thread that spins cannot stop the clock."""
        scheduler = self._scheduler
        deadline = None if timeout is None else scheduler.now + timeout
        self.wait(0 if predicate() else timeout)
        while not (found := predicate()) and (deadline is None or scheduler.now < deadline):
            self.wait(None if deadline is None else deadline - scheduler.now)
        return found

    def notify(self, n: int = 1) -> None:
        for thread in list(self._waiting)[:n]:
            del self._waiting[thread]
            self._scheduler.wake(thread, self._scheduler.lag())

    def notify_all(self) -> None:
        if self._waiting:
            self.notify(len(self._waiting))


class RunningThread:
    """In place of `threading.Thread`. It belongs to the process that starts it."""

    def __init__(
        self, scheduler: Scheduler, *, target: Callable[..., object], args: Any = (), **_: Any
    ) -> None:
        self._scheduler = scheduler
        self._work = partial(target, *args)
        self._ended = Condition(scheduler)
        self._alive = False

    def start(self) -> None:
        self._alive = True
        self._scheduler.start(self._scheduler.current.life, self._run)

    def join(self, timeout: float | None = None) -> None:
        self._ended.wait_for(lambda: not self._alive, timeout)

    def is_alive(self) -> bool:
        return self._alive

    def _run(self) -> None:
        self._work()
        self._alive = False
        self._ended.notify_all()


class Queue(Generic[T]):
    def __init__(self, scheduler: Scheduler) -> None:
        self._items: deque[T] = deque()
        self._filled = Condition(scheduler)

    def put(self, item: T, /) -> None:
        self._items.append(item)
        self._filled.notify()

    def get(self) -> T:
        return self._filled.wait_for(lambda: self._items).popleft()


class EventLoop(asyncio.BaseEventLoop):
    """asyncio's own loop, with no sockets to select from."""

    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__()
        self._scheduler = scheduler
        self._roused = Condition(scheduler, punctual=True)
        self._selector = self

    def time(self) -> float:
        return self._scheduler.now

    def select(self, timeout: float | None) -> None:
        if timeout != 0:
            self._roused.wait(timeout)

    def close(self) -> None:
        """Unwinds the tasks of a process that has died, or the garbage collector would, at any time."""
        for task in sorted(asyncio.all_tasks(self), key=lambda task: int(task.get_name().rpartition("-")[2])):
            task._log_destroy_pending = False  # type: ignore[attr-defined]
            with suppress(BaseException):
                while coroutine := task.get_coro():
                    coroutine.throw(Killed())
        super().close()

    def _write_to_self(self) -> None:
        self._roused.notify()

    def _process_events(self, events: Any) -> None:
        pass
