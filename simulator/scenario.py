"""One topology, its traffic and its faults, all drawn from one seed, and the verdict on them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any, ClassVar, Final

from simulator.evidence import DEAD_LETTERS, TOPOLOGY, Evidence
from simulator.kafka.cluster import Cluster, Settings
from simulator.stages.ends import Entry
from simulator.stages.stage import Stage
from simulator.stand_ins import World, standing_in
from simulator.traffic import Traffic
from simulator.workers import GRACE, Workers
from simulator.world.redis import Redis
from simulator.world.scheduler import Scheduler
from streamproc import Stream, Topology

_RECOVERY_SECONDS: Final = 120  # For all work to be done once the faults have stopped.
_BESIDE_BACKOFFS: Final = 60  # Or this long more than the backoffs, as retries may have to take turns.


@dataclass(frozen=True)
class Report:
    problems: list[str]
    faults: Counter[str]
    items: int
    outputs: int
    outputs_amid_faults: int
    seconds: float  # Virtual ones.
    digest: bytes


class Scenario:
    """A kind of scenario says what the topology is, and what happens to it."""

    most_faults: ClassVar[int]
    chain = False  # For the processes that start from now on.

    def __init__(
        self, seed: int, number: int, *, break_commit: bool, show: Callable[[str], None] | None = None
    ) -> None:
        self.number = number
        self.chance = chance = Random(f"{seed}/{number}")
        self.scheduler = scheduler = Scheduler(chance, show)
        scheduler.tick = chance.choice([0.02, 0.1, 0.1, 0.2, 0.2, 0.2, 0.3, 0.3])
        settings = Settings(
            session_timeout=chance.choice([1, 2]),
            transaction_timeout=chance.choice([1.5, 3]),
            eager=chance.random() < 0.3,
            broken_commit=break_commit,
        )
        self.world = World(scheduler, Cluster(scheduler, settings), Redis(scheduler))
        self.has_redis = chance.random() < 0.7
        self._commit_interval = chance.choice([0.05, 0.1, 0.3])
        self.entry, self.stages = self.draw_topology()
        self.traffic = [self.entry.traffic, *(each for stage in self.stages for each in stage.traffic)]

    def draw_topology(self) -> tuple[Entry, Sequence[Stage]]:
        raise NotImplementedError

    def disturb(self, wanted: int) -> Counter[str]:
        """Start workers, and feed them until that many faults have struck. Returns them by kind."""
        raise NotImplementedError

    def run(self, faults: int, folder: Path) -> Report:
        scheduler = self.scheduler
        for part in (self.world.cluster.settings, *self.stages):
            scheduler.note(str(part))
        with standing_in(self.world):
            self.workers = Workers(self.world, self._build, folder, redis=self.has_redis)
            try:
                struck = self.disturb(faults)
                amid_faults = self.output_count()
                problems = self.scheduler.problems or self._recover() or self._stop()
            finally:
                self._clear_away()
        items = sum(len(each.sent) for each in self.traffic)
        digest = scheduler.history.digest()
        return Report(problems, struck, items, self.output_count(), amid_faults, scheduler.now, digest)

    def all_done(self, seconds: float, closing: Sequence[Traffic] = ()) -> list[str]:
        """Waits until no stage has a complaint, and otherwise returns those that are left after that long."""
        deadline, pause = self.scheduler.now + seconds, 1.5
        while True:
            for traffic in closing:
                traffic.send_last()
            self.scheduler.wait(pause)
            problems = self.scheduler.problems or list(self._audit())
            if not problems or self.scheduler.problems or self.scheduler.now > deadline:
                return problems
            pause = min(pause * 1.3, 15)

    def output_count(self) -> int:
        return sum(stage.output_count() for stage in self.stages)

    def _build(self) -> Topology:
        app = Topology(
            TOPOLOGY,
            chain=self.chain,
            commit_interval=self._commit_interval,
            dead_letters=DEAD_LETTERS,
            on_item_failure="dead_letter",
            resources=(),
        )
        stream: Stream[Any] | None = self.entry.build(app)
        for stage in self.stages:
            assert stream
            if stream := stage.build(app, stream):
                stream.to_topic(stage.output)
        return app

    def _recover(self) -> list[str]:
        """Work has to go on by itself, with the workers as the faults have left them."""
        self.scheduler.note("the faults are over")
        backoffs = self.world.backoffs
        base = self.scheduler.now + _BESIDE_BACKOFFS - backoffs.seconds
        problems = self.all_done(_RECOVERY_SECONDS, self.traffic)
        while problems and not self.scheduler.problems and self.scheduler.now < base + backoffs.seconds:
            problems = self.all_done(base + backoffs.seconds - self.scheduler.now, self.traffic)
        return problems

    def _stop(self) -> list[str]:
        """Nothing may change as the workers stop. Then a last one may flush the windows."""
        workers = self.workers
        for worker in workers.all:
            worker.wanted = False
        for worker in workers.running:
            workers.terminate(worker)
        if not self._all_end_within(GRACE + 1):
            return ["a worker has outlasted its grace period"]
        if flushed := self.chance.random() < 0.3:
            workers.add(until_done=True, flush=True)
            if not self._all_end_within(_RECOVERY_SECONDS):
                return ["--until-done does not end"]
        self.scheduler.wait(1)  # For the last markers.
        return self.scheduler.problems or list(self._audit(flushed=flushed))

    def _all_end_within(self, seconds: float) -> bool:
        deadline = self.scheduler.now + seconds
        while self.workers.running and self.scheduler.now < deadline:
            self.scheduler.wait(0.1)
        return not self.workers.running

    def _audit(self, *, flushed: bool = False) -> Iterator[str]:
        run, inputs = Evidence(self.world, self.workers.deaths, flushed), self.entry.traffic.sent
        for stage in self.stages:
            yield from stage.check(run, inputs)
            inputs = run.values(stage.output)

    def _clear_away(self) -> None:
        """No thread may be left for the garbage collector, which would run it in a later scenario."""
        for worker in self.workers.all:
            worker.wanted = False
        for worker in self.workers.running:
            self.workers.kill(worker)
        while self.scheduler.threads:
            self.scheduler.wait(1)
