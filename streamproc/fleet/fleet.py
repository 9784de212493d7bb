"""The breakers, rate limits and error counts of one process, and the thread that shares them."""

from __future__ import annotations

import logging
import threading
from collections import deque
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Final, Protocol

from streamproc.fleet.error_counts import ErrorCounts
from streamproc.fleet.limiters import Limiter, SharedLimiter
from streamproc.fleet.store import SYNC_INTERVAL, FleetStore, StoreUnavailable
from streamproc.model.chance import chance
from streamproc.model.errors import describe
from streamproc.model.side_thread import SideThread

if TYPE_CHECKING:
    from pathlib import Path

    from streamproc.fleet.redis_store import RedisStore
    from streamproc.model.clock import Clock
    from streamproc.resilience.circuit import Circuit
    from streamproc.resilience.settings import BreakerSettings, RateLimitSettings

log = logging.getLogger(__name__)

_RECONNECT_INTERVAL: Final = 0.5
_CLOSE_SECONDS: Final = 1.0


class _Shared(Protocol):
    def sync(self) -> None: ...
    def go_alone(self) -> None: ...


class Fleet:
    """Imports, connects and starts nothing until a node asks for something.

    The first request for a name waits for the store's answer or its timeout, so that a new worker knows
    of an open breaker before its first call. What it returns never waits for the store.
    """

    def __init__(self, redis_url: str | None, data_dir: Path | None) -> None:
        self._redis_url = redis_url
        self._data_dir = data_dir
        self._worker = chance.randbytes(16).hex()
        self._circuits: dict[str, Circuit] = {}
        self._limiters: dict[str, Limiter] = {}
        self._shared: list[_Shared] = []
        self._lock = threading.RLock()  # Guards the above, and is locked while the store is in use.
        self._tokens = threading.RLock()  # Of all the limiters. Never locked while the store is in use.
        # No lock, so that no node waits for the store: appends are atomic, and only a sync takes from it.
        self._forgotten: deque[_Shared] = deque()
        self._closing = threading.Event()
        self._thread: SideThread | None = None
        # False while a configured store cannot be reached. Written under the lock; a stale read is harmless.
        self.connected = True

    @cached_property
    def store(self) -> FleetStore | None:
        if self._redis_url or not self._data_dir:
            return self._redis
        from streamproc.fleet.sqlite_store import SqliteStore

        return SqliteStore(self._data_dir)

    @cached_property
    def _redis(self) -> RedisStore | None:
        if not self._redis_url:
            return None
        from streamproc.fleet.redis_store import RedisStore

        return RedisStore(self._redis_url, self._worker)

    def breaker(self, settings: BreakerSettings, clock: Clock) -> Circuit:
        from streamproc.fleet.shared_circuit import SharedCircuit
        from streamproc.resilience.circuit import Circuit

        with self._lock:
            if settings.name not in self._circuits:
                if self.store:
                    self._share(shared := SharedCircuit(settings, clock, self.store))
                self._circuits[settings.name] = shared if self.store else Circuit(settings)
            circuit = self._circuits[settings.name]
        if replace(circuit.settings, when_open=settings.when_open, max_pause=settings.max_pause) != settings:
            log.warning('breaker "%s" has differing options; this process uses the first', settings.name)
        return circuit

    def limiter(self, settings: RateLimitSettings, clock: Clock) -> Limiter:
        with self._lock:
            if settings.name not in self._limiters:
                if self._redis:
                    self._share(shared := SharedLimiter(settings, clock, self._tokens, self._redis))
                self._limiters[settings.name] = (
                    shared if self._redis else Limiter(settings, clock, self._tokens)
                )
            limiter = self._limiters[settings.name]
        if limiter.settings != settings:
            log.warning('rate limit "%s" has differing options; this process uses the first', settings.name)
        return limiter

    def error_counts(self, key: str) -> ErrorCounts:
        """Counts that add up with all others under the same key, until `forget`."""
        with self._lock:
            counts = ErrorCounts(key, self.store)
            if self.store:
                self._share(counts)
        return counts

    def forget(self, counts: ErrorCounts) -> None:
        """They are handed over once more, at the next sync."""
        self._forgotten.append(counts)

    def close(self, seconds: float = _CLOSE_SECONDS) -> None:
        """Hand over the last news, unless the store is out of reach or takes longer than that."""
        if self._closing.is_set():
            return
        self._closing.set()
        if self._thread:
            self._thread.close(seconds)  # The thread closes the store, so never under a call of its own.
        else:
            self._close_store()

    def _close_store(self) -> None:
        if store := vars(self).get("store") or vars(self).get("_redis"):
            store.close()

    def _share(self, shared: _Shared) -> None:
        try:
            if self.connected:
                shared.sync()
        except StoreUnavailable as error:
            self._lose_store(error)
        if not self.connected:
            shared.go_alone()
        self._shared.append(shared)
        if not self._thread:
            self._thread = SideThread("fleet")
            self._thread.submit(self._keep_syncing)

    def _keep_syncing(self) -> None:
        while not self._closing.wait(SYNC_INTERVAL if self.connected else _RECONNECT_INTERVAL):
            self._sync_all()
        if self.connected:
            self._sync_all()
        self._close_store()

    def _sync_all(self) -> None:
        with self._lock:
            forgotten = [self._forgotten.popleft() for _ in range(len(self._forgotten))]
            try:
                for shared in self._shared:
                    shared.sync()
            except Exception as error:  # Were this thread to die, an open breaker would never get a probe.
                self._lose_store(error)
            else:
                if not self.connected:
                    log.info("breakers, rate limits and error counts are shared again")
                self.connected = True
            self._shared = [shared for shared in self._shared if shared not in forgotten]

    def _lose_store(self, error: Exception) -> None:
        if self.connected:
            log.warning(
                "%s; this worker carries on with its own breakers, rate limits and error counts, "
                "and rejoins by itself",
                describe(error),
            )
        self.connected = False
        for shared in self._shared:
            shared.go_alone()


def open_fleet(redis_url: str | None, data_dir: Path | None) -> Fleet:
    """Shared through Redis if there is a URL, else kept under `data_dir`, else in memory with no thread."""
    return Fleet(redis_url, data_dir)
