"""Peak memory of Nexmark's queries with windows, sessions and an interval join, with ten times the events."""

from collections.abc import Iterator

from benchmarks.harness import Bench, Target
from benchmarks.nexmark.runs import streamproc_usage
from benchmarks.nexmark.work import EVENTS, Job, events_in_kafka

STATEFUL = ("q5", "q9", "q11")


def measure(bench: Bench) -> Iterator[Target]:
    queries = bench.chosen(STATEFUL)
    inputs = [events_in_kafka(bench, bench.size(count)) for count in (EVENTS // 10, EVENTS)]
    for query in queries:
        # Once each, because peak memory hardly varies.
        peaks = []
        for each in inputs:
            peaks.append(streamproc_usage(Job(each, query)).peak_mb)
            print(f"  Nexmark {query} on {each.count:,} events: {peaks[-1]:.0f} MB", flush=True)
        yield Target(
            f"Nexmark {query}, peak memory with ten times the events", peaks[1] / peaks[0], at_most=1.2
        )
