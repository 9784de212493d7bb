"""The usual scenario: any topology, and faults of all kinds that overlap."""

from collections import Counter
from collections.abc import Sequence
from typing import Final

from simulator.faults import Faults
from simulator.scenario import Scenario
from simulator.stages.catalogue import ENDS, HEADS, LINKS
from simulator.stages.ends import Entry
from simulator.stages.lines import Line
from simulator.stages.stage import Stage
from simulator.traffic import KEYS, Traffic

_FAULTS_IN_A_ROW: Final = 20
_BREAK_SECONDS: Final = 3
_SHARE_WITH_CHAINS: Final = 0.4


class Storm(Scenario):
    most_faults = 400
    _deploys = 0.0  # The chance of one, beside each fault.

    def draw_topology(self) -> tuple[Entry, Sequence[Stage]]:
        chance = self.chance
        is_source = chance.random() < 0.2
        traffic = Traffic(self.world.cluster, "input", 1 if is_source else chance.randint(1, 3))
        if chance.random() < _SHARE_WITH_CHAINS:
            return Entry(traffic, is_source=is_source), self._draw_chain()
        links, ends = chance.choice([(0, 1), (1, 0), (1, 1), (1, 1), (2, 0), (2, 1)])
        kinds = [*chance.choices(LINKS, k=links), *chance.choices(ENDS, k=ends)]
        stages = [kind(f"s{number}", self.world) for number, kind in enumerate(kinds)]
        return Entry(traffic, is_source=is_source), stages

    def _draw_chain(self) -> Sequence[Stage]:
        chance = self.chance
        self._deploys = chance.choice([0, 0, 0.01, 0.05])
        self.chain = not self._deploys or chance.random() < 0.5
        head, line = chance.choice(HEADS)("s0", self.world), Line("s1", self.world)
        line.follow(head)
        ends = chance.choices(ENDS, k=chance.choice([0, 1, 1]))
        return [head, line, *(kind("s2", self.world) for kind in ends)]

    def _deploy(self) -> None:
        """One worker gets the new graph now, and each of the others when it next starts."""
        self.chain, self.world.rechained = not self.chain, True
        self.scheduler.note(f"DEPLOY: chain={self.chain}")
        if running := self.workers.running:
            self.workers.terminate(self.chance.choice(running))

    def disturb(self, wanted: int) -> Counter[str]:
        chance, faults = self.chance, Faults(self.world, self.workers, self.stages, wanted)
        for _ in range(chance.randint(1, 3)):
            self.workers.add()
        keys, pause = chance.choice([KEYS, KEYS[:1] * 30 + KEYS]), chance.choice([0.04, 0.07, 0.1, 0.15])
        next_look, outputs = _FAULTS_IN_A_ROW, 0
        while not faults.over and not self.scheduler.problems:
            self.scheduler.wait(chance.expovariate(1 / pause))
            if chance.random() < 0.18:
                chance.choice(self.traffic).send(chance.choices(keys, k=chance.randint(1, 4)))
            if self._deploys and chance.random() < self._deploys:
                self._deploy()
            faults.strike()
            if faults.struck.total() >= next_look:
                self._let_work_move(outputs)
                next_look, outputs = next_look + _FAULTS_IN_A_ROW, self.output_count()
        if self.world.rechained:  # Windows wait for the deploy to be finished.
            for worker in self.workers.running:
                self.workers.terminate(worker)
        return faults.struck

    def _let_work_move(self, outputs: int) -> None:
        """Faults that only meet workers which are still recovering would prove little."""
        deadline = self.scheduler.now + _BREAK_SECONDS
        while self.output_count() == outputs and self.scheduler.now < deadline:
            self.scheduler.wait(0.2)
