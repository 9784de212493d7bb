"""Real Apache Kafka and Redis servers on loopback, for development, tests and benchmarks.

Standard library only: this runs before anything is installed.
"""

from localservices.errors import ServiceError
from localservices.kafka import KafkaCluster, KafkaNode
from localservices.ports import free_port
from localservices.probes import kafka_answers, redis_answers
from localservices.redis import RedisSentinel, RedisServer
from localservices.tools import run_tool

__all__ = [
    "KafkaCluster",
    "KafkaNode",
    "RedisSentinel",
    "RedisServer",
    "ServiceError",
    "free_port",
    "kafka_answers",
    "redis_answers",
    "run_tool",
]
