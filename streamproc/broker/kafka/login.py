"""Whether a refused login ends the worker, or is tried again.

librdkafka repeats a login for ever, with backoff, and cannot tell wrong settings from a broker that is
throttling or has lost its identity provider. Settings that have worked are taken to be right, but not for
ever: a password that has been replaced comes only with a restart.
"""

import logging
import math
import threading

logger = logging.getLogger("streamproc.kafka")

_THROTTLED = "Too many connects"  # Amazon MSK's words.
_GIVE_UP_SECONDS = 300
_QUIET_SECONDS = 60  # librdkafka repeats an error every 30 s while it lasts.
_WARN_SECONDS = 10


class Login:
    """One for all the clients of a broker. Any thread may use it."""

    def __init__(self) -> None:
        self.has_worked = False  # Only ever set, so it needs no lock.
        self._lock = threading.Lock()
        self._first_at = self._last_at = self._warned_at = -math.inf

    def may_pass(self, refusal: str, now: float) -> bool:
        """Takes note of a refusal, and warns of one that may pass."""
        with self._lock:
            if _THROTTLED not in refusal:
                if now - self._last_at > _QUIET_SECONDS:
                    self._first_at = now
                self._last_at = now
                if not self.has_worked or now - self._first_at > _GIVE_UP_SECONDS:
                    return False
            if now - self._warned_at > _WARN_SECONDS:
                self._warned_at = now
                logger.warning("Kafka refused a login, which will be tried again: %s", refusal)
            return True
