"""Work that is done over and over on a thread, so that no page has to wait for the broker."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Final

from streamproc.model.errors import StreamprocError, describe

log = logging.getLogger("streamproc.console")

_FIRST_READING_SECONDS: Final = 2
_STALE_SECONDS: Final = 8


class Poller:
    def __init__(self, name: str, work: Callable[[], None], interval: float) -> None:
        self._work = work
        self._interval = interval
        self._changed = threading.Condition()
        self._begun = self._ended = self._wanted = 0  # Rounds.
        self._closing = False
        self.has_succeeded = False
        self.trouble: str | None = None  # Why the latest round failed.
        self._succeeded_at = time.monotonic()
        self._thread = threading.Thread(target=self._run, name=f"streamproc-{name}", daemon=True)
        self._thread.start()

    @property
    def silent_for(self) -> float:
        """Seconds since a round last succeeded, or since the start."""
        return time.monotonic() - self._succeeded_at

    @property
    def is_stale(self) -> bool:
        """A call to a dead broker takes half a minute to fail, and no page may look well meanwhile."""
        return self.trouble is not None or self.silent_for > _STALE_SECONDS

    def wait_for_first(self) -> None:
        """Briefly, so that a page that is opened at the start is not empty."""
        self.wait_for(1, _FIRST_READING_SECONDS)

    def ask(self) -> int:
        """For a round that begins after this call. Returns its number."""
        with self._changed:
            self._wanted = self._begun + 1
            self._changed.notify_all()
            return self._wanted

    def wait_for(self, round_: int, timeout: float) -> bool:
        """Returns whether it ended in time, and well."""
        with self._changed:
            return self._changed.wait_for(lambda: self._ended >= round_, timeout) and self.trouble is None

    def close(self, timeout: float) -> bool:
        """Returns whether the thread has ended."""
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        self._thread.join(timeout)
        return not self._thread.is_alive()

    def _run(self) -> None:
        while not self._closing:
            with self._changed:
                self._begun += 1
            try:
                self._work()
                self.has_succeeded, self.trouble = True, None
                self._succeeded_at = time.monotonic()
            except Exception as error:  # If this thread died, the pages would go stale in silence.
                if not isinstance(error, StreamprocError) and describe(error) != self.trouble:
                    log.exception("%s met an unexpected error", self._thread.name)
                self.trouble = describe(error)
            with self._changed:
                self._ended = self._begun
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._closing or self._wanted > self._begun, self._interval)
