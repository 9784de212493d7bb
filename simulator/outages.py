"""An outage or a bad item, behind a breaker with `when_open="pause", max_pause=None`.

No good item may be given up, and all must be served once the service is back, with no further traffic.
Where other items can run, a bad one has to be given up promptly. The scenarios go through `CASES` in turn.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import product
from typing import Final

from simulator.evidence import Evidence
from simulator.scenario import Scenario
from simulator.stages.calls import CONCURRENCIES, ORDERS, RETRIES, GuardedCall
from simulator.stages.ends import Entry
from simulator.stages.stage import Stage
from simulator.traffic import KEYS, Traffic

# The keys of each kind of stream, and the mean seconds between its items.
_STREAMS: Final = {"quiet": (KEYS, 4.0), "hot key": (KEYS[:1], 0.2), "steady": (KEYS, 0.2)}
CASES: Final = list(product(_STREAMS, ORDERS, CONCURRENCIES, RETRIES))
_STRIDE: Final = 41  # It shares no factor with their number, so any few scenarios vary every option.

_OUTAGE_SECONDS: Final = (0.1, 0.5, 2, 8)
_CATCH_UP_SECONDS: Final = 60
_PROMPT_SECONDS: Final = 10  # With five other items a second.


class Outages(Scenario):
    most_faults = 3

    def draw_topology(self) -> tuple[Entry, Sequence[Stage]]:
        self._call = call = GuardedCall("call", self.world)
        self._stream, call.options["order"], call.options["concurrency"], call.retries = CASES[
            self.number * _STRIDE % len(CASES)
        ]
        del call.options["max_buffer_bytes"]  # Behind a full buffer, no other item can run.
        self._input = Traffic(self.world.cluster, "input", self.chance.randint(1, 3))
        return Entry(self._input, is_source=False), [call]

    def disturb(self, wanted: int) -> Counter[str]:
        workers = [self.workers.add() for _ in range(self.chance.randint(1, 2))]
        self.scheduler.note(f"the stream is {self._stream}")
        struck: Counter[str] = Counter()
        while struck.total() < wanted and not self.scheduler.problems:
            self._outage()
            struck["outage"] += 1
            self.scheduler.problems = self.all_done(_CATCH_UP_SECONDS)
        if not self.scheduler.problems:
            self._bad_item(shares_evidence=self.has_redis or len(workers) == 1)
        return struck

    def _outage(self) -> None:
        """It meets an item on its way, which may just have had a blip. The stream may end within it."""
        chance, (keys, _) = self.chance, _STREAMS[self._stream]
        self._flow(chance.random() * 2)
        self._input.send([chance.choice(keys)], chance.choice(["plain", "flaky"]))
        self.scheduler.wait(chance.choice([0, 0.05, 0.3]) * chance.random())
        self._call.go_down(seconds := chance.choice(_OUTAGE_SECONDS))
        self.scheduler.note(f"FAULT: an outage of {seconds} s")
        self._flow(flowing := seconds * chance.choice([0, 0.5, 1.2]))
        self.scheduler.wait(max(seconds - flowing, 0))

    def _flow(self, seconds: float) -> None:
        (keys, pause), end = _STREAMS[self._stream], self.scheduler.now + seconds
        while self.scheduler.now + (gap := self.chance.expovariate(1 / pause)) < end:
            self.scheduler.wait(gap)
            self._input.send([self.chance.choice(keys)])
        self.scheduler.wait(end - self.scheduler.now)

    def _bad_item(self, *, shares_evidence: bool) -> None:
        """On the first key, with a few more of that key behind it."""
        place = self._input.partition_of
        others = [
            key
            for key in KEYS[1:]
            if (place(key) == place(KEYS[0]) and self._call.options["order"] != "partition")
            or (place(key) != place(KEYS[0]) and shares_evidence)
        ]
        if not others:
            return None
        self._input.send(KEYS[:1], "hopeless")
        bad, deadline = self._input.sent[-1], self.scheduler.now + _PROMPT_SECONDS
        self._input.send(KEYS[:1] * self.chance.randint(0, 3), "plain")
        while bad not in (item for item, _ in self._call.failures(Evidence(self.world, deaths=0))):
            if self.scheduler.now > deadline:
                return self.scheduler.problems.append(f"{bad} is not given up in {_PROMPT_SECONDS} s")
            self._input.send([self.chance.choice(others)], "plain")
            self.scheduler.wait(0.2)
