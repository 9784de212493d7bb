"""Find the servers that all tests share. Without them a test fails: a skip would hide it."""

import os
from collections.abc import Callable
from urllib.parse import urlsplit

import pytest

from localservices import kafka_answers, postgres_answers, redis_answers

# Copied on import, because tests run with these variables removed.
_ENVIRONMENT = dict(os.environ)
_WAY_OUT = 'run scripts/test, or first: eval "$(scripts/services up)"'


def shared_brokers() -> str:
    brokers = address_in("STREAMPROC_BROKERS")
    if not any(_answers(kafka_answers, f"//{address.strip()}", 9092) for address in brokers.split(",")):
        pytest.fail(f"Kafka does not answer at {brokers}; {_WAY_OUT}", pytrace=False)
    return brokers


def shared_redis_url() -> str:
    url = address_in("STREAMPROC_REDIS_URL")
    if not _answers(redis_answers, url, 6379):
        pytest.fail(f"Redis does not answer at STREAMPROC_REDIS_URL; {_WAY_OUT}", pytrace=False)
    return url


def shared_postgres_dsn() -> str:
    dsn = address_in("STREAMPROC_POSTGRES_DSN")
    if not _answers(postgres_answers, dsn, 5432):
        pytest.fail(f"PostgreSQL does not answer at STREAMPROC_POSTGRES_DSN; {_WAY_OUT}", pytrace=False)
    return dsn


def address_in(variable: str) -> str:
    value = _ENVIRONMENT.get(variable)
    if not value:
        pytest.fail(f"{variable} is not set; {_WAY_OUT}", pytrace=False)
    return value


def _answers(probe: Callable[[str, int], bool], url: str, default_port: int) -> bool:
    parts = urlsplit(url)
    return parts.hostname is not None and probe(parts.hostname, parts.port or default_port)
