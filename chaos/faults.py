"""Each fault is a generator: it yields a condition whenever it has to wait, and `STRUCK` once it has hit."""

import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from operator import gt
from pathlib import Path
from typing import Final, TypeVar

from chaos.brokers import SESSION_MS, Brokers
from chaos.database import Database
from chaos.schedule import Fault
from chaos.service import Service
from chaos.workers import Worker
from localservices import KafkaNode, RedisServer

T = TypeVar("T")
Condition = Callable[[], object]
Course = Iterator[Condition]

STRUCK: Final[Condition] = object
_SESSION: Final = SESSION_MS / 1000
_USUAL_WORKERS: Final = 3


class Faults:
    def __init__(
        self,
        groups: Sequence[str],
        workers: Sequence[Worker],
        brokers: Brokers,
        redis: RedisServer,
        database: Database,
        service: Service,
        archive: Path,
    ) -> None:
        self._groups = groups
        self._workers = workers
        self._brokers = brokers
        self._redis = redis
        self._database = database
        self._service = service
        self._archive = archive
        self._parked = list(workers[_USUAL_WORKERS:])
        self._redis_down = self._database_down = False
        self._written = (0, 0)  # When the database last came back.

    def course(self, fault: Fault) -> Course:
        courses = {
            "kill -9": self._kill,
            "wiped state": self._kill,
            "SIGSTOP": self._freeze,
            "SIGTERM": self._terminate,
            "scaling": self._scale,
            "broker loss": self._lose_broker,
            "coordinator loss": self._lose_coordinator,
            "Redis loss": self._lose_redis,
            "outage": self._outage,
            "black hole": self._cut_network,
            "lost replies": self._cut_network,
            "full disk": self._fill_disk,
            "database kill": self._lose_database,
            "database restart": self._lose_database,
            "database freeze": self._lose_database,
        }
        return courses[fault.kind](fault)

    def _kill(self, fault: Fault) -> Course:
        yield self._at_work
        worker = _one_of(self._at_work(), fault)
        worker.kill()
        if fault.kind == "wiped state":
            shutil.rmtree(worker.data_dir, ignore_errors=True)
        yield STRUCK
        yield _after(fault.length**2 * _SESSION * 1.5)  # Mostly back within its session, but not always.
        worker.start()

    def _freeze(self, fault: Fault) -> Course:
        yield self._at_work
        worker = _one_of(self._at_work(), fault)
        worker.freeze()
        yield STRUCK
        yield _after(_SESSION * (0.75 + 2 * fault.length))
        worker.thaw()

    def _terminate(self, fault: Fault) -> Course:
        yield self._at_work
        worker = _one_of(self._at_work(), fault)
        worker.terminate()
        yield STRUCK
        yield lambda: worker.gone
        worker.start()

    def _scale(self, fault: Fault) -> Course:
        """Between two workers and four."""
        if len(self._parked) == 2 or (self._parked and fault.length < 0.5):
            yield lambda: self._parked[0].gone
            self._parked.pop(0).start()
        else:
            yield self._at_work
            self._parked.append(_one_of(self._at_work(), fault))
            self._parked[-1].terminate()
        yield STRUCK

    def _lose_broker(self, fault: Fault) -> Course:
        yield self._brokers.in_sync
        yield from self._crash(_one_of(self._brokers.cluster.nodes, fault), fault)

    def _lose_coordinator(self, fault: Fault) -> Course:
        yield self._brokers.in_sync
        found: list[KafkaNode] = []

        def is_found() -> bool:  # One condition, so that the conductor's time limit holds for all tries.
            found.extend(filter(None, [self._brokers.coordinator(_one_of(self._groups, fault))]))
            return bool(found)

        yield is_found
        yield from self._crash(found[0], fault)

    def _crash(self, node: KafkaNode, fault: Fault) -> Course:
        node.kill()
        yield STRUCK
        yield _after(fault.length * 2)
        node.launch()
        yield node.answers

    def _lose_redis(self, fault: Fault) -> Course:
        """It comes back empty."""
        yield lambda: not self._redis_down
        self._redis_down = True
        self._redis.kill()
        yield STRUCK
        yield _after(1 + fault.length * 5)
        self._redis.launch()
        yield self._redis.answers
        self._redis_down = False

    def _lose_database(self, fault: Fault) -> Course:
        """Only once both sinks have written again, so that it has sessions to break."""
        server = self._database.server
        while self._database_down or not all(map(gt, self._database.written(), self._written)):
            yield _after(0.2)
        self._database_down = True
        blows = {"kill": server.kill, "restart": server.stop, "freeze": server.freeze}
        blows[fault.kind.removeprefix("database ")]()
        yield STRUCK
        yield _after(_SESSION * (0.25 + 3 * fault.length))  # Up to more than a transaction's timeout.
        server.thaw()
        server.launch()
        yield server.answers
        self._database_down, self._written = False, self._database.written()

    def _outage(self, fault: Fault) -> Course:
        yield lambda: not self._service.down
        self._service.down = True
        yield STRUCK
        yield _after(0.5 + fault.length * 2)
        self._service.down = False

    def _cut_network(self, fault: Fault) -> Course:
        """Between one worker and all brokers, or one of them. With lost replies, its requests still act."""
        yield self._connected
        network = _one_of(self._connected(), fault).network
        ports, before = network.broker_ports, network.swallowed
        choices = [*([ports] * len(ports)), *([port] for port in ports)]
        network.cut(
            choices[int(fault.target * 1000) % len(choices)],
            ["replies"] if fault.kind == "lost replies" else ["requests", "replies"],
        )
        yield lambda: network.swallowed > before
        yield STRUCK
        yield _after(_SESSION * (0.75 + 4 * fault.length))  # Up to twice a transaction's timeout and more.
        network.heal()

    def _fill_disk(self, fault: Fault) -> Course:
        """For all workers, until it has stopped one. Either no file can grow, or the archive's line tears."""
        yield self._archive.exists
        room = 0 if fault.target < 0.5 else self._archive.stat().st_size + int(fault.length * 1000)
        before = sum(worker.full_disk_stops for worker in self._workers)

        def has_stopped_one() -> bool:
            if sum(worker.full_disk_stops for worker in self._workers) > before:
                return True
            for worker in self._workers:  # Again and again, because other faults start new ones.
                worker.limit_files(room)
            return False

        yield has_stopped_one
        for worker in self._workers:
            worker.limit_files(None)
        yield STRUCK

    def _connected(self) -> list[Worker]:
        return [each for each in self._at_work() if each.network.whole]

    def _at_work(self) -> list[Worker]:
        """To hit a worker that has no partitions yet would prove little."""
        return [each for each in self._workers if each.undisturbed and each.life in self._service.callers]


def _one_of(choices: Sequence[T], fault: Fault) -> T:
    return choices[int(fault.target * len(choices))]


def _after(seconds: float) -> Condition:
    due = time.monotonic() + seconds
    return lambda: time.monotonic() >= due
