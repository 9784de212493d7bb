"""The executor of a node with an async step: an event loop, and a coroutine for each busy slot."""

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, Final, TypeVar

import uvloop

from streamproc.model.side_thread import SideThread
from streamproc.runtime.core.context import NodeContext
from streamproc.runtime.core.jobs import Attempt, ControlJob, Job
from streamproc.runtime.core.seams import Operator
from streamproc.runtime.executors.executor import Executor

T = TypeVar("T")

_DEFAULT_THREADS: Final = min(32, (os.cpu_count() or 1) + 4)  # As in asyncio.


class _DaemonPool(ThreadPoolExecutor):
    """Side threads in the one class that an event loop takes, so that a stuck call lets the process exit."""

    def __init__(self, name: str, threads: int) -> None:
        self._side = SideThread(name, threads=threads)

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        return self._side.submit(partial(fn, *args, **kwargs))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._side.close(0)


class AsyncExecutor(Executor):
    """`_servers`, `_idle` and `_stopped` are the event loop's alone. The task reaches it through `_soon`."""

    def __init__(self, node: NodeContext, operator: Operator, wake: threading.Event) -> None:
        super().__init__(node, operator, wake)
        self._loop: asyncio.AbstractEventLoop = uvloop.new_event_loop()
        self._pool = _DaemonPool(node.name, self.slots)
        self._loop.set_default_executor(_DaemonPool(f"{node.name}-to-thread", self.slots + _DEFAULT_THREADS))
        self._servers: dict[asyncio.Task[None], Job | None] = {}  # With the job that each is in.
        self._idle: list[asyncio.Future[None]] = []
        self._stopped = False
        threading.Thread(target=self._run_loop, name=f"{self._name}-async", daemon=True).start()

    async def offload(self, function: Callable[[], Any]) -> Any:
        """Run a plain step on a thread. A thread cannot be cancelled, so this waits until it returns."""
        future = self._loop.run_in_executor(self._pool, contextvars.copy_context().run, _caught, function)
        while not future.done():
            try:
                await asyncio.shield(future)
            except asyncio.CancelledError:
                if self._closed:
                    raise
        value, error = future.result()
        if error is not None:
            raise error
        return value

    def interrupt(self, job: Job) -> None:
        self._soon(partial(self._cancel, job))

    def _rouse(self) -> None:
        self._soon(self._stop if self._closed else self._staff)

    def _stop(self) -> None:
        """Once, and only this ends the loop: a stop that came later would break off the runner's clean-up."""
        if not self._stopped:
            self._stopped = True
            self._loop.stop()

    def _soon(self, callback: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # The event loop has closed.
            self._loop.call_soon_threadsafe(callback)

    def _run_loop(self) -> None:
        # On its way out the runner cancels what is left, and closes async generators.
        with asyncio.Runner(loop_factory=lambda: self._loop):
            while not self._stopped:
                with suppress(SystemExit):  # From a task that a step has started.
                    self._loop.run_forever()
        self._pool.shutdown(wait=False)

    def _staff(self) -> None:
        for _ in range(len(self.queue)):
            if self._idle:
                _resolve(self._idle.pop())
            elif len(self._servers) < self.slots:
                self._servers[self._loop.create_task(self._serve())] = None
            else:
                return

    def _cancel(self, job: Job) -> None:
        if isinstance(job, Attempt) and not (job.timed_out or job.abandoned):
            return  # The slow call has returned meanwhile, and its `on_error` has gone on to the next step.
        for server, current in self._servers.items():
            if current is job:
                server.cancel()

    async def _serve(self) -> None:
        me = asyncio.current_task()
        assert me
        while not self._closed:
            if (job := self._next()) is None:
                self._idle.append(idle := self._loop.create_future())
                await _until(idle)
                continue
            self._servers[me] = job
            try:
                await (self._operator.attempt(job) if isinstance(job, Attempt) else _work(job))
            except BaseException as error:
                job.crash = error
            self._servers[me] = None
            while me.cancelling():
                me.uncancel()
            if not job.failed:
                self._hand_back(job)
                continue
            released = self._loop.create_future()
            job.release = partial(self._soon, partial(_resolve, released))
            self._hand_back(job)
            await _until(released)


async def _work(job: Job) -> None:
    assert isinstance(job, ControlJob)
    await job.work()


async def _until(future: "asyncio.Future[None]") -> None:
    with suppress(asyncio.CancelledError):  # A slot must outlive a cancellation that came too late.
        await future


def _resolve(future: "asyncio.Future[None]") -> None:
    if not future.done():
        future.set_result(None)


def _caught(function: Callable[[], Any]) -> tuple[Any, BaseException | None]:
    """A future cannot carry every exception: StopIteration would leave it pending for ever."""
    try:
        return function(), None
    except BaseException as error:
        return None, error
