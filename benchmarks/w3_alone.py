"""W3 without the peers, timed as a whole process: for tuning."""

from collections.abc import Iterator

from benchmarks.harness import Bench, Target, per_record
from benchmarks.peers.contest import run
from benchmarks.w3 import W3, streamproc


def measure(bench: Bench) -> Iterator[Target]:
    work = bench.shared(W3)
    medians = bench.compare("W3", {"streamproc": lambda: per_record(run(streamproc, work), work.records)})
    yield Target("W3, µs of CPU for each record", medians["streamproc"]["µs CPU/record"])
