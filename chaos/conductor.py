"""Sets off one fault after another. They may overlap, but work has to commit between any two."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from chaos.background import SoakFailed
from chaos.brokers import Progress
from chaos.faults import STRUCK, Condition, Course, Faults
from chaos.schedule import HAND, Fault
from chaos.workers import Worker

_RECORDS_BETWEEN = 25
_LEAST_GAP = 0.5
_STALL_SECONDS = 120


class Conductor:
    def __init__(
        self,
        faults: Faults,
        workers: Sequence[Worker],
        progress: Progress,
        outputs: Sequence[str],
        say: Callable[[str], None],
    ) -> None:
        self._faults = faults
        self._workers = workers
        self._progress = progress
        self._outputs = outputs
        self._say = say
        self._under_way: dict[Course, Condition] = {}
        self.struck: Counter[str] = Counter()

    def run(self, schedule: Iterable[Fault], seconds: float) -> None:
        """No fault begins after `seconds`. Returns once all have healed."""
        end = time.monotonic() + seconds
        counts, at_last_hand = self._progress.counts, Counter[str]()
        self._await_more(at_last_hand, {"enriched": _RECORDS_BETWEEN})
        for number, fault in enumerate(schedule):
            if number and number % HAND == 0:
                self._await_more(at_last_hand, dict.fromkeys(self._outputs, 1))
                at_last_hand = counts.copy()
            if time.monotonic() > end:
                break
            self._strike(fault)
            committed = ", ".join(f"{counts[output]} {output}" for output in self._outputs)
            self._say(f"fault {number + 1}: {fault.kind}; {committed}")
            # What was committed before the fault may still be on its way to us, and must not count.
            gap_over = time.monotonic() + _LEAST_GAP
            while time.monotonic() < gap_over:
                self._turn()
            self._await_more(counts.copy(), {"enriched": _RECORDS_BETWEEN})
        self.wait(lambda: not self._under_way, "the faults to heal")

    def wait(self, condition: Condition, what: str) -> None:
        deadline = time.monotonic() + _STALL_SECONDS
        while not condition():
            if time.monotonic() > deadline:
                raise SoakFailed(
                    f"waited {_STALL_SECONDS} s for {what}; committed: {dict(self._progress.counts)}"
                )
            self._turn()

    def _strike(self, fault: Fault) -> None:
        course = self._faults.course(fault)
        while (condition := next(course)) is not STRUCK:
            self.wait(condition, f"a chance of {fault.kind}")
        self.struck[fault.kind] += 1
        self._under_way[course] = STRUCK

    def _await_more(self, before: Counter[str], more: dict[str, int]) -> None:
        counts = self._progress.counts
        self.wait(
            lambda: all(counts[o] >= before[o] + n for o, n in more.items()), f"more of {', '.join(more)}"
        )

    def _turn(self) -> None:
        self._progress.update(0.1)
        for worker in self._workers:
            worker.watch()
        for course, condition in list(self._under_way.items()):
            if condition():
                if (following := next(course, None)) is None:
                    del self._under_way[course]
                else:
                    self._under_way[course] = following
