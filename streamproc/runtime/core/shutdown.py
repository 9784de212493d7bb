"""The end of a worker: one request, and one deadline, of which each stage gets a part."""

import threading
from collections.abc import Callable
from enum import Enum
from typing import Final

from streamproc.model.clock import WorkerClock

_LEAST_GRACE: Final = 0.5


class Stage(Enum):
    """In order, each with the share of the grace period by which it is over."""

    DRAIN = 0.6  # Calls finish, and what has settled is committed.
    CLOSE = 0.8  # Each task leaves its group, and closes its resources and hooks.
    JOIN = 0.9  # The worker's threads end.
    RELEASE = 0.97  # The fleet, the broker and the exporters close.


class Shutdown:
    """Any thread may use it. `on_request` is called once, by the thread that asks first."""

    def __init__(
        self,
        grace: float,
        clock: WorkerClock,
        on_request: Callable[[], None] = lambda: None,
    ) -> None:
        self._grace = max(grace, _LEAST_GRACE)
        self.clock = clock
        self._on_request = on_request
        self._requested_at: float | None = None
        self._lock = threading.Lock()
        self.requested = threading.Event()
        self.may_be_done = threading.Event()  # A node has committed all that it had.
        # No lock for these two: threads only append.
        self.errors: list[BaseException] = []  # The first is why the worker failed.
        self.problems: list[str] = []  # They make `--until-done` exit with 1.

    def request(self, error: BaseException | None = None) -> None:
        if error is not None:
            self.errors.append(error)
        with self._lock:
            if self._requested_at is None:
                self._requested_at = self.clock.monotonic()
                self._on_request()
        self.requested.set()
        self.may_be_done.set()

    def deadline(self, stage: Stage) -> float:
        """On the monotonic clock. For a node that ends while its worker goes on, it counts from now."""
        began = self.clock.monotonic() if self._requested_at is None else self._requested_at
        return began + self._grace * stage.value

    def seconds_left(self, stage: Stage) -> float:
        return max(self.deadline(stage) - self.clock.monotonic(), 0)
