"""What every benchmark shares.

A benchmark is a module here, or a package's `benchmark.py`, with `measure(bench) -> Iterator[Target]`.
"""

import os
import re
import statistics
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

PROGRAMS = Path(__file__).parent / "programs"

T = TypeVar("T")


class WrongOutput(Exception):
    """A fast run that gives the wrong result is no result."""


@dataclass(frozen=True)
class Target:
    what: str
    value: float
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self) -> bool:
        return (self.at_least is None or self.value >= self.at_least) and (
            self.at_most is None or self.value <= self.at_most
        )

    def __str__(self) -> str:
        bounds = {"at least": self.at_least, "at most": self.at_most}
        goal = " and ".join(f"{words} {bound:g}" for words, bound in bounds.items() if bound is not None)
        verdict = f" ({goal}: {'met' if self.met else 'MISSED'})" if goal else ""
        return f"{self.what}: {self.value:.3g}{verdict}"


class Usage(NamedTuple):
    """Of one whole process, start-up included."""

    seconds: float
    cpu_seconds: float
    peak_mb: float


Figures = Mapping[str, float]


@dataclass
class Bench:
    brokers: str
    redis_url: str
    folder: Path  # Deleted afterwards.
    scale: float = 1.0
    rounds: int = 5
    only: Sequence[str] = ()  # The parts to run, of a benchmark that has several. Empty for all.
    alone: bool = False  # Whether such a benchmark leaves out its peer.
    topics: list[str] = field(default_factory=list)  # Those to delete after this benchmark.
    shared_topics: list[str] = field(default_factory=list)  # Those to delete after the last one.
    _shared: dict[object, object] = field(default_factory=dict)

    def shared(self, make: Callable[..., T], *arguments: object) -> T:
        """`make(bench, *arguments)`, once in a run. It is for inputs, and its topics are kept."""
        if (make, arguments) not in self._shared:
            before = len(self.topics)
            self._shared[make, arguments] = make(self, *arguments)
            self.shared_topics += self.topics[before:]
            del self.topics[before:]
        return cast(T, self._shared[make, arguments])

    def size(self, full: int) -> int:
        return max(int(full * self.scale), 1)

    def chosen(self, parts: Sequence[str]) -> Sequence[str]:
        if unknown := [part for part in self.only if part not in parts]:
            raise SystemExit(f"--only: there is no {', '.join(unknown)}; choose from {', '.join(parts)}")
        return [part for part in parts if part in self.only or not self.only]

    def name(self, stem: str = "bench") -> str:
        """For a topology, a group or a topic."""
        return f"{stem}-{uuid.uuid4().hex[:8]}"

    def topic(self, partitions: int, name: str | None = None) -> str:
        name = name or self.name()
        admin = AdminClient({"bootstrap.servers": self.brokers})
        admin.create_topics([NewTopic(name, partitions, 1, config={"retention.ms": "-1"})])[name].result()
        while admin.list_topics(name, timeout=10).topics[name].error:
            time.sleep(0.02)
        self.topics.append(name)
        return name

    def delete(self, *topics: str) -> None:
        admin = AdminClient({"bootstrap.servers": self.brokers})
        for future in admin.delete_topics(list(topics)).values() if topics else ():
            future.result()
        self.topics = [topic for topic in self.topics if topic not in topics]

    def fill(
        self, topic: str, records: Iterable[tuple[bytes | None, bytes] | tuple[bytes, bytes, int]]
    ) -> None:
        """Each record is a key, a value and perhaps a timestamp in milliseconds."""
        settings = {"partitioner": "murmur2_random", "linger.ms": 50, "enable.idempotence": True}
        producer = Producer({"bootstrap.servers": self.brokers, **settings})
        for number, (key, value, *timestamp) in enumerate(records, 1):
            producer.produce(topic, value, key, timestamp=timestamp[0] if timestamp else 0)
            if number % 50_000 == 0:
                producer.flush()
        producer.flush()

    def deal(self, topic: str, partitions: int, values: Iterable[bytes]) -> None:
        """Without keys, to each partition in turn, so that all of them span the same time."""
        producer = Producer({"bootstrap.servers": self.brokers, "linger.ms": 50, "enable.idempotence": True})
        for number, value in enumerate(values, 1):
            producer.produce(topic, value, partition=number % partitions)
            if number % 50_000 == 0:
                producer.flush()
        producer.flush()

    def read(self, topic: str) -> Iterator[Message]:
        """All that is committed."""
        settings = {"group.id": self.name(), "enable.partition.eof": True, "fetch.queue.backoff.ms": 10}
        with closing(Consumer({"bootstrap.servers": self.brokers, **settings})) as consumer:
            left: set[int | None] = set(consumer.list_topics(topic, timeout=10).topics[topic].partitions)
            consumer.assign([TopicPartition(topic, number or 0, 0) for number in left])
            while left:
                for message in consumer.consume(5000, 0.05):
                    if (error := message.error()) is None:
                        yield message
                    elif error.code() == KafkaError._PARTITION_EOF:
                        left.discard(message.partition())
                    else:
                        raise KafkaException(error)

    def worker(self, file: Path | str, *options: str, **params: object) -> list[str]:
        """The command that runs the topology of a file or a module."""
        given = [word for name, value in params.items() for word in ("--param", f"{name}={value}")]
        places = ["--brokers", self.brokers, "--data-dir", str(self.folder / "data")]
        return [sys.executable, "-m", "streamproc", "run", str(file), *places, *options, *given]

    def timed(self, command: Sequence[str], **options: Any) -> Usage:
        """Run it to its end. `options` are for `Popen`."""
        log = self.folder / f"{self.name('process')}.log"
        with log.open("wb") as output:
            began = time.perf_counter()
            process = subprocess.Popen(command, stdout=output, stderr=output, **options)
        with PeakMemory(process.pid) as memory:
            try:
                _, status, usage = os.wait4(process.pid, 0)
            except BaseException:
                process.kill()
                raise
            seconds = time.perf_counter() - began
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise WrongOutput(
                f"{' '.join(command)} exited with {process.returncode}:\n{log.read_text()[-4000:]}"
            )
        return Usage(seconds, usage.ru_utime + usage.ru_stime, memory.megabytes)

    def compare(self, title: str, contenders: Mapping[str, Callable[[], Figures]]) -> dict[str, Figures]:
        """Run them in turn, `rounds` times. Prints medians with their range, and returns the medians."""
        runs: dict[str, list[Figures]] = {name: [] for name in contenders}
        for number in range(self.rounds):
            for name in reversed(runs) if number % 2 else runs:
                runs[name].append(contenders[name]())
        print(f"{title}: median (lowest to highest) of {self.rounds}")
        medians: dict[str, Figures] = {}
        for name, figures in runs.items():
            series = {unit: [each[unit] for each in figures] for unit in figures[0]}
            medians[name] = {unit: statistics.median(values) for unit, values in series.items()}
            cells = [
                f"{_shown(medians[name][unit])} {unit} ({_shown(min(values))} to {_shown(max(values))})"
                for unit, values in series.items()
            ]
            print(f"  {name}: {', '.join(cells)}", flush=True)
        return medians


class PeakMemory:
    """Watches /proc, because the figure from `wait4` starts at the size of the parent. Linux only."""

    def __init__(self, pid: int) -> None:
        self.megabytes = 0.0
        self._status = Path(f"/proc/{pid}/status")
        self._done = threading.Event()

    def __enter__(self) -> "PeakMemory":
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()

    def _watch(self) -> None:
        while not self._done.wait(0.05):
            with suppress(OSError):
                if found := re.search(r"VmHWM:\s*(\d+)", self._status.read_text()):
                    self.megabytes = int(found[1]) / 1024


def per_record(usage: Usage, records: int) -> Figures:
    return {
        "records/s": records / usage.seconds,
        "µs CPU/record": usage.cpu_seconds / records * 1e6,
        "MB": usage.peak_mb,
    }


def _shown(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
