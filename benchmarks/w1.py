"""W1: a million 200-byte JSON records, each decoded, changed in one field, encoded and produced."""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import orjson

from benchmarks.harness import PROGRAMS, Bench, Figures, Target, WrongOutput, per_record
from streamproc.broker.kafka.config import consumer_settings, producer_settings

RECORDS = 1_000_000
PARTITIONS = 4
KEYS = 10_000
RECORD_BYTES = 200


def order(number: int, cents: int) -> bytes:
    fields = {"id": number, "customer": f"c{number % KEYS}", "country": "DE", "cents": cents, "paid": True}
    head = orjson.dumps(fields | {"note": ""})[:-2]
    return head.ljust(RECORD_BYTES - 2, b"x") + b'"}'


class W1:
    """The input, and ways to run a program on it. Other benchmarks use it too."""

    outputs: Sequence[str] = ("",)

    def __init__(self, bench: Bench, records: int = RECORDS, partitions: int = PARTITIONS) -> None:
        self.bench = bench
        self.records = bench.size(records)
        self.partitions = partitions
        self.source = bench.topic(partitions)
        bench.fill(self.source, ((b"c%d" % (n % KEYS), order(n, 1000)) for n in range(self.records)))

    def run(self, command_for: Callable[[str], Sequence[str]], **options: object) -> Figures:
        """`command_for` gets the output topic."""
        target = self.bench.topic(self.partitions)
        usage = self.bench.timed(command_for(target), **options)
        self.check(target)
        self.bench.delete(target)
        return per_record(usage, self.records)

    def streamproc(
        self, *options: str, file: Path = PROGRAMS / "w1_topology.py", **params: object
    ) -> Figures:
        """The file's `build` gets name, source and target, and these parameters."""
        worker = partial(self.bench.worker, file, "--until-done", *options, source=self.source, **params)
        return self.run(lambda target: worker(name=self.bench.name(), target=target))

    def bare(self, *, typed: bool = False) -> Figures:
        group, brokers = self.bench.name(), self.bench.brokers
        job = {
            "consumer": consumer_settings(brokers, {}, group),
            # One transaction's worth has to fit, because the bare loop handles no full queue.
            "producer": producer_settings(brokers, {"queue.buffering.max.messages": 1_000_000}, group),
            "source": self.source,
            "records": self.records,
            "typed": typed,
        }
        program = [sys.executable, str(PROGRAMS / "w1_bare.py")]
        return self.run(lambda target: [*program, orjson.dumps(job | {"target": target}).decode()])

    def check(self, topic: str) -> None:
        """Each order once, changed, under its key."""
        seen = bytearray(self.records)
        for message in self.bench.read(topic):
            value = orjson.loads(message.value() or b"")
            if seen[value["id"]] or value["cents"] != 1001 or message.key() != value["customer"].encode():
                raise WrongOutput(f"{topic} has a wrong or repeated record: {value}")
            seen[value["id"]] = True
        if missing := seen.count(0):
            raise WrongOutput(f"{topic} lacks {missing:,} records")


def measure(bench: Bench) -> Iterator[Target]:
    work = bench.shared(W1)
    plain = bench.compare("W1", {"bare loop": work.bare, "streamproc": work.streamproc})
    yield Target("W1, share of the bare loop's throughput", _ratio(plain), at_least=0.85)


def _ratio(medians: dict[str, Figures]) -> float:
    return medians["streamproc"]["records/s"] / medians["bare loop"]["records/s"]
