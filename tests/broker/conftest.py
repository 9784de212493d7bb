from collections.abc import Iterator

import pytest

from localservices import KafkaCluster
from streamproc.broker.kafka import KafkaBroker
from streamproc.broker.sqlite import SqliteBroker
from tests.broker.bench import Bench
from tests.broker.relay import Relay

KAFKA_CONFIGS = {
    "kafka": {"heartbeat.interval.ms": 100},
    "kafka-new-protocol": {"group.protocol": "consumer"},
}


def _bench(kind: str, request: pytest.FixtureRequest) -> Iterator[Bench]:
    if kind in KAFKA_CONFIGS:
        broker = KafkaBroker(request.getfixturevalue("brokers"), KAFKA_CONFIGS[kind])
    else:
        broker = SqliteBroker(request.getfixturevalue("tmp_path") / "log.sqlite" if kind == "file" else None)
    with Bench(broker, request.getfixturevalue("unique")) as bench:
        yield bench


@pytest.fixture(params=["memory", "file", "kafka"])
def bench(request: pytest.FixtureRequest) -> Iterator[Bench]:
    yield from _bench(request.param, request)


@pytest.fixture(params=["memory", "file", *KAFKA_CONFIGS])
def group_bench(request: pytest.FixtureRequest) -> Iterator[Bench]:
    yield from _bench(request.param, request)


@pytest.fixture
def kafka(request: pytest.FixtureRequest) -> Iterator[Bench]:
    yield from _bench("kafka", request)


@pytest.fixture
def embedded(request: pytest.FixtureRequest) -> Iterator[Bench]:
    yield from _bench("file", request)


@pytest.fixture(scope="package")
def relay() -> Iterator[Relay]:
    with Relay() as relay:
        yield relay


@pytest.fixture(scope="package")
def strict_kafka(tmp_path_factory: pytest.TempPathFactory, relay: Relay) -> Iterator[KafkaCluster]:
    """One broker for these tests alone, with short time limits. A test that freezes it has to thaw it.

    Its listener for logins is reached through `relay`.
    """
    cluster = KafkaCluster(tmp_path_factory.mktemp("kafka"), listeners={"LOGIN": "SASL_PLAINTEXT"})
    relay.target = cluster.nodes[0].ports["LOGIN"]
    cluster.properties |= {
        "advertised.listeners": f"PLAINTEXT://{cluster.brokers},LOGIN://{relay.address}",
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.login.plain.sasl.jaas.config": (
            'org.apache.kafka.common.security.plain.PlainLoginModule required user_app="dummy-word";'
        ),
        "transactional.id.expiration.ms": 3000,
        "transaction.remove.expired.transaction.cleanup.interval.ms": 200,
    }
    with cluster:
        yield cluster
