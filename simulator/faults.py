"""The faults. Each counts only once it has struck."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Final

from simulator.kafka.producer import COMMIT_STEPS
from simulator.stages.calls import GuardedCall
from simulator.stages.stage import Stage
from simulator.stand_ins import World
from simulator.workers import Worker, Workers
from simulator.world.process import Process

_STEPS: Final = [
    *COMMIT_STEPS,
    *("before reset", "after reset", "after read commits", "polling"),
    *("writing state", "writing the file", "cutting the file"),
]
_MOST_WORKERS: Final = 3


class Faults:
    """A fault is a method that takes a running worker and its process, and returns whether it struck."""

    def __init__(self, world: World, workers: Workers, stages: Sequence[Stage], wanted: int) -> None:
        self._world = world
        self._scheduler = world.scheduler
        self._chance = world.scheduler.chance
        self._workers = workers
        self._stages = stages
        self._wanted = wanted
        self.struck: Counter[str] = Counter()
        # Some kinds are left out, as one can hide what another would show. A rebalance always strikes.
        kinds = [name for name in FAULTS if name == "rebalance" or self._chance.random() < 0.8]
        ends_processes = self._chance.random() < 0.75
        self._kinds = [name for name in kinds if ends_processes or name not in _ENDINGS]
        self._weights = [FAULTS[name][0] for name in self._kinds]

    @property
    def over(self) -> bool:
        return self.struck.total() >= self._wanted

    def strike(self) -> None:
        """At once, or when a worker next comes to some step."""
        if not (running := self._workers.running):
            return
        worker = self._chance.choice(running)
        [name] = self._chance.choices(self._kinds, self._weights)
        _, steps, fault = FAULTS[name]
        assert worker.process
        strike = partial(self._strike, name, fault, worker, worker.process)
        if steps:
            worker.process.traps[self._chance.choice(steps)] = strike
        else:
            strike()

    def _strike(self, name: str, fault: "Fault", worker: Worker, process: Process) -> None:
        if not self.over and fault(self, worker, process):
            self.struck[name] += 1
            self._scheduler.note(f"FAULT: {name}, {worker.name}")

    def _seconds(self) -> float:
        """Mostly short, and now and then past the timeouts of the session and the transaction."""
        return self._chance.random() ** 4 * 2 * self._world.cluster.settings.session_timeout

    def death(self, worker: Worker, process: Process) -> bool:
        self._workers.kill(worker)
        return True

    def lost_disk(self, worker: Worker, process: Process) -> bool:
        self._workers.kill(worker)
        if self._chance.random() < 0.5:
            self._workers.wipe(worker)
        for folder, versions in self._world.disks.stores.items():
            if folder.is_relative_to(worker.folder):
                versions.clear()
        return True

    def full_disk(self, worker: Worker, process: Process) -> bool:
        process.disk_full = True
        return True

    def stop(self, worker: Worker, process: Process) -> bool:
        self._workers.terminate(worker)
        return True

    def scaling(self, worker: Worker, process: Process) -> bool:
        wanted = sum(each.wanted for each in self._workers.all)
        if wanted < self._chance.randint(2, _MOST_WORKERS):
            self._workers.add()
            return True
        worker.wanted = False
        return self.stop(worker, process)

    def broken_connection(self, worker: Worker, process: Process) -> bool:
        process.connection_broke = True
        return True

    def network_cut(self, worker: Worker, process: Process) -> bool:
        process.cut_until = max(process.cut_until, self._scheduler.now + (seconds := self._seconds()))
        self._world.cluster.hears_nothing(process, seconds)
        return True

    def freeze(self, worker: Worker, process: Process) -> bool:
        process.frozen_until = max(process.frozen_until, self._scheduler.now + (seconds := self._seconds()))
        self._world.cluster.hears_nothing(process, seconds)
        return True

    def lost_session(self, worker: Worker, process: Process) -> bool:
        return self._world.cluster.expel(process)

    def rebalance(self, worker: Worker, process: Process) -> bool:
        if groups := [group for group in self._world.cluster.groups.values() if group.members]:
            self._chance.choice(groups).rebalance()
        return bool(groups)

    def lost_leader(self, worker: Worker, process: Process) -> bool:
        log = self._chance.choice([log for logs in self._world.cluster.topics.values() for log in logs])
        log.leaderless = True
        self._scheduler.after(self._seconds(), log.elect_leader)
        return True

    def clock_jump(self, worker: Worker, process: Process) -> bool:
        process.clock_error = self._chance.uniform(-1, 1) * self._chance.choice([0.1, 2, 20])
        return True

    def lost_redis(self, worker: Worker, process: Process) -> bool:
        redis = self._world.redis
        used = bool(redis.data)
        redis.data, redis.down_until = {}, self._scheduler.now + self._seconds()
        return used

    def outage(self, worker: Worker, process: Process) -> bool:
        if stages := [stage for stage in self._stages if isinstance(stage, GuardedCall)]:
            self._chance.choice(stages).go_down(self._seconds())
        return bool(stages)


Fault = Callable[[Faults, Worker, Process], bool]
Kinds = dict[str, tuple[int, Sequence[str], Fault]]  # With a weight, and the steps where it strikes.

_ENDINGS: Final[Kinds] = {
    "death in a commit": (3, COMMIT_STEPS, Faults.death),
    "death elsewhere": (1, _STEPS[len(COMMIT_STEPS) :], Faults.death),
    "lost disk": (1, COMMIT_STEPS, Faults.lost_disk),
    "full disk": (1, ("writing state", "writing the file"), Faults.full_disk),
    "SIGTERM": (1, (), Faults.stop),
    "scaling": (1, (), Faults.scaling),
}
FAULTS: Final[Kinds] = _ENDINGS | {
    "commit of unknown outcome": (10, ("before commit", "after commit"), Faults.broken_connection),
    "failed request": (
        6,
        [step for step in _STEPS if step.startswith(("before", "after"))],
        Faults.broken_connection,
    ),
    "network cut": (4, _STEPS, Faults.network_cut),
    "frozen worker": (6, _STEPS, Faults.freeze),
    "lost session": (4, _STEPS, Faults.lost_session),
    "rebalance": (8, (), Faults.rebalance),
    "lost leader": (3, (), Faults.lost_leader),
    "clock jump": (4, (), Faults.clock_jump),
    "lost Redis": (3, (), Faults.lost_redis),
    "outage": (3, (), Faults.outage),
}
