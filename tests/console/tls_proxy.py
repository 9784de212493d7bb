"""A proxy on loopback that ends TLS, and passes the bytes on to another loopback port."""

import asyncio
import ssl
import threading
from contextlib import contextmanager, suppress

import trustme


async def _copy(reader, writer):
    with suppress(OSError):
        while data := await reader.read(65_536):
            writer.write(data)
    writer.close()


@contextmanager
def tls_proxy(port):
    """Gives its URL."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    ready, stopping, found = threading.Event(), threading.Event(), []

    async def relay(reader, writer):
        with suppress(asyncio.CancelledError):
            back_reader, back_writer = await asyncio.open_connection("127.0.0.1", port)
            try:
                await asyncio.gather(_copy(reader, back_writer), _copy(back_reader, writer))
            finally:
                back_writer.close()
                writer.transport.abort()

    async def listen():
        server = await asyncio.start_server(relay, "127.0.0.1", 0, ssl=context)
        found.append(server.sockets[0].getsockname()[1])
        ready.set()
        await asyncio.to_thread(stopping.wait)
        server.close()

    thread = threading.Thread(target=lambda: asyncio.run(listen()), daemon=True)
    thread.start()
    assert ready.wait(30)
    try:
        yield f"https://127.0.0.1:{found[0]}"
    finally:
        stopping.set()
        thread.join(30)
