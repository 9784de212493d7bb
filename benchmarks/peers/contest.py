"""Compares programs whose speeds are too far apart for one size of input to suit them all."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Protocol

import orjson
from confluent_kafka.admin import AdminClient

from benchmarks.harness import Bench, Figures, Usage, per_record

WHOLE = "records/s with start-up"


class Work(Protocol):
    @property
    def bench(self) -> Bench: ...

    @property
    def source(self) -> str: ...

    @property
    def records(self) -> int: ...

    @property
    def partitions(self) -> int: ...

    @property
    def outputs(self) -> Sequence[str]:
        """Each output topic's name is the target followed by one of these."""

    def check(self, target: str, /) -> None: ...


# Given the work, a name for its group and the target.
Contender = Callable[[Work, str, str], Sequence[str]]


def peer(program: Sequence[str], job: str, **more: object) -> Contender:
    def command(work: Work, name: str, target: str) -> Sequence[str]:
        places = {"brokers": work.bench.brokers, "folder": str(work.bench.folder / name)}
        topics = {"source": work.source, "target": target, "records": work.records}
        return [*program, orjson.dumps({"job": job, "name": name, **places, **topics, **more}).decode()]

    return command


def contest(title: str, tiny: Work, entries: Mapping[str, tuple[Contender, Work]]) -> dict[str, Figures]:
    """What a program takes for the `tiny` work is its cost to start and stop, and is taken off each run."""

    def overhead_of(contender: Contender) -> Usage:
        # The quicker of two, because one that was delayed would flatter every later run.
        return min(run(contender, tiny), run(contender, tiny))

    def net_of(overhead: Usage, contender: Contender, work: Work) -> Figures:
        whole = run(contender, work)
        net = Usage(whole.seconds - overhead.seconds, whole.cpu_seconds - overhead.cpu_seconds, whole.peak_mb)
        if net.seconds <= 0:
            raise SystemExit(f"{title}: a run took no longer than starting and stopping; raise --scale")
        start_up = {"s to start and stop": overhead.seconds, WHOLE: work.records / whole.seconds}
        return {**per_record(net, work.records - tiny.records), **start_up}

    runs = {
        f"{name}, {work.records:,} records": partial(net_of, overhead_of(contender), contender, work)
        for name, (contender, work) in entries.items()
    }
    return dict(zip(entries, tiny.bench.compare(title, runs).values(), strict=True))


def whole_processes(title: str, entries: Mapping[str, tuple[Contender, Work]]) -> dict[str, Figures]:
    """Start-up is included, so the works have to be of one size."""

    def figures(contender: Contender, work: Work) -> Figures:
        return per_record(run(contender, work), work.records)

    _, work = next(iter(entries.values()))
    runs = {name: partial(figures, *entry) for name, entry in entries.items()}
    return work.bench.compare(f"{title}, {work.records:,} records", runs)


def run(contender: Contender, work: Work) -> Usage:
    with with_outputs(work) as (name, target):
        usage = work.bench.timed(contender(work, name, target), cwd=work.bench.folder)
        work.check(target)
    return usage


@contextmanager
def with_outputs(work: Work) -> Iterator[tuple[str, str]]:
    """A name and a target for one run. Afterwards the topics that have either in their names are deleted."""
    bench = work.bench
    name, target = bench.name(), bench.name()
    for output in work.outputs:
        bench.topic(work.partitions, target + output)
    try:
        yield name, target
    finally:
        made = AdminClient({"bootstrap.servers": bench.brokers}).list_topics(timeout=10).topics
        bench.delete(*(topic for topic in made if name in topic or target in topic))
