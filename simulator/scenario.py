"""One topology, its traffic and its faults, all drawn from one seed, and the verdict on them."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any, Final

from simulator.evidence import DEAD_LETTERS, TOPOLOGY, Evidence
from simulator.faults import Faults
from simulator.kafka.cluster import Cluster, Settings
from simulator.stages.catalogue import ENDS, LINKS
from simulator.stages.ends import Entry
from simulator.stages.stage import Stage
from simulator.stand_ins import World, standing_in
from simulator.traffic import Traffic
from simulator.workers import GRACE, Workers
from simulator.world.redis import Redis
from simulator.world.scheduler import Scheduler
from streamproc import Stream, Topology

_KEYS: Final = [f"k{number}" for number in range(12)]
_FAULTS_IN_A_ROW: Final = 20
_BREAK_SECONDS: Final = 3
_RECOVERY_SECONDS: Final = 120  # For all work to be done once the faults have stopped.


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
    def __init__(self, seed: str, *, break_commit: bool, show: Callable[[str], None] | None = None) -> None:
        self.chance = chance = Random(seed)
        self.scheduler = scheduler = Scheduler(chance, show)
        scheduler.tick = chance.choice([0.02, 0.1, 0.2, 0.2, 0.2])
        settings = Settings(
            session_timeout=chance.choice([1, 2]),
            transaction_timeout=chance.choice([1.5, 3]),
            eager=chance.random() < 0.3,
            broken_commit=break_commit,
        )
        self.world = World(scheduler, Cluster(scheduler, settings), Redis(scheduler))
        is_source = chance.random() < 0.2
        traffic = Traffic(self.world.cluster, "input", 1 if is_source else chance.randint(1, 3))
        self.entry = Entry(traffic, is_source=is_source)
        self.stages = [kind(f"s{number}", self.world) for number, kind in enumerate(self.draw_stages())]
        self.traffic = [traffic, *(each for stage in self.stages for each in stage.traffic)]
        self.has_redis = chance.random() < 0.7
        self._commit_interval = chance.choice([0.05, 0.1, 0.3])

    def draw_stages(self) -> list[type[Stage]]:
        links, ends = self.chance.choice([(0, 1), (1, 0), (1, 1), (1, 1), (2, 0), (2, 1)])
        return [*self.chance.choices(LINKS, k=links), *self.chance.choices(ENDS, k=ends)]

    def run(self, faults: int, folder: Path) -> Report:
        scheduler = self.scheduler
        for part in (self.world.cluster.settings, *self.stages):
            scheduler.note(str(part))
        with standing_in(self.world):
            self.workers = Workers(self.world, self._build, folder, redis=self.has_redis)
            try:
                struck = self.disturb(faults)
                amid_faults = self._outputs()
                problems = self.scheduler.problems or self._recover() or self._stop()
            finally:
                self._clear_away()
        items = sum(len(each.sent) for each in self.traffic)
        digest = scheduler.history.digest()
        return Report(problems, struck, items, self._outputs(), amid_faults, scheduler.now, digest)

    def disturb(self, wanted: int) -> Counter[str]:
        """Start the workers, and feed them amid faults."""
        chance, faults = self.chance, Faults(self.world, self.workers, self.stages, wanted)
        for _ in range(chance.randint(1, 3)):
            self.workers.add()
        keys, pause = chance.choice([_KEYS, _KEYS[:1] * 30 + _KEYS]), chance.choice([0.05, 0.1, 0.2])
        next_look, outputs = _FAULTS_IN_A_ROW, 0
        while not faults.over and not self.scheduler.problems:
            self.scheduler.wait(chance.expovariate(1 / pause))
            if chance.random() < 0.3:
                chance.choice(self.traffic).send(chance.choices(keys, k=chance.randint(1, 4)))
            faults.strike()
            if faults.struck.total() >= next_look:
                self._let_work_move(outputs)
                next_look, outputs = next_look + _FAULTS_IN_A_ROW, self._outputs()
        return faults.struck

    def _let_work_move(self, outputs: int) -> None:
        """Faults that only meet workers which are still recovering would prove little."""
        deadline = self.scheduler.now + _BREAK_SECONDS
        while self._outputs() == outputs and self.scheduler.now < deadline:
            self.scheduler.wait(0.2)

    def _build(self) -> Topology:
        app = Topology(
            TOPOLOGY,
            commit_interval=self._commit_interval,
            dead_letters=DEAD_LETTERS,
            on_item_failure="dead_letter",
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
        deadline, pause = self.scheduler.now + _RECOVERY_SECONDS, 2.0
        while True:
            for traffic in self.traffic:
                traffic.send_last()
            self.scheduler.wait(pause)
            problems = self.scheduler.problems or list(self._audit())
            if not problems or self.scheduler.problems or self.scheduler.now > deadline:
                return problems
            pause = min(pause * 1.3, 15)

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

    def _outputs(self) -> int:
        return sum(stage.output_count() for stage in self.stages)

    def _clear_away(self) -> None:
        """No thread may be left for the garbage collector, which would run it in a later scenario."""
        for worker in self.workers.all:
            worker.wanted = False
        for worker in self.workers.running:
            self.workers.kill(worker)
        while self.scheduler.threads:
            self.scheduler.wait(1)
