"""A topic of Nexmark's events, and the check of what a job makes of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import orjson

from benchmarks.harness import Bench, WrongOutput
from benchmarks.nexmark.answers import Answer, Answers
from benchmarks.nexmark.generator import events
from benchmarks.nexmark.site import Row

EVENTS = 1_000_000
PARTITIONS = 3


class Input:
    """The events have no keys, so every job has to bring each key's together itself."""

    def __init__(self, bench: Bench, count: int) -> None:
        self.bench = bench
        self.count = count
        self.topic = bench.topic(PARTITIONS)
        file = bench.folder / f"{self.topic}.jsonl"
        with file.open("wb") as lines:
            lines.writelines(orjson.dumps(event) + b"\n" for event in events(count))
        with file.open("rb") as lines:
            bench.deal(self.topic, PARTITIONS, (line.rstrip() for line in lines))
        self.answers = Answers(file)
        file.unlink()


def events_in_kafka(bench: Bench, count: int) -> Input:
    """Filled once in a run."""
    return bench.shared(Input, count)


@dataclass
class Job:
    """One query on one input. It is a `Work`."""

    input: Input
    query: str
    written: int = 0  # The outputs of the run that was checked last.
    partitions: int = PARTITIONS

    @property
    def outputs(self) -> Sequence[str]:
        return (f"-{self.query}",)

    @property
    def bench(self) -> Bench:
        return self.input.bench

    @property
    def source(self) -> str:
        return self.input.topic

    @property
    def records(self) -> int:
        return self.input.count

    def check(self, target: str) -> None:
        if difference := self._answer.difference(self._rows(target)):
            raise WrongOutput(difference)

    @cached_property
    def _answer(self) -> Answer:
        return self.input.answers.to(self.query)

    def _rows(self, target: str) -> Iterator[Row]:
        self.written = 0
        for message in self.bench.read(f"{target}-{self.query}"):
            self.written += 1
            yield orjson.loads(message.value() or b"")
