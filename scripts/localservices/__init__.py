"""Real Apache Kafka, Redis and PostgreSQL servers on loopback, for development, tests and benchmarks.

Standard library only: this runs before anything is installed.
"""

from localservices.errors import ServiceError
from localservices.kafka import KafkaCluster, KafkaNode
from localservices.ports import free_port
from localservices.postgres import PostgresServer
from localservices.probes import kafka_answers, postgres_answers, redis_answers
from localservices.redis import RedisSentinel, RedisServer
from localservices.tools import run_tool

__all__ = [
    "KafkaCluster",
    "KafkaNode",
    "PostgresServer",
    "RedisSentinel",
    "RedisServer",
    "ServiceError",
    "free_port",
    "kafka_answers",
    "postgres_answers",
    "redis_answers",
    "run_tool",
]
