"""One worker's network: a proxy in front of each broker, which can turn into a black hole.

A client learns the brokers' addresses from their replies, so the proxies put their own in.
"""

import asyncio
import struct
import threading
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import Literal

from localservices.ports import HOST, free_port

Direction = Literal["requests", "replies"]

_SIZE = struct.Struct(">i")
_LOOK_SECONDS = 0.05


class Network:
    """As after a real partition, what was sent into a hole arrives once it closes, however late."""

    def __init__(self, broker_ports: Sequence[int]) -> None:
        self.broker_ports = broker_ports
        self._proxies = {port: free_port() for port in broker_ports}
        self.brokers = ",".join(f"{HOST}:{port}" for port in self._proxies.values())
        # No lock: the conductor replaces the set whole, and only the proxies' thread counts.
        self._holes: frozenset[tuple[int, Direction]] = frozenset()
        self.swallowed = 0
        self._closing = threading.Event()
        listening = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=(self._serve(listening),), daemon=True)
        self._thread.start()
        listening.wait()

    @property
    def whole(self) -> bool:
        return not self._holes

    def cut(self, broker_ports: Collection[int], directions: Collection[Direction]) -> None:
        self._holes = frozenset((port, direction) for port in broker_ports for direction in directions)

    def heal(self) -> None:
        self._holes = frozenset()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    async def _serve(self, listening: threading.Event) -> None:
        try:
            servers = [
                await asyncio.start_server(partial(self._connect, broker), HOST, port)
                for broker, port in self._proxies.items()
            ]
        finally:
            listening.set()
        while not self._closing.is_set():
            await asyncio.sleep(_LOOK_SECONDS)
        for server in servers:
            server.close()

    async def _connect(
        self, broker: int, from_worker: asyncio.StreamReader, to_worker: asyncio.StreamWriter
    ) -> None:
        with suppress(OSError, asyncio.CancelledError):
            from_broker, to_broker = await asyncio.open_connection(HOST, broker)
            await asyncio.gather(
                self._carry(from_worker, to_broker, (broker, "requests")),
                self._carry(from_broker, to_worker, (broker, "replies")),
            )
        to_worker.close()

    async def _carry(
        self, source: asyncio.StreamReader, target: asyncio.StreamWriter, way: tuple[int, Direction]
    ) -> None:
        with suppress(OSError, asyncio.IncompleteReadError):
            while True:
                size = await source.readexactly(_SIZE.size)
                frame = await source.readexactly(*_SIZE.unpack(size))
                self.swallowed += way in self._holes
                await self._await_passage(way)
                target.write(size + (self._readdressed(frame) if way[1] == "replies" else frame))
                await target.drain()
        await self._await_passage(way)  # Nor does the end of a connection get through.
        target.close()

    async def _await_passage(self, way: tuple[int, Direction]) -> None:
        while way in self._holes:
            await asyncio.sleep(_LOOK_SECONDS)

    def _readdressed(self, reply: bytes) -> bytes:
        """In every reply that names a broker, the port follows the host as four bytes."""
        for broker, proxy in self._proxies.items():
            reply = reply.replace(HOST.encode() + _SIZE.pack(broker), HOST.encode() + _SIZE.pack(proxy))
        return reply
