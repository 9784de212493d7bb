"""A backlog whose retries take turns for minutes. With "stalled", its worker is never started."""

import logging
import sys
import tempfile
from collections import Counter
from pathlib import Path

from simulator.scenario import Scenario
from simulator.stages.calls import Call
from simulator.stages.ends import Entry
from simulator.traffic import Traffic


class SerialRetries(Scenario):
    def draw_topology(self):
        stage = Call("s0", self.world)
        stage.retries, stage.options = 5, {"order": "partition", "concurrency": 1}
        return Entry(Traffic(self.world.cluster, "input", 1), is_source=False), [stage]

    def disturb(self, wanted):
        self.entry.traffic.send(["k0"] * 300, "flaky")
        if "stalled" not in sys.argv:
            self.workers.add()
        return Counter()


if __name__ == "__main__":
    logging.disable()
    with tempfile.TemporaryDirectory() as folder:
        report = SerialRetries(1, 0, break_commit=False).run(0, Path(folder))
    print(len(report.problems), round(report.seconds))
