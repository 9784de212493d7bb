"""Requests in Kafka's wire format, for what no Python client will write or ask."""

import socket
import struct
import time


def produce_by_hand(broker, partition, headers):
    record = b"\0\0\0" + _sized(None) + _sized(b"v") + _small(len(headers))
    record += b"".join(_sized(name) + _sized(value) for name, value in headers)
    now = int(time.time() * 1000)
    checked = struct.pack(">hiqqqhii", 0, 0, now, now, -1, -1, -1, 1) + _sized(record)
    batch = struct.pack(">qiibI", 0, len(checked) + 9, -1, 2, _crc32c(checked)) + checked
    topic = partition.topic.encode()
    # Produce version 3, with no client id and no transaction, acknowledged by all replicas.
    request = struct.pack(">hhihhhiih", 0, 3, 1, -1, -1, -1, 30_000, 1, len(topic)) + topic
    request += struct.pack(">iii", 1, partition.number, len(batch)) + batch
    assert _exchange(broker, request, 24 + len(topic))[-2:] == b"\0\0"


def knows_transactional_id(broker, transactional_id):
    name = transactional_id.encode()
    # DescribeTransactions version 0, for one id.
    request = struct.pack(">hhihbbb", 65, 0, 1, -1, 0, 2, len(name) + 1) + name + b"\0"
    return {0: True, 105: False}[int.from_bytes(_exchange(broker, request, 16)[-2:])]


def _exchange(broker, request, answer_bytes):
    host, port = broker.rsplit(":", 1)
    with socket.create_connection((host, int(port)), timeout=60) as link, link.makefile("rb") as answer:
        link.sendall(struct.pack(">i", len(request)) + request)
        return answer.read(answer_bytes)


def _small(number):
    """A zigzag varint of one byte."""
    assert -1 <= number < 64
    return bytes([1 if number < 0 else 2 * number])


def _sized(data):
    return _small(-1) if data is None else _small(len(data)) + data


def _crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF
