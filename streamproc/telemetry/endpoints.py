"""`--http`: health, readiness and metrics. The standard library's server keeps a worker's start quick."""

import socket
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, Final

from streamproc.model.errors import DefinitionError, StreamprocError

Route = Callable[[], tuple[HTTPStatus, bytes]]

# Each of these hosts means IPv4 and IPv6, or whichever of them the machine has.
EVERY_INTERFACE: Final = ("", "::")

_CONTENT_TYPE: Final = "text/plain; version=0.0.4; charset=utf-8"  # Prometheus's, and plain to all others.
_STOP_SECONDS: Final = 0.05


def parse_address(address: str, process: int = 0) -> tuple[str, int]:
    """Each of a worker's processes takes the port after the one before it."""
    host, colon, port = address.rpartition(":")
    if not (port.isascii() and port.isdigit() and len(port) < 6 and 0 < int(port) < 65536 - process):
        raise DefinitionError(
            f"--http takes PORT, HOST:PORT or :PORT, with a port up to 65535, not {address!r}"
        )
    return host.strip("[]") if colon else "127.0.0.1", int(port) + process


class Endpoints(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 64

    def __init__(self, host: str, port: int, routes: Mapping[str, Route]) -> None:
        self.routes = routes
        self._dual_stack = host in EVERY_INTERFACE and socket.has_dualstack_ipv6()
        try:
            self.address_family = socket.AF_INET6 if self._dual_stack else _family_of(host)
            super().__init__(("" if host in EVERY_INTERFACE else host, port), _Handler)
        except (OSError, UnicodeError) as error:  # The latter, for a name that cannot be one.
            reason = getattr(error, "strerror", error)
            raise StreamprocError(
                f"cannot listen on {host}:{port} ({reason}); give --http another address"
            ) from error
        threading.Thread(
            target=self.serve_forever, args=(_STOP_SECONDS,), name="streamproc-http", daemon=True
        ).start()

    def server_bind(self) -> None:
        if self._dual_stack:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, False)
        super().server_bind()

    def close(self) -> None:
        self.shutdown()
        self.server_close()


def _family_of(host: str) -> socket.AddressFamily:
    """IPv4, unless the host has no such address."""
    if host in EVERY_INTERFACE:
        return socket.AF_INET
    families = {family for family, *_ in socket.getaddrinfo(host, None)}
    return socket.AF_INET if socket.AF_INET in families else socket.AF_INET6


class _Handler(BaseHTTPRequestHandler):
    server: Endpoints
    timeout = 5

    def handle(self) -> None:
        with suppress(ConnectionError):  # A probe may hang up as soon as it has the status.
            super().handle()

    def do_GET(self) -> None:
        self.wfile.write(self.do_HEAD())

    def do_HEAD(self) -> bytes:
        routes = self.server.routes
        if route := routes.get(self.path.partition("?")[0]):
            status, body = route()
        else:
            status, body = HTTPStatus.NOT_FOUND, f"there is only {', '.join(routes)}\n".encode()
        self.send_response_only(status)
        self.send_header("Content-Type", _CONTENT_TYPE)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def log_message(self, format: str, *args: Any) -> None:
        pass
