"""One run: start everything, apply the faults, let the work finish, and hand the evidence to the checker."""

import json
import math
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path

from confluent_kafka import Message

from chaos.background import SoakFailed, repeating
from chaos.brokers import SESSION_MS, Brokers, Progress
from chaos.checker import BRANCHES, HOLDERS, Evidence, Rows, check
from chaos.conductor import Conductor
from chaos.database import Database
from chaos.faults import Faults
from chaos.feed import DISORDER_MS, PARTITIONS, QUIET_MS, WINDOW_MS, Feed
from chaos.lake import LakeWatcher
from chaos.network import Network
from chaos.operator import Operator
from chaos.schedule import Fault
from chaos.service import Service
from chaos.workers import Commands, Worker
from localservices import KafkaCluster, PostgresServer, RedisServer

PROTOCOLS = ("classic", "consumer")
_OUTPUTS = {
    "trunk": ("enriched", "rejected"),
    "windows": ("paid", "revenue"),
    "holds": ("posted", "timeline"),
}
_GROUPS = {"trunk": ("validate", "enrich", "archive"), "windows": ("revenue", "paid"), "holds": HOLDERS}
_TOPICS = ("orders", "payments", "late", "parts", *chain(*_OUTPUTS.values()))
_RETRY_PAUSE = 4


@dataclass(frozen=True)
class Report:
    faults: Counter[str]
    evidence: Evidence
    during_faults: Counter[str]  # The records committed, by topic, before the last fault had healed.
    problems: list[str]


@dataclass
class Soak:
    cluster: KafkaCluster
    folder: Path
    seed: int
    protocol: str
    break_commit: bool = False
    say: Callable[[str], None] = print
    branches: Sequence[str] = BRANCHES
    most_snags: int | None = None  # A short run ends sooner if the operator has released every key by then.

    def __post_init__(self) -> None:
        self._name = f"soak{uuid.uuid4().hex[:8]}"
        self._brokers = Brokers(self.cluster)
        self._file = self.folder / "archive.jsonl"
        self._lake = LakeWatcher(self.folder / "lake")
        self._letter_topics = {
            node: f"{self._name}.{node}.dlq" for node in HOLDERS if "holds" in self.branches
        }
        self._outputs = [topic for part in ("trunk", *self.branches) for topic in _OUTPUTS[part]]
        self._groups = [
            f"{self._name}.{node}" for part in ("trunk", *self.branches) for node in _GROUPS[part]
        ]

    def run(self, schedule: Iterable[Fault], seconds: float = math.inf) -> Report:
        """Raises `SoakFailed` if a worker ends by itself or the work stalls."""
        self._brokers.create(self._topics(_TOPICS), PARTITIONS)
        feed = Feed(self._brokers.settings, self._name, self.seed, self.most_snags)
        with ExitStack() as stack:
            redis = stack.enter_context(RedisServer(self.folder / "redis"))
            database = Database(stack.enter_context(PostgresServer(self.folder / "postgres")))
            stack.enter_context(repeating(self._lake.look, 0.1))
            service = stack.enter_context(Service())
            stack.enter_context(repeating(service.handle_request, 0))
            reader = stack.enter_context(
                closing(self._brokers.reader(self._topics(self._outputs), PARTITIONS))
            )
            progress, commands = Progress(reader), self._commands(redis, database, service)
            ports = [node.ports["PLAINTEXT"] for node in self.cluster.nodes]
            workers = [Worker(commands, n, stack.enter_context(closing(Network(ports)))) for n in range(4)]
            for worker in workers:
                stack.callback(worker.kill)
            for worker in workers[:3]:
                worker.start()
            faults = Faults(self._groups, workers, self._brokers, redis, database, service, self._file)
            conductor = Conductor(faults, workers, progress, self._outputs, self.say)
            operator = Operator(commands, database, self.seed, self.say)
            with (
                closing(self._brokers.reader([*self._letter_topics.values()], 1)) as letters,
                repeating(lambda: feed.top_up(progress.counts["enriched"]), 0.2),
                repeating(
                    lambda: operator.work_amid_faults(letters) if conductor.struck else None, _RETRY_PAUSE
                ),
            ):
                try:
                    conductor.run(schedule, seconds)
                finally:
                    database.server.thaw()  # The operator may be waiting for it.
            during_faults = progress.counts.copy()

            self.say("the faults are over; finishing the work")
            feed.close_windows()
            for worker in workers:
                if worker.undisturbed:
                    worker.terminate()
            conductor.wait(lambda: all(worker.gone for worker in workers), "the workers to stop")
            conductor.wait(self._brokers.in_sync, "the brokers to catch up")
            for number in count(1):  # A key that is released may be held again.
                accounting = commands.finish(f"finish-{number}")
                held = {node: self._brokers.read(topic, 1) for node, topic in self._letter_topics.items()}
                if not operator.notice(chain(*held.values())) and number > 1:
                    break
                operator.work()
            tables = database.tables()

        evidence = Evidence(
            branches=self.branches,
            window_ms=WINDOW_MS,
            quiet_ms=QUIET_MS,
            **{topic: _values(self._brokers.read(f"{self._name}-{topic}", PARTITIONS)) for topic in _TOPICS},
            **tables,
            dead_letters=_values(self._brokers.read(f"{self._name}.enrich.dlq", 1)),
            held={node: _values(messages) for node, messages in held.items()},
            lake=self._lake.versions(),
            litter=self._lake.litter(),
            archive=[json.loads(line) for line in self._file.read_bytes().splitlines()],
            accounting=accounting,
            idempotency_keys=service.idempotency_keys,
        )
        if len(evidence.orders) != feed.orders:
            raise SoakFailed(f"Kafka holds {len(evidence.orders)} of the {feed.orders} orders sent")
        return Report(conductor.struck, evidence, during_faults, check(evidence))

    def _commands(self, redis: RedisServer, database: Database, service: Service) -> Commands:
        kafka: dict[str, object] = {"GROUP_PROTOCOL": self.protocol, "TRANSACTION_TIMEOUT_MS": 2 * SESSION_MS}
        if self.protocol == "classic":  # With the other, the broker sets these.
            kafka |= {"SESSION_TIMEOUT_MS": SESSION_MS, "HEARTBEAT_INTERVAL_MS": 250}
        env = {"STREAMPROC_BROKERS": self.cluster.brokers, "STREAMPROC_REDIS_URL": redis.url}
        env |= {f"STREAMPROC_KAFKA_{name}": str(value) for name, value in kafka.items()}
        params = {"name": self._name, "port": service.port, "file": self._file}
        params |= {"dsn": database.server.dsn, "lake": self._lake.folder, "branches": "+".join(self.branches)}
        params |= {"window_ms": WINDOW_MS, "disorder_ms": DISORDER_MS, "quiet_ms": QUIET_MS}
        return Commands(self.folder, env, params, "chaos.sabotage" if self.break_commit else "streamproc")

    def _topics(self, suffixes: Iterable[str]) -> list[str]:
        return [f"{self._name}-{suffix}" for suffix in suffixes]


def _values(messages: Iterable[Message]) -> Rows:
    return [json.loads(message.value() or b"") for message in messages]
