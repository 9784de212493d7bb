"""Reads a Redis URL, and keeps a client for whichever server is the primary."""

import re
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Final, NamedTuple
from urllib.parse import unquote, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from streamproc.fleet.store import StoreUnavailable
from streamproc.model.errors import DefinitionError, describe

# An address may move while the old server still takes writes, which would split the fleet for good.
CONNECTION_SECONDS = 30.0
_TIMEOUT: Final = 2.0
_SENTINEL_TIMEOUT: Final = 1.0
_SENTINEL_PORT: Final = 26379
_SENTINEL_URL: Final = re.compile(
    r"(?P<scheme>rediss?)\+sentinel://(?P<login>[^/?#]*@)?(?P<hosts>[^/?#@]+)"
    r"/(?P<name>[^/?#@]+)(?P<db>/[0-9]*)?(?P<query>\?[^#]*)?",
    re.IGNORECASE,
)
_SENTINEL_FORM: Final = (
    "redis+sentinel://[[user]:password@]host[:port][,host[:port]...]/master-name[/db], or rediss+sentinel://"
)
_PLAIN_FORM: Final = "redis://[[user]:password@]host[:port][/db], or rediss://"


class _Sentinel(NamedTuple):
    address: str
    client: redis.Redis


class RedisPrimary:
    """For one thread at a time. It connects at its first use."""

    def __init__(self, url: str) -> None:
        self._sentinels: deque[_Sentinel] = deque()
        self._client: redis.Redis | None = None
        self._renew_at = 0.0
        by_sentinel = "sentinel" in url.partition("://")[0].lower()
        try:
            self._options = self._read_sentinel_url(url) if by_sentinel else _read_url(url)
            _client(self._options, _TIMEOUT).connection_pool.make_connection()  # Only checks the options.
        except (ValueError, TypeError, redis.RedisError):
            # The library's message may quote a part of the password.
            raise DefinitionError(
                f"the Redis URL is not valid: write {_SENTINEL_FORM if by_sentinel else _PLAIN_FORM} "
                "for TLS, with special characters in the password percent-encoded"
            ) from None

    @contextmanager
    def client(self) -> Iterator[redis.Redis]:
        """Raises `StoreUnavailable` for whatever goes wrong with Redis inside."""
        try:
            if not self._client or time.monotonic() >= self._renew_at:
                address = self._ask_sentinels()
                self._disconnect()
                self._options |= address
                self._client = _client(self._options, _TIMEOUT)
                self._renew_at = time.monotonic() + CONNECTION_SECONDS
            yield self._client
        except (redis.RedisError, OSError) as error:
            # The library keeps a connection that answers, as a primary turned replica does with READONLY.
            self._disconnect()
            self._sentinels.rotate(-1)  # One that is cut off from the others goes on naming the old primary.
            raise StoreUnavailable(f"Redis is unavailable ({describe(error)})") from error

    def close(self) -> None:
        self._disconnect()
        for sentinel in self._sentinels:
            sentinel.client.close()

    def _disconnect(self) -> None:
        if self._client:
            self._client.close()
        self._client = None

    def _ask_sentinels(self) -> dict[str, Any]:
        """A primary that works is kept unless one Sentinel names another, so losing them all costs little."""
        problems = []
        for sentinel in list(self._sentinels)[: 1 if self._client else None]:
            try:
                found = sentinel.client.execute_command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._name)  # type: ignore[no-untyped-call]
            except (redis.RedisError, OSError) as error:
                problems.append(f"{sentinel.address}: {describe(error)}")
            else:
                if found:
                    return {"host": found[0].decode(), "port": int(found[1])}
                problems.append(f"{sentinel.address} does not know that name")
            self._sentinels.rotate(-1)
        if problems and not self._client:
            reason = f'no Sentinel names the primary of "{self._name}": {"; ".join(problems)}'
            raise StoreUnavailable(f"Redis is unavailable ({reason})")
        return {}

    def _read_sentinel_url(self, url: str) -> dict[str, Any]:
        """Returns the primary's options. Sentinels have the same for TLS, and a login of their own."""
        if not (parts := _SENTINEL_URL.fullmatch(url)):
            raise ValueError
        self._name = unquote(parts["name"])
        options = _read_url("{scheme}://{login}{db}{query}".format_map(parts.groupdict("")))
        login = {name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")}
        tls = {
            name: value for name, value in options.items() if name.startswith(("ssl_", "connection_class"))
        }
        for host in parts["hosts"].split(","):
            if not (place := urlsplit(f"//{host}")).hostname:
                raise ValueError
            address = {"host": place.hostname, "port": place.port or _SENTINEL_PORT}
            self._sentinels.append(_Sentinel(host, _client(tls | login | address, _SENTINEL_TIMEOUT)))
        return options


def _read_url(url: str) -> dict[str, Any]:
    return dict(parse_url(url))  # type: ignore[no-untyped-call]


def _client(options: dict[str, Any], timeout: float) -> redis.Redis:
    usual: dict[str, Any] = {
        "socket_timeout": timeout,
        "socket_connect_timeout": timeout,
        "retry": Retry(NoBackoff(), 0),
    }
    return redis.Redis.from_pool(redis.ConnectionPool(**usual | options))
