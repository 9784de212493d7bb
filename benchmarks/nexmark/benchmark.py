"""Ten Nexmark queries beside Apache Flink's SQL, by CPU for each event. Each runs once, as they take long."""

from collections.abc import Iterator
from statistics import geometric_mean

from benchmarks.harness import Bench, Target
from benchmarks.nexmark.runs import in_flink, in_streamproc
from benchmarks.nexmark.work import EVENTS, Job, events_in_kafka

COMPARED = ("q0", "q3", "q5", "q7", "q8", "q9", "q11", "q17", "q19", "q20")


def measure(bench: Bench) -> Iterator[Target]:
    queries = bench.chosen(COMPARED)
    full, tiny = events_in_kafka(bench, bench.size(EVENTS)), events_in_kafka(bench, 500)
    shares = []
    for query in queries:
        print(f"Nexmark {query}, {full.count:,} events", flush=True)
        job = Job(full, query)
        ours = in_streamproc(job, Job(tiny, query))
        print(f"  streamproc: {ours}", flush=True)
        if not bench.alone:
            theirs = in_flink(job)
            print(f"  Flink: {theirs}", flush=True)
            shares.append(theirs.per_event / ours.per_event)
            yield Target(f"Nexmark {query}, share of Flink's events a CPU second", shares[-1], at_least=0.3)
    if shares:
        least = 0.7 if len(shares) == len(COMPARED) else None
        yield Target(f"Nexmark, geometric mean of {len(shares)}", geometric_mean(shares), at_least=least)
