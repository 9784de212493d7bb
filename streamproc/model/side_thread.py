"""A daemon thread for calls that may never return: a source's, a sink's, or a client library's.

It is the one way in which streamproc puts a time limit on a call. A pool would not do, because the
interpreter waits for a pool's threads as it exits.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class SideThread:
    """Makes calls one at a time, in order. Any thread may use it. It starts with the first call."""

    def __init__(self, name: str, on_done: Callable[[], object] = lambda: None) -> None:
        self._on_done = on_done
        self._calls: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name=f"streamproc-{name}", daemon=True)
        self._starting = threading.Lock()

    def submit(self, function: Callable[[], T]) -> Future[T]:
        """Never blocks. `on_done` is called on the side thread once the future is done."""
        future: Future[T] = Future()
        self._calls.put((function, future))
        with self._starting:
            if self._thread.ident is None:
                self._thread.start()
        return future

    def call(self, function: Callable[[], T], seconds: float | None = None) -> T:
        """Raises what the function does, or `TimeoutError`. It then still runs, and holds up later calls."""
        futures = [self.submit(function)]
        if not wait(futures, seconds).done:
            raise TimeoutError(f"no answer in {seconds:g} s")
        return futures.pop().result()  # A future left in this frame would form a cycle with its error.

    def close(self, seconds: float = 5) -> bool:
        """Gives the calls that are left that long to end. Returns whether they have."""
        if self._thread.ident is not None:
            self._calls.put(None)
            self._thread.join(seconds)
        return not self._thread.is_alive()

    def _serve(self) -> None:
        while call := self._calls.get():
            try:
                call[1].set_result(call[0]())
            except BaseException as error:
                call[1].set_exception(error)
            del call  # Or an idle thread would keep the last call's client alive.
            self._on_done()
