"""Ask a server, in its own protocol, whether it is serving. A frozen one still accepts connections."""

import socket
import struct

_TIMEOUT = 5.0
# Metadata (key 3) version 4, correlation id 1, no client id, no topics, no topic creation.
_METADATA_REQUEST = struct.pack(">hhihi?", 3, 4, 1, -1, 0, False)
# Size, correlation id, throttle time, number of brokers.
_METADATA_REPLY = struct.Struct(">iiii")
# A start-up message of protocol 3.0, without its length.
_POSTGRES_STARTUP = struct.pack(">hh", 3, 0) + b"user\0postgres\0\0"


def kafka_answers(host: str, port: int) -> bool:
    """Whether a plaintext listener replies with a cluster that has a live broker."""
    request = struct.pack(">i", len(_METADATA_REQUEST)) + _METADATA_REQUEST
    reply = _exchange(host, port, request, _METADATA_REPLY.size)
    if len(reply) < _METADATA_REPLY.size:
        return False
    _, correlation_id, _, brokers = _METADATA_REPLY.unpack(reply)
    return bool(correlation_id == 1 and brokers > 0)


def redis_answers(host: str, port: int) -> bool:
    """Whether a plaintext port replies to PING, if only to ask for a password."""
    return _exchange(host, port, b"PING\r\n", 7) in (b"+PONG\r\n", b"-NOAUTH")


def postgres_answers(host: str, port: int) -> bool:
    """Whether it goes on to authentication. While it starts or stops, it sends an error instead."""
    request = struct.pack(">i", len(_POSTGRES_STARTUP) + 4) + _POSTGRES_STARTUP
    return _exchange(host, port, request, 1) == b"R"


def _exchange(host: str, port: int, request: bytes, reply_size: int) -> bytes:
    try:
        with socket.create_connection((host, port), _TIMEOUT) as connection:
            connection.sendall(request)
            with connection.makefile("rb") as reply:
                return reply.read(reply_size)
    except OSError:
        return b""
