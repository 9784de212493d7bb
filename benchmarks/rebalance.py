"""A third worker joins two, under each group protocol, in the last release and now.

Each partition gets a probe every 20 ms. Its pause is the longest that one takes to give a committed output
while the worker joins, less the longest in the second before. Each worker has a disk of its own.
"""

import json
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks.harness import PROGRAMS, Bench, Figures, Target, WrongOutput
from benchmarks.released import CHECKOUT, release_folder, with_code_of
from streamproc.broker.sqlite.placement import partition_of

PROGRAM = PROGRAMS / "rebalance_topology.py"
PARTITIONS = 12
KEYS = 24_000
NODES = "direct", "inner"
PROBE_SECONDS = 0.02
MOST_ROUNDS = 2


class Answer(NamedTuple):
    sent: float
    delay: float
    pid: int


class Probes:
    """Sends them, and keeps their answers by node and key."""

    def __init__(self, bench: Bench, source: str, target: str) -> None:
        self.answers: defaultdict[tuple[str, str], list[Answer]] = defaultdict(list)
        self._source = source
        self._keys = [
            next(key for n in count() if partition_of((key := f"probe{n}").encode(), PARTITIONS) == number)
            for number in range(PARTITIONS)
        ]
        brokers = {"bootstrap.servers": bench.brokers}
        self._producer = Producer({**brokers, "enable.idempotence": True, "linger.ms": 0})
        self._consumer = Consumer({**brokers, "group.id": bench.name(), "fetch.wait.max.ms": 10})
        self._consumer.assign([TopicPartition(target, 0, 0)])

    def send_until(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + 90
        while not condition():
            if time.monotonic() > deadline:
                raise WrongOutput("the workers did not come to share the partitions evenly")
            for number, key in enumerate(self._keys):
                probe = json.dumps({"key": key, "sent": time.monotonic()})
                self._producer.produce(self._source, probe, key, number)
            self._producer.poll(0)
            for message in self._consumer.consume(10_000, PROBE_SECONDS):
                row = json.loads(message.value() or b"")
                answers = self.answers[row["node"], row["key"]]
                answers.append(Answer(row["sent"], time.monotonic() - row["sent"], row["pid"]))
                if row["seen"] != len(answers):
                    raise WrongOutput(f"answer {len(answers)} is {row}")

    def send_until_shared_by(self, workers: int) -> None:
        def shared(node: str) -> bool:
            pids = [each[-1].pid for (name, _), each in self.answers.items() if name == node]
            return sorted(map(pids.count, set(pids))) == [PARTITIONS // workers] * workers

        self.send_until(lambda: all(map(shared, NODES)))
        self.send_for(0.5)

    def send_for(self, seconds: float) -> None:
        """And on, until all that were sent in that time have their answers."""
        end = time.monotonic() + seconds
        self.send_until(lambda: all(each[-1].sent > end for each in self.answers.values()))

    def close(self) -> None:
        self._producer.flush(10)
        self._consumer.close()


def join(bench: Bench, code: Path, protocol: str) -> Figures:
    name, source, target = bench.name(), bench.topic(PARTITIONS), bench.topic(1)
    keys = (f"k{n}" for n in range(bench.size(KEYS)))
    bench.fill(source, ((key.encode(), json.dumps({"key": key, "pad": "x" * 200}).encode()) for key in keys))
    with ExitStack() as stack:
        probes = stack.enter_context(closing(Probes(bench, source, target)))

        def start(disk: str) -> None:
            own = replace(bench, folder=bench.folder / name / disk)
            command = own.worker(PROGRAM, "--log-level=error", name=name, source=source, target=target)
            command = ["env", f"STREAMPROC_KAFKA_GROUP_PROTOCOL={protocol}", *with_code_of(code, command)]
            worker = subprocess.Popen(command, stdout=subprocess.DEVNULL)
            stack.callback(stack.enter_context(worker).terminate)

        start("first")
        start("second")
        probes.send_until_shared_by(2)
        calm = time.monotonic()
        probes.send_for(1)
        joined = time.monotonic()
        start("third")
        probes.send_until_shared_by(3)
    figures = {}
    for node in NODES:
        pauses: dict[bool, list[float]] = {True: [], False: []}
        for answers in (each for (of, _), each in probes.answers.items() if of == node):
            usual = max(each.delay for each in answers if calm <= each.sent < joined)
            pause = max(each.delay for each in answers if each.sent >= joined) - usual
            pauses[len({each.pid for each in answers if each.sent >= calm}) > 1].append(max(pause, 0) * 1000)
        figures[f"% of {node} state moved"] = 100 * len(pauses[True]) / PARTITIONS
        figures[f"ms {node} pause"] = mean([*pauses[True], *pauses[False]])
        figures[f"ms where {node} stayed"] = mean(pauses[False] or [0])
    return figures


def measure(bench: Bench) -> Iterator[Target]:
    folders = {"the release": release_folder(bench), "now": CHECKOUT}
    short = replace(bench, rounds=min(bench.rounds, MOST_ROUNDS))
    for protocol in ("classic", "consumer"):
        contenders = {name: partial(join, short, folder, protocol) for name, folder in folders.items()}
        before, now = short.compare(f"A third worker joins, group.protocol={protocol}", contenders).values()
        for node in NODES:
            what, moved, pause = f"{protocol}, {node}", f"% of {node} state moved", f"ms {node} pause"
            by_range = (protocol, node) == ("consumer", "direct")
            yield Target(f"{what}: % of the state moved", now[moved], at_most=None if by_range else 33.4)
            yield Target(f"{what}: state moved, times the release's", now[moved] / before[moved])
            yield Target(f"{what}: mean pause, times the release's", now[pause] / before[pause])
