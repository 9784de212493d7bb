"""The store in Redis. Each exchange is one round trip."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import cache
from importlib.resources import files
from typing import Any, Final, cast

import orjson

from streamproc.fleet.redis_primary import RedisPrimary
from streamproc.fleet.store import FORMAT, WORKER_LEASE, BreakerReport, BreakerView, Grant
from streamproc.model.errors import NewerFormat
from streamproc.resilience.circuit import CLOSED, OPEN, PROBE_PRIORITY
from streamproc.resilience.settings import BreakerSettings, RateLimitSettings
from streamproc.resilience.tally import BUCKETS

_NAMES: Final = "streamproc:breakers"
_PYBREAKER_KEYS: Final = ("state", "fail_counter", "success_counter", "opened_at")
_COUNTS_KEPT: Final = 7 * 86400


def _without_nulls(values: Any) -> dict[str, Any]:
    """Lua's cjson decodes null as a true value."""
    return {field: value for field, value in asdict(values).items() if value is not None}


@cache
def _script(name: str) -> str:
    return files(__package__).joinpath(name).read_text()


class RedisStore:
    def __init__(self, url: str, worker: str) -> None:
        self._worker = worker
        self._primary = RedisPrimary(url)

    def sync_breaker(self, settings: BreakerSettings, report: BreakerReport) -> BreakerView:
        return self._breaker(settings.name, rules=_without_nulls(settings), report=_without_nulls(report))

    def breakers(self) -> dict[str, BreakerView]:
        with self._primary.client() as client:
            names = sorted(name.decode() for name in cast(set[bytes], client.smembers(_NAMES)))
        return {name: self._breaker(name) for name in names}

    def force_breaker(self, name: str, *, opened: bool) -> None:
        self._breaker(name, order=OPEN if opened else CLOSED)

    def lease_tokens(
        self, settings: RateLimitSettings, *, wanted: int, batch: int, oldest: float, stop_for: float = 0
    ) -> Grant:
        """At most `batch` tokens, or all that are due. None fell due more than `oldest` seconds ago.

        For the next `stop_for` seconds, none falls due for anyone.
        """
        keys = [f"streamproc:rate:{settings.name}", f"streamproc:rate-workers:{settings.name}"]
        request = {"wanted": wanted, "batch": batch, "oldest": oldest, "stop_for": stop_for}
        return Grant(**self._run("rate.lua", keys, interval=settings.per / settings.calls, **request))

    def exchange_counts(self, key: str, news: Mapping[str, bytes]) -> dict[str, bytes]:
        key = f"streamproc:errors:{key}"
        with self._primary.client() as client, client.pipeline() as pipeline:
            if news:
                pipeline.hset(key, mapping=dict(news.items()))
            pipeline.expire(key, _COUNTS_KEPT)
            pipeline.hgetall(key)
            counts = pipeline.execute()[-1]
        return {partition.decode(): count for partition, count in counts.items()}

    def close(self) -> None:
        self._primary.close()

    def _breaker(self, name: str, **request: object) -> BreakerView:
        keys = [*(f"{name}:pybreaker:{key}" for key in _PYBREAKER_KEYS), f"streamproc:breaker:{name}", _NAMES]
        return BreakerView(
            **self._run("breaker.lua", keys, name=name, buckets=BUCKETS, priority=PROBE_PRIORITY, **request)
        )

    def _run(self, file: str, keys: list[str], **request: object) -> dict[str, Any]:
        request |= {"format": FORMAT, "worker": self._worker, "lease": WORKER_LEASE}
        with self._primary.client() as client:
            script = client.register_script(_script(file))  # No round trip: it is sent once Redis lacks it.
            reply: dict[str, Any] = orjson.loads(script(keys, [orjson.dumps(request)]))
        if (found := reply.pop("format")) > FORMAT:
            raise NewerFormat(f"the Redis state at {keys[-2]}", found, FORMAT)
        return reply
