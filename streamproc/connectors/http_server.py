"""The listener of an `Http` source. Importing this imports aiohttp."""

import asyncio
import hmac
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Final

from aiohttp import web

from streamproc.connectors.encoded import key_from
from streamproc.connectors.http import Http
from streamproc.model.errors import CodecUnavailable, StreamprocError, message_of
from streamproc.model.records import Headers, Row
from streamproc.telemetry.endpoints import EVERY_INTERFACE

BODY_TIMEOUT: Final = 10.0
COMMIT_TIMEOUT: Final = 10.0
RETRY_AFTER: Final = "1"
_PASSED_ON: Final = ("traceparent", "tracestate")


def _without_the_request(record: logging.LogRecord) -> bool:
    """aiohttp logs a malformed request with a stack trace that quotes it, token and all."""
    if record.exc_info and record.exc_info[0]:
        record.msg, record.args = "a request failed with %s", (record.exc_info[0].__name__,)
        record.exc_info = None
    return True


_log = logging.getLogger("streamproc.http")
_log.addFilter(_without_the_request)


class Refused(Exception):
    """The record was not taken, or its commit is in doubt. The sender should try again."""


class TooLarge(Exception):
    """The record does not fit the topics that it is for."""


class HttpServer:
    """Answers on a thread of its own.

    `submit` must not block. Its future ends once the record is committed, or with `Refused` or
    `TooLarge`. It is cancelled if the sender has waited too long.
    """

    def __init__(
        self,
        source: Http,
        decode: Callable[[bytes], Any],
        submit: Callable[[Row], Future[None]],
        on_refused: Callable[[], None],
    ) -> None:
        self._source = source
        self._decode = decode
        self._submit = submit
        self._on_refused = on_refused
        self._pending = 0
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="http-source", daemon=True)
        self._thread.start()
        self._runner: web.AppRunner | None = None
        try:
            asyncio.run_coroutine_threadsafe(self._listen(), self._loop).result()
        except OSError as error:
            self.close()
            reason = str(error.strerror or error).rpartition(": ")[2]
            raise StreamprocError(
                f"cannot listen on {source.host}:{source.port} ({reason}); give Http another host= or port="
            ) from None

    async def _listen(self) -> None:
        app = web.Application(client_max_size=self._source.max_body + 1)
        app.router.add_post(self._source.path, self._answer)
        self._runner = web.AppRunner(app, logger=_log, access_log=None, shutdown_timeout=1)
        await self._runner.setup()
        host = None if self._source.host in EVERY_INTERFACE else self._source.host
        await web.TCPSite(self._runner, host, self._source.port, reuse_port=True).start()

    def close(self) -> None:
        if self._runner:
            asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _answer(self, request: web.Request) -> web.Response:
        source = self._source
        if source.token is not None and not _bears(request, source.token):
            return _error(401, "a bearer token is needed", {"WWW-Authenticate": "Bearer"})
        if source.token is None and "Origin" in request.headers:
            # Any web page could otherwise post to a listener on its visitor's own machine.
            return _error(403, "requests from a browser need Http(token=)")
        self._pending += 1
        try:
            if self._pending > source.max_pending:
                raise Refused(f"{source.max_pending} requests are waiting already")
            return await self._take(request)
        except TooLarge as error:
            return _error(413, str(error))
        except Refused as error:
            self._on_refused()
            return _error(503, str(error), {"Retry-After": RETRY_AFTER})
        finally:
            self._pending -= 1

    async def _take(self, request: web.Request) -> web.Response:
        try:
            body = await self._body(request)
            value = self._decode(body)
            key = None if self._source.key is None else key_from(value, self._source.key)
        except TooLarge:
            raise
        except CodecUnavailable:
            raise Refused("what the codec depends on is down") from None
        except TimeoutError:
            return _error(408, f"the body did not arrive within {BODY_TIMEOUT:g} s")
        except Exception as error:
            return _error(400, f"bad body: {message_of(error)[:500]}")
        headers: Headers = [
            (name, request.headers[name].encode(errors="replace"))
            for name in _PASSED_ON
            if name in request.headers
        ]
        try:
            async with asyncio.timeout(COMMIT_TIMEOUT):
                await asyncio.wrap_future(self._submit((body, key, 0, headers or None)))
        except TimeoutError:
            raise Refused(f"no commit within {COMMIT_TIMEOUT:g} s") from None
        return web.Response(status=202)

    async def _body(self, request: web.Request) -> bytes:
        limit = self._source.max_body
        too_large = TooLarge(f"the body is over the limit of {limit:,} bytes")
        if (request.content_length or 0) > limit:
            raise too_large
        try:
            async with asyncio.timeout(BODY_TIMEOUT):
                body = await request.read()
        except web.HTTPRequestEntityTooLarge:
            raise too_large from None
        if len(body) > limit:
            raise too_large
        return body


def _bears(request: web.Request, token: str) -> bool:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(given.encode(errors="replace"), token.encode())


def _error(status: int, message: str, headers: dict[str, str] | None = None) -> web.Response:
    return web.json_response({"error": message}, status=status, headers=headers)
