"""Fixtures for real services. A test sees Kafka, Redis or PostgreSQL only if it asks for them."""

import os
import signal
import uuid
from collections.abc import Iterator
from pathlib import Path

import pytest

from localservices import KafkaCluster, RedisServer
from tests.support.alone import is_alone, pytest_runtest_protocol  # noqa: F401
from tests.support.services import shared_brokers, shared_postgres_dsn, shared_redis_url
from tests.support.workers import Site

pytest.register_assert_rewrite("tests.hazards.job")

# A shell's background job ignores SIGINT, and so would every command that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


def _hide_settings(patch: pytest.MonkeyPatch) -> None:
    for variable in list(os.environ):
        if variable.startswith("STREAMPROC_"):
            patch.delenv(variable)


@pytest.fixture(scope="session", autouse=True)
def _no_settings_in_wider_fixtures() -> Iterator[None]:
    """Module and session fixtures are set up before the per-test fixture below."""
    with pytest.MonkeyPatch.context() as patch:
        _hide_settings(patch)
        yield


@pytest.fixture(autouse=True)
def _no_settings_in_tests(monkeypatch: pytest.MonkeyPatch) -> None:
    _hide_settings(monkeypatch)


@pytest.fixture(scope="session")
def brokers() -> str:
    """The bootstrap servers of the Kafka that all tests share."""
    return shared_brokers()


@pytest.fixture(scope="session")
def redis_url() -> str:
    """The Redis that all tests share."""
    return shared_redis_url()


@pytest.fixture(scope="session")
def postgres_dsn() -> str:
    """The PostgreSQL that all tests share."""
    return shared_postgres_dsn()


@pytest.fixture(scope="module")
def private_kafka(tmp_path_factory: pytest.TempPathFactory) -> Iterator[KafkaCluster]:
    """The module's own cluster. A test that freezes or stops it has to leave it running again."""
    with KafkaCluster(tmp_path_factory.mktemp("kafka")) as cluster:
        yield cluster


@pytest.fixture
def private_redis(tmp_path_factory: pytest.TempPathFactory) -> Iterator[RedisServer]:
    """The test's own Redis, to freeze or restart."""
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def unique() -> str:
    """A name that no other test or run has used, legal for a topology or a topic."""
    return f"t{uuid.uuid4().hex[:12]}"


@pytest.fixture
def site(tmp_path: Path, unique: str, brokers: str) -> Iterator[Site]:
    """For real `streamproc` processes on the shared Kafka."""
    with Site(tmp_path, unique, brokers) as site:
        yield site


@pytest.fixture
def embedded_site(tmp_path: Path, unique: str) -> Iterator[Site]:
    with Site(tmp_path, unique) as site:
        yield site


@pytest.fixture(params=["embedded", "kafka"])
def any_site(request: pytest.FixtureRequest) -> Site:
    return request.getfixturevalue("site" if request.param == "kafka" else "embedded_site")


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """The long files start first, so that no worker is left with one. Those that run alone come last."""
    long = (
        "tests/topologies/",
        "tests/hazards/",
        "tests/neighbours/",
        "tests/evolution/",
        "tests/simulator/",
    )
    items.sort(key=lambda item: (is_alone(item), not item.nodeid.startswith(long)))
