"""Puts the console together, and serves it until SIGTERM or Ctrl-C."""

import asyncio
import os
import signal
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Final

from aiohttp import web

from streamproc.console import api, confirming, controls, forms, letter_pages, pages, state
from streamproc.console.access import Access
from streamproc.console.inputs import MOST_BODY_BYTES
from streamproc.console.middleware import add_headers, check_request
from streamproc.console.sent_forms import SentForms
from streamproc.console.service import Service
from streamproc.console.visit import ACCESS, SENT_FORMS, SERVICE
from streamproc.model.errors import StreamprocError
from streamproc.ops.target import Target
from streamproc.telemetry.endpoints import EVERY_INTERFACE

_LONGEST_ADDRESS: Final = 256 << 10  # It may name a thousand ticked letters.
# Python's default is six on two cores. As many calls that wait for a dead broker would hold up every page.
_THREADS: Final = 64


def serve(target: Target, access: Access, on_ready: Callable[[str], None]) -> None:
    app = web.Application(middlewares=[check_request], client_max_size=MOST_BODY_BYTES)
    app[ACCESS], app[SERVICE] = access, Service(target)
    app[SENT_FORMS] = SentForms()
    app.on_response_prepare.append(add_headers)
    routes = [*pages.ROUTES, *letter_pages.ROUTES, *confirming.ROUTES, *forms.ROUTES, *api.ROUTES]
    app.add_routes([*routes, *controls.ROUTES, *state.ROUTES, web.get("/healthz", _healthy)])
    app.router.add_static("/static", Path(__file__).with_name("static"))
    asyncio.run(_listen(app, access, on_ready))


async def _listen(app: web.Application, access: Access, on_ready: Callable[[str], None]) -> None:
    stopping = asyncio.Event()
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1, max_line_size=_LONGEST_ADDRESS)
    await runner.setup()
    try:
        await web.TCPSite(
            runner, None if access.host in EVERY_INTERFACE else access.host, access.port
        ).start()
    except OSError as error:
        app[SERVICE].close()
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise StreamprocError(
            f"cannot listen on {access.host}:{access.port} ({reason}); give --http another address"
        ) from None
    host, port = runner.addresses[0][:2]
    on_ready(f"http://{f'[{host}]' if ':' in host else host}:{port}/")
    await stopping.wait()
    await runner.cleanup()
    if not app[SERVICE].close():
        os._exit(0)  # A thread still waits for the broker, and closing its client under it could crash.


async def _healthy(request: web.Request) -> web.Response:
    return web.Response(text="ok\n")
