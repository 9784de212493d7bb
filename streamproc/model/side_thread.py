"""A daemon thread for calls that may never return: a source's, a sink's, or a client library's.

It is the one way in which streamproc puts a time limit on a call. A pool would not do, because the
interpreter waits for a pool's threads as it exits.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class SideThread:
    """Makes calls one at a time, in order, or else on up to `threads` at once. Any thread may use it."""

    def __init__(self, name: str, on_done: Callable[[], object] = lambda: None, *, threads: int = 1) -> None:
        self._name = f"streamproc-{name}"
        self._on_done = on_done
        self._most_threads = threads
        self._calls: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._unfinished = 0
        self._lock = threading.Lock()

    @property
    def unfinished(self) -> int:
        return self._unfinished

    def submit(self, function: Callable[[], T]) -> Future[T]:
        """Never blocks. `on_done` is called on the side thread once the future is done."""
        future: Future[T] = Future()
        with self._lock:
            self._calls.put((function, future))
            self._unfinished += 1
            if len(self._threads) < min(self._unfinished, self._most_threads):
                self._threads.append(threading.Thread(target=self._serve, name=self._name, daemon=True))
                self._threads[-1].start()
        return future

    def call(self, function: Callable[[], T], seconds: float | None = None) -> T:
        """Raises what the function does, or `TimeoutError`. It then still runs, and holds up later calls."""
        futures = [self.submit(function)]
        if not wait(futures, seconds).done:
            raise TimeoutError(f"no answer in {seconds:g} s")
        return futures.pop().result()  # A future left in this frame would form a cycle with its error.

    def close(self, seconds: float = 5) -> bool:
        """Gives the calls that are left that long to end. Returns whether they have."""
        self._calls.put(None)
        deadline = time.monotonic() + seconds
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))
        return not any(thread.is_alive() for thread in self._threads)

    def _serve(self) -> None:
        while call := self._calls.get():
            try:
                if call[1].set_running_or_notify_cancel():
                    call[1].set_result(call[0]())
            except BaseException as error:
                call[1].set_exception(error)
            del call  # Or an idle thread would keep the last call's client alive.
            with self._lock:
                self._unfinished -= 1
            self._on_done()
        self._calls.put(None)  # For the next thread.
